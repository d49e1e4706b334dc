"""Which of the runs that were found the user wants, and under which names."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from exporters.errors import SourceError
from exporters.model import Run
from exporters.options import Options
from exporters.reader.runs.clashes import suffixes_for
from exporters.reader.runs.name_format import NameFormat
from exporters.reader.runs.naming import clean_name
from exporters.support.redact import scrub
from exporters.support.wording import count, short_list


@dataclass
class Choice:
    runs: list[Run] = field(default_factory=list)
    errors: list[SourceError] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # of no run in particular


class Chooser:
    """Names are told apart among all runs, so that none depends on what is chosen."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._format = NameFormat(options.name_format) if options.name_format else None

    def choose(self, runs: Sequence[Run]) -> Choice:
        if not runs:
            return Choice()
        select = self._options.select
        suffixes = suffixes_for(runs, [run.default_name for run in runs])
        names = [(run.default_name, run.default_name + suffix) for run, suffix in zip(runs, suffixes)]
        unmatched = [
            pattern for pattern in dict.fromkeys(select) if not any(_matches(each, [pattern]) for each in names)
        ]
        if select and set(unmatched) == set(select):
            known = short_list(full_name for _, full_name in names)
            error = SourceError(
                scrub(f"--select {short_list(unmatched)}"), f"no run has such a name; there are {known}"
            )
            return Choice(errors=[error])

        chosen = {index for index, run in enumerate(runs) if self._wants(run, names[index])}
        choice = self._named(runs, chosen)
        choice.notices += [scrub(f"no run matches --select {pattern}") for pattern in unmatched]
        if not chosen:
            choice.notices.append(f"no run was chosen, of {count(len(runs), 'run')} found")
        return choice

    def _wants(self, run: Run, names: Sequence[str]) -> bool:
        options = self._options
        is_selected = not options.select or _matches(names, options.select)
        is_recent = options.since is None or run.stats.end_ms >= options.since
        is_skipped = _matches(names, options.skip) or (options.skip_unfinished and not run.finished)
        return is_selected and is_recent and not is_skipped

    def _named(self, runs: Sequence[Run], chosen: set[int]) -> Choice:
        choice = Choice()
        if self._options.name and len(chosen) == 1 < len(runs):  # then it is the name, and no prefix
            runs, chosen = [replace(runs[min(chosen)], name=clean_name(self._options.name))], {0}
        names = {}
        for index, run in enumerate(runs):
            try:
                names[index] = self._format.name_of(run) if self._format else run.name
            except SourceError as error:
                choice.errors += [error] if index in chosen else []
        suffixes = suffixes_for([runs[index] for index in names], list(names.values()))
        for (index, name), suffix in zip(names.items(), suffixes):
            if index in chosen:
                choice.runs.append(replace(runs[index], name=name + suffix, name_suffix=suffix))
        return choice


def _matches(names: Sequence[str], patterns: Sequence[str]) -> bool:
    # Equality too, since a name such as `run[0]` does not match itself as a glob.
    return any(name == pattern or fnmatchcase(name, pattern) for name in names for pattern in patterns)
