"""One screen for params and files: no spelling of a secret reaches a tracker, and every ordinary setting does."""

import json
import random
import string
import uuid

import click
import pytest
from helpers import history, read_one, save, save_arguments, write

import exporters
from exporters.backends import InMemoryBackend, Target
from exporters.support.redact import first_secret, scrub

NAMES = ["WANDB_API_KEY", "HF_TOKEN", "hub_token", "dbPassword", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "GH_TOKEN"]
SPELLINGS = [
    *("export NAME=VALUE", 'NAME="VALUE" python train.py', "NAME='VALUE'", "train --NAME VALUE --bf16"),
    *('train --NAME="VALUE"', "${NAME:-VALUE}", "NAME: VALUE", "  NAME: 'VALUE'  # ours", "NAME: >-\n  VALUE"),
    *('{"NAME": "VALUE"}', '{"NAME":\n  "VALUE"}', '{"NAME":["VALUE"]}', "{'NAME': 'VALUE'}", 'NAME = "VALUE"'),
    *('NAME: str = "VALUE"', 'os.environ["NAME"] = "VALUE"', 'os.environ.setdefault("NAME", "VALUE")'),
    *("run(NAME='VALUE')", 'NAME = """VALUE"""', 'wandb.login(key="VALUE")', "wandb login VALUE"),
    *("\x1b[1mNAME\x1b[0m=\x1b[32mVALUE\x1b[0m", "with\x1b[32mhf_VALUE\x1b[0m", "\x1b[31mhf_\x1b[0mVALUE"),
    "Authorization: Basic VALUE",
]
ORDINARY = [
    *("pad_token=<|endoftext|>", '"eos_token": "</s>"', "max_new_tokens: 256", "--max_new_tokens 256"),
    *("commit=9fceb02d0ae598e95dc970b74767f19372d61af8", "hub_token=<HUB_TOKEN>,", '"hub_token": "<HUB_TOKEN>"'),
    *("HF_TOKEN=$HF_TOKEN", 'WANDB_API_KEY="${WANDB_API_KEY}"', "HF_TOKEN: ${{ secrets.HF_TOKEN }}"),
    *("use_auth_token=False,", "push_to_hub_token=None)", '{"api_key": null}', "password: ''", "--hub_token $TOKEN"),
    *('api_key = os.environ["API_KEY"]', "load(token=hf_token, api_key=args.api_key)", "api_key: str | None = None"),
    *("eval_password_accuracy: 0.5", '{"token": "international"}', "the secret: be kind", "PWD=/home/me"),
    *("password_file: /run/db", '["hub_token", "adam_beta1"]', "num_experts_per_token=2", "\x1b[32mloss\x1b[0m: 1"),
]


def nested(text, depth):
    for _ in range(depth):
        text = json.dumps({"message": text})
    return text


def made_up(seed):
    """Each spelling at each depth of JSON strings: its text, its secret, and the ordinary setting beside it."""
    draw = random.Random(seed)
    for spelling in SPELLINGS:
        for depth in range(3):
            secret = "".join(draw.choices(draw.choice([string.hexdigits, string.ascii_letters]), k=40))
            setting = draw.choice(ORDINARY)
            lines = [spelling.replace("NAME", draw.choice(NAMES)).replace("VALUE", secret), setting]
            draw.shuffle(lines)
            yield nested("\n".join(lines), depth), secret, nested(setting, depth)


@pytest.mark.parametrize("seed", range(5))
def test_every_spelling_is_hidden(seed):
    for text, secret, _ in made_up(seed):
        assert secret not in scrub(text) and first_secret(text) is not None, text
        assert scrub(scrub(text)) == scrub(text)


def test_no_secret_reaches_a_tracker_and_every_setting_does():
    texts, secrets, settings = zip(*made_up(seed=5))
    files = {f"notes/setting-{n}.txt": text for n, text in enumerate([*settings, *ORDINARY])}
    for name, text in (files | {f"notes/secret-{n}.txt": text for n, text in enumerate(texts)}).items():
        write(f"run/{name}", text)
    params = {f"setting_{n}": text for n, text in enumerate([*settings, *ORDINARY])}
    save("run", history(2))
    save_arguments("run", **params, **{f"launch_{n}": text for n, text in enumerate(texts)})
    where = uuid.uuid4().hex
    [result] = exporters.export("run", f"memory={where}", attach=["notes"])
    [run] = InMemoryBackend(Target(where)).runs.values()
    everything = repr((vars(run), result))
    assert [secret for secret in secrets if secret in everything] == []
    assert {name: data.decode() for name, data in run.files.items() if name.startswith("notes/")} == files
    assert params.items() <= run.details.params.items()
    for n in range(0, len(texts), 3):  # those outside JSON
        assert click.unstyle(settings[n]) in click.unstyle(run.details.params[f"launch_{n}"])


@pytest.mark.parametrize("setting", ORDINARY)
def test_an_ordinary_setting_stays(setting):
    for text in (nested(f"{setting}\n{setting}", depth) for depth in range(3)):
        assert (scrub(text), first_secret(text)) == (text, None)


def test_only_the_value_is_hidden():
    assert scrub('A=1 password="two \\" words" B=2') == 'A=1 password="***" B=2'
    assert scrub("SLACK_TOKEN=short MAX_TOKEN=512") == "SLACK_TOKEN=*** MAX_TOKEN=512"


@pytest.mark.parametrize("piece", ["token=", "token", "\\", 'password="', "password: [", " ", "\x1b[", "key:0", "."])
def test_a_long_line_is_searched_to_its_end(piece):
    assert "hunter2" not in scrub(f'secret={piece * 3_000}!"]\npassword: hunter2')


def test_a_secret_in_the_name_of_the_model_makes_no_second_run():
    """An earlier release stored the checksum of the name with this secret in it."""
    save("run", history(2))
    save_arguments("run", seed=1)
    write("run/config.json", {"_name_or_path": "https://host/model?api-key=hunter2"})
    assert set(read_one("run").fingerprint.arguments.traits) == {"seed"}
