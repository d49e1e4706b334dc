"""The commit and CI job that a run came from. The first job to state them has the last word."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from exporters.backends.contract import Details

_JOB = "ci_job"


def not_overruled(origin: Details, given: Details) -> Details:
    """A tag or param of the user's own goes before the job's."""
    return Details(_without(origin.params, given.params), _without(origin.tags, given.tags))


def with_origin(details: Details, origin: Details) -> Details:
    return replace(details, params={**origin.params, **details.params}, tags={**origin.tags, **details.tags})


def keeping_first_origin(wanted: Details, origin: Details, held: Details) -> Details:
    """A later job does not even fill a gap, or the run would have one job's commit and another's branch."""
    offered, there = {*origin.params, *origin.tags}, {*held.params, *held.tags}
    settled = offered if _JOB in there else offered & there
    return replace(wanted, params=_without(wanted.params, settled), tags=_without(wanted.tags, settled))


def _without(fields: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in keys}
