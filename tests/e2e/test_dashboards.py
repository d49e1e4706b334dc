"""The example run in a real TensorBoard and a real MLflow UI, in headless Chromium."""

import json
import re
from urllib.parse import urlencode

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


def sweep(folder):
    """Runs whose best evaluations are in another order than their last ones, their names, or their digits as text."""
    for number, (name, lowest) in enumerate({"alpha": 10.5, "bravo": 2.25, "charlie": 9.75}.items()):
        entries = [each | {"loss": each["loss"] + number} for each in history(4)]
        if name == "bravo":
            entries = [
                each | {"reward": 3.0, "rewards/format/mean": 1.0, "rewards/format/std": 0.5} for each in entries
            ]
        entries.insert(2, {"step": 2, "eval_loss": lowest})
        entries.append({"step": 4, "eval_loss": 20.0 + number})
        save(folder / name, entries, best_global_step=2, train_batch_size=8)
    return folder


def test_mlflow_sorts_its_table_by_the_best_loss(page, mlflow, tmp_path):
    results = mlflow.export(sweep(tmp_path / "sweep"))
    view = urlencode({"orderByKey": "metrics.`best/eval_loss`", "orderByAsc": "true"})
    page.goto(f"{results[0].location.rpartition('/')[0]}?{view}")
    expect(page.get_by_text("Sort: best/eval_loss")).to_be_visible()
    for row, name in enumerate(("bravo", "charlie", "alpha")):
        expect(page.locator(f'[row-index="{row}"]').get_by_text(name, exact=True)).to_be_visible()


def test_tensorboard_sorts_by_the_best_loss_and_pairs_the_losses(page, tensorboard, tmp_path):
    source = sweep(tmp_path / "sweep")
    first = json.loads((source / "alpha" / "trainer_state.json").read_text())["log_history"][:1]
    tensorboard.export(save("alpha", first, best_global_step=1, train_batch_size=8))
    with tensorboard_server(tensorboard.folder, tmp_path) as url:
        wait_for(lambda: get_json(f"{url}/data/plugin/scalars/tags"))
        tensorboard.export(source)  # alpha's best step moves under a running server
        wait_for(lambda: len(get_json(f"{url}/data/plugin/scalars/tags")) == 3)
        page.goto(f"{url}/#hparams")
        page.get_by_label("Sort by").click()
        page.get_by_role("option", name="best/eval_loss").click()
        page.get_by_label("Direction").click()
        page.get_by_role("option", name="Ascending").click()
        rows = page.locator("tf-hparams-table-view")
        expect(rows).to_contain_text(re.compile(r"bravo.*2\.25.*charlie.*9\.75.*alpha.*10\.50*\s+2\.0", re.DOTALL))

        page.goto(f"{url}/#custom_scalars")
        charts = page.locator("tf-custom-scalar-multi-line-chart-card")
        expect(charts).to_have_count(2)
        expect(charts.first).to_contain_text(re.compile("eval/loss.*train/loss|train/loss.*eval/loss", re.DOTALL))
        expect(charts.last).to_contain_text("train/rewards/format/mean")
        expect(charts.last).not_to_contain_text("format/std")
