"""Reads the sources as the options ask."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from exporters.errors import SourceError, UsageError
from exporters.log import keep_out_of_log, logger
from exporters.model import Run
from exporters.options import Options, Progress
from exporters.reader.attachments import with_attachments
from exporters.reader.runs.clock import Anchor
from exporters.reader.runs.filters import apply_filters
from exporters.reader.scanner import Scanner
from exporters.redact import without_secrets
from exporters.wording import count, short_list


class RunReader:
    """Checks the sources when it is made. Can scan again and again."""

    def __init__(self, options: Options) -> None:
        if not options.sources or "" in options.sources:
            raise UsageError("no source was given")
        keep_out_of_log([source for source in options.sources if isinstance(source, str)], {})
        self._options = options
        self._last_findings: set[str] = set()
        anchor = Anchor(options.start_time, options.end_time)
        self._scanner = Scanner(options.sources, options.name, anchor, options.salvage, options.params)
        withheld: list[str] = []
        self._params = without_secrets(options.params, withheld)
        without_secrets(options.tags, withheld)  # the tags travel with the request, but the notice with the run
        self._notices = [f"withheld what looks like a secret in {short_list(withheld)}"] if withheld else []

    def scan(self, progress: Progress | None = None, quick: bool = False) -> tuple[list[Run], list[SourceError]]:
        runs, errors = self._scanner.scan(partial(progress, "reading") if progress else None, quick)
        self._log_news(runs, errors)
        return [self._as_asked(run) for run in runs], errors

    def _log_news(self, runs: list[Run], errors: list[SourceError]) -> None:
        """Only what the last scan did not find, or a watch would say the same every two seconds."""
        findings: dict[str, BaseException | None] = dict.fromkeys(map(_described, runs))
        findings |= {f"could not read {error}": error.__cause__ for error in errors}
        for finding, cause in findings.items():
            if finding not in self._last_findings:
                logger.debug("%s", finding, exc_info=cause)
        self._last_findings = set(findings)

    def _as_asked(self, run: Run) -> Run:
        run = apply_filters(run, self._options.include, self._options.exclude)
        run = with_attachments(run, self._options.attach)
        params, notices = {**run.params, **self._params}, (*run.notices, *self._notices)
        return replace(run, params=params, given_params=tuple(self._params), notices=notices)


def _described(run: Run) -> str:
    entries = count(run.stats.entries, "entry", "entries")
    extent = f"{entries} up to step {run.stats.last_step}"
    return f"read {run.name} from {run.source}: {extent}, family {run.fingerprint.family}"
