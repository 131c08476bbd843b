"""Paddle's operators, against the answers that Paddle itself gave."""

from pathlib import Path

import numpy as np
import pytest

import blobnet
from support.paddle_cases import CASES

pytestmark = pytest.mark.slow

with np.load(Path(__file__).parents[1] / "data/paddle/operators.npz") as _file:
    ANSWERS = dict(_file)


def is_within_onnx(case):
    """Its suppression has no decaying threshold, and differs on boxes of about a pixel."""
    attributes = {attribute.name for attribute in case.operator.attrs}
    is_tiny = "normalized" in attributes and case.inputs["BBoxes0"].max() < 100
    return not (is_tiny or "nms_eta" in attributes)


def assert_recorded(name, answers):
    assert len(answers) == len(CASES[name].outputs.split())
    for n, got in enumerate(answers):
        np.testing.assert_allclose(got, ANSWERS[f"{name}/{n}"], 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_gives_paddles_answer(name):
    predictor = blobnet.Predictor.from_bytes(CASES[name].program(), b"", loddable=False)
    assert_recorded(name, predictor.predict(*CASES[name].inputs.values()))


@pytest.mark.parametrize("name", [name for name in CASES if f"{name}/0/lod" in ANSWERS])
def test_detections_are_cut_by_image_as_in_paddle(name):
    predictor = blobnet.Predictor.from_bytes(CASES[name].program(), b"", loddable=True)
    table = predictor.predict(*CASES[name].inputs.values())[0]
    assert table.lod == ANSWERS[f"{name}/0/lod"].tolist()


@pytest.mark.filterwarnings("ignore:ONNX's NonMaxSuppression")
@pytest.mark.parametrize("name", [name for name in CASES if is_within_onnx(CASES[name])])
def test_an_exported_operator_gives_paddles_answer_in_onnx_runtime(name, tmp_path):
    onnx_models = pytest.importorskip("support.onnx_models")
    (tmp_path / "__model__").write_bytes(CASES[name].program())
    blobnet.onnx.save("out.onnx", tmp_path)
    assert_recorded(name, onnx_models.runtime_answers("out.onnx", *CASES[name].inputs.values()))
