"""Trains a net, ships it as one file with its settings, and predicts from that file."""

import tempfile
from pathlib import Path

import digits
import numpy as np

import blobnet
from blobnet import nn

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def main(folder: Path) -> None:
    data, held_out = digits.dataset()
    trained = blobnet.train(digits.net, digits.init, until=digits.STEPS, data=data, batch_size=32)

    net, _ = nn.build(digits.model, probabilities=nn.softmax(digits.scores))
    info = {
        "device": {"type": "CPU", "number_threads": 1},
        "IO": {"inputs": [{"name": "x", "dtype": "float32", "shape": [-1, 64]}]},
        "extra_info": {"names": NAMES},
    }
    blobnet.pack(folder / "digits.lite", net, trained, info)

    predictor = blobnet.Predictor.load(folder / "digits.lite")
    (probabilities,) = predictor.predict(held_out["x"].astype(np.float32))
    guesses = probabilities.argmax(1)
    print("The first five are:", *(predictor.extra_info["names"][guess] for guess in guesses[:5]))
    print(f"Accuracy on held-out digits: {np.mean(guesses == held_out['label']):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
