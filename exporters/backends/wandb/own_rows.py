"""Which of a run's rows we sent. W&B can count rows that never become readable; only others' may be passed over."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from exporters.backends import Record
from exporters.backends.wandb.mapping import ADOPTED, FAMILY, record_of

_PAGE = "wandb_rows"  # of the record


@dataclass(frozen=True)
class OwnRows:
    """Spans of `_step`: the first, and the one after the last. That is None until an upload is confirmed."""

    spans: tuple[tuple[int, int | None], ...] = ((0, None),)

    @classmethod
    def of(cls, remote: Any) -> OwnRows:
        """Unless the record says more, all the rows of a run that we created, and none of another."""
        try:
            spans = json.loads(record_of(remote)[_PAGE])
            return cls(tuple((int(first), None if end is None else int(end)) for first, end in spans))
        except (KeyError, TypeError, ValueError):
            return cls() if FAMILY in remote.config and ADOPTED not in remote.config else cls(())

    def __contains__(self, step: int) -> bool:
        return any(first <= step and (end is None or step < end) for first, end in self.spans)

    def count(self, rows_in_all: int) -> int:
        return sum(max((rows_in_all if end is None else end) - first, 0) for first, end in self.spans)

    def until(self, next_step: int) -> OwnRows:
        return OwnRows(tuple((first, next_step if end is None else end) for first, end in self.spans))

    def and_all_from(self, step: int) -> OwnRows:
        spans = self.until(step).spans
        if spans and spans[-1][1] == step:
            return OwnRows((*spans[:-1], (spans[-1][0], None)))
        return OwnRows((*spans, (step, None)))

    def added_to(self, record: Record) -> dict[str, str]:
        return {**record, _PAGE: json.dumps(self.spans)}
