"""The commands' arguments and help. Each imports its work only when it is the one chosen."""

from typing import Annotated

import typer

from blobnet._cli.options import (
    DAMAGE_OR_DIFFERENCE,
    AsJSON,
    Force,
    KeyFile,
    Output,
    argument,
    key_in,
    option,
    the_output,
)
from blobnet.base.errors import Error

_ANYTHING = "A db or its URL, a run, a model or its folder, a pack, or a file of tensors."


def _exit(is_well: bool) -> None:
    if not is_well:
        raise typer.Exit(DAMAGE_OR_DIFFERENCE)


def ls(
    path: Annotated[str, argument("PATH", _ANYTHING)],
    key_file: KeyFile = None,
    as_json: AsJSON = False,
) -> None:
    """List names, types, shapes and sizes, or a run's steps.

    A db's values are not read, and so not checked: `verify` does that. A model also shows its
    inputs and outputs, and a run its scores and its best step.

    \b
      blobnet ls model.safetensors
      blobnet ls runs/a
      blobnet ls 'runs/at_%05d.minidb'
    """
    from blobnet._cli.files import ls as work

    _exit(work.ls(path, key_in(key_file), as_json))


def show(
    path: Annotated[str, argument("PATH", _ANYTHING)],
    name: Annotated[str, argument("NAME", "A name as `ls` gives it, such as model/fc.weight.")],
    everything: Annotated[bool, typer.Option("--all", help="Give every value.")] = False,
    as_json: AsJSON = False,
) -> None:
    """Show a blob's values, statistics and histogram.

    NaN and infinities are counted, and left out of the statistics. A run means its newest step.

    \b
      blobnet show runs/a model/fc.weight
    """
    from blobnet._cli.files import show as work

    work.show(path, name, everything=everything, as_json=as_json)


def verify(
    path: Annotated[str, argument("PATH", _ANYTHING)],
    salvage: Annotated[
        str | None, option("--salvage", "OUT", "Copy the blobs that are whole to a new db.")
    ] = None,
    force: Force = False,
    as_json: AsJSON = False,
) -> None:
    """Check a db or a whole run, and name what is damaged.

    Every byte is read, and PATH is never changed. The exit status is 1 if there is damage, even
    after a salvage.

    \b
      blobnet verify runs/a
      blobnet verify cut.minidb --salvage rescued.minidb
    """
    from blobnet._cli.files import verify as work

    _exit(work.verify(path, salvage, force=force, as_json=as_json))


def diff(
    first: Annotated[str, argument("A", _ANYTHING)],
    second: Annotated[str, argument("B", "Another, in any format.")],
    atol: Annotated[
        float, option("--tolerance --atol", "X", "Allow differences of up to X. Default: 0.")
    ] = 0,
    rtol: Annotated[float, option("--rtol", "X", "Also allow X times the size of B's value.")] = 0,
    as_json: AsJSON = False,
) -> None:
    """List the blobs that B adds, removes and changes.

    NaN equals NaN. Another type or shape is always a change. A run means its newest step. The exit
    status is 1 if there is a difference.

    \b
      blobnet diff before.minidb after.safetensors --tolerance 1e-6
    """
    from blobnet._cli.files import diff as work

    _exit(work.diff(first, second, work.Tolerance(atol, rtol), as_json))


def convert(
    source: Annotated[str, argument("IN", _ANYTHING)],
    out: Annotated[
        str | None,
        argument(
            "OUT",
            "Ends in .minidb, .lmdb, .leveldb, .shards, .safetensors, .npz, .npy, .lite or .onnx.",
        ),
    ] = None,
    output: Output = None,
    to: Annotated[
        str | None, option("--to", "FORMAT", "The format, whatever OUT's suffix.")
    ] = None,
    compress: Annotated[
        bool, typer.Option("--compress", help="Compress a db, losslessly.")
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Leave out the blobs that OUT cannot hold.")
    ] = False,
    only: Annotated[
        str | None, option("--only", "NAME", "Take only this entry, with names relative to it.")
    ] = None,
    max_shard_size: Annotated[
        str | None,
        option("--max-shard-size", "SIZE", "Past this, as in 5GB, write shards with an index."),
    ] = None,
    force: Force = False,
    as_json: AsJSON = False,
) -> None:
    """Convert tensors to a db, safetensors or npz, or a model to ONNX or a pack.

    No value is changed, and OUT appears whole or not at all. A db keeps nesting, scalars and a
    step's notes; the other formats warn of what they lose. A run means its newest step.
    With --only, a safetensors file is what transformers' `from_pretrained` loads.

    \b
      blobnet convert model.pt model.minidb
      blobnet convert inference.pdmodel model.onnx
      blobnet convert model.onnx model.lite
      blobnet convert runs/a out/model.safetensors --only model
    """
    from blobnet._cli.files import convert as work

    location = the_output(out, output)
    format = to or work.suffix_of(location)
    if format not in ("lite", "pack", "onnx"):
        target = work.Target.at(location, to, force, compress, max_shard_size)
        work.convert(source, target, entry=only, partial=partial, as_json=as_json)
    elif compress or partial or only or max_shard_size:
        raise Error(
            f"Cannot write {location}: {'ONNX' if format == 'onnx' else 'a pack'} holds a whole "
            "model. Leave out --compress, --partial, --only and --max-shard-size."
        )
    elif format == "onnx":
        from blobnet._cli.nets import export

        export.export(source, location, force=force, as_json=as_json)
    else:
        from blobnet._cli.nets import packs

        packs.pack(source, location, None, None, force=force, as_json=as_json)
