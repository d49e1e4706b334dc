"""LLaMA-Factory's PPO trainer counts the steps of its state file from 0, and those of its log from 1."""

from collections.abc import Iterable
from dataclasses import replace

from exporters.entries.spool import Spool
from exporters.model import Entry
from exporters.reader.history import History, part_of
from exporters.reader.runs.files import ParsedFile

_KEYS = {"loss", "reward", "learning_rate", "epoch"}  # all that it logs


def with_steps_of_ppo_logs(files: Iterable[ParsedFile]) -> list[ParsedFile]:
    """Adds 1 to the steps of each state whose log, among the same `files`, has every entry a step later.

    The log comes first and may have been exported alone, so its steps count. A state that is read without its log
    keeps its own, as runs that were exported from it have them.
    """
    files = list(files)
    ppo = [file for file in files if {"loss", "reward"} <= file.history.origins.keys() <= _KEYS]
    primary = [file for file in ppo if not file.history.format.is_secondary]
    logs = {file.found.output_folder: file.history for file in primary if file.history.format.is_appended}
    moved, spool = {}, Spool()
    for file in primary:
        state, log = file.history, logs.get(file.found.output_folder)
        if log and len(log) >= len(state) and all(map(_is_a_step_behind, state.entries, log.entries)):
            moved[file] = replace(file, history=_a_step_later(state, log, spool))
    return [moved.get(file, file) for file in files]


def _is_a_step_behind(saved: Entry, logged: Entry) -> bool:
    # As text, so that NaN equals NaN.
    values_agree = all(str(saved.metrics.get(key)) == str(logged.metrics.get(key)) for key in ("loss", "reward"))
    return saved.step + 1 == logged.step and values_agree


def _a_step_later(state: History, log: History, spool: Spool) -> History:
    entries = (entry._replace(step=entry.step + 1) for entry in state.in_order())
    notice = f"its steps are those of {log.location.name}; the state file has each entry one step earlier"
    return replace(part_of(state, entries, spool), cut_short=state.cut_short, remarks=state.remarks, notices=(notice,))
