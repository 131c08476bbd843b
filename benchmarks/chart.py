"""Draws the rows of `python -m benchmarks --json ROWS` that race a peer and have a target."""

import argparse
import json
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.racing import Row

_MET, _MISSED = "#2a7ab0", "#d9822b"
_WITHOUT_A_PEER = {
    *("checkpointing", "first_use", "first_answer", "serving_memory"),
    *("ranks", "planning_at_scale", "changed_rows", "growth"),
}


def draw(rows: list[Row], picture: Path) -> None:
    # Text stays text, and the same rows give the same bytes.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 9})
    figure, axes = plt.subplots(figsize=(9, 1 + len(rows) / 3), layout="constrained")
    places = range(len(rows))
    colours = [_MISSED if row.missed else _MET for row in rows]
    axes.barh(places, [row.ratio for row in rows], 0.7, color=colours)
    axes.secondary_yaxis("right").set_yticks(places, [f"{row.ratio:.2f}" for row in rows])
    axes.plot([row.target for row in rows], places, "k|", markersize=13, label="target")
    axes.axvline(1, color="grey", linewidth=0.8, linestyle=":")
    axes.set_yticks(places, [textwrap.fill(f"{x.work} / {x.peer}", 64) for x in rows])
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel("blobnet's time divided by the peer's: orange misses its target")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(picture, metadata={"Date": None} if picture.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    races = json.loads(options.rows.read_text())
    rows = [Row(**row) for name in races if name not in _WITHOUT_A_PEER for row in races[name]]
    draw([row for row in rows if row.target], options.picture)


if __name__ == "__main__":
    main()
