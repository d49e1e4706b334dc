"""Secrets are withheld, ordinary names are not, and neither changes which run this is."""

import random
import string

import pytest
from helpers import TOKEN, read_one, save, series, write

from exporters.support.redact import scrub, scrub_for_identity, without_secrets

ORDINARY = [
    "me/whisper-small-sk-common_voice_13_0_augmented",
    "whisper-small-sk-CommonVoice_13_Lora8",
    "eval_sk-common_voice_13_0_dev_wer",
    "runs/hf_TinyLlama11BChatV10",
    "wandb_v1_baseline_with_longer_warmup",
    "abfs://models@account.dfs.core.windows.net/run",
    "wasbs://models@account.blob.core.windows.net/run",
    "git+ssh://git@example.com/me/model",
]
SUMMARY = {"step": 2, "train_loss": 0.5, "train_runtime": 1.0}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_name_stays(name):
    assert scrub(name) == name != scrub_for_identity(name)


@pytest.mark.parametrize(
    ("prefix", "alphabet", "length"),
    [
        ("hf_", string.ascii_letters, 34),
        ("api_org_", string.ascii_letters, 34),
        ("sk-", string.ascii_letters + string.digits, 48),
        ("sk-", "0123456789abcdef", 32),
        ("sk-", string.ascii_letters + string.digits + "_", 22),
        ("sk-proj-", string.ascii_letters + string.digits + "_", 120),
        ("wandb_v1_", string.ascii_letters + string.digits + "_", 77),
    ],
)
def test_a_key_is_withheld_even_inside_a_name(prefix, alphabet, length):
    draw = random.Random(0)
    keys = [prefix + "".join(draw.choices(alphabet, k=length)) for _ in range(2000)]
    assert {scrub(f"whisper-small-{key}") for key in keys} == {"whisper-small-***"}


@pytest.mark.parametrize(
    "address", ["abfs://me:word@host", f"hf://{TOKEN}@host", "https://word@host", "https://hf_TinyLlama11BChatV10@host"]
)
def test_a_credential_in_an_address_is_withheld(address):
    assert scrub(address).endswith("://***@host")


def test_vocabulary_and_measurements_stay():
    fields = {"think_token": "think", "tool_call_token": "<|call|>", "step_token": "\n", "eval_secret_recall": 0.5}
    assert without_secrets(fields | {"slack_token": "plain", "hub_token": "<x>", "password": 1234}, []) == fields


def test_names_that_differ_only_in_a_secret_stay_apart():
    first, second = f"{TOKEN}/wer", f"{TOKEN}x/wer"
    save("run", [{"step": 1, first: 1}, {"step": 2, second: 2}, {"step": 3, "***/wer": 3, second: 2, first: 1}])
    run = read_one("run")
    assert {key: series(run, key) for key in run.metrics} == {
        "***/wer": [(1, 1), (3, 1)],
        "***/wer_2": [(2, 2), (3, 2)],
        "***/wer_3": [(3, 3)],
    }
    assert without_secrets({first: 1, second: 2}, []) == {"***/wer": 1, "***/wer_2": 2}


@pytest.mark.parametrize(
    ("entry", "family"),
    [
        ({"step": 1, "loss": 0.5, ORDINARY[2]: 0.25}, "c95c67001dd838af"),
        (SUMMARY | {ORDINARY[2]: 0.25}, "54bb0062ae99a2fa"),
        (SUMMARY | {"model": ORDINARY[3], "nested": {TOKEN: 1, f"{TOKEN}x": 2}}, "c3a70311fec4fe84"),
        (SUMMARY, "5bde512157b7f1e7"),
    ],
)
def test_the_family_is_what_the_first_release_computed(entry, family):
    assert read_one(save("run", [entry])).fingerprint.family == family


def test_the_traits_are_what_the_first_release_computed():
    save("run", [SUMMARY])
    write("run/config.json", {"_name_or_path": ORDINARY[0]})
    run = read_one("run")
    assert (run.params["_name_or_path"], run.fingerprint.arguments.traits) == (
        ORDINARY[0],
        {"_name_or_path": 2378624930},
    )
