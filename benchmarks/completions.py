"""What `--completions` adds to an export, at 1,500 steps of 64 rows and at ten times the steps."""

import os
import random
import string

from inputs import write_state

ROWS, PROMPT_WORDS, COMPLETION_WORDS = 64, 200, 500


def completions(bench):
    for steps in (1500, 15_000):
        folder = _write_run(bench.folder / f"completions-{steps}", steps)

        def cost(*flags, folder=folder):
            seconds, megabytes = bench.export(place := bench.place("tensorboard"), [folder, *flags], True)
            assert any(name.endswith(".table") for _, _, names in os.walk(place[1]) for name in names) == bool(flags)
            return seconds, bench.cpu_seconds("export", bench.place("tensorboard"), folder, *flags), megabytes

        plain, ours = bench.median(cost), bench.median(lambda cost=cost: cost("--completions"))
        seconds, cpu, megabytes = (more - less for more, less in zip(ours, plain))
        added = f"{seconds:.1f} s ({cpu:.1f} s of CPU) and {megabytes:.0f} MB"
        print(f"--completions, {steps:,} steps of {ROWS} rows: adds {added} (at most 3 s and 150 MB)")


def _write_run(folder, steps):
    """Every step's file is a link to one file, so the history logs no mean of a reward that would contradict it."""
    import pyarrow
    from pyarrow.parquet import write_table

    state = write_state(folder / "trainer_state.json", steps)
    state.write_text(state.read_text().replace('"rewards/', '"scores/'))
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 8))) for _ in range(5000)]

    def chat(role, length):
        return [{"role": role, "content": " ".join(rng.choices(words, k=length))}]

    prompts = [chat("user", PROMPT_WORDS) for _ in range(ROWS // 8)]
    columns = {"prompt": [prompts[row // 8] for row in range(ROWS)]}
    columns["completion"] = [chat("assistant", COMPLETION_WORDS) for _ in range(ROWS)]
    columns |= {name: [rng.random() for _ in range(ROWS)] for name in ("helpfulness", "safety", "advantage")}
    write_table(pyarrow.table(columns), batch := folder / "batch.parquet")
    (folder / "completions").mkdir()
    for step in range(1, steps + 1):
        os.link(batch, folder / "completions" / f"completions_{step:05d}.parquet")
    return folder
