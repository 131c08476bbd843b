"""`ls`."""

import json
from typing import Any

from blobnet._cli import terminal, values, words
from blobnet._cli.files import sources
from blobnet.base.notebook import counted
from blobnet.db import drivers
from blobnet.db.access import by_format, entries
from blobnet.db.records.inventory import Inventory
from blobnet.db.runs import plan
from blobnet.db.runs.series import Series
from blobnet.db.runs.step_index import notes_of


def ls(location: str, key: bytes | None, as_json: bool) -> bool:
    """Tell whether all that was looked at is whole."""
    if run := sources.run_at(location):
        report = _run_report(run)
        (terminal.print_json if as_json else _print_run)(report)
        return sources.is_whole(report["steps"])
    with sources.opened(location, for_listing=True, key=key) as inventory:
        report = _report(inventory)
    (terminal.print_json if as_json else _print)(report)
    return True


def _report(inventory: Inventory) -> dict[str, Any]:
    aliases, notes = inventory.notes.get("aliases", {}), inventory.notes
    blobs = [
        values.described(name, item) | ({"same_as": aliases[name]} if name in aliases else {})
        for name, item in entries.blobs_of(inventory).items()
    ]
    return {
        "path": inventory.location,
        "format": inventory.format,
        "bytes": inventory.size,
        "checksums": inventory.has_checksums,
        **{key: notes[key] for key in (*entries.PROGRESS, "ranks") if notes.get(key) is not None},
        **_exported_ports(inventory),
        **inventory.facts,
        "blobs": blobs,
        "scalars": entries.scalars_of(inventory),
    }


def _exported_ports(inventory: Inventory) -> dict[str, Any]:
    """A db that Caffe2's exporter wrote is a model too. Its own blobs' names start with "!!"."""
    if not any(name.startswith("!!") for name in inventory.items):
        return {}
    ports: dict[str, Any] = by_format.module("models").exported_ports(inventory)
    return ports


def _print(report: dict[str, Any]) -> None:
    path, format, size, _, blobs, scalars = (
        report.pop(key) for key in ("path", "format", "bytes", "checksums", "blobs", "scalars")
    )
    terminal.say(f"{path}: {format}, {counted(len(blobs), 'blob')}, {words.size(size)}")
    for key, fact in report.items():
        if key in ("inputs", "outputs"):
            for port in fact:
                about = f"{port['type'] or ''}{words.shape(port['shape'])}"
                terminal.say(f"{key[:-1]}: {port['name']}  {about}".rstrip())
        elif fact is not None:
            text = json.dumps(fact, ensure_ascii=False) if isinstance(fact, dict | list) else fact
            terminal.say(f"{key.replace('_', ' ')}: {text}")
    rows = [
        (b["name"], b["type"], words.shape(b["shape"]), words.size(b["bytes"]), _tie(b))
        for b in blobs
    ]
    rows += [(name, type(x).__name__, "", "", f"= {words.value(x)}") for name, x in scalars.items()]
    if rows:
        terminal.say()
        terminal.print_table(["name", "type", "shape", ">size", ""], rows)


def _tie(blob: dict[str, Any]) -> str:
    return f"same as {blob['same_as']}" if "same_as" in blob else ""


def _run_report(run: Series) -> dict[str, Any]:
    steps: list[dict[str, Any]] = []
    higher_is_better = True
    found = run.steps()
    with terminal.progress(f"Reading {run}", len(found)) as advance:
        for step in found:
            notes = notes_of(step)
            advance(1)
            # A writer may have pruned it since the listing.
            if notes is None and not drivers.recognize(step.location) and step not in run.steps():
                continue
            told = {key: (notes or {}).get(key) for key in ("epoch", "score")}
            told |= {"added": notes["added"]} if notes and "added" in notes else {}
            steps.append(
                {"step": step.number, **told, "path": step.location, "ok": notes is not None}
            )
            if notes is None and (stranger := sources.stranger_at(step.location)):
                steps[-1]["stranger"] = stranger
            higher_is_better = (notes or {}).get("higher_is_better", higher_is_better)
    ranked = plan.ranked({step["step"]: step["score"] for step in steps}, higher_is_better)
    return {"path": str(run), "format": "run", "best": next(iter(ranked), None), "steps": steps}


def _failure(step: dict[str, Any]) -> str:
    return "no db" if "stranger" in step else "damaged"


def _print_run(report: dict[str, Any]) -> None:
    best = "" if report["best"] is None else f"; the best is {report['best']}"
    terminal.say(f"{report['path']}: run, {counted(len(report['steps']), 'step')}{best}")
    terminal.say()
    # Steps that share nothing add all that they hold.
    added = [">added"] * any("added" in step for step in report["steps"])
    terminal.print_table(
        [">step", ">epoch", ">score", *added, "name", ""],
        (
            (
                *(words.number(step[key]) for key in ("step", "epoch", "score")),
                *(words.size(step.get("added")) for _ in added),
                step["path"].rpartition("/")[2],
                "best" * (step["step"] == report["best"]) if step["ok"] else _failure(step),
            )
            for step in report["steps"]
        ),
    )
