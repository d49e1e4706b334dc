"""Keeps credentials out of trackers and messages."""

import os
import re
from collections import Counter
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
    r"(^|_)(pad|eos|bos|unk|sep|cls|mask|stop|start|end|eot|image|video|audio|special|placeholder|instance"
    r"|think|thinking|reasoning)_token$"
)
_VOCABULARY_TEXT = re.compile(r"\s*(<[^<>]{1,30}>|\[[^\[\]]{1,30}\])\s*|\W+")  # <think>, [PAD], a line end
_URL_PASSWORD = re.compile(r"(?<=://)[^\s/:]*:([^\s/]+)@")
# Frozen, like _SECRET_ASSIGNMENT: see `scrub_for_identity`. A new shape needs a pattern of its own.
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

_PREFIX_OF_NAMES_TOO = re.compile(r"sk-|api_org_|wandb_v1_")
_NAME_PART = re.compile(r"[A-Z]?[a-z0-9]*|[A-Z]+[0-9]*|[0-9]+[A-Z]|(?:[A-Z][a-z]{3,})+[0-9]*")
_LONGEST_NAME_PART = 15
_CAPITALISED_WORD = re.compile(r"[A-Z][a-z]{2,12}(?![a-z])")
_SHORTEST_HUB_TOKEN = 30  # the Hub's have 34 characters after hf_
# What stands before the @ of these is a container, a repository or a login name.
_SCHEMES_WITH_A_NAME = tuple(
    f"{scheme}://" for scheme in ("abfs", "abfss", "wasb", "wasbs", "oci", "hf", "ssh", "sftp")
)
_NAME_IN_ADDRESS = re.compile(r"[\w$.-]+")


@lru_cache(4096)
def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_words(name)))


def is_secret(name: str, value: object) -> bool:
    if isinstance(value, float):
        return False  # a measurement, such as `eval_password_accuracy`
    if has_secret_name(name):
        return True
    words = _words(name)
    if words.rpartition("_")[2] != "token" or not isinstance(value, str):
        return False  # `num_experts_per_token` is a number
    return not (_VOCABULARY_TOKEN.search(words) or _VOCABULARY_TEXT.fullmatch(value))


def scrub(text: str) -> str:
    """Hides whatever has the shape of a credential, unless it is an ordinary name."""
    return _SECRET_ASSIGNMENT.sub(rf"\1{HIDDEN}", _SECRET_SHAPE.sub(_hide_unless_ordinary, text))


def scrub_for_identity(text: str) -> str:
    """What the first release hid. Trackers hold checksums of this, so a change would make second runs."""
    return _SECRET_ASSIGNMENT.sub(rf"\1{HIDDEN}", _SECRET_SHAPE.sub(HIDDEN, text))


def _hide_unless_ordinary(match: re.Match[str]) -> str:
    suspect = match[0]
    if match.string.endswith(_SCHEMES_WITH_A_NAME, 0, match.start()) and _NAME_IN_ADDRESS.fullmatch(suspect):
        is_ordinary = not _SECRET_SHAPE.search(suspect)
    elif match.string.startswith("@", match.end()) and match.string.endswith("://", 0, match.start()):
        is_ordinary = False
    elif suspect.startswith("hf_"):
        is_ordinary = _is_camel_case_name(suspect.removeprefix("hf_"))
    else:
        is_ordinary = bool(_PREFIX_OF_NAMES_TOO.match(suspect)) and _is_joined_name(suspect)
    return suspect if is_ordinary else HIDDEN


def _is_camel_case_name(text: str) -> bool:
    """Too short for a token, and mostly words: `TinyLlama11BChatV10`."""
    in_words = sum(map(len, _CAPITALISED_WORD.findall(text)))
    return text.isalnum() and len(text) < _SHORTEST_HUB_TOKEN and 2 * in_words >= len(text)


def _is_joined_name(text: str) -> bool:
    """Short words and numbers: `sk-common_voice_13_0`. A key has a long part, or mixes its cases at random."""
    return all(len(part) <= _LONGEST_NAME_PART and _NAME_PART.fullmatch(part) for part in re.split("[-_]", text))


class DistinctNames:
    """Keeps apart the names that differ only in what was hidden: the second gets `_2`, the third `_3`."""

    def __init__(self) -> None:
        self._given: dict[str, str] = {}
        self._taken: set[str] = set()
        self._uses: Counter[str] = Counter()

    def give(self, original: str, scrubbed: str) -> str:
        if HIDDEN not in scrubbed:
            return scrubbed
        if original not in self._given:
            name = scrubbed
            while name in self._taken:
                self._uses[scrubbed] += 1
                name = f"{scrubbed}_{self._uses[scrubbed] + 1}"
            self._given[original] = name
            self._taken.add(name)
        return self._given[original]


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
    names = DistinctNames()
    for name, value in fields.items():
        if not is_secret(name, value):
            kept[names.give(name, scrub(name))] = clean(name, value)
        elif value and value is not True:
            withheld.append(scrub(name))
    return kept
