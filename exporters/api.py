"""The Python API. The command is a thin layer over these functions. options.py lists their keywords."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from exporters.ci.environment import job_origin
from exporters.ci.github import tell_job, tell_job_of_inspections
from exporters.errors import UsageError
from exporters.inspection import Inspection, inspect_runs
from exporters.model import Result, Run
from exporters.options import (
    ExportKeywords,
    InspectKeywords,
    Options,
    PlotKeywords,
    ReadKeywords,
    RemoveKeywords,
    Sources,
    VerifyKeywords,
    takes,
)
from exporters.runner.dispatch import Dispatcher
from exporters.runner.reading import RunReader, read_baseline
from exporters.runner.watch import follow, tell_job_at_the_end
from exporters.support.log import warn
from exporters.support.wording import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from typing_extensions import Unpack


@takes(ExportKeywords)
def export(
    sources: Sources, to: str | Iterable[str] | None = "tensorboard", **keywords: Unpack[ExportKeywords]
) -> list[Result]:
    """Sends each tracker what it lacks. Calling it again is always safe.

    For each keyword, None stands for the default.

    Args:
        sources: A file, folder, glob, archive or URL; a Trainer, its state (also as a dict) or its log_history;
            or several.
        to: "NAME" or "NAME=WHERE", such as "mlflow=http://localhost:5000", or several.
        name: The run's name, or with several runs their prefix.
        name_format: Each run's name, made of {name}, {folder}, {parent}, {date}, {step} and any hyper-parameter.
            "{field|text}" gives the text for a run that lacks the field.
        select: Only the runs whose default name matches this glob or these globs.
        skip: Not the runs whose default name matches this glob or these globs.
        ignore: Below a folder that is searched, the paths that match this glob or these globs are not read.
        since: Only the runs that ended at this time or later, as a datetime or in ISO 8601.
        skip_unfinished: Only the runs whose training finished.
        include: Only the metrics that match this glob or these globs, and the axes.
        exclude: Not the metrics that match this glob or these globs.
        rename: "OLD=NEW", "trl" for TRL's present names, several of those, or a mapping from old names to new ones.
        require: "finished", "finite", a threshold such as "max(kl)<100" or "reward>=baseline-2%", or several. A run
            that falls short is "failed", and is not exported.
        baseline: The source of the one run that "baseline" stands for in `require`.
        baseline_run: In place of `baseline`: the id or name of a run in the first tracker, or a glob of names. Of
            several, the finished run that ended last. Never the source's own run.
        publish_failed: Export a run that falls short of `require` all the same. Its result has the rule's error.
        salvage: Take the whole entries of a file that is cut short.
        start_time: When training began, as a datetime or in ISO 8601.
        end_time: When training ended. Default: the file's time.
        params: Hyper-parameters for each run.
        progress: Called as `progress(stage, done, total)`, with the stage "reading" or "replaying".
        project: The W&B project, MLflow experiment or TensorBoard subfolder.
        experiment: Another word for `project`.
        group: The W&B group of each run, and elsewhere its tag "group".
        tags: Tags for each run.
        group_format: Each run's group, made of the fields of `name_format`.
        tag_formats: Tags whose values are made of those fields.
        metrics: Measures to store as final values that the tracker can sort by: "max(kl)" becomes "max/kl".
        x_axis: What the charts open on: "step", "epoch" or "tokens".
        jobs: Runs at a time. Default: what suits the tracker.
        timeout: Give up on a tracker that makes no progress for this many seconds.
        options: Options of single backends, as {"BACKEND.KEY": "VALUE"}.
        new_run: Export afresh even if the tracker has, or once had, this run.
        replace: Write a new copy with these keywords, read it back, and then remove our earlier copies.
        repair: Add to a run that was logged live what it lacks, and file its abandoned attempts under it.
        attach: Store the files of the run's output folder that match this glob or these globs.
        completions: Send a sample of the text that TRL logged, as a table. The run remembers it.
        dry_run: Say what would happen, and write nothing.
        verify: Then read every point back and compare it.
        ci: Link each run to this GitHub or GitLab job and its commit. On GitHub, write the summary and outputs.

    Returns:
        The results, by run and then by tracker. A bad file or a failing tracker gives a result whose `ok` is false,
        and the other runs are still done.

    Raises:
        UsageError: A keyword or backend is unknown, or a value makes no sense. Nothing was done.
    """
    asked = Options.checked({"sources": sources, "to": to, **keywords})
    results = Dispatcher(asked).dispatch(partial(RunReader(asked).scan, asked.progress))
    return tell_job(results, asked.dry_run) if asked.ci else results


@takes(VerifyKeywords)
def verify(
    sources: Sources, to: str | Iterable[str] | None = "tensorboard", **keywords: Unpack[VerifyKeywords]
) -> list[Result]:
    """Reads the points back from each tracker and compares them with the sources. Writes nothing.

    The arguments, results and errors are those of `export`. A run's status is "verified", "differs" or "failed".
    """
    asked = Options.checked({"sources": sources, "to": to, **keywords})
    return Dispatcher(asked, "verify").dispatch(partial(RunReader(asked).scan, asked.progress))


@takes(ExportKeywords)
def watch(
    sources: Sources,
    to: str | Iterable[str] | None = "tensorboard",
    *,
    stop: threading.Event | None = None,
    interval: float = 2.0,
    **keywords: Unpack[ExportKeywords],
) -> Iterator[list[Result]]:
    """As you iterate, exports the runs that have changed and yields their results.

    The other arguments, and the errors, are those of `export`.

    Args:
        stop: Once this is set, the watch looks once more and ends.
        interval: Seconds between two looks at the sources.
    """
    asked = Options.checked({"sources": sources, "to": to, "stop": stop, "interval": interval, **keywords})
    if "-" in asked.sources:
        raise UsageError("standard input cannot be watched")
    if asked.replace:
        raise UsageError("a watch would replace a run at every checkpoint; replace it once, and then watch")
    if not all(isinstance(source, str) for source in asked.sources):
        raise UsageError("an object cannot be watched; give its Trainer a ReplayCallback")
    batches = follow(RunReader(asked), Dispatcher(asked), asked.stop or threading.Event(), asked.interval)
    return tell_job_at_the_end(batches, asked.dry_run) if asked.ci else batches


@takes(RemoveKeywords)
def remove(
    sources: Sources, to: str | Iterable[str] | None = "tensorboard", **keywords: Unpack[RemoveKeywords]
) -> list[Result]:
    """Takes back what `export` created for these sources, with its copies and companions. It does not ask first.

    The arguments, results and errors are those of `export`. A run's status is "removed", or "skipped" with the reason
    among its notices. It is "failed", and kept, if it holds anything that the source could not give again.
    """
    asked = Options.checked({"sources": sources, "to": to, **keywords})
    return Dispatcher(asked, "remove").dispatch(partial(RunReader(asked).scan, asked.progress))


@takes(ReadKeywords)
def read(source: Sources, **keywords: Unpack[ReadKeywords]) -> list[Run]:
    """The runs in a file, folder, glob, archive or URL, or in several. The keywords are those of `export`.

    Raises:
        SourceError: For the first file that cannot be read.
        UsageError: A keyword is unknown, or a value makes no sense.
    """
    return _read(Options.checked({"sources": source, **keywords}))


def _read(asked: Options) -> list[Run]:
    runs, errors = RunReader(asked).read()
    if errors:
        raise errors[0]
    return runs


@takes(InspectKeywords)
def inspect(sources: Sources, **keywords: Unpack[InspectKeywords]) -> list[Inspection]:
    """Describes each run, and contacts no tracker. The other arguments are those of `export`.

    A file that cannot be read, or a run that falls short of `require`, gives an inspection with an `error`.

    Args:
        metrics: Measures, such as "reward", "max(kl)" or "mean(reward,10)", for each inspection's `measures`.
        sort: A measure to order the runs by. Runs without a value come last.
        descending: The highest first.
        at: "step", "epoch" or "tokens", or one with a number, such as "tokens=2e7". Measures see only the entries up to
            there; without a number, up to the furthest that all runs reached.
    """
    asked = Options.checked({"sources": sources, **keywords})
    if asked.ci:
        job_origin()  # raises outside CI
    inspections = inspect_runs(*RunReader(asked).read(), asked, read_baseline(asked))
    return tell_job_of_inspections(inspections) if asked.ci else inspections


@takes(PlotKeywords)
def plot(sources: Sources, output: str | os.PathLike[str] | None = None, **keywords: Unpack[PlotKeywords]) -> Figure:
    """Draws the runs, with a panel for each metric. The other arguments, and the errors, are those of `read`.

    Notices are warnings of the logger `trainer_replay`.

    Args:
        output: A .png, .svg or .pdf file to write.
        metrics: The series to draw, or globs of them. Default: the usual ones for this kind of run.
        x_axis: "step", "epoch" or "tokens".
        smooth: A weight from 0 to below 1, as in TensorBoard. Default: more for a longer series.
    """
    asked = Options.checked({"sources": sources, "output": output, **keywords})
    if not find_spec("matplotlib"):
        raise UsageError("plot needs matplotlib: install the extra [plot], or pip install matplotlib")
    from exporters.plotting.figure import draw

    patterns = [each.text for each in asked.metrics]
    figure, notices = draw(_read(asked), patterns, asked.x_axis or "step", asked.smooth, asked.output)
    for notice in notices:
        warn(printable(notice))
    return figure
