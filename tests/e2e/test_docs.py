import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, TORCH_PYTHON

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
END_OF_OUTPUT = "-- end of output --"


def test_the_command_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "command_reference.py"], text=True)
    assert (ROOT / "docs/reference/commands.md").read_text() == generated


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*/*.md") if f"/{page.name})" not in index] == []


def test_the_messages_on_the_errors_page_are_in_the_source():
    nodes = (node for file in ROOT.glob("exporters/**/*.py") for node in ast.walk(ast.parse(file.read_text())))
    texts = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    first_cells = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/reference/errors.md").read_text(), re.MULTILINE)
    messages = re.findall("`(.*?)`", " ".join(first_cells))
    assert messages and [message for message in messages if message not in texts] == []


def with_the_command(python=sys.executable):
    return os.environ | {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}


def transcript(page):
    """Each command of the page's console blocks, with the output that is shown for it."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    steps = [step.split("\n", 1) for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]
    return [(command, shown) for command, shown in steps if not command.startswith("pip install")]


def as_pattern(shown):
    """An ellipsis stands for anything, and a run's id for any other."""
    return re.sub("[0-9a-f]{32}", "[0-9a-f]{32}", ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown))))


def test_the_readmes_three_uses(wandb):
    shutil.copytree(ROOT / "examples", "examples")
    uses = re.findall(r"^trainer-replay export .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    environment = with_the_command() | {"GITHUB_ACTIONS": "true", "MLFLOW_TRACKING_URI": "sqlite:///ci.db"}
    printed = [subprocess.check_output(use, shell=True, text=True, env=environment) for use in uses]
    assert [each.splitlines()[-1].partition(": ")[2] for each in printed] == ["5 created", "5 created", "1 created"]
    assert len(wandb.server.runs_in("grpo")) == 5


def run_python_blocks(page):
    """Runs the page's Python blocks as one program, those that set up logging first."""
    shutil.copytree(ROOT / "examples", "examples")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    program = "".join(sorted(blocks, key=lambda block: "import logging" not in block))
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)


def test_the_readmes_python_example():
    assert run_python_blocks("README.md").stdout == "tiny-gpt2 created tensorboard/tiny-gpt2\n"


def test_the_python_apis_examples():
    done = run_python_blocks("docs/reference/python-api.md")
    *results, rewards = done.stdout.splitlines()
    names = sorted(folder.name for folder in Path("examples/grpo-sweep").iterdir())
    assert sorted(results) == [f"{name} created tensorboard/api/{name} None" for name in names]
    history = json.loads(Path("examples/grpo-sweep/fast/trainer_state.json").read_text())["log_history"]
    assert rewards == str([(entry["step"], entry["reward"]) for entry in history if "reward" in entry])
    assert re.search("^DEBUG:exporters.*unstable", done.stderr, re.MULTILINE)


GUIDES = ["backfill", "viewing", "comparing", "ci", "fixing", "nightly"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/guides/{name}.md" for name in GUIDES)])
def test_a_guides_commands_print_what_it_shows(page):
    follow(transcript(ROOT / page), with_the_command())


def test_the_callbacks_guide_with_a_real_trainer(real_trainer):
    steps = transcript(ROOT / "docs/guides/callback.md")
    # The guide leaves out what the Trainer prints.
    follow([(command, shown or "...") for command, shown in steps], with_the_command(TORCH_PYTHON))


def follow(steps, environment):
    shutil.copytree(ROOT / "examples", "examples")
    script = "".join(f"{{ {command}; }} 2>&1; echo '{END_OF_OUTPUT}'\n" for command, _ in steps)
    outputs = subprocess.check_output(["sh", "-c", script], text=True, env=environment).split(f"{END_OF_OUTPUT}\n")
    assert steps
    for (command, shown), printed in zip(steps, outputs[:-1], strict=True):
        assert re.fullmatch(as_pattern(shown), printed, re.DOTALL), f"$ {command}\n{printed}"
