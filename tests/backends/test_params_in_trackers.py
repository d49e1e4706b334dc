"""Hyper-parameters as each tracker shows them, without the secrets among them."""

import shutil

from helpers import EXAMPLE, TOKEN, command, save, save_arguments, statuses, write


def test_params_have_the_live_callbacks_spelling(tracker):
    assert statuses(tracker.export(EXAMPLE, params={"data": "v2"}, tags={"team": "a"})) == ["created"]
    run = tracker.only_run()
    expected = {
        "tensorboard": [0.005, "linear", 16, "None", "v2"],
        "mlflow": ["0.005", "linear", "16", "None", "v2"],
        "wandb": [0.005, "linear", 16, None, "v2"],
    }
    keys = ("learning_rate", "lr_scheduler_type", "n_embd", "pad_token_id", "data")
    assert [run.params[key] for key in keys] == expected[tracker.kind]
    assert run.tags["team"] == "a"


def test_a_planted_token_reaches_no_tracker_and_no_output(wandb, tmp_path):
    save(
        "run",
        [{"step": 1, "loss": 1, "note": f"with {TOKEN}", "api_key": "shapeless"}],
        best_model_checkpoint=f"https://u:{TOKEN}@host/x",
    )
    save_arguments("run", hub_token="shapeless-secret", extra={"flags": [f"--key {TOKEN}"]}, max_new_tokens=7)
    write("run/config.json", {"use_auth_token": "shapeless-secret", "comment": TOKEN})
    to = ["--to", "tensorboard", "--to", "mlflow=sqlite:///runs.db", *wandb.arguments]
    done = command("export", "run", *to, "--json", "--tag", f"t={TOKEN}", "--param", f"p={TOKEN}")
    assert done.returncode == 0 and "withheld" in done.stderr
    shutil.rmtree("run")
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for everything in (files, repr(wandb.server.runs).encode()):
        assert b"max_new_tokens" in everything
        assert TOKEN.encode() not in everything and b"shapeless" not in everything
    assert TOKEN not in done.stdout + done.stderr
