"""Secrets that neither a name nor a prefix gives away: `openai_key` as against `prompt_key`, webhooks and JWTs.

No checksum rests on these rules, so they may change. Names come as lower-case words, joined by `_`.
"""

import re
from collections.abc import Iterator

_SERVICES = (
    "open_?ai|openrouter|anthropic|claude|gemini|google|gcp|azure|aws|cohere|mistral|groq|together|fireworks|deepseek"
    "|dashscope|hf|huggingface|hub|comet|neptune|clearml|swanlab|mlflow|langsmith|langfuse|kaggle|github|gitlab|slack"
)
_SERVICE_KEY = re.compile(rf"(^|_)({_SERVICES}|encryption|signing|master|ssh|subscription)_(key|pat)$")
_ACCOUNT_PASSWORD = re.compile(
    rf"(^|_)({_SERVICES}|db|database|sql|mysql|postgres|pg|mongo|redis|smtp|e?mail|s?ftp|ssh|proxy|registry|docker"
    r"|admin|root|user|login|auth)_?(pass|pw)$"
)
_MAY_BE_A_SECRET = re.compile(r"_(key|pass|pw|pat|auth)$|^(pass|pw|auth)$")
_KEY_OF_A_LOOK_UP = re.compile(
    r"(^|_)(cache|hash|dedup|idempotency|partition|primary|sort|group|object|public|run|job|task|experiment|commit"
    r"|config|model|checkpoint|data|dataset|sample|prompt|metric)_key$"
)
_FIELD_NAME = re.compile(r"[a-z_./ ]{0,24}")  # `hf_key="text"` names a column
_KEY = re.compile(r"[\w+/=.:!@#$%^&*~-]{10,}")
# Digits, or the two cases, alternate more often than they do in a name. A UUID counts too.
_RANDOM = re.compile(
    r"(?<![A-Za-z0-9])(?=[A-Za-z0-9]{10})[A-Za-z0-9]*?(?:(?:\d[A-Za-z]+\d*?){2}\d|(?:[a-z]{1,2}[A-Z]{1,3}){4})"
    r"|[0-9a-f]{32}|(?:[0-9a-f]{4}-){4}[0-9a-f]{12}"
)
_ENOUGH_OF_A_VALUE = 120
_URL_WITH_A_PATH = re.compile(r"https?://[^\s/]+/\S")

# Each begins with fixed text, which makes the search of a long text quick.
_JWT = re.compile(r"eyJ(?<![A-Za-z0-9]eyJ)[\w-]{8,1000}\.[\w-]{8,}\.[\w.-]*[\w-]")
_WEBHOOK = re.compile(
    r"""(?x) :// (?: (?P<known> hooks\.slack\.com/\w+/ | discord(?:app)?\.com/api/webhooks/
                              | api\.telegram\.org/bot(?=\d) )
                   | hooks?\.[\w.:-]{1,100}/
                   | [\w.:/-]{1,200}?/(?:web)?hook(?:s|b2)?/ )
    (?P<secret> [\w/@:%=~-]{8,} )"""
)


def is_key_or_password(words: str, value: str) -> bool:
    """True for a name such as `openai_key` or `db_pass`, and for any other `_key` or `_pass` with a random value."""
    if _ACCOUNT_PASSWORD.search(words):
        return True
    if _SERVICE_KEY.search(words):
        return not _FIELD_NAME.fullmatch(value)
    may_be_secret = _MAY_BE_A_SECRET.search(words) and not _KEY_OF_A_LOOK_UP.search(words)
    return bool(may_be_secret and _KEY.fullmatch(value) and _is_random(value))


def is_webhook(words: str, value: str) -> bool:
    """Whoever has a webhook's URL can post to it."""
    return "webhook" in words and bool(_URL_WITH_A_PATH.match(value))


def jwts_and_webhooks(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each JWT, and of the secret part of each webhook's URL."""
    for match in _JWT.finditer(text):
        yield match.span()
    for match in _WEBHOOK.finditer(text):
        if match["known"] or _is_random(match["secret"]):
            yield match.span("secret")


def _is_random(text: str) -> bool:
    return bool(_RANDOM.search(text, 0, _ENOUGH_OF_A_VALUE))
