"""Reads the sources as the options ask."""

from dataclasses import replace
from functools import partial

from exporters.entries.renaming import two_spellings_notice
from exporters.errors import SourceError, UsageError
from exporters.model import Run
from exporters.options import Options, Progress
from exporters.reader.attachments import with_attachments
from exporters.reader.completions import with_completions
from exporters.reader.runs.clock import Anchor
from exporters.reader.runs.dates import with_shared_time_noticed
from exporters.reader.scanner import Scanner
from exporters.runner.choosing import Chooser
from exporters.support.log import keep_out_of_log, logger, warn
from exporters.support.redact import without_secrets
from exporters.support.wording import count, printable, short_list


class RunReader:
    """Gives the chosen runs of the sources, at each scan. Checks the sources when it is made."""

    def __init__(self, options: Options) -> None:
        if not options.sources or "" in options.sources:
            raise UsageError("no source was given")
        keep_out_of_log([source for source in options.sources if isinstance(source, str)], {})
        self._options = options
        self._last_findings: set[str] = set()
        self._last_warnings: list[str] = []
        self._chooser = Chooser(options)
        anchor = Anchor(options.start_time, options.end_time)
        self._scanner = Scanner(options.sources, options.name, anchor, options.salvage, options.params, options.ignore)
        withheld: list[str] = []
        self._params = without_secrets(options.params, withheld)
        # The tags and the group travel with the request, but the notice with the run.
        without_secrets(options.tags, withheld)
        without_secrets({"group": options.group}, withheld)
        self._notices = [f"withheld what looks like a secret in {short_list(withheld)}"] if withheld else []

    def scan(
        self, progress: Progress | None = None, quick: bool = False, is_last: bool = True
    ) -> tuple[list[Run], list[SourceError]]:
        """The runs with all their series, since a tracker's run may remember other filters than were given."""
        runs, errors = self._scanner.scan(partial(progress, "reading") if progress else None, quick, is_last)
        self._log_news(runs, errors)
        choice = self._chooser.choose([self._with_given_params(run) for run in with_completions(runs)])
        chosen = [self._as_asked(run) for run in with_shared_time_noticed(choice.runs)]
        carried = [notice for run in runs for notice in run.carried_notices]
        spellings = two_spellings_notice(chosen, self._options.rename)
        self._pass_on([*carried, *choice.notices, *filter(None, [spellings])], chosen)
        return chosen, [*errors, *choice.errors]

    def read(self) -> tuple[list[Run], list[SourceError]]:
        """Scans, and applies the filters and renames."""
        runs, errors = self.scan(self._options.progress)
        return list(map(self._options.selection.of, runs)), errors

    def _pass_on(self, notices: list[str], runs: list[Run]) -> None:
        """Adds notices that concern no run to the first run. Without one it warns, but only once in a watch."""
        if runs:
            news = [notice for notice in notices if notice not in runs[0].carried_notices]
            runs[0] = replace(runs[0], notices=(*runs[0].notices, *news))
        elif notices != self._last_warnings:
            self._last_warnings = notices
            for notice in notices:
                warn(printable(notice))

    def _log_news(self, runs: list[Run], errors: list[SourceError]) -> None:
        """Logs what the last scan did not find, so that a watch does not say the same every two seconds."""
        findings: dict[str, BaseException | None] = dict.fromkeys(map(_described, runs))
        findings |= {f"could not read {error}": error.__cause__ for error in errors}
        for finding, cause in findings.items():
            if finding not in self._last_findings:
                logger.debug("%s", finding, exc_info=cause)
        self._last_findings = set(findings)

    def _as_asked(self, run: Run) -> Run:
        run = with_attachments(run, self._options.attach)
        return replace(run, notices=(*run.notices, *self._notices))

    def _with_given_params(self, run: Run) -> Run:
        return replace(run, params={**run.params, **self._params}, given_params=tuple(self._params))


def read_baseline(options: Options) -> Run | None:
    """Reads the baseline, if there is one. Raises UsageError unless it is exactly one run."""
    if not options.baseline:
        return None
    asked = Options(options.baseline, rename=options.rename, salvage=options.salvage, params=options.params)
    runs, errors = RunReader(asked).read()
    if errors:
        raise UsageError(f"the baseline cannot be read: {errors[0]}")
    if len(runs) != 1:
        raise UsageError(
            f"the baseline must be one run, but it has {len(runs):,}: {short_list(each.name for each in runs)}"
        )
    if runs[0].unread:
        raise UsageError(f"the baseline cannot be read: {short_list(runs[0].unread)} is damaged")
    return runs[0]


def _described(run: Run) -> str:
    entries = count(run.stats.entries, "entry", "entries")
    extent = f"{entries} up to step {run.stats.last_step}"
    return f"read {run.name} from {run.source}: {extent}, family {run.fingerprint.family}"
