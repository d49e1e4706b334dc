"""`remove` and `--replace` delete only a run that lies in this project, and not behind a link."""

import os
from pathlib import Path

import pytest
from helpers import history, noticed, save, statuses

import exporters


def replace(source, to, **options):
    return exporters.export(source, to, replace=True, **options)


@pytest.fixture(params=[exporters.remove, replace])
def delete(request):
    """Removes or replaces the source `run` in a log folder."""
    save("run", history(6))
    return lambda folder, **options: request.param("run", f"tensorboard={folder}", **options)[0]


def export(folder, **options):
    return exporters.export("run", f"tensorboard={folder}", **options)[0]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def link(path, target):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).symlink_to(Path(target).absolute())


def is_deleted(result, old_files):
    return result.status in ("removed", "replaced") and not any(
        path.exists() for path in old_files if "tfevents" in path.name
    )


@pytest.mark.parametrize("place", ["run", "best", "old/run"])
@pytest.mark.parametrize(("project", "inner"), [(None, "right"), ("team", "team/right")])
def test_the_copy_in_a_project_inside_this_one_stays(delete, project, inner, place):
    export("logs", project=project)
    ours = contents("logs")
    export("logs", project=inner)
    os.renames(f"logs/{inner}/run", f"logs/{inner}/{place}")
    theirs = contents(f"logs/{inner}")
    assert is_deleted(delete("logs", project=project), ours)
    assert contents(f"logs/{inner}") == theirs


@pytest.mark.parametrize(
    ("folder", "project", "move", "given"),
    [
        pytest.param("logs/inner", None, None, "logs", id="a log folder inside this one"),
        pytest.param("logs/inner", "demo", None, "logs", id="a project of that log folder"),
        pytest.param("logs", "demo", ("logs/demo", "logs/paper"), "logs", id="a renamed project"),
        pytest.param("logs", None, ("logs/run", "logs/paper/run"), "logs", id="a moved run"),
        pytest.param("logs", None, None, "logs/run", id="the run's own folder"),
    ],
)
def test_a_run_that_may_be_of_another_project_is_kept(delete, folder, project, move, given):
    export(folder, project=project)
    if move:
        os.renames(*move)
    before = contents("logs")
    result = delete(given)
    assert result.status == "failed" and "is kept, since it was moved, or exported with another" in result.error
    assert contents("logs") == before


@pytest.mark.parametrize(
    ("path", "target", "project"),
    [
        ("logs/shared", "team", None),
        ("logs/run", "team/run", None),
        ("logs/a/b/run", "team/run", None),
        ("logs/demo", "team", "demo"),
        ("logs/a", "team/..", "a/team"),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_run_behind_a_link_is_kept(delete, path, target, project, dry_run):
    export("disk/team")
    link(path, f"disk/{target}")
    before = contents("disk")
    result = delete("logs", project=project, dry_run=dry_run)
    assert result.status == "failed" and "is kept, since it lies behind a link" in result.error
    assert contents("disk") == before and Path(path).is_symlink()


def test_a_run_whose_files_are_links_is_kept(delete):
    export("team")
    for file in Path("team/run").iterdir():
        link(f"logs/run/{file.name}", file)
    before = contents("logs")
    assert "behind a link" in delete("logs").error and contents("logs") == before


def test_a_companion_behind_a_link_keeps_its_run_too(delete):
    export("logs", x_axis="epoch")
    os.renames("logs/run-by-epoch", "team/run-by-epoch")
    link("logs/run-by-epoch", "team/run-by-epoch")
    before = contents("logs") | contents("team")
    assert "behind a link" in delete("logs").error and contents("logs") | contents("team") == before


def test_the_log_folder_itself_may_be_a_link(delete):
    export("disk", project="demo")
    link("logs", "disk")
    before = contents("disk")
    assert is_deleted(delete("logs", project="demo"), before)


@pytest.mark.parametrize(
    ("name", "move", "folder", "project"),
    [
        pytest.param("run", ("demo/run", "demo/best"), "logs", "demo", id="a renamed run"),
        pytest.param("demo/run", None, "logs", "demo", id="a name that begins with its project's"),
        pytest.param("run", ("demo", "paper"), "logs", "paper", id="a renamed project"),
        pytest.param("run", ("demo/run", "run"), "logs", None, id="a run that was moved into this project"),
        pytest.param("run", None, "logs/demo", None, id="the project's folder as the log folder"),
    ],
)
def test_a_run_that_lies_in_this_project_is_deleted(delete, name, move, folder, project):
    export("logs", project="demo", name=name)
    if move:
        os.renames(*(f"logs/{each}" for each in move))
    before = contents("logs")
    assert is_deleted(delete(folder, project=project), before)


def test_a_notice_says_when_to_restart_tensorboard(delete):
    export("logs")
    assert noticed(delete("logs"), "restart a running TensorBoard")


def test_a_run_that_is_kept_can_still_grow():
    save("run", history(6))
    export("logs")
    os.renames("logs/run", "logs/paper/run")
    assert statuses(exporters.export(save("run", history(9)), "tensorboard=logs", verify=True)) == ["appended"]
