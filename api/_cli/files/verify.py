"""`verify`."""

from typing import Any

from blobnet._cli import terminal
from blobnet._cli.files import convert, sources
from blobnet._cli.files.convert import Target
from blobnet.base.errors import CorruptDBError, Error, MissingDBError
from blobnet.base.notebook import counted
from blobnet.db import drivers
from blobnet.db.access import entries
from blobnet.db.records.inventory import Fault, Inventory
from blobnet.db.runs.series import Series

_NO_CHECKSUMS = "no checksums to check, so changed values would pass"


def verify(location: str, salvage: str | None, *, force: bool, as_json: bool) -> bool:
    """Tell whether all is whole."""
    run = sources.run_at(location)
    if run and salvage is not None:
        example = run.steps()[-1].location
        raise Error(f"{run} is a run, and --salvage takes one step. Name one, such as {example}.")
    if run:
        report = _run_report(run)
    else:
        report = _report(location, None if salvage is None else _target(location, salvage, force))
    (terminal.print_json if as_json else _print_run if run else _print)(report)
    return sources.is_whole(report["steps"]) if run else bool(report["ok"])


def _target(location: str, output: str, force: bool) -> Target:
    is_known = convert.suffix_of(output) in convert.known_formats()
    if Target(output, "minidb").replaces(location):
        raise Error(f"Cannot salvage {location} over itself. Name another output, and keep this.")
    return Target.at(output, None if is_known else "minidb", force)


def _report(location: str, target: Target | None) -> dict[str, Any]:
    salvaged = None
    try:
        with sources.opened(location, tolerant=True) as inventory:
            faults = _faults_of(inventory)
            whole = convert.only(inventory, inventory.items.keys() - {f.blob for f in faults})
            if target is not None and (whole.items or entries.scalars_of(whole) or not faults):
                salvaged = convert.write(whole, target, partial=True)
    except CorruptDBError as error:
        faults, whole = [Fault.of(error)], Inventory(location, "", {})
    return {
        "path": location,
        "ok": not faults,
        "checksums": whole.has_checksums,
        "whole": len(entries.blobs_of(whole)),
        "damaged": [fault._asdict() for fault in faults],
    } | ({} if target is None else {"salvaged": salvaged})


def _faults_of(inventory: Inventory) -> list[Fault]:
    with terminal.progress(f"Checking {inventory.location}", inventory.size) as advance:
        faults = list(inventory.check(advance))
    entries.scalars_of(inventory)  # Raises if the tree is invalid.
    damaged, aliases = {fault.blob for fault in faults}, inventory.notes.get("aliases", {})
    tied = [
        Fault(n, f"it is tied to {stored!r}") for n, stored in aliases.items() if stored in damaged
    ]
    return sorted(faults + tied, key=lambda fault: fault.blob is not None)


def _run_report(run: Series) -> dict[str, Any]:
    steps = []
    for step in run.steps():
        try:
            report = _report(step.location, None)
        except MissingDBError:
            continue  # A writer has pruned it since the listing.
        except Error as error:
            stranger = sources.stranger_at(step.location)
            if stranger is None and drivers.recognize(step.location):
                raise
            report = {"path": step.location, "ok": False, "checksums": False, "whole": 0}
            report["damaged"] = [] if stranger else [Fault(None, str(error))._asdict()]
            report |= {"stranger": stranger} if stranger else {}
        steps.append({"step": step.number, **report})
    return {"path": str(run), "ok": all(step["ok"] for step in steps), "steps": steps}


def _verdict(report: dict[str, Any]) -> list[str]:
    whole = counted(report["whole"], "blob")
    if "stranger" in report:
        return ["no db", f"  {report['stranger']}"]
    if report["ok"]:
        checks = "every checksum matches" if report["checksums"] else f"there are {_NO_CHECKSUMS}"
        return [f"ok, {whole}; {checks}"]
    unchecked = f"; there are {_NO_CHECKSUMS}" * bool(report["whole"] and not report["checksums"])
    return [
        f"DAMAGED, with {whole} whole{unchecked}",
        *(
            f"  {fault['cause']}"
            if fault["blob"] is None
            else f"  {fault['blob']!r}: {fault['cause']}"
            for fault in report["damaged"]
        ),
    ]


def _print(report: dict[str, Any]) -> None:
    first, *faults = _verdict(report)
    terminal.say(f"{report['path']}: {first}", *faults)
    if salvaged := report.get("salvaged"):
        terminal.say(f"Salvaged {counted(salvaged['written'], 'blob')} to {salvaged['output']}.")
    elif "salvaged" in report:
        terminal.say("Nothing could be salvaged, so nothing was written.")
    elif not report["ok"] and report["whole"]:
        terminal.say("Pass --salvage OUT to copy out the blobs that are whole.")


def _print_run(report: dict[str, Any]) -> None:
    for step in report["steps"]:
        first, *faults = _verdict(step)
        terminal.say(f"step {step['step']} ({step['path'].rpartition('/')[2]}): {first}", *faults)
    whole = [step["step"] for step in report["steps"] if step["ok"]]
    newest = f"; the newest that is whole is {whole[-1]}" if whole and not report["ok"] else ""
    steps = counted(len(report["steps"]), "step")
    terminal.say(f"{report['path']}: {len(whole):,} of {steps} whole{newest}")
    if any(step["whole"] and not step["ok"] for step in report["steps"]):
        terminal.say("Name a step's file and pass --salvage OUT to copy out its whole blobs.")
