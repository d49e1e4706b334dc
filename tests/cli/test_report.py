"""What people see: in a terminal of 80 columns, and through a pipe."""

import os
import shutil
import struct
import subprocess
import unicodedata
from contextlib import suppress

import pytest
from helpers import EXAMPLE, command, history, noticed, save, strict_results

import exporters
from exporters.cli.grouping import error_lines, notice_lines
from exporters.cli.layout import Column, table, wrapped


def cells(line):
    return sum(1 + (unicodedata.east_asian_width(char) == "W") for char in line)


def on_screen(*arguments):
    fcntl, pty, termios = map(pytest.importorskip, ("fcntl", "pty", "termios"))
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    shown = b""
    with subprocess.Popen(["trainer-replay", *map(str, arguments)], stdout=terminal, stderr=terminal):
        os.close(terminal)
        with suppress(OSError):  # how Linux ends a terminal's output
            while chunk := os.read(reader, 65536):
                shown += chunk
    os.close(reader)
    lines = [line.rpartition("\r")[2] for line in shown.decode().split("\r\n")[:-1]]  # the progress bar is overwritten
    assert [line for line in lines if cells(line) > 80] == []
    return lines


def archive_of_copies(size):
    for number in range(size):
        entries = [
            entry | {"loss": entry["loss"] + number, "num_tokens": 10**9 * entry["step"]} for entry in history(4)
        ]
        for step in (2, 4):
            path = save(f"runs/日本語のモデル-learning-rate-sweep-{number}/checkpoint-{step}", entries[:step])
            os.utime(path, (1.7e9, 1.7e9))


@pytest.mark.parametrize("size", [1, 30, 300])
def test_an_archive_fits_the_screen_and_a_rerun_is_short(size):
    archive_of_copies(size)
    first = on_screen("export", "runs", "gone")
    assert first[-2:] == [f"{size + 1} results: {size} created, 1 failed", "error: gone: no such file or folder"]
    assert {word for line in first for word in line.split()} >= {f"tensorboard/{n}" for n in os.listdir("tensorboard")}
    assert sum(line.startswith("notice: ") for line in first) == 2  # its files are copies, and have no clock

    again = on_screen("export", "runs")
    assert len(again) <= 10 and again[-1].endswith(f": {size} unchanged")

    described = on_screen("inspect", "runs")
    if size > 1:
        assert described[0].split() == ["RUN", "STEPS", "TOKENS", "LOSS", "BEST", "DONE", "NAN", "TREND"]
        assert described[1].split()[1:] == ["4", "4e9", "1.949", "no", "█▆▃▁"]
        assert len(described) <= size + 12 and described[-1] == f"{size} runs: 0 finished, 0 with NaN"


def test_the_example_in_a_fresh_clone():
    shutil.copytree(EXAMPLE, "tiny-gpt2", copy_function=shutil.copy)
    assert sum(line.startswith("notice: ") for line in on_screen("export", "tiny-gpt2")) <= 1
    described = on_screen("inspect", "tiny-gpt2")
    assert ["loss", "2.261", "2.261", "60", "3.803", "5"] in [line.split()[:6] for line in described]
    assert not any("float32" in line for line in described)
    assert "float32" in str(exporters.inspect("tiny-gpt2")[0].limits["tensorboard"])


def test_inspect_says_when_it_blew_up():
    save("run", [{"step": 10 * n, "loss": loss} for n, loss in enumerate([2, 1, 9, 9, 1, float("nan")], 1)])
    [run] = strict_results(command("inspect", "run", "--json").stdout)
    assert (run["metrics"]["loss"]["lowest_step"], run["metrics"]["loss"]["highest_step"]) == (20, 30)


def test_a_dry_run_of_a_repair_is_a_plan(mixed):
    lines = on_screen("export", "mixed/runs", "--to", "tensorboard=mixed/tb", "--dry-run", "--repair")
    assert sorted(lines[-1].partition(": ")[2].split(", ")) == ["1 to be filled", "3 complete", "7 new"]
    assert any(line.startswith("live-logger-died") and "to be filled" in line for line in lines)


def test_a_plan_lists_the_legs_below_their_run(mixed):
    lines = on_screen(
        "export",
        "mixed/runs",
        "--to=mlflow=sqlite:///mixed/mlflow.db",
        "--project=post-training",
        "--dry-run",
        "--repair",
    )
    assert lines[-1] == "11 results: 7 new, 2 complete, 2 to be filled; 2 attempts to be marked"
    assert ["attempt of the above" in line for line in lines if line.startswith("live-resumed")] == [False, True, True]


def test_what_writing_costs_is_said_only_when_something_is_written():
    entries = [{"step": 1, "loss": 0.1, "huge": 1e39, "train_runtime": 1}, {"step": 1, "train_runtime": 2}]
    [created], [again] = (exporters.export(save("run", entries)) for _ in range(2))
    assert len(created.notices) == 1 and noticed(created, "become infinite") and again.notices == ()


def test_names_stay_apart_and_links_whole():
    names, link = [f"{'a' * 50}{n}{'z' * 50}" for n in range(2)], "https://example.invalid/" + "x" * 90
    columns = [Column("RUN", names), Column("STATUS", ["new"] * 2), Column("WHERE", [link] * 2, whole=True)]
    assert {*names, link} <= set(table(columns, 80))
    assert table(columns, None)[1].split() == [names[0], "new", link]
    assert wrapped(f"see {link} now", 80) == ["see", link, "  now"]


def test_notices_that_only_begin_alike_are_of_different_kinds():
    ends = ["it is still being written", "it has a hole that cannot be filled"]
    notices = [(f"r{n}", f"the live run r{n} is not repaired at step {n}: {ends[n % 2]}") for n in range(20)]
    first, second = notice_lines(notices)
    assert ends[0] in first and ends[1] in second


def test_the_names_of_runs_and_the_length_of_a_list_make_no_other_kind():
    names = ["base", "large", "small", "tiny", "wide"]
    rests = ["", ", b_1", ", b_1, c_1", ", b_1 and 2 more", ", b_1 and 1,200 more"]
    notices = [(name, f"{other} lacks a_1{rest}") for name, other, rest in zip(names, names[::-1], rests)]
    assert len(list(notice_lines(notices))) == 1


def test_notices_of_a_kind_are_grouped_and_unlike_errors_are_not():
    remarks = [(f"r{n}", f"left out {n} lines of r{n}.log whose steps were trained again") for n in range(20)]
    many, odd = notice_lines([*remarks, ("r3", "left out config.json: it is not JSON")])
    assert "r1 and 18 more" in many and odd == "r3: left out config.json: it is not JSON"
    assert len(list(error_lines((f"r{n}", "", f"step {n} differs") for n in range(20)))) == 20
    assert list(error_lines((f"r{n}", "", "down") for n in range(20))) == ["error: r0 and 19 more: down"]
