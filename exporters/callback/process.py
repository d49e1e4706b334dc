"""Exports a snapshot in a process of its own. A thread would compete with the training for the interpreter."""

import pickle
import signal
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from subprocess import Popen
from tempfile import TemporaryFile
from threading import Event

from exporters.callback.snapshot import Snapshot
from exporters.errors import ReplayError, SourceError
from exporters.model import Result, Run
from exporters.options import Options
from exporters.reader.attachments import with_attachments
from exporters.reader.completions import with_completions
from exporters.reader.objects import state_among
from exporters.reader.runs.known_times import with_observed_times
from exporters.reader.sources.locations import Location
from exporters.runner.choosing import Chooser
from exporters.runner.dispatch import Dispatcher
from exporters.runner.reading import RunReader

_START = "import sys; sys.path[:] = sys.argv[1:]; from exporters.callback.process import serve; serve()"
_POLL_SECONDS = 0.05


def export_in_child(snapshot: Snapshot, options: Options, abandoned: Event) -> list[Result]:
    # Files, not pipes: a data loader that forks meanwhile would hold a pipe open.
    with TemporaryFile() as order, TemporaryFile() as answer, TemporaryFile() as errors:
        pickle.dump((snapshot, options), order)
        order.seek(0)
        child = Popen([sys.executable, "-c", _START, *sys.path], stdin=order, stdout=answer, stderr=errors)
        while child.poll() is None:
            if abandoned.wait(_POLL_SECONDS):
                child.terminate()
                child.wait()
                return []
        answer.seek(0)
        errors.seek(0)
        if child.returncode:
            last_line = "".join(errors.read().decode(errors="replace").splitlines()[-1:])
            raise ReplayError(f"the exporting process stopped: {last_line or child.returncode}")
        results: list[Result] = pickle.load(answer)
        return results


def serve() -> None:
    """Exports the snapshot on standard input, and writes the results to standard output."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it clears up, as after Ctrl-C
    with redirect_stdout(sys.stderr):
        results = export_snapshot(*pickle.load(sys.stdin.buffer))
    pickle.dump(results, sys.stdout.buffer)


def export_snapshot(snapshot: Snapshot, options: Options) -> list[Result]:
    folder = Location(str(snapshot.output_folder), label=str(snapshot.output_folder))
    source = state_among(snapshot.files, folder.label, folder.name)
    # Attachments, completions and a name's fields need the real folder.
    reader = RunReader(
        Options(sources=(source,), name=options.name, params=options.params, tags=options.tags, group=options.group)
    )

    def as_asked(run: Run) -> Run:
        run = with_observed_times(run, snapshot.observations)
        return replace(run, params={**snapshot.model_params, **run.params}, folder=folder, has_completions=None)

    def scan() -> tuple[list[Run], list[SourceError]]:
        runs, errors = reader.scan()
        named = Chooser(options).choose(with_completions(list(map(as_asked, runs))))
        return [with_attachments(run, options.attach) for run in named.runs], [*errors, *named.errors]

    return Dispatcher(options).dispatch(scan, is_following=not snapshot.is_last)
