"""Public models as ONNX files: downloaded, or exported once by PyTorch into a cache."""

import os
from pathlib import Path
from typing import Any

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "blobnet-benchmarks")


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def piper() -> Path:
    from huggingface_hub import hf_hub_download

    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    return Path(hf_hub_download("rhasspy/piper-voices", voice))


def resnet50() -> Path:
    if not (path := CACHE / "resnet50.onnx").exists():
        import torch
        from transformers import ResNetForImageClassification

        model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
        _export(model, lambda x: model(x).logits, [torch.randn(1, 3, 224, 224)], [[]], path)
    return path


def distilgpt2(*, traced: bool = False) -> Path:
    if not (path := CACHE / f"distilgpt2{'_traced' * traced}.onnx").exists():
        from transformers import GPT2LMHeadModel

        _export_decoder(GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2"), path, traced)
    return path


def tiny_gpt2() -> Path:
    """Two layers of two heads, 16 wide, with random weights."""
    if not (path := CACHE / "tiny_gpt2.onnx").exists():
        from transformers import GPT2Config, GPT2LMHeadModel

        config = GPT2Config(vocab_size=100, n_embd=32, n_layer=2, n_head=2)
        _export_decoder(GPT2LMHeadModel(config), path, traced=False)
    return path


def _export_decoder(model: Any, path: Path, traced: bool) -> None:
    """It takes ids, a mask, and each layer's keys and values, and gives scores and the new ones."""
    import torch
    from transformers import DynamicCache

    def forward(ids: Any, mask: Any, *past: Any) -> Any:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        scores = model(ids, attention_mask=mask, past_key_values=cache).logits
        return scores, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    heads, count = model.config.n_head, 2 * model.config.n_layer
    ids, mask = (torch.ones(2, length, dtype=torch.long) for length in (3, 8))
    past = [torch.randn(2, heads, 5, model.config.n_embd // heads) for _ in range(count)]
    _export(model, forward, [ids, mask, *past], [[0, 1]] * 2 + [[0, 2]] * count, path, traced)


def _export(
    model: Any,
    forward: Any,
    sample: list[Any],
    free: list[list[int]],
    path: Path,
    traced: bool = False,
) -> None:
    """`free` has the axes of each input whose sizes may change."""
    import torch

    class Wrapper(torch.nn.Module):
        def forward(self, *inputs: Any) -> Any:
            return forward(*inputs)

    wrapper, names = Wrapper(), [f"input{n}" for n in range(len(sample))]
    wrapper.model = model
    axes = {name: {n: f"{name}_{n}" for n in own} for name, own in zip(names, free, strict=True)}
    shapes = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in free)
    sizes: dict[str, Any] = {"dynamic_shapes": (shapes,)}
    if traced:
        sizes = {"dynamo": False, "dynamic_axes": axes}
    CACHE.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        wrapper.eval(), tuple(sample), path, input_names=names, verbose=False, **sizes
    )
