"""Which of the runs that were found the user wants, and under which names, groups and tags."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from exporters.errors import SourceError
from exporters.model import Run
from exporters.options import Options
from exporters.reader.runs.clashes import suffixes_for
from exporters.reader.runs.name_format import FieldFormat
from exporters.reader.runs.naming import clean_name
from exporters.support.globs import any_matches
from exporters.support.redact import scrub, without_secrets
from exporters.support.wording import count, short_list

_LIKE_A_FIELD = re.compile(r"\{[\w./]+([|:][^{}\"]*)?\}")


@dataclass
class Choice:
    runs: list[Run] = field(default_factory=list)
    errors: list[SourceError] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)  # of no run in particular


class Chooser:
    """Chooses and names runs. Names are told apart among all runs, so that none depends on what is chosen."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._format = FieldFormat(options.name_format, "name") if options.name_format else None
        self._group_format = FieldFormat(options.group_format, "group") if options.group_format else None
        self._tag_formats = {key: FieldFormat(text, "tag") for key, text in options.tag_formats.items()}

    def choose(self, runs: Sequence[Run]) -> Choice:
        if not runs:
            return Choice()
        select = self._options.select
        suffixes = suffixes_for(runs, [run.default_name for run in runs])
        names = [(run.default_name, run.default_name + suffix) for run, suffix in zip(runs, suffixes)]
        unmatched = [
            pattern for pattern in dict.fromkeys(select) if not any(any_matches(each, [pattern]) for each in names)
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
        choice.notices += self._literals_like_formats()
        if not chosen:
            choice.notices.append(f"no run was chosen, of {count(len(runs), 'run')} found")
        return choice

    def _wants(self, run: Run, names: Sequence[str]) -> bool:
        options = self._options
        is_selected = not options.select or any_matches(names, options.select)
        is_recent = options.since is None or run.stats.end_ms >= options.since
        is_skipped = any_matches(names, options.skip) or (options.skip_unfinished and not run.finished)
        return is_selected and is_recent and not is_skipped

    def _named(self, runs: Sequence[Run], chosen: set[int]) -> Choice:
        choice = Choice()
        if self._options.name and len(chosen) == 1 < len(runs):  # then it is the name, and no prefix
            runs, chosen = [replace(runs[min(chosen)], name=clean_name(self._options.name))], {0}
        names = {}
        for index, run in enumerate(runs):
            try:
                names[index] = self._format.text_for(run) if self._format else run.name
            except SourceError as error:
                choice.errors += [error] if index in chosen else []
        is_given = bool(self._options.name or self._format)
        suffixes = suffixes_for([runs[index] for index in names], list(names.values()))
        for (index, name), suffix in zip(names.items(), suffixes):
            if index in chosen:
                try:
                    run = self._with_group_and_tags(runs[index])
                    choice.runs.append(replace(run, name=name + suffix, name_suffix=suffix, is_name_given=is_given))
                except SourceError as error:
                    choice.errors.append(error)
        return choice

    def _with_group_and_tags(self, run: Run) -> Run:
        """Fills in the formats of the group and the tags. An empty text gives none."""
        tags = {key: text for key, each in self._tag_formats.items() if (text := each.text_for(run, may_be_empty=True))}
        group = self._group_format.text_for(run, may_be_empty=True) if self._group_format else None
        withheld: list[str] = []
        tags = without_secrets(tags, withheld)
        notices = [f"withheld what looks like a secret in {short_list(withheld)}"] if withheld else []
        return replace(run, tags=tags, group=group or None, notices=(*run.notices, *notices))

    def _literals_like_formats(self) -> Iterator[str]:
        options = self._options
        for flag, texts, advice in (
            ("--tag", options.tags.values(), "--tag-format fills in fields"),
            ("--group", [options.group], "--group-format fills in fields"),
            ("--project", [options.project, options.experiment], "export each project's runs by themselves"),
        ):
            if found := next(filter(None, (_LIKE_A_FIELD.search(text or "") for text in texts)), None):
                yield scrub(f"{flag} is taken as it is, with the braces of {found[0]}; {advice}")
