"""A run in a notebook: its newest steps, and a chart of their scores."""

import math
from collections.abc import Mapping
from typing import Any

from blobnet.base import notebook
from blobnet.base.errors import Error
from blobnet.db.runs.series import Series
from blobnet.db.runs.step_index import notes_of

# Each costs the opening of a db, perhaps over a network.
_MOST_STEPS = 30
_WIDTH, _HEIGHT, _LEFT, _MARGIN = 480, 150, 70, 20


def run_as_html(series: Series) -> str:
    """Show what is there now. A save that is under way is not waited for."""
    try:
        steps = series.steps()
        notes = {step.number: notes_of(step) for step in steps[-_MOST_STEPS:]}
    except Error as error:
        return notebook.display(f"Run {series}", str(error))
    whole = {step: found for step, found in notes.items() if found is not None}
    best = next(reversed(whole.values()), {}).get("best_score")
    summary = notebook.counted(len(steps), "step")
    if len(notes) < len(steps):
        summary += f", of which the last {len(notes)} are shown"
    if best is not None:
        summary += f"; the best score is {best:.6g}"
    scores = {step: found["score"] for step, found in whole.items() if _is_scored(found)}
    best_step = next((step for step, score in scores.items() if score == best), None)
    rows = (
        (step, *_cells(found), "unreadable" if found is None else "best" * (step == best_step))
        for step, found in notes.items()
    )
    listing = notebook.table(["Step", "Epoch", "Score", ""], rows)
    return notebook.display(f"Run {series}", summary, _chart(scores), listing)


def _is_scored(notes: Mapping[str, Any]) -> bool:
    return notes.get("score") is not None and math.isfinite(notes["score"])


def _cells(notes: Mapping[str, Any] | None) -> tuple[object, str]:
    epoch, score = map((notes or {}).get, ("epoch", "score"))
    return "" if epoch is None else epoch, "" if score is None else f"{score:.6g}"


def _chart(scores: Mapping[int, float]) -> str:
    if len(scores) < 2:
        return ""
    first, last, low, high = min(scores), max(scores), min(scores.values()), max(scores.values())
    right, bottom = _WIDTH - _MARGIN, _HEIGHT - _MARGIN
    points = " ".join(
        f"{_LEFT + (right - _LEFT) * (step - first) / (last - first):.1f},"
        f"{bottom - (bottom - _MARGIN) * (score - low) / (high - low or 1):.1f}"
        for step, score in scores.items()
    )
    labels = [
        (_LEFT - 6, _MARGIN, "end", f"{high:.4g}"),
        (_LEFT - 6, bottom, "end", f"{low:.4g}"),
        (_LEFT, _HEIGHT - 4, "start", f"step {first}"),
        (right, _HEIGHT - 4, "end", f"step {last}"),
    ]
    texts = "".join(f'<text x="{x}" y="{y}" text-anchor="{a}">{t}</text>' for x, y, a, t in labels)
    return (
        f'<svg width="{_WIDTH}" height="{_HEIGHT}" font-size="11" fill="currentColor">{texts}'
        f'<path d="M{_LEFT} {_MARGIN}V{bottom}H{right}" fill="none" stroke="gray"/>'
        f'<polyline points="{points}" fill="none" stroke="steelblue" stroke-width="2"/></svg>'
    )
