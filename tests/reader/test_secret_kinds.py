"""Secrets that only their value, their neighbour or the environment gives away. All of them are made up."""

import json
import zlib

import pytest
from helpers import history, read_one, save, save_arguments, statuses, write

import exporters
from exporters.backends import InMemoryBackend, Target
from exporters.support.redact import first_secret, scrub, without_secrets

WORD, HEX, UUID = "Rk4nB8wYc2Ht6s", "7d20c9be41f3a85e6b09d1c47a2f8e35b6c01d94", "5e1f7a20-93bc-4d61-8a07-c2f4b9e03d58"
OWN = "c81e5f02a7b94d36e0f1a2c58b7d49e3f60a1b27"
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJtYWRlLXVwIn0.bWFkZS11cC1zaWduYXR1cmU"
NAMES = ["openai_key", "openaiKey", "OPENAI_KEY", "hf_key", "judge.anthropic_key", "encryption_key", "acme_key"]
NAMES += ["db_pass", "DB_PASS", "smtp_pw", "warehouse_pass", "github_pat", "basic_auth"]
SECRETS = [
    *(({name: WORD}, WORD) for name in NAMES),
    ({"db_pass": "hunter"}, "hunter"),
    ({"redis_pass": 73914602}, "73914602"),
    ({"azure_key": HEX}, HEX),
    ({"search_key": UUID}, UUID),
    ({"judge": {"together_key": HEX}}, HEX),
    ({"argv": ["train.py", "--hub_token", WORD]}, WORD),
    ({"argv": ["--api-key", "hunter", "--bf16"]}, "hunter"),
    ({"argv": ["--db_pass", "hunter"]}, "hunter"),
    ({"argv": [f"--openai_key={WORD}"]}, WORD),
    ({"argv": ["wandb", "login", HEX]}, HEX),
    ({"command": f"python train.py --openai-key {WORD} --bf16"}, WORD),
    ({"command": "DB_PASS=hunter python train.py"}, "hunter"),
    ({"env": [["WANDB_API_KEY", HEX]]}, HEX),
    ({"env": [{"name": "WANDB_API_KEY", "value": "hunter"}]}, "hunter"),
    ({"env": [{"Key": "db_pass", "Value": "hunter"}]}, "hunter"),
    ({"job": f"env:\n  - name: HF_TOKEN\n    value: {WORD}\n"}, WORD),
    ({"job": "args:\n  - --hub_token\n  - hunter\n"}, "hunter"),
    ({"job": json.dumps({"name": "OPENAI_KEY", "value": WORD})}, WORD),
    ({"lark_webhook_url": "https://chat.example/in/abcdef"}, "abcdef"),
    ({"notify": f"https://open.example/bot/v2/hook/{UUID}"}, UUID),
    ({"notify": "https://hooks.slack.com/services/T000/B000/madeup"}, "madeup"),
    ({"notify": f"curl https://discord.com/api/webhooks/1234/{WORD}"}, WORD),
    ({"notify": f"https://api.telegram.org/bot1234:{WORD}/sendMessage"}, WORD),
    ({"identity": JWT}, JWT[21:]),
    ({"endpoint": f"https://judge.example/v1?jwt={JWT}&n=1"}, JWT[21:]),
    ({"account": OWN}, OWN),
    ({"notes": [f"ran with {OWN}."]}, OWN),
]
ORDINARY = [
    *({name: "question"} for name in ("prompt_key", "answer_key", "user_key", "hf_key", "key", "db_key")),
    *({name: HEX} for name in ("revision", "git_commit", "cache_key", "run_key", "dataset_fingerprint")),
    *({"metric_key": "eval_f1"}, {"metric_key_prefix": "eval"}, {"reward_key": "rewards/gsm8k_v2/mean"}),
    *({"text_key": "translation2english"}, {"arch_key": "Qwen2ForCausalLM"}, {"s3_key": "runs/2025-01-02/model.bin"}),
    *({"pass_at_k": 8}, {"eval_pass": "pass@1"}, {"forward_pass": "fused"}, {"first_pass": True}, {"num_pass": 2}),
    *({"bypass": "attention"}, {"rng_key": 123456789012}, {"num_key_value_heads": 8}, {"id": UUID}),
    *({"openai_key": None}, {"openai_key": "$OPENAI_KEY"}, {"openai_key_file": "/run/openai"}, {"auth": "oauth2"}),
    *({"keys_to_ignore": ["past_key_values", "hub_token", "adam_beta1"]}, {"webhook_events": "on_train_end"}),
    *({"argv": ["--prompt_key", "question", "--revision", HEX]}, {"argv": ["--use_auth_token", "--bf16"]}),
    *({"argv": ["--pad_token", "<pad>", "--hub_token", "$HF_TOKEN"]}, {"argv": ["--password_file", "/run/db"]}),
    *({"env": [{"name": "WANDB_PROJECT", "value": "sweep"}]}, {"env": [{"name": "MAX_TOKEN", "value": "512"}]}),
    *({"job": "- name: HF_TOKEN\n  valueFrom: vault"}, {"docs": "https://docs.example/webhooks/getting-started"}),
    *({"code": f"https://git.example/pre-commit-hooks/commit/{HEX}"}, {"database": "postgres"}),
    {"script": "client = OpenAI(openai_key=args.openai_key)"},
]


@pytest.fixture(autouse=True)
def own_secrets(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", OWN)
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("CACHE_KEY", HEX)


@pytest.mark.parametrize(("fields", "secret"), SECRETS)
def test_a_secret_is_withheld_from_fields_and_from_their_text(fields, secret):
    withheld = []
    kept = without_secrets(fields, withheld)
    assert secret not in repr((kept, withheld)) and withheld
    assert without_secrets(kept, []) == kept
    for text in (json.dumps(fields), json.dumps(fields, indent=2), repr(fields)):
        assert secret not in scrub(text) and first_secret(text) is not None, text


@pytest.mark.parametrize("fields", ORDINARY)
def test_an_ordinary_setting_stays(fields):
    withheld = []
    assert (without_secrets(fields, withheld), withheld) == (fields, [])
    for text in (json.dumps(fields), json.dumps(fields, indent=2), repr(fields)):
        assert (scrub(text), first_secret(text)) == (text, None)


def test_no_secret_reaches_a_tracker_as_a_param_a_tag_or_a_file(tmp_path):
    save("run", history(2))
    save_arguments("run", **{f"group_{n}": fields for n, (fields, _) in enumerate(SECRETS)}, prompt_key="question")
    for n, (fields, _) in enumerate(SECRETS):
        write(f"run/notes/{n}.json", json.dumps(fields))
    write("run/notes/plain.txt", "prompt_key: question")
    tags = {"openai_key": WORD, "account": OWN, "identity": JWT, "metric_key": "eval_f1"}
    [result] = exporters.export("run", f"memory={tmp_path}", tags=tags, attach=["notes"])
    [run] = InMemoryBackend(Target(str(tmp_path))).runs.values()
    assert [secret for _, secret in SECRETS if secret in repr((vars(run), result))] == []
    assert (run.details.params["prompt_key"], run.details.tags["metric_key"]) == ("question", "eval_f1")
    assert [name for name in run.files if name.startswith("notes/")] == ["notes/plain.txt"]


@pytest.mark.parametrize("secret", [OWN, JWT])
def test_checksums_are_of_the_text_with_such_a_secret_in_it(secret):
    save("run", history(2))
    save_arguments("run", output_dir=f"out/{secret}")
    write("run/config.json", {"_name_or_path": f"models/{secret}"})
    run = read_one("run")
    assert (run.params["output_dir"], run.params["_name_or_path"]) == ("out/***", "models/***")
    assert run.fingerprint.arguments.traits == {"_name_or_path": zlib.crc32(f"models/{secret}".encode())}
    assert run.fingerprint.arguments.output_dir == f"{zlib.crc32(f'out/{secret}'.encode()):08x}"


def test_a_text_metric_with_an_own_secret_is_one_run_in_any_environment(tensorboard, monkeypatch):
    save("run", [entry | {"note": f"by {OWN}"} for entry in history(3)])
    assert statuses(tensorboard.export("run")) == ["created"]
    monkeypatch.delenv("WANDB_API_KEY")
    assert statuses(tensorboard.export("run", verify=True)) == ["unchanged"]


@pytest.mark.parametrize("piece", ["eyJ", "-eyJ", "://hook/", "name: a value: ", "name=db_pass value=", "a_key=1a"])
def test_a_long_line_is_searched_to_its_end(piece):
    assert "hunter" not in scrub(f"{piece * 3_000}\ndb_pass: hunter")
