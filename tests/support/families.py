"""Seeded families of trainings that share a seed and a beginning, and the files that each leaves.

What may be merged is judged from what each file shows, with none of the product's code.
"""

import random
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from trainer_files import START, sft, summary, write_console, write_events, write_state

SHARED_STEPS = 30
KINDS = ("state", "checkpoint", "events", "console")


@dataclass(frozen=True)
class Training:
    number: int
    scheduler: str
    output_dir: str
    variant: int  # trainings of one variant log the same values throughout, and all do so up to SHARED_STEPS
    last_step: int
    ending: str  # "killed", "last checkpoint" (it reached max_steps, and saved no more) or "summary"
    has_timings: bool

    @property
    def max_steps(self):
        return 200 if self.ending == "killed" else self.last_step


@dataclass(frozen=True)
class File:
    training: Training
    kind: str

    def __repr__(self):
        return f"{self.kind} of {tuple(vars(self.training).values())}"

    @property
    def last_step(self):
        return self.training.last_step - 10 * (self.kind == "checkpoint")

    @property
    def is_finished(self):
        return self.last_step == self.training.max_steps

    @property
    def has_summary(self):
        return self.is_finished and self.training.ending == "summary"

    @property
    def history(self):
        training, steps = self.training, range(10, self.last_step + 1, 10)
        history = [(step, sft(step, 20 * training.variant if step > SHARED_STEPS else 0)) for step in steps]
        if training.has_timings:
            history = [(step, each | {"step_time": 1.2345 + training.number + step / 997}) for step, each in history]
        return history + (summary(self.last_step, 612.3456 + 7 * training.number) if self.has_summary else [])

    def write(self, folder):
        training, path = self.training, Path(folder, f"{self.training.number}-{self.kind}")
        args = {"output_dir": training.output_dir, "lr_scheduler_type": training.scheduler}
        if self.kind == "console":
            return write_console(path.with_suffix(".out"), self.history, max_steps=training.max_steps)
        if self.kind == "events":
            return write_events(
                path, self.history, START + 5000 * training.number, max_steps=training.max_steps, **args
            )
        return write_state(path, self.history, max_steps=training.max_steps, **args)


def family(seed):
    """The files of two or three trainings."""
    rng = random.Random(seed)
    has_timings, files = rng.random() < 0.2, []
    for number in range(rng.choice([2, 2, 3])):
        training = Training(
            number=number,
            scheduler=rng.choice(["linear", "linear", "cosine"]),
            output_dir=rng.choice(["out", f"out-{number}"]),
            variant=rng.choice([0, 0, 1]),
            last_step=rng.choice([20, 30, 50, 50, 80]),
            ending=rng.choice(["killed", "last checkpoint", "summary"]),
            has_timings=has_timings,
        )
        kinds = rng.sample(KINDS, rng.choice([1, 1, 2])) if rng.random() < 0.7 else ["state"]
        files += [File(training, kind) for kind in kinds]
    return files


def show_two_trainings(one, other, among=()):
    """True if the two files hold the evidence that they are of different trainings.

    A file `among` the rest that finished with the shorter or went on from it, and fits both, takes that evidence away.
    """
    shorter, longer = sorted((one, other), key=lambda file: (file.last_step, not file.is_finished))
    fitting = (file for file in among if not (show_two_trainings(file, one) or show_two_trainings(file, other)))
    if any(
        file.kind != "console" and (file.last_step, file.is_finished) > (shorter.last_step, False) for file in fitting
    ):
        return False
    ours, theirs = one.training, other.training
    if ours == theirs:
        return False
    if ours.has_timings or (ours.variant != theirs.variant and shorter.last_step > SHARED_STEPS):
        return True
    ends_sooner = shorter.is_finished and shorter.last_step < longer.last_step
    end_together = one.is_finished and other.is_finished and one.last_step == other.last_step
    if "console" in (one.kind, other.kind):  # which has no arguments
        return (ends_sooner and (shorter.has_summary or shorter.kind != "console")) or (
            end_together and one.has_summary and other.has_summary
        )
    is_elsewhere = ours.output_dir != theirs.output_dir
    return ours.scheduler != theirs.scheduler or (is_elsewhere and (ends_sooner or end_together))


def may_be_an_earlier_attempt(file, files):
    """True for an event file whose last steps or summary a state in the same output_dir has gone on without."""
    ours = file.training
    return file.kind == "events" and any(
        (theirs.scheduler, theirs.output_dir) == (ours.scheduler, ours.output_dir)
        and (
            file.has_summary and last_step > file.last_step
            if file.is_finished
            else theirs.variant != ours.variant and min(last_step, file.last_step) > SHARED_STEPS
        )
        for theirs, last_step in ((each.training, each.last_step) for each in files if each.kind in KINDS[:2])
    )


def is_ambiguous(files):
    """True if a file fits two others that are of different trainings, and would add to one of them.

    Nothing then shows which of them it goes with, and it joins the one that is exported first. Likewise, an earlier
    attempt is known for one only beside its state.
    """

    def adds_to(file, one):
        lends_arguments = one.kind == "console" != file.kind or show_two_trainings(File(file.training, "state"), one)
        return lends_arguments or file.last_step > one.last_step or file.is_finished

    return any(may_be_an_earlier_attempt(file, files) for file in files) or any(
        show_two_trainings(one, other)
        and not (show_two_trainings(file, one) or show_two_trainings(file, other))
        and adds_to(file, one)
        for file, one, other in permutations(files, 3)
    )
