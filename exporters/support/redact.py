"""Keeps credentials out of trackers and messages."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import unquote

from exporters.support.assignments import Assignment, assignments, pairs
from exporters.support.secret_kinds import is_key_or_password, is_webhook, jwts_and_webhooks

HIDDEN = "***"

# Frozen: the checksum of a run's first entry rests on it. A new kind of name goes in secret_kinds.py.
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
# Frozen, like _SECRET_ASSIGNMENT: see `scrub_for_identity`. A new shape goes in secret_kinds.py.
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
_NAME_OR_FLAG = re.compile(r"[\w.-]{1,100}")
_CHECKSUMMED_TEXTS = ("output_dir", "_name_or_path", "base_model_name_or_path")
_SHORTEST_OWN_SECRET = 8
_WORDS_OR_NUMBER = re.compile(r"[a-z_-]{1,19}|[\d.]{1,11}")  # hiding `postgres` everywhere would garble settings


@lru_cache(4096)
def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()


def has_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(_words(name)))


def is_secret(name: str, value: object) -> bool:
    if isinstance(value, float):
        return False  # a measurement, such as `eval_password_accuracy`
    is_scalar = isinstance(value, str | int) and not isinstance(value, bool)
    return _is_named_as_secret(name, value) or (is_scalar and _is_of_a_secret_kind(name, str(value), is_quoted=True))


def _is_of_a_secret_kind(name: str, value: str, is_quoted: bool) -> bool:
    words = _words(name)
    is_of_a_kind = is_key_or_password(words, value) or is_webhook(words, value)
    return is_of_a_kind and not _is_placeholder(name, value, is_quoted)


def _is_named_as_secret(name: str, value: object) -> bool:
    if has_secret_name(name):
        return True
    words = _words(name)
    if words.rpartition("_")[2] != "token" or not isinstance(value, str):
        return False  # `num_experts_per_token` is a number
    return not (_VOCABULARY_TOKEN.search(words) or _VOCABULARY_TEXT.fullmatch(value))


def scrub(text: str) -> str:
    """Hides whatever has the shape of a credential, the value that follows a secret's name, and this process's own."""
    return _scrub(text, for_checksum=False)


def _scrub(text: str, for_checksum: bool) -> str:
    text = _hide(text, for_checksum)
    joined = _COLOUR_OR_SLASH_ESCAPE.sub("", text)  # these may stand in the middle of a secret
    return scrubbed if joined != text and (scrubbed := _hide(joined, for_checksum)) != joined else text


def first_secret(text: str, is_vocabulary: bool = False) -> str | None:
    """The name of the first thing that `scrub` would hide, or "" if it has none. A vocabulary's names are words."""
    for form in dict.fromkeys((text, _COLOUR_OR_SLASH_ESCAPE.sub("", text))):
        for _, _, name in _secrets(form, is_vocabulary):
            return scrub(name)
    return None


def _hide(text: str, for_checksum: bool) -> str:
    parts, done = [], 0
    for start, end, _ in sorted(_secrets(text, for_checksum=for_checksum)):
        if start >= done:
            parts += [text[done:start], HIDDEN]
        done = max(done, end)
    return "".join(parts) + text[done:]


def _secrets(original: str, is_vocabulary: bool = False, for_checksum: bool = False) -> Iterator[tuple[int, int, str]]:
    """The start, end and name of each. They may overlap. `for_checksum` leaves what stored checksums include."""
    text = _COLOUR_OR_ESCAPED_SPACE.sub(_as_white_space, original)
    end = 0
    for assignment in () if is_vocabulary else assignments(text):
        if assignment.start >= end and (_names_a_secret if for_checksum else _gives_a_secret)(assignment):
            start, end = assignment.span(text)
            yield start, end, assignment.name
    for match in _SECRET_ASSIGNMENT.finditer(text):
        value = text[match.end(1) : match.end()].rstrip("\\")  # those of an escaped quote
        if not _is_placeholder(match[1].rstrip("= "), value, is_quoted=False):
            yield match.end(1), match.end(1) + len(value), ""
    for match in (*_SECRET_SHAPE.finditer(text), *_PRIVATE_KEY.finditer(text)):
        if not _is_ordinary(match):
            yield *match.span(), ""
    if not for_checksum:
        yield from _secrets_of_other_kinds(text)


def _secrets_of_other_kinds(text: str) -> Iterator[tuple[int, int, str]]:
    end = 0
    for pair in pairs(text):
        if pair.start >= end and _gives_a_secret(pair):
            start, end = pair.span(text)
            yield start, end, pair.name
    for start, end in jwts_and_webhooks(text):
        yield start, end, ""
    for secret in _own_secrets() if len(text) >= _SHORTEST_OWN_SECRET else ():
        for match in re.finditer(re.escape(secret), text):
            yield *match.span(), ""


def _own_secrets() -> Iterator[str]:
    """The values of this process's secret variables, but for those that may well be in a text by chance."""
    raw_names = getattr(os.environ, "_data", os.environ)  # decoding them all would take longer than the search
    for name in _variables_to_check(tuple(raw_names)):
        if _is_own_secret(name, value := os.environ.get(name, "").strip()):
            yield value


@lru_cache(256)
def _is_own_secret(name: str, value: str) -> bool:
    is_distinct = len(value) >= _SHORTEST_OWN_SECRET and not _WORDS_OR_NUMBER.fullmatch(value)
    return is_distinct and _is_secret_setting(name, value) and not os.path.exists(value)


@lru_cache(1)
def _variables_to_check(raw_names: tuple[str | bytes, ...]) -> list[str]:
    return [name for name in map(os.fsdecode, raw_names) if any(assignments(f"{name}=x"))]


def _is_secret_setting(name: object, value: object, is_certain: bool = True) -> bool:
    """Judges a name and a value that were found apart as if a text gave the one to the other."""
    if not (isinstance(name, str) and isinstance(value, str | int)):
        return False
    return _gives_a_secret(Assignment(name, str(value), 0, is_quoted=True, is_certain=is_certain))


def _as_white_space(match: re.Match[str]) -> str:
    """White space of the same length as the match, so that positions hold."""
    return ("\n" if match[0].endswith(("n", "r")) else " ").ljust(len(match[0]))


def _gives_a_secret(assignment: Assignment) -> bool:
    name, value = assignment.name, assignment.value
    is_given = assignment.is_certain or bool(_RANDOM_PART.search(value))
    return _names_a_secret(assignment) or (is_given and _is_of_a_secret_kind(name, value, assignment.is_quoted))


def _names_a_secret(assignment: Assignment) -> bool:
    name, value = assignment.name, assignment.value
    words = _words(name)
    if _NAME_OF_A_PLACE.search(words) or _is_placeholder(name, value, assignment.is_quoted):
        return False
    is_plainly_secret = has_secret_name(name) or bool(_JOINED_SECRET_NAME.search(words))
    if is_plainly_secret and assignment.is_certain:
        return True
    # A `token` may be a word of a text, and what follows `login` a user's name.
    may_be_secret = is_plainly_secret or _is_named_as_secret(name, value) or words in ("login", "wandb_login")
    is_variable = assignment.is_certain and name.isupper() and not value.isdigit()  # SLACK_TOKEN=short
    return may_be_secret and (is_variable or bool(_RANDOM_PART.search(value)))


def _is_placeholder(name: str, value: str, is_quoted: bool) -> bool:
    is_expression = not is_quoted and _EXPRESSION.fullmatch(value)
    return bool(is_expression or _PLACEHOLDER.fullmatch(value) or _FOLDER_OR_FILE.match(f"{name}={value[:3]}"))


def scrub_for_identity(text: str) -> str:
    """What the first release hid. Trackers hold checksums of this, so a change would make second runs."""
    return _SECRET_ASSIGNMENT.sub(rf"\1{HIDDEN}", _SECRET_SHAPE.sub(HIDDEN, text))


class _Scrubbed(str):
    """A param's text in which more is hidden than in the text that its checksum is taken of."""

    checksummed: str


def as_checksummed(params: Mapping[str, Any]) -> dict[str, Any]:
    """The params to take checksums of, which neither the environment nor secret_kinds.py affects. Never send them."""
    return {name: value.checksummed if isinstance(value, _Scrubbed) else value for name, value in params.items()}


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

    def clean(name: str, value: Any, is_known_secret: bool) -> Any:
        if is_known_secret:
            withheld.append(scrub(name))
            return HIDDEN
        if isinstance(value, dict):
            return without_secrets(value, withheld)
        if isinstance(value, list | tuple):
            items = [clean(name, item, _follows_its_name(before, item)) for before, item in pairwise([None, *value])]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, str) and (scrubbed := scrub(value)) != value:
            withheld.append(scrub(name))
            return _with_checksummed_form(scrubbed, value) if name in _CHECKSUMMED_TEXTS else scrubbed
        return value

    kept = {}
    names = DistinctNames()
    labels = [value for name, value in fields.items() if name.lower() in ("name", "key")]
    for name, value in fields.items():
        label = next((each for each in labels if name.lower() == "value" and _is_secret_setting(each, value)), None)
        if not is_secret(name, value):
            kept[names.give(name, scrub(name))] = clean(label or name, value, is_known_secret=bool(label))
        elif value and value is not True and not (isinstance(value, str) and _PLACEHOLDER.fullmatch(value)):
            withheld.append(scrub(name))
    return kept


def _follows_its_name(before: object, item: object) -> bool:
    """True for a secret in a list such as `["--hub_token", "..."]`."""
    if not (isinstance(before, str) and _NAME_OR_FLAG.fullmatch(before)) or str(item).startswith("--"):
        return False
    return _is_secret_setting(before, item, is_certain=before.startswith("--"))


def _with_checksummed_form(scrubbed: str, original: str) -> str:
    text = _Scrubbed(scrubbed)
    text.checksummed = _scrub(original, for_checksum=True)
    return scrubbed if text.checksummed == scrubbed else text
