import json
import re

import pytest

from exporters.reader import console_placing, scanner
from exporters.reader.console_placing import place_printed
from exporters.reader.runs.clock import Anchor


@pytest.fixture
def place(monkeypatch):
    """Scans, and gives the entries of each printed job, before grouping, and the errors."""

    def scan(*sources, **params):
        jobs = []

        def recording(files, params):
            placed, errors = place_printed(files, params)
            jobs.extend(list(attempt.in_order()) for attempts in placed.values() for attempt in attempts)
            return placed, errors

        monkeypatch.setattr(console_placing, "place_printed", recording)
        _, errors = scanner.Scanner(list(map(str, sources)), None, Anchor(None, None), False, params).scan()
        return jobs, " ".join(map(str, errors))

    return scan


def true_steps(mixed, output):
    logged = [json.loads(line) for path in mixed.glob("truth/*") for line in path.read_text().splitlines()]
    return [each["step"] for each in logged if each["job"] in output.name and "event" not in each]


def steps(jobs):
    return [[entry.step for entry in job] for job in jobs]


def without_bars(output):
    return "\n".join(re.findall(r"\{'.*\}", output.read_text())) + "\n"


def test_bars_give_every_step_also_when_jobs_share_a_file(mixed, place):
    outputs = sorted(mixed.glob("slurm/*.out"))
    truth = [true_steps(mixed, each) for each in outputs]
    (mixed / "all.out").write_bytes(b"loading\n" * 20_000 + b"".join(each.read_bytes() for each in outputs))
    for sources in (outputs, [mixed / "all.out"]):
        jobs, errors = place(*sources)
        assert (steps(jobs), errors) == (truth, "")


def test_checkpoints_or_a_param_stand_in_for_bars(mixed, place):
    outputs = sorted(mixed.glob("slurm/*.out"))
    for each in outputs:
        each.write_text(without_bars(each))
    jobs, errors = place(mixed / "runs", *outputs)
    assert steps(jobs) == [true_steps(mixed, each) for each in outputs if "1008" not in each.name]
    assert "slurm-1008.out" in errors and "--param logging_steps=N" in errors
    jobs, errors = place(*outputs, logging_steps="5")
    assert (steps(jobs), errors) == ([true_steps(mixed, each) for each in outputs], "")


def test_reprs_of_two_ranks_are_read_as_data(tmp_path, place):
    lines = ["logging_steps=10,", "{'epoch': 1, 'loss': 3}"]
    for epoch, loss in enumerate(["np.float64(2.5)", "tensor(1.5, device='cuda:0')", "-inf"], 1):
        entry = f"{{'loss': {loss}, 'learning_rate': 1e-05, 'epoch': 0.{epoch}}}"
        lines += [f"[rank{rank}]: \x1b[32m12:00:01\x1b[0m {entry}" for rank in (0, 1)]
    lines.append("{'loss': exit(1), 'learning_rate': 1e-05, 'epoch': 0.4}")
    (tmp_path / "job.out").write_text("\r\n".join(lines), encoding="utf-16")
    (job,), _ = place(tmp_path / "job.out")
    assert [(each.step, each.metrics["loss"]) for each in job] == [(10, 2.5), (20, 1.5), (30, float("-inf"))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("---\ntags:\n- generated_from_trainer\n---\n", "model card"),
        ("Step\tTraining Loss\n10\t2.5\n", "notebook's table"),
        ("".join(f"{{'loss': 1.{n}, 'learning_rate': 0.1, 'epoch': 0.{n}}}\n" for n in (1, 2, 5)), "do not confirm"),
    ],
)
def test_refusals_name_the_cause(tmp_path, place, text, message):
    (tmp_path / "file").write_text(text)
    jobs, errors = place(tmp_path / "file", logging_steps=5)
    assert not jobs and message in errors


SAVED_AS = {
    "no escapes": lambda text: text.replace("\x1b[A", ""),
    "timed lines": lambda text: "".join(f"2026-01-01T10:00:00Z {line}\n" for line in re.split("[\r\n]", text)),
    "bars not wiped": lambda text: re.sub(r"\r +\r", "\n", text),
    "unquoted": lambda text: re.sub(r"'([\d.e-]+)'", r"\1", text),
    "buffered": lambda text: (
        re.sub(r"\{'.*\}", "", text) + "logging_steps=5\n" + "\n".join(re.findall(r"\{'.*\}", text))
    ),
}


def test_steps_survive_the_ways_of_saving_output(mixed, place):
    output = mixed / "slurm" / "slurm-1008.out"
    text = output.read_bytes().decode()
    for name, save in SAVED_AS.items():
        output.write_bytes(save(text).encode())
        assert steps(place(output)[0]) == [true_steps(mixed, output)], name


def test_a_search_reads_no_console_output(mixed, place):
    (mixed / "slurm" / "slurm-1008.out").rename(mixed / "slurm" / "trainer_state.json")
    assert "read only when named" in place(mixed / "slurm")[1]
