"""The sentence in a run's description that says how its training ended, and the link to its CI job."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

# Later releases must know these too, or they would take them for the user's words.
_OUR_SENTENCE = re.compile(
    r"Training (had not finished by|finished at) step \d+( of \d+)?"
    r"(, and its last loss or gradient norm is NaN or infinite)? \(trainer-replay\)\."
)
_OUR_LINK = re.compile(r"Published by \[this CI job\]\([^\s()]*\)\.")


def link_to_job(url: str) -> str:
    """In Markdown."""
    return f"Published by [this CI job]({quote(url, safe=':/%')})."


def new_description(held: str, results: Mapping[str, Any]) -> str | None:
    """What the description should become, or None if it stays. `results` are the tracker's, and so may be text."""
    if not {"finished", "final_step"} <= results.keys():
        return None
    finished, finite = (str(results.get(key)) != "False" for key in ("finished", "finite"))
    sentence = _sentence(results, finished, finite)
    if _OUR_LINK.sub("", held).strip():
        # A run that has come right says so, since W&B's SDK cannot empty the notes.
        revised = _OUR_SENTENCE.sub(lambda _: sentence, held)
        return None if revised == held else revised
    return None if finished and finite else f"{sentence} {held}".strip()


def _sentence(results: Mapping[str, Any], finished: bool, finite: bool) -> str:
    state = "finished at" if finished else "had not finished by"
    planned = str(results.get("max_steps"))
    of_planned = f" of {planned}" if planned.isdecimal() and planned != "0" else ""
    divergence = "" if finite else ", and its last loss or gradient norm is NaN or infinite"
    return f"Training {state} step {results['final_step']}{of_planned}{divergence} (trainer-replay)."
