"""The example run in a real TensorBoard and a real MLflow UI, in headless Chromium."""

from completion_files import GRPO_CHAT, save_completions
from helpers import EXAMPLE, ROOT, history, save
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


def test_tensorboard_shows_the_completions_as_they_were_written(page, tensorboard, tmp_path):
    tensorboard.export(GRPO_CHAT, completions=True)
    markup = "**bold** <img src=x> [link](http://127.0.0.1:9) `code` &amp;"
    save("marked", history(1))
    save_completions("marked", 1, completion=[f"```\n\n# {markup}"])
    tensorboard.export("marked", completions=True)
    with tensorboard_server(tensorboard.folder, tmp_path) as url:
        wait_for(lambda: len(get_json(f"{url}/data/plugin/text/tags")) == 2)
        page.goto(f"{url}/#text")
        expect(page.get_by_role("cell", name="user: what does the yak say").first).to_be_visible()
        expect(page.get_by_role("cell", name=markup).last).to_be_attached()
        expect(page.get_by_role("cell", name=markup).last.locator(":not(br)")).to_have_count(0)


def test_mlflow_shows_the_completions_as_a_table(page, mlflow):
    [result] = mlflow.export(GRPO_CHAT, completions=True)
    page.goto(f"{result.location}/artifacts/completions.json")
    expect(page.get_by_role("columnheader", name="advantage")).to_be_attached()
    expect(page.get_by_role("cell", name="user: what does the").first).to_be_visible()
