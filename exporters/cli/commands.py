"""The trainer-replay command. Everything heavy is imported late, so that --help and completion are quick."""

import atexit
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import click

import exporters
from exporters.cli.help import Command
from exporters.trainer import AXIS_CHOICES, AXIS_NAMES

_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def _pairs(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    if any(value.find("=") < 1 for value in values):
        raise click.BadParameter(f"write it as {parameter.metavar}")
    return dict(value.split("=", 1) for value in values)


def _together(*decorators: _Decorator) -> _Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _repeatable(*names: str, metavar: str, help: str, **settings: Any) -> _Decorator:
    return click.option(*names, metavar=metavar, multiple=True, help=f"{help} Repeatable.", **settings)


_repeatable_glob = partial(_repeatable, metavar="GLOB")
_repeatable_pair = partial(_repeatable, metavar="KEY=VALUE", callback=_pairs)


def _show_the_log(context: click.Context, parameter: click.Parameter, debug: bool) -> None:
    if debug and not context.resilient_parsing:  # as it is for completion
        from exporters.cli.terminal import showing_the_log

        context.with_resource(showing_the_log())


_debug = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_show_the_log,
    help="Print decisions, tracebacks and the clients' output on standard error, without secrets.",
)
_output = _together(
    click.option("--json", "as_json", is_flag=True, help="Print one JSON document on standard output."), _debug
)
_reading = _together(
    click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(readable=False)),
    click.option("--name", metavar="NAME", help="The run's name, or with several runs their prefix."),
    click.option(
        "--name-format",
        metavar="FORMAT",
        help="Name each run by {name}, {folder}, {parent}, {date}, {step} and any hyper-parameter. "
        "{field|text} gives the text if a run lacks the field.",
    ),
    _repeatable_glob("--select", help="Only the runs whose default name matches."),
    _repeatable_glob("--skip", help="Not the runs whose default name matches."),
    _repeatable_glob("--ignore", help="Do not read these files or folders at all."),
    click.option("--since", metavar="TIME", help="Only the runs that ended then or later, in ISO 8601."),
    click.option("--skip-unfinished", is_flag=True, help="Only the runs whose training finished."),
    _repeatable_glob("--include", help="Only these metrics. Epochs and token counts always stay."),
    _repeatable_glob("--exclude", help="Not these metrics."),
    _repeatable(
        "--rename",
        metavar="OLD=NEW",
        help="Give a metric another name; a * in OLD fills the * in NEW. "
        '"trl" gives the metrics of old TRL versions their present names.',
    ),
    _repeatable_pair("--param", "params", help="A hyper-parameter for each run."),
    click.option("--salvage", is_flag=True, help="Read a file that is cut short, as far as it goes."),
)
_judging = _together(
    _repeatable(
        "--require",
        metavar="RULE",
        help="Fail a run unless it is finished, is finite, or meets a rule such as 'max(kl)<100' or "
        "'reward>=baseline-2%'.",
    ),
    click.option(
        "--baseline", metavar="SOURCE", help="The run to compare with, where a rule of --require says baseline."
    ),
)
_replaying = _together(
    _repeatable(
        "--to",
        metavar="NAME[=WHERE]",
        default=["tensorboard"],
        help="tensorboard[=FOLDER] (the default), mlflow[=URI], wandb[=ENTITY], trackio[=FOLDER] or a plugin.",
    ),
    click.option(
        "--project", metavar="NAME", help="W&B or Trackio project, MLflow experiment or TensorBoard subfolder."
    ),
    click.option("--experiment", metavar="NAME", help="Another word for --project."),
    _reading,
    _judging,
    _output,
    click.option(
        "--baseline-run",
        metavar="NAME",
        help="In place of --baseline: a run in the first tracker, by its id, its name or a glob. "
        "Of several, the finished run that ended last.",
    ),
    click.option("--publish-failed", is_flag=True, help="Do not hold back a run that misses a rule. It still fails."),
    click.option(
        "--group", metavar="NAME", help='Each run\'s group in W&B and Trackio. Elsewhere it is the tag "group".'
    ),
    click.option("--group-format", metavar="FORMAT", help="A group for each run, with the same fields."),
    _repeatable_pair("--tag", "tags", help="A tag for each run."),
    _repeatable_pair(
        "--tag-format", "tag_formats", metavar="KEY=FORMAT", help="A tag for each run, with the same fields."
    ),
    _repeatable(
        "--metric",
        "metrics",
        metavar="MEASURE",
        help="A number that the tracker's table of runs can sort by: 'max(kl)' is stored as max/kl.",
    ),
    click.option("--x-axis", type=click.Choice(AXIS_NAMES), help="The x-axis that the charts open with."),
    click.option("--start-time", metavar="TIME", help="When training began, in ISO 8601."),
    click.option("--end-time", metavar="TIME", help="When training ended, in ISO 8601. Default: the file's time."),
    click.option("--jobs", type=int, metavar="N", help="Runs at a time. Default: what suits the tracker."),
    click.option(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="Give up on a tracker that makes no progress for this long. Default: 60.",
    ),
    _repeatable_pair("-o", "--option", "options", metavar="BACKEND.KEY=VALUE", help="An option of one backend."),
    click.option("--quiet", "-q", is_flag=True, help="Print only errors."),
)


@contextmanager
def _exit_codes(advice: str = "") -> Iterator[None]:
    from exporters.cli.terminal import say

    try:
        yield
    except exporters.UsageError as error:
        raise click.UsageError(str(error)) from None
    except KeyboardInterrupt:
        say(f"Interrupted. {advice}".strip(), err=True)
        sys.exit(130)
    except exporters.SourceError as error:
        say(f"error: {error}", err=True)
        sys.exit(1)
    except (click.ClickException, click.Abort):
        raise
    except Exception as error:
        from exporters.errors import explain

        say(f"error: {explain(error, 'the command')}", err=True)
        sys.exit(1)


@contextmanager
def _usage_errors_as_text() -> Iterator[None]:
    """Escapes workflow commands in usage errors, which click prints itself with the user's arguments in them."""
    try:
        yield
    except click.UsageError as error:
        from exporters.support.wording import without_workflow_commands

        message = error.format_message()
        if (shown := without_workflow_commands(message)) == message:
            raise
        raise click.UsageError(shown, error.ctx) from None


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _usage_errors_as_text():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _usage_errors_as_text():
            return super().invoke(ctx)

    def main(self, *arguments: Any, **settings: Any) -> Any:
        """Keeps click from expanding wildcards and variables on Windows. The reader expands a source's."""
        return super().main(*arguments, **{**settings, "windows_expand_args": False})


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="trainer-replay", message="trainer-replay %(version)s")
def main() -> None:
    """Replay Hugging Face Trainer and TRL logs into TensorBoard, MLflow, Weights & Biases or Trackio.

    A SOURCE is a trainer_state.json (under any name) or its log_history alone, a trainer_log.jsonl or logging.jsonl, a
    TensorBoard event file, a run-ID.wandb file, a training's console output, a .gz of any of these, a folder at any
    depth, a glob, a zip or tar archive, a URL (s3://, gs://, https://, hf://owner/model, a link to a Hub page), or -
    for standard input.

    Exit status: 0 all done; 1 a run failed or differs; 2 wrong usage; 130 interrupted. If nobody reads the output
    any more, as after `| head`, the work goes on and the status is the same.
    """
    from exporters.cli.terminal import reopen_closed_streams

    reopen_closed_streams()
    gc.set_threshold(100_000)  # entries are many small objects without cycles
    atexit.register(gc.freeze)  # or Python would end by searching every module for cycles


@main.command(
    cls=Command,
    examples=[
        "out/",
        "runs/ --to wandb --project grpo --dry-run",
        "runs/ --to wandb --project grpo --name-format '{folder}-lr{learning_rate}' --replace",
        "out/ --to mlflow --ci --verify --require finished --require 'max(kl)<100'",
    ],
)
@_replaying
@click.option("--new-run", is_flag=True, help="Export one more copy, and keep the others.")
@click.option(
    "--replace",
    is_flag=True,
    help="For a run that an export created: write a new copy with these options, check it, and delete the old one.",
)
@click.option(
    "--repair",
    is_flag=True,
    help="For a run that was logged live, during training: add the points that it lacks. Deletes nothing.",
)
@_repeatable_glob("--attach", help="Store these files of the output folder.")
@click.option("--completions", is_flag=True, help="Send a table of the best and worst text that TRL sampled.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option("--verify", is_flag=True, help="Then read every point back and compare it.")
@click.option("--ci", is_flag=True, help="Link each run to this CI job and its commit, and write the job's summary.")
@click.option("--watch", is_flag=True, help="Keep exporting as training goes on, until Ctrl-C.")
def export(sources: tuple[str, ...], as_json: bool, quiet: bool, watch: bool, **options: Any) -> None:
    """Send runs to a tracker. Only what it lacks is sent, so it is safe to run again.

    A SOURCE is a trainer_state.json, or a folder of any number of runs. trainer-replay --help lists the other kinds.
    """
    from exporters.cli.report import Report

    report = Report(as_json, quiet, options["dry_run"], options["repair"])
    copies = " With --new-run, the runs that were done get another copy." if options["new_run"] else ""
    with _exit_codes(f"Run the same command again to finish.{copies}"):
        if options["replace"] and not (options["dry_run"] or watch):
            report.warn_of_replacement()
        if watch:
            report.follow(partial(exporters.watch, sources, **options))
        report.run(partial(exporters.export, sources, **options))


@main.command(cls=Command, examples=["out/", "runs/ --to mlflow --project grpo --json"])
@_replaying
def verify(sources: tuple[str, ...], as_json: bool, quiet: bool, **options: Any) -> None:
    """Read the points back and compare them with the sources. Writes nothing."""
    from exporters.cli.report import Report

    with _exit_codes():
        Report(as_json, quiet, dry_run=False).run(partial(exporters.verify, sources, **options))


_ONLY_FOR_EXPORT = ("--new-run", "--replace", "--repair", "--completions", "--verify", "--ci", "--watch")


@main.command(
    cls=Command,
    examples=[
        "runs/ --to wandb --project wrong --dry-run",
        "runs/ --to wandb --project wrong --select 'debug-*' --yes",
    ],
    only=["Where the runs go", "Checking first and afterwards", "Choosing runs", "Talking to the tracker", "Output"],
)
@_replaying
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@click.option("--yes", is_flag=True, help="Do not ask first.")
@click.option("--attach", multiple=True, hidden=True, expose_value=False)
@_together(*(click.option(flag, is_flag=True, hidden=True, expose_value=False) for flag in _ONLY_FOR_EXPORT))
def remove(sources: tuple[str, ...], as_json: bool, quiet: bool, yes: bool, dry_run: bool, **options: Any) -> None:
    """Take back what an export created. Give the export's own command line, with remove for export.

    A run that was logged live is never removed, nor is one that holds anything that the source lacks.
    """
    from exporters.cli.report import Report

    report = Report(as_json, quiet, dry_run)
    with _exit_codes("Run the same command again to finish."):
        if not (yes or dry_run):
            if not sys.stdin.isatty():
                raise click.UsageError("there is no terminal to ask on; give --yes, or --dry-run to see the runs")
            report.confirm_removal(exporters.remove(sources, dry_run=True, **options))
        report.run(partial(exporters.remove, sources, dry_run=dry_run, **options))


@main.command(
    cls=Command,
    examples=[
        "out/",
        "runs/ --sort 'mean(reward,10)' --descending --at tokens",
        "runs/ --metric reward --metric 'max(kl)' --csv",
    ],
)
@_reading
@_judging
@_output
@_repeatable(
    "--metric",
    "metrics",
    metavar="MEASURE",
    help="A column: NAME for its last value, first(NAME), min(NAME), max(NAME), mean(NAME), or over the last N points "
    "as in mean(NAME,N).",
)
@click.option("--sort", metavar="MEASURE", help="Order the runs by this measure, and add its column.")
@click.option("--descending", is_flag=True, help="The highest first.")
@click.option(
    "--at",
    metavar="AXIS[=N]",
    help=f"Measure up to this {AXIS_CHOICES}. Without N, up to the furthest that all runs reached.",
)
@click.option("--ci", is_flag=True, help="Write the CI job's summary.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the table of runs as CSV, with all digits.")
@click.option("--history", is_flag=True, help="Print every entry of each run as CSV, with all digits.")
def inspect(sources: tuple[str, ...], as_json: bool, as_csv: bool, history: bool, **options: Any) -> None:
    """Show what the sources hold, or rank their runs. Contacts no tracker."""
    from exporters.cli.describe import describe, write_history

    if as_json + as_csv + history > 1:
        raise click.UsageError("give only one of --json, --csv and --history")
    with _exit_codes():
        if history:
            return write_history(sources, options)
        inspections = exporters.inspect(sources, **options)
        measures = dict.fromkeys(filter(None, [*options["metrics"], options["sort"]]))
        describe(inspections, as_json, as_csv, list(measures))
    sys.exit(any(each.error for each in inspections))


@main.command(
    cls=Command,
    examples=["runs/", "runs/ --x-axis tokens --output rewards.pdf --metric 'rewards/*/mean' --smooth 0.9"],
)
@_reading
@_debug
@click.option("--output", metavar="FILE", default="curves.png", help="A .png, .svg or .pdf. Default: curves.png.")
@_repeatable("--metric", "metrics", metavar="NAME", help="A series or a glob, with a panel each.")
@click.option("--x-axis", type=click.Choice(AXIS_NAMES), help="Default: step.")
@click.option("--smooth", type=float, metavar="W", help="From 0 to below 1. Default: more for a longer series.")
def plot(sources: tuple[str, ...], output: str, **options: Any) -> None:
    """Draw the runs in one picture, with a panel for each metric."""
    from exporters.cli.terminal import say

    with _exit_codes():
        exporters.plot(sources, output, **options)
    say(f"wrote {output}")


@main.command()
@_output
def backends(as_json: bool) -> None:
    """List the installed backends, and how to get the others."""
    from exporters.cli.layout import Column
    from exporters.cli.terminal import say_json, say_table

    with _exit_codes():
        found = exporters.list_backends()
    if as_json:
        say_json("backends", found)
        return
    say_table(
        [
            Column("", [each.name for each in found]),
            Column("", ["unavailable" if each.problem else "ready" for each in found]),
            Column("", [each.problem or each.description for each in found], whole=True),
        ]
    )
