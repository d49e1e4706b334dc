"""Keeps credentials out of trackers and messages."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"

_SECRET_NAME = re.compile(
    r"(^|_)(password|passwd|pwd|passphrase|secret|credentials?|authorization"
    r"|(api|access|secret|private|account|auth|license|wandb)_?keys?)($|_)"
    r"|(hub|auth|hf|api|access|session|bearer)_?tokens?$"
)
_VOCABULARY_TOKEN = re.compile(
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|stop|start|end|eot|image|video|audio|special|placeholder|instance)_token$"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/:]*:([^\s/]+)@")
_SECRET_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?:hf_[A-Za-z0-9]{16,}|api_org_\w{16,}|sk-(?:\w{2,8}-){0,2}[A-Za-z0-9_]{20}[\w-]*"
    r"|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}|wandb_v1_\w{20,}|dapi[0-9a-f]{32}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|xox[abprs]-[\w-]{10,})"
    r"|(?<=://)[^\s/]+(?=@)"  # the user and password of a URL
    r"|(?<=\bBearer )[\w.~+/=-]{16,}"
)
_SECRET_ASSIGNMENT = re.compile(
    r"(?i)((?:password|pwd|secret|api_?key|signature|credential|(?:hub|auth|hf|access|security)[_-]token"
    r"|(?<=[?&])(?:[\w-]{0,30}token|sig|key))="
    r"|--(?:password|secret|api[_-]key|(?:(?:hub|auth|hf|access)[_-])?token)[= ](?!-))[^\s&;,'\"]+"
)


@lru_cache(4096)
def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_words(name)))


def is_secret(name: str, value: object) -> bool:
    if has_secret_name(name):
        return True
    words = _words(name)
    # `pad_token` is text from a vocabulary, and `num_experts_per_token` is a number.
    return words.rpartition("_")[2] == "token" and isinstance(value, str) and not _VOCABULARY_TOKEN.search(words)


def scrub(text: str) -> str:
    """Hides whatever has the shape of a credential."""
    return _SECRET_ASSIGNMENT.sub(rf"\1{HIDDEN}", _SECRET_SHAPE.sub(HIDDEN, text))


def scrub_message(text: str, addresses: Iterable[str] = ()) -> str:
    """Also hides the credentials that this process holds, which a client or server may have echoed."""
    secrets = [
        value for name, value in os.environ.items() if len(value) > 5 and name != "PWD" and is_secret(name, value)
    ]
    for address in (*addresses, *os.environ.values()):
        for password in _URL_PASSWORD.findall(address):
            secrets += [password, unquote(password)] if len(password) > 3 else []
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return scrub(text)


def without_secrets(fields: Mapping[str, Any], withheld: list[str]) -> dict[str, Any]:
    """A copy with no secret at any depth. The names of the fields that held one are added to `withheld`."""

    def clean(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return without_secrets(value, withheld)
        if isinstance(value, list):
            return [clean(name, item) for item in value]
        if isinstance(value, str) and (scrubbed := scrub(value)) != value:
            withheld.append(scrub(name))
            return scrubbed
        return value

    kept = {}
    for name, value in fields.items():
        if not is_secret(name, value):
            kept[scrub(name)] = clean(name, value)
        elif value and value is not True:
            withheld.append(scrub(name))
    return kept
