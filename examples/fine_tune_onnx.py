"""Fine-tunes MiniLM from its ONNX file, gets killed, resumes, and exports the result.

The task is to tell praise from complaint where "not" turns a word around. It needs the `onnx`
extra, and onnxruntime, tokenizers and huggingface_hub. The model is a download of 90 MB.
"""

import itertools
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import blobnet

MODEL, WIDTH = "Xenova/all-MiniLM-L6-v2", 384
STEPS, EVERY, KILLED_AT = 60, 20, 45
THINGS = ["film", "meal", "hotel", "concert", "book", "service"]
GOOD = ["good", "great", "pleasant", "enjoyable", "excellent", "delightful", "superb", "lovely"]
BAD = ["bad", "awful", "dull", "boring", "terrible", "dreadful", "horrible", "disappointing"]


def reviews(words: slice) -> dict[str, np.ndarray]:
    texts, labels = [], []
    for thing, is_good, is_denied in itertools.product(THINGS, (0, 1), (0, 1)):
        for word in (GOOD if is_good else BAD)[words]:
            texts.append(f"The {thing} was {'not ' * is_denied}{word}.")
            labels.append(is_good ^ is_denied)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    rows = tokenizer.encode_batch(texts)
    return {
        "input_ids": np.int64([row.ids for row in rows]),
        "attention_mask": np.int64([row.attention_mask for row in rows]),
        "token_type_ids": np.int64([row.type_ids for row in rows]),
        "label": np.int32(labels),
    }


def training_nets() -> tuple[blobnet.Net, blobnet.Net, dict[str, np.ndarray]]:
    net, weights = blobnet.onnx.load(hf_hub_download(MODEL, "onnx/model.onnx"))
    init = blobnet.Net("init")
    head = [init.XavierFill([], "w", shape=[2, WIDTH]), init.ConstantFill([], "b", shape=[2])]
    first_token = net.SliceAxes("last_hidden_state", axes=[1], starts=[0], ends=[1])
    net.AddExternalOutput(net.FC([first_token, *head], "scores"))
    net.SoftmaxWithLoss(["scores", "label"], ["probabilities", "loss"])
    gradients = net.AddGradientOperators(["loss"])

    step = init.ConstantFill([], "step", shape=[1], value=0)
    rate = net.LearningRate(net.Iter(step, step), "rate", base_lr=-1e-4, policy="fixed")
    for parameter in (*weights, *head):
        if parameter in gradients and "embeddings" not in str(parameter):
            moments = [init.ZerosLike(parameter, f"{parameter}_{end}") for end in "mv"]
            state = [parameter, *moments]
            net.Adam([*state, gradients[parameter], rate, step], state)
    return net, init, weights


def train(folder: Path, killed_at: int | None = None) -> tuple[blobnet.Net, blobnet.Workspace]:
    """Start or resume: it is the same call."""
    net, init, weights = training_nets()
    data, ws = reviews(slice(6)), blobnet.Workspace(weights, seed=0)
    ws["batches"] = blobnet.batches(len(data["label"]), 16)

    def feed() -> None:
        rows = next(ws["batches"])
        ws.update({name: column[rows] for name, column in data.items()})

    def after_step(step: int) -> None:
        if step % 10 == 0:
            print(f"  step {step}  loss {ws['loss']:.4f}", flush=True)
        if step == killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        feed()

    feed()
    with blobnet.Checkpointer(folder, every=EVERY, keep=2) as run:
        print(f"Resuming from step {run.steps()[-1]}." if run.steps() else "Starting afresh.")
        blobnet.train(net, init, until=STEPS, checkpoint=run, workspace=ws, after_step=after_step)
    return net, ws


def main(folder: Path) -> None:
    subprocess.run([sys.executable, "-u", __file__, folder / "killed"], check=False)
    held_out, scores = reviews(slice(6, None)), {}
    labels = held_out.pop("label")
    for name in ("killed", "unbroken"):
        net, ws = train(folder / name)
        # Only what the outputs need is written, and so neither the loss nor the optimizer.
        blobnet.onnx.save(exported := folder / f"{name}.onnx", net, ws)
        (scores[name],) = onnxruntime.InferenceSession(exported).run(["scores"], held_out)
    same = np.array_equal(scores["killed"], scores["unbroken"])
    print(f"The scores {'equal' if same else 'DIFFER from'} those of a run that was never killed.")
    accuracy = np.mean(scores["killed"].argmax(1) == labels)
    print(f"Accuracy in ONNX Runtime, on words that it was not trained on: {accuracy:.1%}")
    sys.exit(0 if same and accuracy >= 0.8 else 1)


if __name__ == "__main__":
    onnxruntime.disable_telemetry_events()
    if len(sys.argv) > 1:
        train(Path(sys.argv[1]), KILLED_AT)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
