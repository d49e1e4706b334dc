"""The work of matching grows no faster than its input. It is counted in function calls, which no machine changes."""

import cProfile
import subprocess
import sys

import pytest
from helpers import statuses
from trainer_files import START, attempt, grpo, unrelated, write_console, write_events, write_state

import exporters


def calls_of(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    return sum(each.callcount for each in profile.getstats())


def assert_linear(prepare, size):
    """`prepare` writes an input of a size to a folder, and returns the work to do on it."""
    prepare("warm-up", 2)()  # or the imports would count towards the small input
    small, large = calls_of(prepare("small", size)), calls_of(prepare("large", 4 * size))
    assert large < 6 * small, f"4 times the input takes {large / small:.1f} times the calls"


def export(source, to, **options):
    """On this thread, which is the only one that the profile sees."""
    return statuses(exporters.export(source, to=f"tensorboard={to}", jobs=1, **options))


def test_a_sweep_whose_losses_are_zero():
    def prepare(folder, size):
        for run in range(size):
            write_state(f"{folder}/runs/{run}", attempt(0, 100, grpo, run))

        def work():
            assert export(f"{folder}/runs", f"{folder}/tb") == ["created"] * size
            assert export(f"{folder}/runs", f"{folder}/tb") == ["unchanged"] * size

        return work

    assert_linear(prepare, 10)


def test_resumed_runs_with_one_output_dir():
    def prepare(folder, size):
        for run in range(size):
            history = attempt(0, 200, unrelated(run))
            write_state(f"{folder}/{run}/out", history)
            write_events(f"{folder}/{run}/out/runs/second", history[10:])
        return lambda: exporters.read(folder)

    assert_linear(prepare, 30)


def test_many_files_of_console_output():
    def prepare(folder, size):
        sources = [f"{folder}/runs"]
        for run in range(size):
            history = attempt(0, 100, unrelated(run))
            write_state(f"{folder}/runs/{run}", history)
            sources.append(write_console(f"{folder}/{run}.out", history))
        return lambda: exporters.read(sources)

    assert_linear(prepare, 50)


def test_a_training_that_was_logged_live_in_many_attempts():
    def prepare(folder, size):
        write_state(f"{folder}/out", attempt(0, 100 * size, unrelated(0)))
        for number in range(size):
            history = attempt(100 * number, 100 * number + 100, unrelated(0))
            write_events(f"{folder}/tb/{number}", history, START + number * 5000)

        def work():
            assert export(f"{folder}/out", f"{folder}/tb", repair=True) == ["created"]

        return work

    assert_linear(prepare, 20)


# `ru_maxrss` would begin at the size of the tests' own process.
PRINT_PEAK_KB = """
import sys, exporters
exporters.read(sys.argv[1])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_an_event_file_beside_a_state_is_not_held_in_memory():
    def peak_mb(entries):
        history = attempt(0, 10 * entries, unrelated(0))
        folder = write_state(str(entries), history)
        write_events(folder / "runs", history)
        return int(subprocess.check_output([sys.executable, "-c", PRINT_PEAK_KB, folder])) / 1024

    assert peak_mb(20_000) - peak_mb(2_000) < 8


def test_attempts_that_share_no_value_with_their_training():
    def prepare(folder, size):
        for run in range(size):
            history = attempt(0, 100, unrelated(run))
            write_state(f"{folder}/{run}/out/checkpoint-50", history[:5])
            write_events(f"{folder}/{run}/out/runs/second", history[5:])
        return lambda: exporters.read(folder)

    assert_linear(prepare, 20)
