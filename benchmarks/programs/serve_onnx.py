"""A round of requests to an ONNX model: `serve_onnx.py blobnet|onnxruntime REQUESTS MODEL`."""

import sys

import numpy as np
from serving import serve

RNG = np.random.default_rng(0)


def with_blobnet(path):
    import blobnet

    return blobnet.Predictor.load(path).predict


def with_onnxruntime(path):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path)
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _each(requests):
    """Give a function that makes the requests, and gives a sample of every answer."""
    return lambda predict: np.concatenate([predict(*x)[0].ravel()[:1000] for x in requests])


def sentences(count, length):
    ids = RNG.integers(1000, 20_000, (count, length))
    return ids, np.ones_like(ids), np.zeros_like(ids)


def picture():
    return _each([[RNG.standard_normal((1, 3, 224, 224), "f4")]])


def batch():
    return _each([sentences(8, 128)])


def queries():
    return _each([sentences(1, length) for length in RNG.permutation(np.arange(6, 38))])


def speech():
    """With no noise, the voice is deterministic. Each sentence gives a sound of another length."""
    rest = np.array([40]), np.float32([0, 1, 0])
    return _each([(RNG.integers(1, 99, (1, 40)), *rest) for _ in range(8)])


def tokens(first=8, count=64):
    """Answer a prompt of `first` tokens greedily."""
    prompt = np.random.default_rng(0).integers(1000, 20_000, (1, first))

    def generate(predict):
        ids, cache = prompt, [np.zeros((1, 12, 0, 64), "f4")] * 12
        for length in range(first, first + count):
            scores, *cache = predict(ids, np.ones((1, length), np.int64), *cache)
            ids = scores[:, -1:].argmax(-1)
        return scores.ravel()

    return generate


def warm_up_queries(predict):
    _each([sentences(1, length) for length in (40, 5, 39, 4)])(predict)


def warm_up_tokens(predict):
    tokens(3, 4)(predict)


if __name__ == "__main__":
    requests, model = globals()[sys.argv[2]](), globals()["with_" + sys.argv[1]](sys.argv[3])
    serve(lambda: requests(model), lambda: requests(model))
