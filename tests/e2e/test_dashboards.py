"""The example run in a real TensorBoard and a real MLflow UI, in headless Chromium."""

from helpers import EXAMPLE, ROOT
from loopback import get_json, tensorboard_server, wait_for
from playwright.sync_api import expect


def test_tensorboard_shows_the_charts_and_the_hparams(page, tensorboard, tmp_path):
    tensorboard.export(EXAMPLE)
    with tensorboard_server(tensorboard.folder, tmp_path) as url:
        wait_for(lambda: get_json(f"{url}/data/plugins_listing")["hparams"]["enabled"])
        page.goto(f"{url}/?tagFilter=train/(loss|tokens_seen)#timeseries")
        expect(page.locator("scalar-card")).to_have_count(2)
        expect(page.locator("scalar-card").last).to_contain_text("7,680")
        expect(page.locator("scalar-card").last).to_contain_text("tiny-gpt2")
        page.goto(f"{url}/#hparams")
        expect(page.get_by_role("checkbox", name="lr_scheduler_type")).to_be_attached()


def test_runs_of_two_trl_versions_share_one_chart(page, tensorboard, tmp_path):
    tensorboard.export(ROOT / "examples" / "grpo-sweep", rename="trl")
    with tensorboard_server(tensorboard.folder, tmp_path) as url:
        wait_for(lambda: len(get_json(f"{url}/data/plugin/scalars/tags")) == 5)
        page.goto(f"{url}/?tagFilter=completion_length|mean_length#timeseries")
        expect(page.locator("scalar-card")).to_have_count(1)
        for name in ("old-trl", "fast"):
            expect(page.locator("scalar-card")).to_contain_text(name)


def test_mlflow_shows_the_run_with_its_params_and_metrics(page, mlflow):
    [result] = mlflow.export(EXAMPLE)
    page.goto(result.location)
    for text in ("tiny-gpt2", "lr_scheduler_type", "tokens_seen"):
        expect(page.get_by_text(text).first).to_be_attached()
