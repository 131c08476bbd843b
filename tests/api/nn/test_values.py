"""Values do what NumPy's arrays do, and know their shapes as they are built."""

import numpy as np
import pytest

import blobnet
from blobnet import nn
from support.values_run import computed

EXPRESSIONS = """
x + 1; 2 - x; x * 0.5 - x / 3; 1 / (x * x + 1); -x; abs(x); x**2; abs(x) ** 1.5; 2**x; x // 0.5
x + w[0]; w[0] * x; x * i[..., None]; x * (x > 0); i + 1; i // 2; i % 2; i / 2; i * 1.5; i**2; -i
x > 0; x <= w[0]; i == 1; i != i[:, :1]; (x > 0) & (x < 1); (i > 0) | ~(i > -1); i ^ 3; ~i; i & 1
x @ w.T; x @ x.mT; w @ x[0].T; x[0, 0] @ x[0, 0]; np.einsum("btc,dc->bd", x, w)
np.exp(x); np.tanh(x); np.sqrt(abs(x)); np.log1p(abs(x)); np.sin(x); np.floor(x); np.sign(x)
np.maximum(x, 0); np.minimum(x, w[0]); x.clip(-1, 1); x.clip(0); np.where(i[..., None], x, 0.0)
np.isnan(x); np.logical_or(i, False); x.astype(np.int32); (x > 0).astype("f4"); np.square(i)
x.sum(); x.sum(1); x.sum((0, -1), keepdims=True); (x > 0).sum(-1); x.mean(axis=1); (i == 1).mean()
x.var(1); x.std(ddof=1); x.max(-1); x.min(); x.prod(2); x.argmax(-1); x.argmin(); x.cumsum(1)
(x > 1).any(-1); (x > -2).all(); np.linalg.norm(x, axis=-1); x.argmax(keepdims=True)
x.reshape(-1, 4); x.reshape(x.shape[0], -1); x.reshape(*x.shape[:2], 2, 2); x.reshape(x.shape[::-1])
x.reshape(x.shape[0] * x.shape[1], -1); x.ravel(); x.T; x.transpose(1, 0, 2); x.swapaxes(1, 2)
np.moveaxis(x, 0, -1); np.expand_dims(x, (0, -1)); x[:, :1].squeeze(1); np.flip(x, 1)
np.concatenate([x, x * 2], 1); np.stack([x, -x], -1); np.split(x, 2, -1)[1]; np.split(x, [1], 1)[1]
np.broadcast_to(x[:, :1], x.shape); np.zeros_like(i); np.full_like(x, 2); np.tile(x, (2, 1))
np.repeat(x, 2, axis=1); np.pad(x, [(0, 0), (1, 2), (0, 0)]); np.triu(x @ x.mT, 1); np.tril(x)
x[0]; x[-1, :, 2]; x[:, -1]; x[..., ::2]; x[:, 1:]; x[:, :-1]; x[:, ::-1]; x[None, :, None]
x[:, x.shape[1] - 1]; x[:, : x.shape[1] - 1]; x[:, :, [3, 0]]; x[0][[1, 0]]; x[i[:, 0] > 0]
x[i > 0]; x[:, 0, [1, 2]]; x[0, :, [1, 2]]; x[:, [0, 1], [1, 2]]; x[[0, 1], :, [1, 2]]
np.take_along_axis(x, x.argmax(-1, keepdims=True), -1); np.take(x, i, axis=2); list(x.T)[1]
x / x.shape[1]; x * x.shape[1] ** -0.5; x.sum() / x.size; i < x.shape[0]; x % 2
x[..., None]; x[x > 0]; x[:, :, i[0]]
"""
W = np.arange(8, dtype=np.float32).reshape(2, 4) / 4


def arrays(batch, length):
    random = np.random.default_rng(batch)
    x = random.standard_normal((batch, length, 4), np.float32)
    return {"x": x, "i": random.integers(-2, 4, (batch, length))}


@pytest.mark.parametrize("is_free", [True, False])
@pytest.mark.parametrize(
    "text", [x.strip() for x in EXPRESSIONS.replace("\n", ";").split(";") if x]
)
def test_an_expression_gives_what_numpy_gives(text, is_free):
    sizes = ("batch", "length") if is_free else (2, 3)
    inputs = {"x": nn.Input("x", (*sizes, 4)), "i": nn.Input("i", sizes, int)}
    value = eval(text, {"np": np, "w": W, **inputs})
    for given in (arrays(2, 3), arrays(3, 5))[: 1 + is_free]:
        got, wanted = computed(value, **given), np.asarray(eval(text, {"np": np, "w": W, **given}))
        wanted = wanted.astype(np.float32) if wanted.dtype == np.float64 else wanted
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-6, strict=True)
        known = {"batch": len(given["x"]), "length": given["x"].shape[1]}
        stated = [size if isinstance(size, int) else known.get(str(size)) for size in value.shape]
        assert value.dtype == got.dtype
        assert all(size in (None, real) for size, real in zip(stated, got.shape, strict=True))


def test_free_sizes_print_as_their_names_and_compare_by_meaning():
    x = nn.Input("x", ("batch", "length", 8))
    batch, length, _ = x.shape
    assert repr(x.reshape(batch * length, 8)) == "Value(float32[batch * length, 8])"
    assert x.reshape(-1, length, 2, 4).shape == (batch, length, 2, 4)
    assert (2 * length) // 2 == length != batch
    assert length - length == 0


def test_a_table_is_cut_to_a_free_length():
    x, table = nn.Input("x", ("batch", "length", 4)), nn.Parameter(W)
    given = arrays(2, 2)["x"]
    np.testing.assert_allclose(computed(x + table[: x.shape[1]], table, x=given), given + W)
    assert computed(nn.arange(x.shape[1]), x=given).tolist() == [0, 1]


def test_any_operator_can_be_applied():
    @blobnet.operator("HalveForValues")
    def halve(x: np.ndarray) -> np.ndarray:
        """Halve."""
        return x / 2

    x = nn.Input("x", ("batch", 4))
    with pytest.raises(blobnet.Error, match="`infer` rule"):
        nn.apply("HalveForValues", x)
    halve.infer(lambda x: x)
    best, places = nn.apply("TopK", nn.apply("HalveForValues", x), k=2, outputs=2)
    assert computed(best + places, x=W).tolist() == [[3.375, 2.25], [3.875, 2.75]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x + x.swapaxes(0, 1)", r"float32\[batch, length, 4\] and float32\[length, batch, 4\]"),
        ("x @ w", r"BatchMatMul cannot take .* and float32\[2, 4\]"),
        ("x.reshape(-1, 4, x.shape[0], x.shape[0])", "do not make up the shape"),
        ("x.sum(3)", "its axes are -3 to 2"),
        ("x[0, 0, 4]", "out of range for a size of 4"),
        ("x[0, 0, 0, 0]", "too many indices"),
        ("x[x]", "must hold integers"),
        ("x[i[0] > 0]", "mask does not have its shape"),
        ("x.transpose(1, 2)", "swapaxes"),
        ("x if x.sum() > 0 else -x", "np.where"),
        ("range(x.shape[1])", "nn.arange"),
        ("np.sort(x)", "np.sort does not take"),
        ("np.sum(x, where=i)", "takes no `where`"),
        ("x + 'y'", "Expected a value"),
        ("i.astype(np.uint8) + 300", "uint8 cannot hold 300"),
        ("nn.Input('x', 64)", "a name and a shape"),
        ("nn.Linear(3, 2)(x)", r"Linear\(3, 2\) cannot take .* 3 features"),
        ("nn.Embedding(3, 2)(x)", "dtype `int`"),
        ("nn.Conv(3, 2, 3)(x)", r"kernel as \(3,\)"),
        ("nn.mean_squared_error(x[:, 0, :1], x[:, 0, 0])", "shapes must be equal"),
        ("nn.cross_entropy(x.swapaxes(1, 2), i)", "classes last"),
        ("nn.AdamW(-0.1)", "must be positive"),
        ("nn.build((), y=nn.Linear(4, 2)(x))", r"does not hold Parameter.*made at <string>:1"),
        ("nn.build((), nn.SGD(1), loss=x)", r"`mean\(\)`"),
        ("nn.build((), nn.SGD(1), loss=x.sum())", "nothing to learn"),
        ("nn.build((), x.sum())", "outputs by name"),
        ("nn.build((), x=x + 1)", "named 'x'"),
    ],
)
def test_a_mistake_raises_where_it_is_made(text, cause):
    x, i = nn.Input("x", ("batch", "length", 4)), nn.Input("i", ("batch", "length"), int)
    with pytest.raises(blobnet.Error, match=cause) as raised:
        eval(text, {"np": np, "nn": nn, "w": W, "x": x, "i": i})
    assert "20160" not in str(raised.value)


def test_pytorchs_methods_point_to_ours():
    x = nn.Input("x", ("batch", 4))
    for name, ours in {"view": "reshape", "exp": "np.exp", "relu": "nn.relu"}.items():
        with pytest.raises(AttributeError, match=ours):
            getattr(x, name)


def test_a_failure_while_running_names_the_line_that_made_the_value():
    table = nn.Embedding(3, 2)
    with pytest.raises(blobnet.Error, match=r"(?s)out of range.*test_values\.py"):
        computed(table(nn.Input("ids", ("batch",), int)), table, ids=[3])


def test_inputs_are_checked_and_converted():
    x, i = nn.Input("x", ("batch", 2)), nn.Input("i", ("batch",), int)
    total = x.sum(1) + i
    assert computed(total, x=[[1, 2]], i=np.float64([3])).tolist() == [6]
    for cause, inputs in {
        r"must be float32\[batch, 2\]": {"x": [[1, 2, 3]], "i": [0]},
        "batch is 1 in 'x'": {"x": [[1, 2]], "i": [0, 1]},
        "int64 cannot hold": {"x": [[1, 2]], "i": [0.5]},
        "lacks the input 'i'": {"x": [[1, 2]]},
    }.items():
        with pytest.raises(blobnet.Error, match=cause):
            computed(total, **inputs)
