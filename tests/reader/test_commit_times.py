"""A checkout gives files today's time, and their commit says when they were there already."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from helpers import history, read_one, save, write

import exporters

MARCH, APRIL = 1_740_800_000, 1_743_500_000

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


def git(folder, *words, at=MARCH, given=None):
    dates = {"GIT_AUTHOR_DATE": f"{at} +0000", "GIT_COMMITTER_DATE": f"{at} +0000"}
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-C", folder, *words]
    return subprocess.run(command, check=True, env=os.environ | dates, input=given, capture_output=True).stdout


def commit(at):
    git("repo", "add", ".")
    git("repo", "commit", "-m", "Add runs", at=at)


def ends(source):
    """When each run ended, in seconds."""
    times = {run.name: round(list(run.entries)[-1].time_ms / 1000) for run in exporters.read(source)}
    return {name: "now" if abs(seconds - time.time()) < 600 else seconds for name, seconds in times.items()}


@pytest.fixture(autouse=True)
def repository():
    git(".", "init", "repo")
    for step in 20, 40, 60:
        save(f"repo/a/checkpoint-{step}", history(step))
    commit(MARCH)
    save("repo/b [é]", history(60, parts_at=1))
    commit(APRIL)


@pytest.mark.parametrize("options", [[], ["-c", "core.autocrlf=true"]])
def test_a_run_of_a_clone_ends_at_its_commit_without_a_notice(options):
    git(".", "clone", *options, "repo", "clone")
    assert ends("clone") == {"a": MARCH, "b [é]": APRIL}
    assert read_one("clone/a").notices == ()


def test_a_shallow_clone_knows_only_its_own_commits():
    git(".", "clone", "--depth=1", Path("repo").absolute().as_uri(), "clone")
    assert ends("clone") == {"a": APRIL, "b [é]": APRIL}


def test_a_changed_an_untracked_and_an_older_file_keep_their_own_times():
    save("repo/a/checkpoint-60", history(60, parts_at=50))
    save("repo/c", history(60, parts_at=2))
    os.utime("repo/b [é]/trainer_state.json", (MARCH, MARCH))
    assert ends("repo") == {"a": "now", "b [é]": MARCH, "c": "now"}


def test_without_git_or_with_a_broken_repository_files_keep_their_own_times(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("PATH", "")
        assert set(ends("repo").values()) == {"now"}
    write("repo/.git/HEAD", "nonsense")
    assert set(ends("repo").values()) == {"now"}


def test_git_is_asked_for_all_files_at_once_and_only_in_a_repository(monkeypatch):
    shutil.copytree("repo/a", "plain")
    started, start = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda words, **more: started.append(words) or start(words, **more))
    monkeypatch.setenv("GIT_DIR", "another")
    assert ends("plain") == {"plain": "now"} and not started
    assert ends("repo") == {"a": MARCH, "b [é]": APRIL} and len(started) == 2


@pytest.mark.skipif(os.name == "nt", reason="the commands are shell scripts")
def test_no_command_of_the_repository_runs():
    marker = Path("marker").absolute()
    script = write("script", f"#!/bin/sh\necho $0 $@ >> '{marker}'\nexit 1\n")
    script.chmod(0o755)
    signature = b"\ngpgsig -----BEGIN PGP SIGNATURE-----\n \n -----END PGP SIGNATURE-----\n\n"
    signed = git("repo", "cat-file", "commit", "HEAD").replace(b"\n\n", signature, 1)
    git("repo", "update-ref", "HEAD", git("repo", "hash-object", "-wt", "commit", "--stdin", given=signed).strip())
    write("repo/.git/info/attributes", "* filter=x diff=x\n")
    for hook in "post-index-change", "reference-transaction", "pre-auto-gc":
        shutil.copy(script, write(f"repo/.git/hooks/{hook}", ""))
    commands = "core.fsmonitor core.pager pager.log pager.cat-file gpg.program diff.external diff.x.textconv"
    commands += " diff.x.command filter.x.clean filter.x.smudge filter.x.process remote.origin.uploadpack"
    settings = dict.fromkeys(commands.split(), str(script)) | {"log.showSignature": "true", "format.pretty": "%G?"}
    settings |= {"remote.origin.url": str(Path("repo").absolute()), "remote.origin.promisor": "true"}
    for name, value in (settings | {"protocol.file.allow": "always"}).items():
        git("repo", "config", name, value)
    assert ends("repo") == {"a": MARCH, "b [é]": APRIL}

    blob = git("repo", "rev-parse", "HEAD:a/checkpoint-60/trainer_state.json").decode().strip()
    Path("repo/.git/objects", blob[:2], blob[2:]).unlink()  # which a partial clone fetches when it is asked for
    assert ends("repo/a") == {"a": "now"}
    assert not marker.exists()
    git("repo", "log")
    assert marker.exists()
