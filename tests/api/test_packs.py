import json
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

import blobnet
from blobnet import Predictor
from blobnet._packs import container
from support.serving import (
    PADDLE,
    expected_for,
    pictures,
    recorded,
    refusals_under_damage,
    small_model,
)
from support.storage import DATA

PACKED = DATA / "packed"
INPUT = {"name": "data", "shape": {"dim0": 2, "dim1": 2, "dim2": 3, "dim3": 3}}


def packed(arguments=(), **info):
    blobnet.pack("model.lite", *small_model(), info=info)
    return Predictor.load("model.lite", **dict(arguments))


def operators_of(predictor):
    return [op.type for op in predictor._sessions.net.op]


def with_info(text):
    made = container.Container("m", "NONE", "LITE_default", "NONE", text, b"payload")
    Path("model.lite").write_bytes(container.build(made))
    return blobnet.read_pack("model.lite").info


@pytest.mark.parametrize("name", ["tiny_cnn", "aes"])
def test_megengines_packs_open_but_do_not_run(name):
    pack = blobnet.read_pack(PACKED / f"{name}.lite")
    assert pack.payload == (PACKED / "tiny_cnn.mge").read_bytes()
    assert pack.info == json.loads((PACKED / "tiny_cnn.info.json").read_text())
    with pytest.raises(blobnet.Error, match="MegEngine graph"):
        Predictor.load(PACKED / f"{name}.lite")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("two_models", "2 models"),
        ("unknown_cipher", "ACME_v1"),
        ("unknown_parser", "ACME_info"),
        ("name_mismatch", "other_net"),
    ],
)
def test_a_pack_that_cannot_be_opened_says_why(name, words):
    with pytest.raises(blobnet.Error, match=rf"{name}\.lite.*{words}"):
        blobnet.read_pack(PACKED / f"{name}.lite")


def test_a_megengine_graph_is_packed_as_it_is():
    blobnet.pack("model.lite", PACKED / "tiny_cnn.mge", info=PACKED / "tiny_cnn.info.json")
    assert blobnet.read_pack("model.lite") == blobnet.read_pack(PACKED / "tiny_cnn.lite")


def test_a_key_opens_an_encrypted_pack():
    key = b"k" * 32

    def encrypted(data):
        blocks = (
            Cipher(algorithms.AES(key), modes.CBC(bytes(16)))
            .encryptor()
            .update(data + bytes(-len(data) % 16))
        )
        return bytes(16) + blocks + len(data).to_bytes(8)

    packed(extra_info=["labels"])
    plain = container.parse(Path("model.lite").read_bytes(), "")
    secret = plain._replace(
        info_cipher="AES_default",
        model_cipher="AES_default",
        info=encrypted(plain.info),
        model=encrypted(plain.model),
    )
    Path("model.lite").write_bytes(container.build(secret))
    assert Predictor.load("model.lite", key=key).extra_info == ["labels"]
    for wrong, words in [(None, "Check the key"), (b"short", "32 bytes")]:
        with pytest.raises(blobnet.Error, match=words):
            blobnet.read_pack("model.lite", key=wrong)


@pytest.mark.parametrize(
    ("name", "compressed"), [("legacy_dir", False), ("legacy_quant_dir", True)]
)
def test_has_compression_needs_eight_bit_weights(name, compressed):
    x, (expected,) = recorded(name)
    blobnet.pack("model.lite", PADDLE / name, info={"has_compression": compressed})
    np.testing.assert_allclose(Predictor.load("model.lite").predict(x)[0], expected, atol=1e-4)
    blobnet.pack("model.lite", PADDLE / "legacy_dir", info={"has_compression": True})
    with pytest.raises(blobnet.Error, match="has_compression"):
        Predictor.load("model.lite")


def test_info_that_is_not_valid_is_skipped():
    assert blobnet.read_pack(PACKED / "valid_false.lite").info is None
    assert packed(valid=False, backend="RK").extra_info is None


@pytest.mark.parametrize("version", ["1.13", "1.12.101", "1", "v1.9.0"])
def test_versions_compare_as_tuples(version):
    assert packed(version=version).inputs == ["data"]
    with pytest.warns(UserWarning, match=r"'1\.13\.1'"):
        packed(version="1.13.1")


def test_info_may_have_a_byte_order_mark_and_windows_line_ends():
    info = {"valid": True, "name": "m", "version": "1.0.0"}
    assert with_info(json.dumps(info, indent=1).replace("\n", "\r\n").encode("utf-8-sig")) == info


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b'{"name": "m"}', "'valid'"),
        (b'{"valid": true, "name": "m"}', "'version'"),
        (b'{"valid": true, "name": "m", "version": "new"}', "'new'"),
        (b'{"valid": true, "valid": false}', "two values"),
        (b"[" * 100_000, "as JSON"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_bad_json_names_its_key(text, words):
    with pytest.raises(blobnet.Error, match=rf"model\.lite.*{words}"):
        with_info(text)


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"backend": "RK"}, "'RK'"),
        ({"device": {"type": "CUDA"}}, "'CUDA'"),
        ({"device": {}}, r"device\.type"),
        ({"options": {"const_shape": "yes"}}, r"options\.const_shape"),
        ({"options": {"graph_opt_level": 4}}, "one of 0, 1, 2, 3"),
        ({"IO": {"inputs": [{"name": "date"}]}}, "model's are 'data'"),
        ({"IO": {"inputs": [{"name": "data", "shape": {"dim0": 1, "dim2": 1}}]}}, r"shape\.dim1"),
        ({"IO": {"inputs": [{"name": "data", "dtype": "float"}]}}, "dtype"),
        (
            {"IO": {"inputs": [INPUT], "outputs": [{"name": "y", "shape": [7, 4, 1, 1]}]}},
            r"declares \[7",
        ),
        ({"IO": {"inputs": [INPUT], "outputs": [{"name": "y", "dtype": "int8"}]}}, "declares int8"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(info, words):
    with pytest.raises(blobnet.Error, match=words):
        packed(**info)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("device", "device_id", 1),
        ("device", "use_tensorrt", True),
        ("device", "use_tensor_rt", True),
        ("options", "fuse_preprocess", True),
        ("options", "jit_level", 1),
        ("options", "async_exec_level", 2),
        ("options", "fake_next_exec", True),
    ],
)
def test_settings_without_an_effect_are_warned_of(section, key, value):
    info = {"device": {"type": "CPU"}, "options": {}}
    info[section][key] = value
    with pytest.warns(UserWarning, match=rf"{section}\.{key}"):
        packed(**info)


def test_settings_that_are_true_of_us_anyway_pass_quietly():
    options = {
        "force_output_dynamic_alloc": True,
        "no_profiling_on_shape_change": True,
        "async_exec_level": 0,
        "comp_node_seq_record_level": 1,
    }
    device = {"type": "CPU", "enable_inplace_model": True}
    predictor = packed(
        options=options, device=device, IO={"inputs": [{"name": "data", "is_host": False}]}
    )
    (first,), (second,) = predictor.predict(pictures()), predictor.predict(pictures())
    assert not np.shares_memory(first, second)


def test_explicit_arguments_win_over_the_file():
    info = {"device": {"type": "CUDA", "number_threads": 0}, "options": {"graph_opt_level": 0}}
    assert packed({"device": "CPU"}, **info).threads == 1
    predictor = packed({"device": "CPU", "threads": 2, "optimize": True}, **info)
    assert (predictor.threads, operators_of(predictor)) == (2, ["ConvRelu"])


@pytest.mark.parametrize(
    ("options", "operators"),
    [
        ({"graph_opt_level": 0}, ["Conv", "SpatialBN", "Copy", "Relu"]),
        ({"graph_opt_level": 1}, ["Conv", "SpatialBN", "Relu"]),
        ({"graph_opt_level": 0, "weight_preprocess": True}, ["Conv", "Copy", "Relu"]),
        ({"graph_opt_level": 3}, ["ConvRelu"]),
    ],
)
def test_the_options_choose_the_passes(options, operators):
    predictor = packed(options=options)
    assert operators_of(predictor) == operators
    np.testing.assert_allclose(
        predictor.predict(pictures())[0], expected_for(pictures()), atol=1e-5
    )


@pytest.mark.parametrize("options", [{"const_shape": True}, {"comp_node_seq_record_level": 2}])
@pytest.mark.parametrize("inputs", [[], [INPUT]])
def test_a_constant_shape_refuses_other_batches(options, inputs):
    predictor = packed(options=options, IO={"inputs": inputs})
    predictor.predict(pictures(2))
    with pytest.raises(blobnet.Error, match="const_shape"):
        predictor.predict(pictures(3))


def test_declared_inputs_are_checked_but_for_their_batch():
    predictor = packed(
        IO={
            "inputs": [INPUT | {"dtype": "float32"}],
            "outputs": [{"name": "y", "io_type": "shape"}],
        }
    )
    assert predictor.predict(pictures(5)) == [(5, 4, 1, 1)]
    with pytest.raises(blobnet.Error, match=r"shape \[2, 2, 3, 3\]"):
        predictor.predict(pictures(2, size=4))
    with pytest.raises(blobnet.Error, match="must be float32"):
        predictor.predict(pictures().astype("f2"))


def test_a_fifth_dimension_is_not_dropped():
    net = blobnet.Net()
    net.Negative("x", "y")
    shape = {f"dim{axis}": axis + 1 for axis in range(5)}
    blobnet.pack("model.lite", net, info={"IO": {"inputs": [{"name": "x", "shape": shape}]}})
    assert Predictor.load("model.lite").predict(np.ones((1, 2, 3, 4, 5), "f4"))[0].sum() == -120
    with pytest.raises(blobnet.Error, match="shape"):
        Predictor.load("model.lite").predict(np.ones((1, 2, 3, 4), "f4"))


def test_warming_up_gives_no_fake_result_and_dynamic_allocation_keeps_no_buffers():
    predictor = packed(options={"fake_next_exec": True}, IO={"inputs": [INPUT]})
    assert predictor._sessions._idle
    assert predictor.predict(pictures())[0].any()
    predictor = packed(options={"force_dynamic_alloc": True})
    predictor.predict(pictures())
    assert not predictor._sessions._idle


def test_the_first_run_checks_that_no_operator_changes_its_input():
    blobnet.operator("Scribble")(lambda x: np.negative(x, out=x))
    net = blobnet.Net()
    net.Scribble("x", "y")
    blobnet.pack("model.lite", net, info={"options": {"var_sanity_check_first_run": False}})
    assert Predictor.load("model.lite").predict([1.0]) == [-1]
    blobnet.pack("model.lite", net, info={})
    with pytest.raises(blobnet.Error, match="Scribble, changed its input 'x'"):
        Predictor.load("model.lite").predict([1.0])


def test_no_flipped_bit_changes_what_a_pack_of_ours_holds():
    packed(extra_info="labels")
    whole, original = Path("model.lite").read_bytes(), blobnet.read_pack("model.lite")
    for at in range(len(whole)):
        for bit in (0, 2, 7):
            Path("model.lite").write_bytes(
                whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :]
            )
            try:
                assert blobnet.read_pack("model.lite") == original
            except blobnet.Error:
                continue


def test_an_extracted_payload_runs_and_notices_damage():
    packed()
    payload = blobnet.read_pack("model.lite").payload
    assert Predictor.from_bytes(payload).inputs == ["data"]
    for damaged in (payload[:-1], b"?" + payload[1:], payload[:99] + b"?" + payload[100:]):
        with pytest.raises(blobnet.CorruptDBError, match="checksum"):
            Predictor.from_bytes(damaged)


@pytest.mark.parametrize("name", ["tiny_cnn.lite", "aes.lite"])
def test_damaged_packs_of_megengines_are_refused_or_open(name):
    Path(name).write_bytes((PACKED / name).read_bytes())
    assert refusals_under_damage(Path(name), lambda: blobnet.read_pack(name), trials=600) > 100


def test_a_value_that_is_not_a_number_is_no_repeated_key():
    info = with_info(b'{"valid": true, "name": "m", "version": "1.0.0", "extra_info": NaN}')
    assert np.isnan(info["extra_info"])


def test_a_pack_that_is_packed_again_keeps_its_info_unless_another_is_given():
    packed(extra_info="first")
    blobnet.pack("again.lite", "model.lite")
    assert Predictor.load("again.lite").extra_info == "first"
    blobnet.pack("again.lite", "model.lite", info={"extra_info": "second"})
    assert Predictor.load("again.lite").extra_info == "second"
