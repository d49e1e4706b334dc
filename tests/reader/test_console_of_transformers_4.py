"""transformers 4 prints whole numbers and an epoch of two decimals, which many steps of a long training share."""

import pytest
from helpers import read_one, save, series, write

import exporters

TOTAL = 1000  # steps, and one epoch


def loss(step):
    return {"loss": round(30 / (step + 7), 4), "grad_norm": 1 + 1 / step, "learning_rate": 1e-4, "epoch": step / TOTAL}


def evaluation(step, value=2.5):
    return {"eval_loss": value, "eval_runtime": 1 + step / 100, "epoch": step / TOTAL}


def printed(*entries):
    return "".join(f"{entry | {'epoch': round(entry['epoch'], 2)}}\n" for entry in entries)


def bar(step):
    return f"\r{100 * step // TOTAL:3}%|#   | {step}/{TOTAL} [00:01<00:02,  1.00it/s]"


def steps(run, key="loss"):
    return [step for step, _ in series(run, key)]


def test_a_buffer_that_is_emptied_at_the_end_takes_no_steps_from_the_last_bar(tmp_path):
    bars = "".join(map(bar, range(14))) + "\n"
    output = write(tmp_path / "job.out", bars + printed(*map(loss, range(1, 14))))
    assert steps(read_one(output, params={"logging_steps": 1})) == list(range(1, 14))

    write(output, bars + printed(*map(loss, range(1, 13)), evaluation(12), loss(13)))
    assert steps(read_one(output, params={"logging_steps": 1, "eval_steps": 4}), "eval_loss") == [12]


def test_evaluations_with_the_same_result_are_not_taken_for_ranks(tmp_path):
    lines = [bar(step) + printed(loss(step), evaluation(step)) + bar(step) for step in range(1, 5)]
    run = read_one(write(tmp_path / "job.out", "".join(lines)))
    assert steps(run, "eval_loss") == [1, 2, 3, 4]


@pytest.mark.parametrize(("grad_norm", "runs"), [(loss(100)["grad_norm"], 1), (7.0, 2)])
def test_a_checkpoint_with_one_loss_is_known_by_its_gradient_too(tmp_path, grad_norm, runs):
    state = save(tmp_path / "out" / "checkpoint-100", [loss(100) | {"grad_norm": grad_norm, "step": 100}])
    output = write(tmp_path / "job.out", "".join(bar(s) + printed(loss(s)) + bar(s) for s in (100, 200, 300)))
    assert len(exporters.read([state, output])) == runs
