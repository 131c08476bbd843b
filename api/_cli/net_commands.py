"""The commands' arguments and help. Each imports its work only when it is the one chosen."""

from typing import Annotated

import typer

from blobnet._cli.options import (
    AsJSON,
    Force,
    KeyFile,
    Output,
    argument,
    key_in,
    option,
    the_output,
)

Model = Annotated[
    str,
    argument(
        "MODEL", "An ONNX, Paddle or Caffe2 model's file or folder, an exported db, or a pack."
    ),
]
_PARAMS = "Paddle's file, an init net, a db, a run or an npz. Default: beside the model."
Params = Annotated[str | None, option("--params --init", "FILE", _PARAMS)]
Init = Annotated[str | None, option("--init", "NET", "The net that makes the parameters.")]
Feeds = Annotated[
    list[str] | None,
    option(
        "--feed", "[NAME=]FILE", "NAME=FILE.npy, or an npz, db or run of named arrays. Repeatable."
    ),
]
Fetches = Annotated[
    list[str] | None,
    option("--fetch", "NAME", "Print or save this blob, in place of the outputs. Repeatable."),
]
Results = Annotated[
    str | None,
    option("--output -o", "FILE", "Save to .npy (one blob), .npz, .safetensors or .minidb."),
]


def run(
    net: Annotated[str, argument("NET", "A net or a plan: binary, text or JSON.")],
    init: Init = None,
    feeds: Feeds = None,
    iterations: Annotated[
        int,
        option(
            "--iterations -n", "N", "Run until N in all, earlier runs' included. Default: 1.", min=0
        ),
    ] = 1,
    checkpoint: Annotated[
        str | None,
        option("--checkpoint", "FOLDER", "Save the net's state here, and resume from here."),
    ] = None,
    every: Annotated[
        int | None,
        option("--every", "N", "Save every N iterations. Default: once a minute.", min=1),
    ] = None,
    keep: Annotated[
        int | None, option("--keep", "N", "Keep only the newest N checkpoints.", min=1)
    ] = None,
    seed: Annotated[int | None, option("--seed", "N", "Seed random operators.", min=0)] = None,
    fetches: Fetches = None,
    output: Results = None,
    force: Force = False,
    as_json: AsJSON = False,
) -> None:
    """Run a net or a plan, resuming if it can.

    What is fed wins over what the init net makes. The last iteration is always checkpointed; a
    plan's iteration is the whole plan. Afterwards the net's outputs or losses are printed; with
    --output, all blobs are saved.

    \b
      blobnet run net.pbtxt --init init.pbtxt --feed x=x.npy --fetch y
      blobnet run train.pb --init init.pb -n 10000 --checkpoint runs/a --keep 3
    """
    from blobnet._cli.nets import run as work
    from blobnet._cli.nets.job import Job

    job = Job(net, init, feeds or [], seed)
    saving = work.CheckpointOptions(checkpoint, every, keep)
    work.run(job, iterations, saving, fetches or [], output, force=force, as_json=as_json)


def execute(
    script: Annotated[str, argument("SCRIPT", "A Python file that imports caffe2.")],
    arguments: Annotated[
        list[str] | None, argument("ARGS", "All that follows SCRIPT goes to the script.")
    ] = None,
) -> None:
    """Run an old Caffe2 script unchanged.

    This is `python SCRIPT ARGS`, but `import caffe2` gives blobnet's modules, in the script and in
    the processes that it starts. The exit status is the script's.
    """
    from blobnet._cli.nets import scripts

    scripts.become(script, arguments or [])


def predict(
    model: Model,
    inputs: Annotated[
        list[str] | None,
        argument("INPUT", "FILE.npy in the model's order, NAME=FILE.npy, or FILE.npz."),
    ] = None,
    feeds: Annotated[
        list[str] | None, option("--feed", "INPUT", "Another way to give an INPUT. Repeatable.")
    ] = None,
    params: Params = None,
    lods: Annotated[
        list[str] | None,
        option(
            "--lod",
            "[NAME=]OFFSETS",
            "Cut an input's rows into sequences, as in 0,3,4,9. Repeat it for inner levels.",
        ),
    ] = None,
    fetches: Fetches = None,
    output: Results = None,
    threads: Annotated[
        int | None, option("--threads", "N", "Use at most N threads.", min=1)
    ] = None,
    device: Annotated[
        str | None, option("--device", "CPU", "Run a model that asks for another device.")
    ] = None,
    key_file: KeyFile = None,
    force: Force = False,
    as_json: AsJSON = False,
) -> None:
    """Run a trained model on arrays.

    An npz names its inputs, and may hold the offsets of NAME's sequences as NAME_lod0, NAME_lod1
    and so on. Outputs are saved likewise. `blobnet ls MODEL` lists the inputs.

    \b
      blobnet predict model.lite image.npy
      blobnet predict model.onnx input_ids=ids.npy attention_mask=mask.npy --params runs/a
      blobnet predict predict_net.pb data=x.npy --params init_net.pb -o y.npz
    """
    from blobnet._cli.nets import predict as work
    from blobnet._cli.nets import results

    target = results.target_at(output, force)
    options = {"threads": threads, "device": device, "key": key_in(key_file)}
    files = [*(inputs or []), *(feeds or [])]
    found = work.predict(model, params, options, files, lods or [], fetches or [])
    results.hand_over(found, target, as_json, {})


def pack(
    model: Model,
    out: Annotated[str | None, argument("OUT", "The pack to write, such as model.lite.")] = None,
    output: Output = None,
    params: Params = None,
    info: Annotated[
        str | None,
        option("--info", "FILE", "The settings, as JSON. Default: a MODEL folder's info.json."),
    ] = None,
    force: Force = False,
    as_json: AsJSON = False,
) -> None:
    """Put a model and its info JSON into one file.

    The pack is MegEngine Lite's container, and MODEL may also be a MegEngine graph.

    \b
      blobnet pack predict_net.pb model.lite --params init_net.pb --info info.json
    """
    from blobnet._cli.nets import packs

    packs.pack(model, the_output(out, output), params, info, force=force, as_json=as_json)


def unpack(
    path: Annotated[str, argument("PACK", "The pack to open.")],
    out: Annotated[
        str | None, argument("OUT", "The folder that gets the model's files, and info.json.")
    ] = None,
    output: Output = None,
    key_file: KeyFile = None,
    force: Force = False,
    as_json: AsJSON = False,
) -> None:
    """Take a pack's model and info JSON out into a folder.

    `blobnet pack` takes that folder, and puts them back together.
    """
    from blobnet._cli.nets import packs

    packs.unpack(path, the_output(out, output), key_in(key_file), force=force, as_json=as_json)


def draw(
    net: Annotated[str, argument("NET", "A net, a plan, or any model that `predict` takes.")],
    out: Annotated[
        str | None, argument("OUT", "Ends in .dot or .svg. Default: print the drawing.")
    ] = None,
    output: Output = None,
    init: Init = None,
    shapes: Annotated[
        list[str] | None,
        option(
            "--shape",
            "[NAME=]SIZES[:TYPE]",
            "An input's shape, as in data=1,3,224,224 or label=8:int32. Repeatable.",
        ),
    ] = None,
    feeds: Feeds = None,
    params: Annotated[str | None, option("--params", "FILE", _PARAMS)] = None,
    svg: Annotated[bool, typer.Option("--svg", help="Print SVG in place of DOT.")] = False,
    force: Force = False,
    as_json: AsJSON = False,
) -> None:
    """Draw a net with its inferred shapes, as DOT or SVG.

    Nothing is run. An operator that could not run on its shapes is red. SVG needs Graphviz.

    \b
      blobnet draw net.pb --init init.pb --shape data=1,3,224,224 -o net.svg
    """
    from blobnet._cli.nets import draw as work

    target = None if out is output is None else the_output(out, output)
    work.draw(
        net, init, params, shapes or [], feeds or [], target, svg=svg, force=force, as_json=as_json
    )


def ops(
    name: Annotated[
        str | None, argument("NAME", "An operator, such as FC. Default: list them all.")
    ] = None,
    as_json: AsJSON = False,
) -> None:
    """Look up operators and their versions."""
    from blobnet._cli.nets import reference

    if name is None:
        reference.print_all(as_json)
    else:
        reference.print_one(name, as_json)
