"""Lays out --help: the options by purpose, the common ones first, and then examples."""

from collections.abc import Collection, Sequence
from typing import Any

import click

_SECTIONS = {
    "Where the runs go": "--to --project --experiment",
    "Checking first and afterwards": "--dry-run --yes --verify",
    "The picture": "--output --smooth",
    "Measuring and ranking": "--metric --sort --descending --at",
    "Choosing runs": "--select --skip --ignore --since --skip-unfinished",
    "Choosing metrics": "--include --exclude --rename",
    "Naming and describing runs": "--name --name-format --group --group-format --tag --tag-format --param",
    "If the tracker has the run already": "--repair --replace --new-run",
    "Failing bad runs": "--require --baseline --baseline-run --publish-failed",
    "Axis and dates": "--x-axis --start-time --end-time",
    "Other uses": "--attach --completions --ci --watch --salvage",
    "Talking to the tracker": "--jobs --timeout --option",
    "Output": "--json --csv --history --quiet --debug --help",
}


class Command(click.Command):
    """A command whose help has sections. `only` names those to show, if it has no use for the other options."""

    def __init__(self, *arguments: Any, examples: Sequence[str], only: Collection[str] = _SECTIONS, **settings: Any):
        super().__init__(*arguments, **settings)
        self._examples, self._only = examples, only

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = {flag: each.get_help_record(ctx) for each in self.get_params(ctx) for flag in each.opts}
        for title, flags in _SECTIONS.items():
            if title in self._only and (shown := [row for flag in flags.split() if (row := rows.get(flag))]):
                with formatter.section(title):
                    formatter.write_dl(shown)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in self._examples:  # not wrapped, so that each can be copied
                formatter.write(f"  trainer-replay {self.name} {example}\n")
