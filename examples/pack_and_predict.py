"""Trains a net, ships it as one file with its settings, and predicts from that file."""

import tempfile
from pathlib import Path

import digits
import numpy as np

import blobnet

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def main(folder: Path) -> None:
    digits.write_dataset(folder)
    trained = blobnet.train(*digits.training_nets(folder / "digits.minidb"), until=digits.STEPS)

    net = blobnet.Net("digits")
    hidden = net.FC(["x", "hidden_w", "hidden_b"], "hidden").Relu([], "hidden")
    net.FC([hidden, "scores_w", "scores_b"], "scores").Softmax([], "probabilities")
    info = {
        "device": {"type": "CPU", "number_threads": 1},
        "IO": {"inputs": [{"name": "x", "dtype": "float32", "shape": [-1, 64]}]},
        "extra_info": {"names": NAMES},
    }
    blobnet.pack(folder / "digits.lite", net, trained, info)

    predictor = blobnet.Predictor.load(folder / "digits.lite")
    held_out = blobnet.load(folder / "held_out.minidb")
    (probabilities,) = predictor.predict(held_out["x"])
    guesses = probabilities.argmax(1)
    print("The first five are:", *(predictor.extra_info["names"][guess] for guess in guesses[:5]))
    print(f"Accuracy on held-out digits: {np.mean(guesses == held_out['label']):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
