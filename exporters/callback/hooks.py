"""What the Trainer calls. It asks only for methods by name, so nothing here needs transformers."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from exporters.callback.process import export_in_child
from exporters.callback.snapshot import Recorder, Snapshot
from exporters.ci.github import tell_job
from exporters.errors import UsageError
from exporters.model import Result
from exporters.options import CallbackKeywords, Options, takes
from exporters.runner.choosing import Chooser
from exporters.runner.dispatch import Dispatcher
from exporters.support.log import hide, secret_values, warn
from exporters.support.redact import scrub_message

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CLEAR_UP_SECONDS = 2


class ReplayCallback:
    """A Trainer callback that exports at each save and at the end, in the background. A failure is only a warning.

    The other arguments are those of `export`.

    Args:
        wait: The most seconds for which the end of training waits for the trackers.

    Attributes:
        results: Those of the latest export, or none if it was broken off.

    Raises:
        UsageError: A keyword or backend is unknown, or a value makes no sense.
    """

    @takes(CallbackKeywords)
    def __init__(
        self,
        to: str | Iterable[str] | None = "tensorboard",
        *,
        wait: float = 300.0,
        **keywords: Unpack[CallbackKeywords],
    ) -> None:
        self._options = Options.checked({"to": to, **keywords})
        Dispatcher(self._options)  # checks the destinations
        Chooser(self._options)  # and the name format
        if not (isinstance(wait, Real) and 0 <= wait < 1e6):
            raise UsageError("wait must be a number of seconds, from 0 to below a million")
        self._wait_seconds: float = float(wait)
        self._training: _Training | None = None  # only in the main process
        self._noticed: set[str] = set()
        self.results: list[Result] = []

    def __getattr__(self, name: str) -> Callable[..., None]:
        """Ignores every other event, also those that later Trainers add."""
        if name.startswith("on_"):
            return lambda *arguments, **keywords: None
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **others: Any) -> None:
        self._training, self.results = None, []
        if state.is_world_process_zero:
            with self._only_warning("this training will not be exported"):
                self._training = _Training(Recorder(args, state, model))

    def on_log(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._training:
            self._training.recorder.note_log_call(state)

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._training and control.should_training_stop:
            with self._only_warning("could not look for a last checkpoint"):
                self._training.recorder.note_stop(state)

    on_epoch_end = on_step_end

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        # A callback is not told where the trials of a search keep their checkpoints.
        if self._training and not state.is_hyper_param_search:
            self._submit(self._training, self._training.recorder.at_save, state)

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        training, self._training = self._training, None
        if not training:
            return
        self._submit(training, training.recorder.at_end, state)
        if not training.background.finish(self._wait_seconds):
            training.abandoned.set()
            training.background.finish(_CLEAR_UP_SECONDS)
            self._warn(
                f"gave up on the last export after {self._wait_seconds:g} s; to send the rest, "
                f"call trainer.save_state() and run trainer-replay export on {args.output_dir}"
            )
        elif self._options.ci and self.results:
            self._report(tell_job(self.results, self._options.dry_run))

    def _submit(self, training: _Training, take: Callable[[Any], Snapshot], state: Any) -> None:
        failure = f"could not export step {state.global_step}"
        with self._only_warning(failure):
            training.background.submit(partial(self._export, take(state), training.abandoned, failure))

    def _export(self, snapshot: Snapshot, abandoned: threading.Event, failure: str) -> None:
        results: list[Result] = []
        with self._only_warning(failure):
            results = export_in_child(snapshot, self._options, abandoned)
        for result in results:
            if not result.ok:
                self._warn(f"{failure} to {result.backend}: {result.error}")
        self._report(results)

    def _report(self, results: list[Result]) -> None:
        """Keeps the results, and warns of each notice only once, since most come with every export."""
        self.results = results
        for result in results:
            for notice in result.notices:
                if notice not in self._noticed:
                    self._noticed.add(notice)
                    self._warn(f"{result.backend}: {notice}")

    @contextmanager
    def _only_warning(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(f"{consequence}: {error}")

    def _warn(self, text: str) -> None:
        text = scrub_message(hide(text, secret_values(self._options.options)), self._options.to)
        warn(text)


class _Training:
    """What lasts for one call of `Trainer.train`. Before and after, the callback can be pickled."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.background = _Background()
        self.abandoned = threading.Event()


class _Background:
    """Does one task at a time on a thread. Of those that wait, only the newest is done. Tasks must not raise."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: Callable[[], None] | None = None
        self._is_busy = False

    def submit(self, task: Callable[[], None]) -> None:
        with self._changed:
            self._waiting = task
            if not self._is_busy:
                threading.Thread(target=self._work, name="trainer-replay", daemon=True).start()
                self._is_busy = True

    def finish(self, seconds: float) -> bool:
        """Whether all was done in time. A task that has not begun by then is dropped."""
        with self._changed:
            is_done = self._changed.wait_for(lambda: not self._is_busy, seconds)
            self._waiting = None
            return is_done

    def _work(self) -> None:
        while task := self._take():
            task()

    def _take(self) -> Callable[[], None] | None:
        with self._changed:
            task, self._waiting = self._waiting, None
            self._is_busy = task is not None
            self._changed.notify_all()
            return task
