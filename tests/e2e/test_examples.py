"""The examples, run as they are written."""

import subprocess

from helpers import EXAMPLE, RESUMED, ROOT
from loopback import get_json, serving, wait_for

EXAMPLES = ROOT / "examples"


def test_the_backfill_script_fills_a_wandb_project(wandb):
    subprocess.run([EXAMPLES / "backfill-wandb.sh", RESUMED, wandb.project], check=True)
    run = wandb.only_run()
    assert run.tags == {"origin": "backfill"} and run.series["train/tokens_seen"][-1] == (40, 1440)


def test_the_viewing_script_opens_tensorboard_on_the_run(tmp_path):
    script = [EXAMPLES / "view-in-tensorboard.sh", EXAMPLE, "--host", "127.0.0.1", "--port", "{port}"]
    with serving(script, tmp_path) as url:
        assert wait_for(lambda: get_json(f"{url}/data/runs")) == ["tiny-gpt2"]
