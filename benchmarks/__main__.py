"""Runs every race, or those that are named, and exits with 1 if a target is missed."""

import argparse
import collections
import dataclasses
import itertools
import json
import logging
import os
import subprocess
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
        onnx_models.new_shapes,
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


def without_avx512(arguments: list[str]) -> int:
    """Run the races in a process that preloads `hide_avx512.c`, as its children then do."""
    with states.scratch() as folder:
        source, library = Path(__file__).with_name("hide_avx512.c"), folder.absolute() / "hide.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        # torch.compile's cache is not keyed on all that it finds out about the processor.
        held = {"LD_PRELOAD": str(library), "TORCHINDUCTOR_CACHE_DIR": str(library.parent)}
        command = [sys.executable, "-m", "benchmarks", *arguments]
        return subprocess.run(command, env=os.environ | held, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("races", nargs="*", metavar="RACE", help=f"any of: {', '.join(RACES)}")
    parser.add_argument("--json", type=Path, help="also write the rows here, for benchmarks.chart")
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512 from every contestant")
    options = parser.parse_args()
    if options.avx2:
        return without_avx512([word for word in sys.argv[1:] if not "--avx2".startswith(word)])
    if unknown := set(options.races) - RACES.keys():
        parser.error(f"there is no race {min(unknown)!r}")
    # pip gives installed packages their bytecode. A checkout has to write its own.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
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
