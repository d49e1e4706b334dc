"""Copies of what a Trainer has so far. Neither the next step nor the rotation of checkpoints changes one."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from exporters.reader.discover import STATE_NAME
from exporters.reader.formats.side_files import PARAM_FILES
from exporters.reader.objects import as_saved, param_files
from exporters.reader.runs.known_times import Observations
from exporters.support.redact import without_secrets


@dataclass(frozen=True)
class Snapshot:
    output_folder: Path
    files: Mapping[str, bytes]  # by name, as a checkpoint has them
    observations: Observations
    model_params: Mapping[str, Any]  # which no file has, so they must not become traits
    is_last: bool = False


class _Save(NamedTuple):
    modified_ns: int
    size: int
    checkpoint: Path


class Recorder:
    """Follows one call of `Trainer.train`."""

    def __init__(self, args: Any, state: Any, model: Any) -> None:
        self._output_folder = Path(args.output_dir).resolve()
        self._began_ms = None if state.log_history else _now_ms()
        self._logged_ms: dict[int, int] = {}
        self._param_files = param_files(args, model)  # until a checkpoint has its own
        self._model_params = _model_params(model, is_resumed=bool(state.log_history))
        self._saves_on_sigterm = getattr(args, "enable_jit_checkpoint", False)
        self._known_saves = self._saves() if self._saves_on_sigterm else set()
        self._resumes_from: Path | None = None  # once a SIGTERM has stopped the training
        resumed_from = self._checkpoint(state) / STATE_NAME
        if state.log_history and resumed_from.exists():
            self._logged_ms[len(state.log_history) - 1] = round(resumed_from.stat().st_mtime * 1000)

    def note_log_call(self, state: Any) -> None:
        self._logged_ms.setdefault(len(state.log_history) - 1, _now_ms())

    def note_stop(self, state: Any) -> None:
        """Looks in the folder for the checkpoint that follows a SIGTERM, since no callback is told of it."""
        may_be_preempted = self._saves_on_sigterm and state.global_step < state.max_steps
        if may_be_preempted and (unannounced := self._saves() - self._known_saves):
            self._resumes_from = max(unannounced).checkpoint

    def at_save(self, state: Any) -> Snapshot:
        """A snapshot of the checkpoint's file: what another callback logged since would not survive a kill."""
        checkpoint = self._checkpoint(state)
        if self._saves_on_sigterm:
            self._known_saves = self._saves()
        if self._resumes_from:
            self._resumes_from = checkpoint
        return self._of_checkpoint(checkpoint)

    def at_end(self, state: Any) -> Snapshot:
        """A snapshot of the state, or of a SIGTERM's checkpoint: the next job lacks what was logged after that."""
        if self._resumes_from:
            return replace(self._of_checkpoint(self._resumes_from), is_last=True)
        return replace(self._snapshot(as_saved(vars(state))), is_last=True)

    def _of_checkpoint(self, checkpoint: Path) -> Snapshot:
        saved = (checkpoint / name for name in PARAM_FILES)
        self._param_files |= {path.name: path.read_bytes() for path in saved if path.exists()}
        return self._snapshot((checkpoint / STATE_NAME).read_bytes())

    def _saves(self) -> set[_Save]:
        saves = set()
        for path in self._output_folder.glob(f"checkpoint-*/{STATE_NAME}"):
            with suppress(FileNotFoundError):  # rotated away meanwhile
                status = path.stat()
                saves.add(_Save(status.st_mtime_ns, status.st_size, path.parent))
        return saves

    def _checkpoint(self, state: Any) -> Path:
        return self._output_folder / f"checkpoint-{state.global_step}"

    def _snapshot(self, state_file: bytes) -> Snapshot:
        observations = Observations(self._began_ms, dict(self._logged_ms))
        files = {**self._param_files, STATE_NAME: state_file}
        return Snapshot(self._output_folder, files, observations, self._model_params)


def _model_params(model: Any, is_resumed: bool) -> dict[str, Any]:
    """The model's name and size, under the names that the Trainer's own W&B callback gives them."""
    params: dict[str, Any] = {}
    name = str(getattr(getattr(model, "config", None), "_name_or_path", None) or "")
    if name and not (is_resumed and "checkpoint-" in name):  # a resumed job may name its own checkpoint
        params["_name_or_path"] = name
    with suppress(Exception):  # a plain torch module cannot count them, nor a quantized one without its library
        params["model/num_parameters"] = int(model.num_parameters())
    return dict(without_secrets(params, []))


def _now_ms() -> int:
    return round(time.time() * 1000)
