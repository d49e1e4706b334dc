"""What a picture of a long run costs, against a plain `inspect`."""

from measures import COMMAND


def plot(bench):
    state = bench.state(150_000)
    plain, _ = bench.median(lambda: bench.process([COMMAND, "inspect", state], None, True))
    ours, megabytes = bench.median(lambda: bench.process([COMMAND, "plot", state], None, True))
    print(f"plot of 150,000 entries: {ours / plain:.2f}x {plain:.1f} s (at most 3x), {megabytes:.0f} MB (at most 250)")
