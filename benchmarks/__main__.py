"""Runs every race, or those that are named, and exits with 1 if a target is missed."""

import argparse
import collections
import dataclasses
import itertools
import json
import logging
import sys
import warnings
from pathlib import Path

from benchmarks import (
    changed_rows,
    formats,
    growth,
    inference,
    onnx_models,
    planning,
    ranks,
    resume,
    sharded_jax,
    states,
    storage_at_scale,
    torch_ranks,
    training,
)
from benchmarks.racing import Row, report

RACES = {
    race.__name__: race
    for race in (
        formats.large_tensors,
        resume.live_tensors,
        formats.small_tensors,
        formats.ids,
        formats.other_drivers,
        formats.checkpoint_libraries,
        training.products,
        training.steps,
        training.twins,
        onnx_models.onnx_models,
        onnx_models.first_answer,
        onnx_models.serving_memory,
        inference.predictions,
        training.checkpointing,
        training.first_use,
        ranks.ranks,
        sharded_jax.sharded_jax,
        torch_ranks.fsdp,
        storage_at_scale.shards_and_s3,
        planning.planning_at_scale,
        changed_rows.changed_rows,
        growth.growth,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help=f"any of: {', '.join(RACES)}")
    parser.add_argument("--json", type=Path, help="also write the rows here, for benchmarks.chart")
    options = parser.parse_args()
    if unknown := set(options.races) - RACES.keys():
        parser.error(f"there is no race {min(unknown)!r}")
    logging.getLogger("absl").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="torch")
    rows: dict[str, list[Row]] = collections.defaultdict(list)
    for name in options.races or RACES:
        with states.scratch() as folder:
            for row in RACES[name](folder):
                print(f"{row.work}: {row.ratio:.2f} of {row.peer}", file=sys.stderr)
                rows[name].append(row)
    if options.json:
        options.json.write_text(json.dumps(rows, default=dataclasses.asdict, indent=1))
    return report(itertools.chain(*rows.values()))


if __name__ == "__main__":
    sys.exit(main())
