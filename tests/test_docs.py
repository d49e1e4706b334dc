import re
import subprocess
import sys

from helpers import ROOT


def test_the_command_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "command_reference.py"], text=True)
    assert (ROOT / "docs" / "commands.md").read_text() == generated


def test_links_lead_to_files():
    links = [
        page.parent / target
        for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    ]
    assert links and [link for link in links if not link.exists()] == []
