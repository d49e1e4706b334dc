"""Streams the `run-ID.wandb` files that W&B writes while the Trainer's callback logs to it."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from exporters.precision import FLOAT64, Precision
from exporters.reader.formats.callbacks import DAMAGED, SECTIONS, is_time, logged_key, note_beginning, shown_settings
from exporters.reader.formats.contract import RUN_NAME, Format, Logged, Parser, Search
from exporters.reader.formats.wandb_records import path_of, records_in
from exporters.reader.limits import MAX_SERIES, MAX_SIDE_FILE_BYTES, CutShort, Malformed
from exporters.support import tfevents
from exporters.support.transaction_log import SIGNATURE, Damaged, UnknownVersion
from exporters.trainer import SUMMARY_KEYS, SeriesKind, is_summary, kind_of

_STEP, _TIME = "train/global_step", "_timestamp"
_MOST_WAITING = 1000  # evaluations after the end of training
_OUR_KEY = b"trainer_replay_family"
_SECTIONS = tuple(f"{section}/" for section in SECTIONS)

NOT_AN_ENTRY = "rows of the .wandb file hold tables, profiling or a script's own values, and those were passed over"
UNREADABLE = "records or values of the .wandb file are too large or are not JSON, and were passed over"
_OURS = "trainer-replay wrote it; export its source instead, or upload it with `wandb sync`"
_LATER_VERSION = "it is in a later version of W&B's format; give the run's trainer_state.json instead"
_CONFIG_TOO_LARGE = f"its config is larger than the limit of {MAX_SIDE_FILE_BYTES >> 20} MB or {MAX_SERIES:,} keys"


class WandbParser(Parser):
    def __init__(self, records: Iterable[Any]) -> None:
        super().__init__()
        self._records = records
        self._waiting: list[Logged] = []
        self._config_bytes = 0
        self._now = 0.0  # the last time that a record gave
        self._has_run = self._has_logged = False

    def __iter__(self) -> Iterator[Logged]:
        try:
            yield from self._entries()
            yield from self._waiting
        except Damaged:
            yield from self._waiting
            raise CutShort(DAMAGED) from None
        except UnknownVersion:
            raise Malformed(_LATER_VERSION) from None

    def _entries(self) -> Iterator[Logged]:
        """Yields each row, with the keys such as `train_runtime` that the callback put into the summary before it.

        SDKs up to 0.17 write the summary only at the end, so a row that may lack those keys waits for it.
        """
        set_aside: dict[str, Any] = {}
        for record in self._records:
            if record is None:
                self.remarks[UNREADABLE] += 1
            elif record.HasField("history"):
                if logged := self._logged(record.history.items, set_aside):
                    yield from self._released_by(logged)
                set_aside = {}
            elif len(record.summary.items) == 1:
                set_aside |= self._values(_summary_items(record))
            elif record.HasField("summary"):
                self._complete_waiting(self._values(_summary_items(record)))
            elif record.HasField("config"):
                self._note_config(record.config)
            elif record.HasField("run"):
                self._note_run(record.run)

    def _released_by(self, logged: Logged) -> list[Logged]:
        """The entries that need not wait. Those that follow a waiting one at its step wait too, to keep their order."""
        waiting = self._waiting
        is_bare = not logged.summary and all(
            kind_of(key) is not SeriesKind.MEASURED for key in logged.item.keys() - {"step"}
        )
        if not is_bare and 0 < len(waiting) < _MOST_WAITING and waiting[0].item["step"] == logged.item["step"]:
            waiting.append(logged)
            return []
        self._waiting = [logged] if is_bare else []
        return waiting if is_bare else [*waiting, logged]

    def _complete_waiting(self, summary: dict[str, Any]) -> None:
        if self._waiting and "train_loss" in summary:
            first = self._waiting[0]
            self._waiting[0] = first._replace(item=first.item | summary, summary=True)

    def _logged(self, row: Any, set_aside: dict[str, Any]) -> Logged | None:
        paths = [(path_of(item), item) for item in row]
        media = {path[0] for path, _ in paths if path[-1] == "_type"}
        items = {"/".join(path): item for path, item in paths if path[0] not in media}
        values = self._values({tag: item for tag, item in items.items() if tag == _TIME or tag.startswith(_SECTIONS)})
        step, time = values.pop(_STEP, None), values.pop(_TIME, None)
        metrics = {logged_key(tag): value for tag, value in values.items() if not _is_media(value)}
        is_entry = step is not None and bool(metrics or set_aside)
        has_others = media or len(metrics) < len(values) or not all(tag.startswith((*_SECTIONS, "_")) for tag in items)
        if has_others or not is_entry:
            self.remarks[NOT_AN_ENTRY] += 1
        if not is_entry:
            return None
        time = time if isinstance(time, int | float) and is_time(time) else None
        self._now, self._has_logged = time or self._now, True
        metrics |= set_aside
        return Logged(metrics | {"step": step}, time, is_summary(metrics))

    def _values(self, items: dict[str, Any]) -> dict[str, Any]:
        values = {}
        for name, item in items.items():
            try:
                values[name] = json.loads(item.value_json.decode())
            except (ValueError, RecursionError):
                self.remarks[UNREADABLE] += 1
        return values

    def _note_run(self, run: Any) -> None:
        if not self._has_run:
            if _is_ours(run):
                raise Malformed(_OURS)
            self._has_run, self._now = True, run.start_time.seconds + run.start_time.nanos / 1e9
            self._note_config(run.config)
            note_beginning(self.fields, self._now)
        if run.display_name:
            self.fields[RUN_NAME] = run.display_name.decode(errors="replace")

    def _note_config(self, config: Any) -> None:
        """Notes W&B's config, which holds the training arguments and the model's config as one."""
        paths = ((path_of(item), item) for item in config.items)
        items = {"/".join(path): item for path, item in paths if not path[0].startswith("_")}
        if not (settings := shown_settings(self._values(items), self.fields)):
            return
        is_trainers = "output_dir" in settings
        if is_trainers and self._has_logged:  # a second Trainer of the process logs to the same W&B run
            self.fields["arguments"] = dict(self.fields.get("arguments", {}))
            self._has_logged, self._now = False, self._now + 0.001
        self.fields.setdefault("arguments", {}).update(settings)
        self._config_bytes += config.ByteSize()
        if self._config_bytes > MAX_SIDE_FILE_BYTES or len(self.fields["arguments"]) > MAX_SERIES:
            raise Malformed(_CONFIG_TOO_LARGE)
        if is_trainers:
            note_beginning(self.fields, self._now)


def is_ours(file: IO[bytes]) -> bool:
    with suppress(Damaged, UnknownVersion):
        return next((_is_ours(each.run) for each in records_in(file) if each and each.HasField("run")), False)
    return False


def _is_ours(run: Any) -> bool:
    return any(_OUR_KEY in (item.key, *item.nested_key[:1]) for item in run.config.items)


def _is_media(value: Any) -> bool:
    return isinstance(value, dict) and "_type" in value


def _summary_items(record: Any) -> dict[str, Any]:
    """The keys of the Trainer's summary that the record sets."""
    return {key: item for item in record.summary.items if (key := "/".join(path_of(item))) in SUMMARY_KEYS}


def _head_records(file: IO[bytes]) -> Iterator[Any]:
    """The records that the Trainer gave. Any number of others may come before its first entry."""
    with suppress(Damaged, UnknownVersion):
        for record in filter(None, records_in(file)):
            tags = (path_of(item)[0] for item in record.history.items)
            is_entry = any(tag != _STEP and tag.startswith(_SECTIONS) for tag in tags)
            if is_entry or _summary_items(record) or record.HasField("config") or record.HasField("run"):
                yield record


SEARCH = Search(".wandb files", lambda name: name.endswith(".wandb"), _head_records, WandbParser)
FORMAT = Format(
    file_names=(),  # each has a name of its own
    recognises=lambda head: head.startswith(SIGNATURE),
    parse=lambda chunks: WandbParser(records_in(tfevents.as_file(chunks))),
    # Every digit is there. But what is exact also counts as whole, and this may be a resumed job alone.
    precision=Precision(relative=FLOAT64),
    is_appended=True,
    owns_side_files=False,
    is_secondary=True,
    has_wall_clock=True,
    search=SEARCH,
)
