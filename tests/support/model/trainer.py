"""A simulated Trainer. It knows which training logged each entry, and uses none of the product's code."""

import json
import math
from dataclasses import dataclass, field
from itertools import count

LOGGING_STEPS = 2
TOKENS_PER_STEP = 100
UNREACHED_STEP = 1000

# Of the state's metrics, LLaMA-Factory's log has these, under these names.
LOG_NAMES = {
    "loss": "loss",
    "eval_loss": "eval_loss",
    "learning_rate": "lr",
    "epoch": "epoch",
    "num_input_tokens_seen": "total_tokens",
}


def rounded(name, value):
    """As a log shows it."""
    return round(value, 2 if name == "epoch" else 8)


@dataclass(frozen=True, eq=False)
class Logged:
    step: int
    metrics: dict
    lineage: tuple  # the losses up to here: two entries are of one training if one's lineage begins the other's
    closing: bool = False


def begins(shorter, longer):
    return longer[: len(shorter)] == shorter


@dataclass(frozen=True, eq=False)
class State:
    """A trainer_state.json."""

    step: int
    entries: tuple
    modified: int
    name = "trainer_state.json"

    @property
    def lineage(self):
        return self.entries[-1].lineage

    def shown(self, entry):
        return entry.metrics

    def text(self):
        history = [{**entry.metrics, "step": entry.step} for entry in self.entries]
        return json.dumps({"global_step": self.step, "log_history": history}, indent=2)


@dataclass(eq=False)
class Log:
    """A trainer_log.jsonl. A resume adds to it, so it can begin late, and can hold steps that were trained again."""

    lines: list = field(default_factory=list)  # each entry, with the leg that wrote it
    modified: int = 0
    name = "trainer_log.jsonl"

    @property
    def lineage(self):
        return self.lines[-1][0].lineage

    @property
    def entries(self):
        """Without those that a restart has abandoned."""
        return [entry for entry, _ in self.lines if begins(entry.lineage, self.lineage)]

    def shown(self, entry):
        return {name: rounded(name, value) for name, value in entry.metrics.items() if name in LOG_NAMES}

    def text(self):
        return "".join(json.dumps(self._line(entry, leg)) + "\n" for entry, leg in self.lines)

    def _line(self, entry, leg):
        metrics = {LOG_NAMES[name]: value for name, value in self.shown(entry).items()}
        elapsed = entry.step - leg.first_step
        progress = {"current_steps": entry.step, "total_steps": leg.max_steps}
        return progress | metrics | {"elapsed_time": f"0:{elapsed // 60:02}:{elapsed % 60:02}"}


@dataclass
class Leg:
    """One call of `train()`."""

    first_step: int
    max_steps: int = UNREACHED_STEP


@dataclass
class Folder:
    name: str
    states: dict = field(default_factory=dict)  # by subfolder
    log: Log = field(default_factory=Log)

    def files(self):
        states = {f"{self.name}/{subfolder}/{state.name}": state for subfolder, state in self.states.items()}
        return states | {f"{self.name}/{self.log.name}": self.log}


class Trainer:
    def __init__(self, on_log):
        self._on_log = on_log
        self.logged = []  # every entry of every training
        self.saved = []  # every state, even if it has been overwritten since
        self.folders = [Folder("out-0")]
        self._ticks = count(1)
        self._start(self.folders[0], step=0, history=())

    def _start(self, folder, step, history):
        self.folder, self.step, self.history = folder, step, list(history)
        self.lineage = history[-1].lineage if history else ()
        self.leg = Leg(step)
        self.finished = False

    def grow(self, losses, save):
        for _ in range(losses):
            self.step += LOGGING_STEPS - self.step % LOGGING_STEPS
            loss = self._new_value()
            self.lineage += (loss,)
            self._log(loss=loss, grad_norm=self._new_value(), learning_rate=1e-3 / (self.step + 1))
            if save:
                self._save_checkpoint()

    @property
    def can_evaluate(self):
        return self.finished or "loss" in self.history[-1].metrics

    def evaluate(self, same_weights):
        """After the end, the weights may be the best checkpoint's, with another loss than the last evaluation had."""
        earlier = [entry for entry in self.history if entry.step == self.step and "eval_loss" in entry.metrics]
        loss = earlier[-1].metrics["eval_loss"] if earlier and same_weights else self._new_value()
        self._log(eval_loss=loss, eval_runtime=self._new_value())
        if self.finished:
            self._save(".")
        elif self.saved and self.saved[-1].lineage == self.lineage:
            self.saved.pop()  # a step's evaluation is in its checkpoint, so no training goes on from the one without
            self._save_checkpoint()

    def finish(self, unlogged_steps):
        """Starting a finished job again trains nothing, and gives a new summary."""
        if self.finished:
            checkpoint = self.folder.states[f"checkpoint-{self.step}"]
            self._start(self.folder, checkpoint.step, checkpoint.entries)
        else:
            self.step += unlogged_steps
            self._save_checkpoint()
        self.finished, self.leg.max_steps = True, self.step
        self._log(train_loss=self._new_value(), train_runtime=self._new_value())
        self._save(".")

    def resume(self, state, elsewhere):
        """A folder's log cannot tell of a jump to another branch, so that always gets a new folder."""
        folder = self.folder
        if elsewhere or not begins(state.lineage, self.lineage):
            folder = Folder(f"out-{len(self.folders)}")
            self.folders.append(folder)
        self._start(folder, state.step, state.entries)

    def _new_value(self):
        """Unlike any other, and with more digits than a log shows."""
        return 10 / math.sqrt(next(self._ticks) + math.pi)

    def _log(self, **metrics):
        metrics |= {"epoch": self.step / 7, "num_input_tokens_seen": self.step * TOKENS_PER_STEP}
        entry = Logged(self.step, metrics, self.lineage, closing=self.finished)
        self.logged.append(entry)
        self.history.append(entry)
        self._on_log(entry)
        self.folder.log.lines.append((entry, self.leg))
        self.folder.log.modified = next(self._ticks)

    def _save_checkpoint(self):
        self._save(f"checkpoint-{self.step}")

    def _save(self, subfolder):
        state = State(self.step, tuple(self.history), next(self._ticks))
        self.folder.states[subfolder] = state
        self.saved.append(state)
