"""After a restore, PyTorch's objects behave as the saved ones did, or nothing has changed."""

import copy

import numpy as np
import pytest

import blobnet
from support.processes import python

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:.*(deprecated|beta|reduce_range|experimental)")


def same(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0, check_stride=True)


def restored(saved, live, **options):
    blobnet.save("db", saved)
    return blobnet.load("db", into=live, **options)


def stepped(model, optimizer):
    for n, parameter in enumerate(model.parameters(), 1):
        parameter.grad = torch.full_like(parameter, n)
    optimizer.step()
    return {"optimizer": optimizer, "model": model}


# Tensors


@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (2, 1, 4, 5), (2, 3, 1, 1), (0, 3, 4, 5)])
def test_strides_come_back(shape):
    plain = torch.randn(shape)
    last = torch.empty(shape, memory_format=torch.channels_last).copy_(plain)
    state = {"plain": plain, "last": last, "transposed": torch.randn(3, 4).T}
    blobnet.save("db", state)
    same(blobnet.load("db"), state)


def test_a_saved_or_loaded_tensor_is_like_any_other():
    blobnet.save("db", {"w": (saved := torch.ones(3))})
    loaded = blobnet.load("db")["w"]
    assert loaded.data_ptr() % 64 == 0
    assert loaded.resize_(100).shape == saved.resize_(100).shape


def test_tensors_without_an_address_are_not_taken_for_one():
    script = """
        import blobnet, torch, torch._lazy.ts_backend
        torch._lazy.ts_backend.init()
        blobnet.save("db", {"a": torch.zeros(3).to("lazy"), "b": torch.ones(3).to("lazy")})
        live = {name: torch.full((3,), 7.0).to("lazy") for name in "ab"}
        kept = list(live.values())
        blobnet.load("db", into=live)
        print([x.tolist()[0] for x in (*blobnet.load("db").values(), *kept)])
    """
    assert python(script).stdout == "[0.0, 1.0, 0.0, 1.0]\n"


SPARSE = {
    "coo": lambda x: x.to_sparse(),
    "hybrid": lambda x: x.to_sparse(1),
    "uncoalesced": lambda x: torch.sparse_coo_tensor(
        [[1, 0, 1], [0, 0, 0]], x[0, :3], x.shape, check_invariants=True
    ),
    "csr": lambda x: x.to_sparse_csr(),
    "csc": lambda x: x.to_sparse_csc(),
    "bsr": lambda x: x.to_sparse_bsr((2, 2)),
    "bsc": lambda x: x.to_sparse_bsc((2, 2)),
}


@pytest.mark.parametrize("kind", SPARSE)
def test_sparse_tensors_come_back_alone_in_place_and_in_modules(kind):
    def holding(dense):
        module = nn.Module()
        module.register_buffer("edges", SPARSE[kind](dense))
        return {"module": module, "alone": SPARSE[kind](dense)}

    saved, live = holding(torch.randn(4, 4)), holding(torch.eye(4))
    alone = live["alone"]
    restored(saved, live)
    for found in (blobnet.load("db")["alone"], alone, live["module"].edges):
        assert repr(found) == repr(saved["alone"])


def test_a_sparse_tensor_with_impossible_indices_is_refused():
    wild = torch.sparse_coo_tensor([[9]], [1.0], (3,), check_invariants=False)
    blobnet.save("db", {"x": wild})
    with pytest.raises(blobnet.Error, match="9"):
        blobnet.load("db")


@pytest.mark.parametrize("dtype", ["qint8", "quint8", "qint32", "quint4x2", "quint2x4"])
def test_quantised_tensors_come_back(dtype):
    values, dtype = torch.rand(3, 5), getattr(torch, dtype)
    state = {"whole": torch.quantize_per_tensor(values, 0.1, 1, dtype)}
    if dtype in (torch.qint8, torch.quint8):
        scales, zeros = torch.tensor([0.1, 0.2, 0.3]), torch.tensor([0, 1, 2])
        state["rows"] = torch.quantize_per_channel(values, scales, zeros, 0, dtype)
        state["transposed"] = state["whole"].T
    blobnet.save("db", state)
    for name, found in blobnet.load("db").items():
        assert (found.dtype, found.qscheme()) == (dtype, state[name].qscheme())
        assert found.dequantize().equal(state[name].dequantize())


def test_a_quantised_model_resumes():
    def build():
        return torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 3)))

    saved, x = build(), torch.randn(2, 4)
    same(restored(saved, build())(x), saved(x))


@pytest.mark.parametrize("dtype", ["float4_e2m1fn_x2", "uint4", "int4", "uint1", "complex32"])
def test_types_that_numpy_lacks_come_back_bit_for_bit(dtype):
    bits = torch.randint(0, 16, (3, 8), dtype=torch.uint8)
    packed = bits.view(getattr(torch, dtype))
    live = restored({"w": packed}, {"w": torch.zeros_like(bits).view(packed.dtype)})
    for found in (live["w"], blobnet.load("db")["w"]):
        assert found.dtype == packed.dtype
        assert found.view(torch.uint8).equal(bits)


def test_without_pytorch_a_sparse_tensor_opens_as_its_parts():
    blobnet.save("db", {"x": torch.eye(2).to_sparse()})
    assert python("import blobnet; print(list(blobnet.load('db')['x']))").stdout.split() == [
        "['indices',",
        "'values']",
    ]


def test_filling_a_tensor_counts_as_a_change_to_it():
    live = nn.Linear(2, 2)
    loss = live(torch.ones(2, requires_grad=True)).sum()
    restored(nn.Linear(2, 2), live)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


# Modules


def test_observers_that_grow_as_they_train_resume():
    def build():
        model = nn.Sequential(nn.Linear(4, 3))
        model.qconfig = torch.ao.quantization.get_default_qat_qconfig("fbgemm")
        return torch.ao.quantization.prepare_qat(model.train())

    trained = build()
    trained(torch.randn(8, 4))
    same(restored(trained, build()).state_dict(), trained.state_dict())


def test_a_hook_converts_an_old_layout_but_never_the_type():
    def build():
        return nn.utils.parametrizations.weight_norm(nn.Linear(4, 3))

    old, x = nn.utils.weight_norm(nn.Linear(4, 3)), torch.randn(2, 4)
    same(restored(old, build())(x), old(x))
    with pytest.raises(blobnet.Error, match=r"original0'\] is bfloat16\[3, 1\], but float32"):
        blobnet.load("db", into=build().bfloat16())


def lazy():
    model = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d())
    return {"optimizer": torch.optim.Adam(model.parameters()), "model": model}


def test_a_lazy_module_resumes_with_its_optimizer():
    restored(lazy(), trained := lazy())
    trained["model"](torch.randn(8, 4))
    stepped(trained["model"], trained["optimizer"])
    for name, part in restored(trained, lazy()).items():
        key = "state" if name == "optimizer" else "0.weight"
        same(part.state_dict()[key], trained[name].state_dict()[key])


def test_a_lazy_module_is_still_lazy_after_a_failed_restore():
    trained, live = lazy(), lazy()
    trained["model"](torch.randn(8, 4))
    with pytest.raises(blobnet.Error, match="other"):
        restored(trained | {"other": 1}, live)
    assert live["model"](torch.randn(8, 9)).shape == (8, 3)


class Vocabulary(nn.Linear):
    def __init__(self, words):
        super().__init__(3, 3)
        self.words = list(words)

    def get_extra_state(self):
        return self.words

    def set_extra_state(self, words):
        self.words[:] = words
        if "bad" in words:
            raise ValueError("another vocabulary")


@pytest.mark.parametrize("where", ["extra state", "before", "after", "optimizer", "object"])
def test_a_hook_that_raises_leaves_everything_as_it_was(where):
    def build(words):
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), Vocabulary(words))
        state = stepped(model, torch.optim.Adam(model.parameters(), lr=len(words)))
        return state | {"w": torch.randn(2), "data": blobnet.batches(9, 2)}

    def refuse(*_):
        torch.rand(1)
        raise ValueError("another vocabulary")

    saved, live = build(["a", "bad" if where == "extra state" else "b"]), build(["c"])
    if where == "before":
        live["model"][2].register_load_state_dict_pre_hook(refuse)
    elif where == "after":
        live["model"].register_load_state_dict_post_hook(refuse)
    elif where == "optimizer":
        live["optimizer"].register_load_state_dict_post_hook(refuse)
    elif where == "object":
        live["data"] = blobnet.batches(8, 2)

    def look():
        parts = (x.state_dict() if hasattr(x, "state_dict") else x for x in live.values())
        return repr([*parts, torch.get_rng_state().tolist()])

    saved["random"], live["random"] = torch.Generator(), torch.default_generator
    before = look()
    with pytest.raises(blobnet.Error, match=r"another vocabulary|9 items"):
        restored(saved, live)
    assert look() == before


def test_a_hook_that_runs_after_loading_sees_all_the_loaded_weights():
    saved, seen = nn.Sequential(nn.Linear(2, 2), nn.ReLU()), []
    live = copy.deepcopy(saved)
    nn.init.zeros_(live[0].weight)
    live[1].register_load_state_dict_post_hook(lambda *_: seen.append(live[0].weight.tolist()))
    restored(saved, live)
    assert seen == [saved[0].weight.tolist()]


def test_misfits_under_hooks_are_listed_with_the_others_and_the_rest_loads_without_strict():
    def build(width, **options):
        return nn.Sequential(nn.Linear(2, width), nn.BatchNorm1d(width, **options), nn.Linear(2, 2))

    saved, live = build(3, affine=False), build(4)
    pattern = r"(?s)'0.weight'\] is float32\[4, 2\].*'1.running_mean'\] is.*missing.*'1.weight'"
    with pytest.raises(blobnet.Error, match=pattern):
        restored(saved, live)
    with pytest.warns(UserWarning, match=pattern):
        restored(saved, live, strict=False)
    same(live[2].weight, saved[2].weight)


def test_weights_that_are_tied_only_in_the_template_are_refused():
    def build(hooked):
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        if hooked:
            model[1].register_load_state_dict_pre_hook(lambda *_: None)
        return model

    for hooked in (False, True):
        tied = build(hooked)
        tied[1].weight = tied[0].weight
        with pytest.raises(blobnet.Error, match="is tied, but not in the db"):
            restored(build(hooked), tied)


class Wrapper(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module


@pytest.mark.parametrize("wrap", [Wrapper, torch.compile, torch.jit.script])
def test_wrappers_do_not_matter_in_either_direction(wrap):
    def build():
        layer = nn.Linear(2, 2)
        return nn.Sequential(layer if wrap is torch.jit.script else nn.utils.spectral_norm(layer))

    for wraps_saved in (False, True):
        saved, live = build(), build()
        restored(wrap(saved) if wraps_saved else saved, live if wraps_saved else wrap(live))
        same(live.state_dict(), saved.state_dict())


def test_names_hide_nothing_that_is_missing_under_them():
    def layers(count):
        return {"model": nn.Sequential(*(nn.BatchNorm1d(2) for _ in range(count))), "w": [0, 1]}

    blobnet.save("db", layers(2) | {"parts": {"a": np.ones(1)}})
    with pytest.raises(blobnet.Error, match=r"missing.*2\.weight"):
        blobnet.load("db", names=["model"], into=layers(3))
    with pytest.raises(blobnet.Error, match=r"missing: state\['parts'\]\['b'\]"):
        blobnet.load("db", names=["parts"], into={"parts": {"a": np.ones(1), "b": 1}})
    live = layers(3)
    nn.init.zeros_(live["model"][1].weight)
    assert blobnet.load("db", names=["model/1.weight"], into=live)["model"][1].weight.all()


# Optimizers


class WithMaster(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 1e-3})

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter] = {
                "master": parameter.detach().float() + 1e-4,
                "nested": [{"count": torch.tensor(1001)}, (torch.ones(2, dtype=torch.uint8),)],
                "mode": "warm",
            }


def test_optimizer_state_keeps_its_types():
    def build():
        model = nn.Linear(4, 4).bfloat16()
        return {"optimizer": WithMaster(model.parameters()), "model": model}

    saved = build()
    saved["optimizer"].step()
    found = restored(saved, build())["optimizer"].state_dict()
    assert repr(found) == repr(saved["optimizer"].state_dict())


def test_an_object_that_rounds_what_it_is_given_is_refused():
    class Trainer:
        def __init__(self):
            self.optimizer = WithMaster(nn.Linear(2, 2).bfloat16().parameters())

        def state_dict(self):
            return self.optimizer.state_dict()

        def load_state_dict(self, state):
            self.optimizer.load_state_dict(state)

    (saved := Trainer()).optimizer.step()
    with pytest.raises(blobnet.Error, match=r"\['master'\] from float32 into bfloat16"):
        restored(saved, live := Trainer())
    assert not live.optimizer.state


def test_moments_follow_parameters_that_have_been_cast_or_laid_out_anew():
    def build(**form):
        model = nn.Conv2d(3, 4, 3).to(**form)
        return stepped(model, torch.optim.AdamW(model.parameters(), fused=True))

    saved, live = build(), build(dtype=torch.float64, memory_format=torch.channels_last)
    restored(saved, live, names=["optimizer"])
    moment = live["optimizer"].state[weight := live["model"].weight]["exp_avg"]
    assert (moment.dtype, moment.stride()) == (weight.dtype, weight.stride())


def in_order(*names, named=False, groups=None):
    model = nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in names})
    parameters = model.named_parameters() if named else model.parameters()
    if groups:
        parameters = [{"params": [model[name].weight for name in group]} for group in groups]
    return stepped(model, torch.optim.Adam(parameters))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("names", [None, ["optimizer"]])
def test_moments_follow_their_parameters_names(named, names):
    saved, live = in_order(*"qkv", named=named), in_order(*"vqk", named=named)
    restored(saved, live, names=names)
    for name in "qkv":
        same(*(s["optimizer"].state[s["model"][name].weight] for s in (live, saved)))
    if named:
        assert live["optimizer"].param_groups[0]["param_names"][0] == "v.weight"


def test_parameters_that_changed_groups_or_names_are_refused():
    with pytest.raises(blobnet.Error, match=r"'model/k.weight' in another of its param_groups"):
        restored(in_order(*"qk", groups="qk"), in_order(*"qk", groups="kq"))
    with pytest.raises(blobnet.Error, match=r"'v.weight' among its param_names"):
        restored(*(in_order(*x, named=True)["optimizer"] for x in ("qk", "qv")))


def test_a_group_or_a_rate_that_the_user_holds_still_steers():
    def build(rate):
        return torch.optim.Adam(nn.Linear(2, 2).parameters(), lr=torch.tensor(rate))

    live = build(0.25)
    group, rate = live.param_groups[0], live.param_groups[0]["lr"]
    restored(build(0.5), live)
    assert live.param_groups[0] is group
    assert (group["lr"] is rate, rate.item()) == (True, 0.5)


def test_the_first_releases_steps_resume_under_a_fused_optimizer():
    def build():
        torch.manual_seed(0)
        model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        return {"optimizer": torch.optim.AdamW(model.parameters(), fused=True), "model": model}

    saved = build()
    saved["model"](torch.randn(2, 3, 5, 5)).square().sum().backward()
    saved["optimizer"].step()
    # As that release stored it: with no word of strides or of parameters.
    old = saved["optimizer"].state_dict()
    old["state"] = {n: {k: x.contiguous() for k, x in e.items()} for n, e in old["state"].items()}
    live = restored(saved | {"optimizer": old}, build())
    same(*(s["optimizer"].state_dict()["state"] for s in (live, saved)))
