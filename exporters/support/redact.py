"""Keeps credentials out of trackers and messages."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from exporters.support.assignments import Assignment, assignments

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
_PRIVATE_KEY = re.compile(r"(?<=PRIVATE KEY-----)[\s\\]{1,20}[\w+/=\s\\]{40,}")
_COLOUR = r"(?:\x1b|\\{1,8}(?:u001[bB]|x1[bB]|033|e))\[[0-9;]{0,40}[mK]"
_COLOUR_OR_ESCAPED_SPACE = re.compile(rf"{_COLOUR}|\\{{1,8}}[nrt]")
_COLOUR_OR_SLASH_ESCAPE = re.compile(rf"{_COLOUR}|\\{{1,8}}(?=/)")

_PLACEHOLDER = re.compile(
    r"(?s)(?:Bearer )?(?:<[\w -]+>|\$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|\d)|\$[({].*|%\w+%|\{\{.*|\{[\w.]+\}|\*{3}.*"
    r"|(?i:none|null|true|false|x{3,}|your[_ -][a-z_ -]{1,40}|\[?(?:redacted|masked))|0|-?\d+\.\d+(?:e-?\d+)?)?"
    r"[\s\\.:?~()\[\]{}]*"
)
# Without quotes, these are Python that fetches a secret, or its type.
_EXPRESSION = re.compile(
    r"(?:os|args|self|cfg|config|settings)\.[a-z_A-Z.]+\)*|[a-z_.]+[(\[].*|Optional\[.*|str\)?:?"
    r"|(?:[a-z]+[_.])*(?:token|key)\)*|(?:[A-Z]+_)*(?:TOKEN|KEY|PASSWORD|SECRET)\)*"
)
_JOINED_SECRET_NAME = re.compile(r"(password|secret)$")  # PGPASSWORD
_NAME_OF_A_PLACE = re.compile(r"_(file|path|dir|name|env|var|url|type)$")
_FOLDER_OR_FILE = re.compile(r"(?i).*(?:pwd|credentials)=(?:[~.]?/|[a-z]:\\)")
_RANDOM_PART = re.compile(r"[A-Za-z0-9]{20}|(?=[A-Za-z]{0,11}\d)[A-Za-z0-9]{12}")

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
    """Hides whatever has the shape of a credential, and the value that follows a secret's name."""
    text = _hide(text)
    joined = _COLOUR_OR_SLASH_ESCAPE.sub("", text)  # these may stand in the middle of a secret
    return scrubbed if joined != text and (scrubbed := _hide(joined)) != joined else text


def first_secret(text: str, is_vocabulary: bool = False) -> str | None:
    """The name of the first thing that `scrub` would hide, or "" if it has none. A vocabulary's names are words."""
    for form in dict.fromkeys((text, _COLOUR_OR_SLASH_ESCAPE.sub("", text))):
        for _, _, name in _secrets(form, is_vocabulary):
            return scrub(name)
    return None


def _hide(text: str) -> str:
    parts, done = [], 0
    for start, end, _ in sorted(_secrets(text)):
        if start >= done:
            parts += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _secrets(original: str, is_vocabulary: bool = False) -> Iterator[tuple[int, int, str]]:
    """The start, end and name of each. They may overlap."""
    text = _COLOUR_OR_ESCAPED_SPACE.sub(_as_white_space, original)
    end = 0
    for assignment in () if is_vocabulary else assignments(text):
        if assignment.start >= end and _gives_a_secret(assignment):
            start, end = assignment.span(text)
            yield start, end, assignment.name
    for match in _SECRET_ASSIGNMENT.finditer(text):
        value = text[match.end(1) : match.end()].rstrip("\\")  # those of an escaped quote
        if not _is_placeholder(match[1].rstrip("= "), value, is_quoted=False):
            yield match.end(1), match.end(1) + len(value), ""
    for match in (*_SECRET_SHAPE.finditer(text), *_PRIVATE_KEY.finditer(text)):
        if not _is_ordinary(match):
            yield *match.span(), ""


def _as_white_space(match: re.Match[str]) -> str:
    """White space of the same length as the match, so that positions hold."""
    return ("\n" if match[0].endswith(("n", "r")) else " ").ljust(len(match[0]))


def _gives_a_secret(assignment: Assignment) -> bool:
    name, value = assignment.name, assignment.value
    words = _words(name)
    if _NAME_OF_A_PLACE.search(words) or _is_placeholder(name, value, assignment.is_quoted):
        return False
    is_plainly_secret = has_secret_name(name) or bool(_JOINED_SECRET_NAME.search(words))
    if is_plainly_secret and assignment.is_certain:
        return True
    # A `token` may be a word of a text, and what follows `login` a user's name.
    may_be_secret = is_plainly_secret or is_secret(name, value) or words in ("login", "wandb_login")
    is_variable = assignment.is_certain and name.isupper() and not value.isdigit()  # SLACK_TOKEN=short
    return may_be_secret and (is_variable or bool(_RANDOM_PART.search(value)))


def _is_placeholder(name: str, value: str, is_quoted: bool) -> bool:
    is_expression = not is_quoted and _EXPRESSION.fullmatch(value)
    return bool(is_expression or _PLACEHOLDER.fullmatch(value) or _FOLDER_OR_FILE.match(f"{name}={value[:3]}"))


def scrub_for_identity(text: str) -> str:
    """What the first release hid. Trackers hold checksums of this, so a change would make second runs."""
    return _SECRET_ASSIGNMENT.sub(rf"\1{HIDDEN}", _SECRET_SHAPE.sub(HIDDEN, text))


def is_hidden_alike_for_identity(scrubbed: str) -> bool:
    """False if `scrub` may have hidden a value that `scrub_for_identity` leaves, so that its checksum is lost."""
    return not re.search(r"""[=:"' ]\*{3}""", _SECRET_ASSIGNMENT.sub("", scrubbed))


def _is_ordinary(match: re.Match[str]) -> bool:
    suspect = match[0]
    if match.string.endswith(_SCHEMES_WITH_A_NAME, 0, match.start()) and _NAME_IN_ADDRESS.fullmatch(suspect):
        return not _SECRET_SHAPE.search(suspect)
    if match.string.startswith("@", match.end()) and match.string.endswith("://", 0, match.start()):
        return False
    if suspect.startswith("hf_"):
        return _is_camel_case_name(suspect.removeprefix("hf_"))
    return bool(_PREFIX_OF_NAMES_TOO.match(suspect)) and _is_joined_name(suspect)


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
        elif value and value is not True and not (isinstance(value, str) and _PLACEHOLDER.fullmatch(value)):
            withheld.append(scrub(name))
    return kept
