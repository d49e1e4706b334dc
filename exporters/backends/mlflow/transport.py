"""Sends each HTTP request of MLflow's client once and in time, and keeps what went wrong with it.

The client cannot be asked for either. It drops the status of an answer that has no `error_code`, and the words of any
5xx. The Databricks SDK under it repeats writes that may have landed, for minutes. All of them send through `requests`,
so its adapter is wrapped. Only requests made inside `single_attempt` are touched.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlparse

from requests import PreparedRequest, RequestException, Response
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from exporters.backends import cause

# The search for a cloud's credentials is left alone: it counts on the usual exceptions.
_TRACKER_PATHS = re.compile(r"/api/\d\.\d/mlflow(-artifacts)?/|/\.well-known/databricks-config$|^/oidc/")
_OPTIONAL_PATHS = ("/server-info", "/databricks-config")  # older servers lack them
_PASSING_STATUSES = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}
_LASTING_STATUSES = {HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.HTTP_VERSION_NOT_SUPPORTED}
_MARKUP = re.compile(r"<(head|style|script)\b.*?</\1>|<[^<>]*>", re.DOTALL | re.IGNORECASE)
_LONGEST_PAGE = 20_000
_LONGEST_WORDS = 600


class HttpFailure(Exception):
    """No client knows this type, so none retries it. `status` is None if no answer came."""

    def __init__(self, status: int | None, words: str) -> None:
        super().__init__(words if status is None else f"HTTP {status}: {words}")
        self.status = status

    @property
    def may_pass(self) -> bool:
        if self.status is None or self.status in _PASSING_STATUSES:
            return True
        return self.status >= HTTPStatus.INTERNAL_SERVER_ERROR and self.status not in _LASTING_STATUSES


@dataclass
class Attempt:
    timeout_seconds: float
    failure: HttpFailure | None = None  # of the latest request


_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)
_plain_send = HTTPAdapter.send


@contextmanager
def single_attempt(timeout_seconds: float) -> Iterator[Attempt]:
    HTTPAdapter.send = _send  # type: ignore[method-assign, assignment]
    attempt = Attempt(timeout_seconds)
    token = _attempt.set(attempt)
    try:
        yield attempt
    finally:
        _attempt.reset(token)


def _send(adapter: HTTPAdapter, request: PreparedRequest, *arguments: Any, **options: Any) -> Response:
    attempt, path = _attempt.get(), urlparse(request.url or "").path
    if attempt is None or not _TRACKER_PATHS.search(path):
        return _plain_send(adapter, request, *arguments, **options)
    if attempt.failure and attempt.failure.status is None:
        raise attempt.failure  # a client that goes on after a silent server would wait out the timeout again
    adapter.max_retries = Retry(0, read=False)
    options["timeout"] = attempt.timeout_seconds
    try:
        response = _plain_send(adapter, request, *arguments, **options)
        _ = response.content  # an answer can break off half way
    except RequestException as error:
        attempt.failure = HttpFailure(None, innermost_cause(error))
        raise attempt.failure from error
    is_optional = response.status_code == HTTPStatus.NOT_FOUND and path.endswith(_OPTIONAL_PATHS)
    attempt.failure = None if response.ok or is_optional else HttpFailure(response.status_code, _words(response))
    if attempt.failure and attempt.failure.may_pass:
        raise attempt.failure
    return response  # the client has a use for some refusals, such as "no such experiment"


def _words(response: Response) -> str:
    """What the service said, be it MLflow's JSON, a gateway's, or a page."""
    text = _MARKUP.sub(" ", response.text[:_LONGEST_PAGE])
    with suppress(ValueError, KeyError, AttributeError):
        body = response.json()
        text = ": ".join(filter(None, [str(body.get("error_code") or ""), str(body["message"])]))
    return " ".join(text.split())[:_LONGEST_WORDS] or response.reason


def innermost_cause(error: BaseException) -> str:
    """The innermost error of a failed connection says "Connection refused"; the outer ones bury it."""
    inner = error
    while (deeper := inner.__cause__ or inner.__context__) is not None:
        inner = deeper
    return cause(inner if isinstance(inner, OSError) else error)
