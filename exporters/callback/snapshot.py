"""Copies of what a Trainer has so far. Neither the next step nor the rotation of checkpoints changes one."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from exporters.reader.formats.side_files import PARAM_FILES
from exporters.reader.runs.known_times import Observations
from exporters.reader.sources.discover import STATE_NAME
from exporters.reader.sources.objects import as_saved, param_files


@dataclass(frozen=True)
class Snapshot:
    output_folder: Path
    files: Mapping[str, bytes]  # by name, as a checkpoint has them
    observations: Observations


class Recorder:
    """Follows one call of `Trainer.train`."""

    def __init__(self, args: Any, state: Any, model: Any) -> None:
        self._output_folder = Path(args.output_dir).resolve()
        self._began_ms = None if state.log_history else _now_ms()
        self._logged_ms: dict[int, int] = {}
        self._param_files = param_files(args, model)  # until a checkpoint has its own
        resumed_from = self._checkpoint(state) / STATE_NAME
        if state.log_history and resumed_from.exists():
            self._logged_ms[len(state.log_history) - 1] = round(resumed_from.stat().st_mtime * 1000)

    def note_log_call(self, state: Any) -> None:
        self._logged_ms.setdefault(len(state.log_history) - 1, _now_ms())

    def at_save(self, state: Any) -> Snapshot:
        """From the checkpoint's file: what another callback has logged since then would not survive a kill."""
        checkpoint = self._checkpoint(state)
        saved = (checkpoint / name for name in PARAM_FILES)
        self._param_files |= {path.name: path.read_bytes() for path in saved if path.exists()}
        return self._snapshot((checkpoint / STATE_NAME).read_bytes())

    def at_end(self, state: Any) -> Snapshot:
        return self._snapshot(as_saved(vars(state)))

    def _checkpoint(self, state: Any) -> Path:
        return self._output_folder / f"checkpoint-{state.global_step}"

    def _snapshot(self, state_file: bytes) -> Snapshot:
        observations = Observations(self._began_ms, dict(self._logged_ms))
        return Snapshot(self._output_folder, {**self._param_files, STATE_NAME: state_file}, observations)


def _now_ms() -> int:
    return round(time.time() * 1000)
