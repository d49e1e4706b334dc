"""A training that is killed at step 35, and finishes when it is started again. Both jobs fill one run in ./tensorboard.

    pip install torch transformers accelerate
    python examples/preempted.py; python examples/preempted.py

It trains the model of train.py.
"""

import os
import signal
import time
from pathlib import Path

from train import tiny_trainer
from transformers import TrainerCallback

import exporters

OUTPUT = Path("output/preempted")


class Preemption(TrainerCallback):
    """Stands in for the scheduler. Leave it out of your own script."""

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == 35:
            time.sleep(5)  # real steps take long enough for the last checkpoint to be exported
            os.kill(os.getpid(), signal.SIGKILL)


trainer = tiny_trainer(str(OUTPUT))
trainer.add_callback(exporters.ReplayCallback(to="tensorboard"))

has_checkpoint = any(OUTPUT.glob("checkpoint-*"))
if not has_checkpoint:
    trainer.add_callback(Preemption())
trainer.train(resume_from_checkpoint=has_checkpoint)
trainer.save_state()
