"""The example run in a real TensorBoard and a real MLflow UI, in headless Chromium."""

import os
import shutil

import pytest
from helpers import EXAMPLE
from loopback import get_json, tensorboard_server, wait_for
from playwright.sync_api import expect, sync_playwright

LOOPBACK_ONLY = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def page():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)("no Chromium or Chrome on PATH")
    expect.set_options(timeout=90_000)
    # Chromium keeps a socket in TMPDIR, and the tests' own is too long a path for one.
    env = {name: value for name, value in os.environ.items() if name != "TMPDIR"}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=LOOPBACK_ONLY, env=env)
        yield browser.new_page(viewport={"width": 1500, "height": 1000})
        browser.close()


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


def test_mlflow_shows_the_run_with_its_params_and_metrics(page, mlflow):
    [result] = mlflow.export(EXAMPLE)
    page.goto(result.location)
    for text in ("tiny-gpt2", "lr_scheduler_type", "tokens_seen"):
        expect(page.get_by_text(text).first).to_be_attached()
