import shlex

import click
import pytest
from click.testing import CliRunner

from exporters.cli.commands import main


def help_of(name):
    return CliRunner().invoke(main, [name, "--help"], terminal_width=200).output


@pytest.mark.parametrize("name", ["export", "verify", "inspect"])
def test_each_option_has_one_row(name):
    rows = [line.split("  ")[1] for line in help_of(name).splitlines() if line.startswith("  -")]
    shown = [next(word for word in row.split() if word.startswith("--")) for row in rows]
    options = [each for each in main.commands[name].params if isinstance(each, click.Option)]
    assert sorted(shown) == sorted(["--help", *(max(each.opts, key=len) for each in options)])


@pytest.mark.parametrize("name", ["export", "verify", "remove", "inspect"])
def test_it_ends_with_examples_that_parse(name):
    examples = [shlex.split(line) for line in help_of(name).split("Examples:\n")[1].splitlines()]
    assert examples
    for _, command, *arguments in examples:
        assert main.commands[command].make_context(command, arguments).params["sources"]
