"""How a run's tags hold our record, the results and the user's own tags."""

import hashlib
import re
from collections.abc import Mapping

PARENT = "mlflow.parentRunId"
OURS = "trainer_replay."
RESULT = "outcome."
SEARCH_TAGS = ("id", "name", "family")  # ours too, but no pages of the record
ORIGIN_TAGS = {
    "mlflow.source.git.commit": "commit",
    "mlflow.source.git.branch": "branch",
    "mlflow.source.git.repoURL": "repository",
    "mlflow.source.name": "repository",  # the UI makes its links to the repository and the commit from this one
    "mlflow.user": "actor",
    "ci_job": "job",  # MLflow's own tags for a job are Databricks'
}
REVISION = re.compile(r"(.+)\.rev-(\d+)")


def was_created_by_us(tags: Mapping[str, str]) -> bool:
    """True if it has our id. A live run that we adopt gets our other tags, but never this one."""
    return OURS + "id" in tags


def name_digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def changed(wanted: Mapping[str, str], held: Mapping[str, str]) -> dict[str, str]:
    return {key: text for key, text in wanted.items() if held.get(key) != text}


def prefixed(prefix: str, fields: Mapping[str, str]) -> dict[str, str]:
    return {prefix + key: text for key, text in fields.items()}


def under(prefix: str, tags: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): text for key, text in tags.items() if key.startswith(prefix)}


def newest(held: Mapping[str, str]) -> dict[str, str]:
    """Each tag's latest value. Where a tag is written once, its second value is under `KEY.rev-2`, and so on."""
    return {key: text for key, (_, text) in _newest_revisions(held).items()}


def as_revisions(tags: Mapping[str, str], held: Mapping[str, str]) -> dict[str, str]:
    """The tags that have changed, each under its next free key."""
    revisions = _newest_revisions(held)
    revised = {}
    for key, text in tags.items():
        number, held_text = revisions.get(key, (0, None))
        if text != held_text:
            revised[f"{key}.rev-{number + 1}" if number else key] = text
    return revised


def _newest_revisions(held: Mapping[str, str]) -> dict[str, tuple[int, str]]:
    revisions: dict[str, tuple[int, str]] = {}
    for stored_key, text in held.items():
        found = REVISION.fullmatch(stored_key)
        key, number = (found[1], int(found[2])) if found else (stored_key, 1)
        revisions[key] = max(revisions.get(key, (0, "")), (number, text))
    return revisions
