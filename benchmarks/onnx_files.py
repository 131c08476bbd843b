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
    """It takes ids, a mask, and each layer's keys and values, and gives scores and the new ones."""
    if not (path := CACHE / f"distilgpt2{'_traced' * traced}.onnx").exists():
        import torch
        from transformers import DynamicCache, GPT2LMHeadModel

        model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")

        def forward(ids: Any, mask: Any, *past: Any) -> Any:
            cache = DynamicCache()
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(keys, values, layer)
            scores = model(ids, attention_mask=mask, past_key_values=cache).logits
            return scores, *(x for layer in cache.layers for x in (layer.keys, layer.values))

        ids, mask = (torch.ones(2, length, dtype=torch.long) for length in (3, 8))
        sample = [ids, mask, *(torch.randn(2, 12, 5, 64) for _ in range(12))]
        _export(model, forward, sample, [[0, 1]] * 2 + [[0, 2]] * 12, path, traced=traced)
    return path


def _export(
    model: Any, forward: Any, sample: list[Any], free: list[list[int]], path: Path, **how: bool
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
    if how.get("traced"):
        sizes = {"dynamo": False, "dynamic_axes": axes}
    CACHE.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        wrapper.eval(), tuple(sample), path, input_names=names, verbose=False, **sizes
    )
