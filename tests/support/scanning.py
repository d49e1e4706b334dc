"""For tests of reads that fail, or that meet a writer."""

from exporters.reader.runs.clock import Anchor
from exporters.reader.scanner import Scanner


def scanner(*sources):
    return Scanner(sources, None, Anchor(None, None), False)


def outcome(scanning):
    runs, errors = scanning.scan()
    return [run.results["final_step"] for run in runs], [str(error) for error in errors]


def level(loss):
    return [{"step": step, "loss": loss} for step in range(1, 4001)]
