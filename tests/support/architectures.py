"""Small models with random weights, each with a function from a size to its inputs."""

import functools
import warnings

import torch
import transformers as hf
from torch import nn
from torch.nn import functional

_TEXT = {"vocab_size": 99, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
_TEXT |= {"num_hidden_layers": 2, "initializer_range": 0.3}
_GROUPED = _TEXT | {"num_key_value_heads": 2, "head_dim": 4}


class Call(nn.Module):
    def __init__(self, model, call=lambda model, *inputs: model(*inputs)[0]):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def _tokens(n, length):
    return torch.randint(3, 99, (n, length))


def _sentences(n):
    mask = torch.ones(n, 3 * n + 2, dtype=torch.long)
    mask[0, -2:] = 0
    return [_tokens(n, 3 * n + 2), mask]


def _pictures(n):
    return [torch.randn(n, 3, 32, 32)]


def _with_cache(model, ids, mask, *past):
    cache = hf.DynamicCache()
    for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
        cache.update(*pair, layer)
    return model(input_ids=ids, attention_mask=mask, past_key_values=cache).logits


def _continuation(n):
    mask = torch.ones(n, 2 * n + 4, dtype=torch.long)
    return [_tokens(n, n + 1), mask, *(torch.randn(n, 2, n + 3, 4) for _ in range(4))]


def _decoding(model, source, ids):
    return model(source, decoder_input_ids=ids, use_cache=False).logits


def _t5():
    config = hf.T5Config(vocab_size=99, d_model=16, d_kv=4, d_ff=24, num_layers=1, num_heads=4)
    return Call(hf.T5ForConditionalGeneration(config), _decoding)


def _whisper():
    sizes = {"vocab_size": 99, "num_mel_bins": 8, "d_model": 16, "max_source_positions": 10}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 24}
    sizes["use_cache"] = False
    ids = dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 1)
    config = hf.WhisperConfig(**sizes, **ids, decoder_start_token_id=1, init_std=0.3)
    return Call(hf.WhisperForConditionalGeneration(config), _decoding)


def _wav2vec2():
    front = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
    front |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    return Call(hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**_TEXT, **front)))


class _UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU())
        self.middle = nn.Sequential(
            nn.MaxPool2d(2), nn.ReflectionPad2d(1), nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8)
        )
        self.up = nn.Sequential(
            nn.ConvTranspose2d(16, 4, 4, 2, 1), nn.InstanceNorm2d(4, affine=True), nn.Hardswish()
        )

    def forward(self, x):
        x = self.down(x)
        wide = functional.interpolate(self.middle(x), size=x.shape[2:], mode="bilinear")
        return [self.up(torch.cat([x, wide], 1))]


def _recurrent(kind):
    return Call(kind(8, 6, 2, batch_first=True, bidirectional=True))


ARCHITECTURES = {
    "bert": (lambda: Call(hf.BertModel(hf.BertConfig(**_TEXT))), _sentences),
    "llama": (
        lambda: Call(hf.LlamaForCausalLM(hf.LlamaConfig(**_GROUPED)), _with_cache),
        _continuation,
    ),
    "t5": (_t5, lambda n: [_tokens(n, 2 * n + 3), _tokens(n, n + 2)]),
    "whisper": (_whisper, lambda n: [torch.randn(n, 8, 20), _tokens(n, n + 2)]),
    "wav2vec2": (_wav2vec2, lambda n: [torch.randn(n, 90 * n)]),
    "vit": (
        lambda: Call(hf.ViTModel(hf.ViTConfig(**_TEXT, image_size=32, patch_size=8))),
        _pictures,
    ),
    "unet": (lambda: Call(_UNet()), lambda n: [torch.randn(n, 3, 4 + 4 * n, 8 + 4 * n)]),
    "lstm": (functools.partial(_recurrent, nn.LSTM), lambda n: [torch.randn(n, 5, 8)]),
    "gru": (functools.partial(_recurrent, nn.GRU), lambda n: [torch.randn(n, 5, 8)]),
}


def export(make, inputs, path, *, dynamo):
    """Give the model. The axes that differ between two sizes are free, and weights keep names."""
    torch.manual_seed(0)
    model, sample = make().eval(), tuple(inputs(2))
    for weight in model.parameters():
        # The exporters store equal weights once, which would tie them.
        weight.data += 0.05 * torch.randn_like(weight)
    names = [f"in{n}" for n in range(len(sample))]
    pairs = zip(sample, inputs(3), strict=True)
    free = [[n for n in range(a.ndim) if a.shape[n] != b.shape[n]] for a, b in pairs]
    if dynamo:
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free)
        how = {"dynamic_shapes": (shapes,), "optimize": False, "verbose": False}
    else:
        axes = {x: {n: f"{x}_{n}" for n in own} for x, own in zip(names, free, strict=True)}
        how = {"dynamic_axes": axes, "do_constant_folding": False}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, sample, path, dynamo=dynamo, input_names=names, **how)
    return model.eval()
