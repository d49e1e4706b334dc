"""Sends each HTTP request of MLflow's client once and in time, and tells whether a failure is worth another try.

The client cannot be set up to do so. It drops the status of an answer that has no `error_code`, and the words of any
5xx. The Databricks SDK under it repeats writes that may have landed, for minutes. All of them send through `requests`,
so its adapter is wrapped while any thread is inside `single_attempt`. Only requests made inside it are touched.
"""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlparse

from mlflow.exceptions import MlflowException
from requests import PreparedRequest, RequestException, Response
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from exporters.backends import TrackerError, TrackerUnreachable, cause

# The search for a cloud's credentials is left alone: it counts on the usual exceptions.
_TRACKER_PATHS = re.compile(
    r"/api/\d\.\d/mlflow(-artifacts)?/|/\.well-known/databricks-config$|^/oidc/|/api/v4/projects/[^/]+/packages/"
)
_OPTIONAL_PATHS = ("/server-info", "/databricks-config")  # older servers lack them
_PASSING_STATUSES = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS}
_LASTING_STATUSES = {HTTPStatus.NOT_IMPLEMENTED, HTTPStatus.HTTP_VERSION_NOT_SUPPORTED}
_MARKUP = re.compile(r"<(head|style|script)\b.*?</\1>|<[^<>]*>", re.DOTALL | re.IGNORECASE)
_LONGEST_PAGE = 20_000
_LONGEST_WORDS = 600
_THROTTLED_CODES = ("REQUEST_LIMIT_EXCEEDED", "RESOURCE_EXHAUSTED")
_PASSING_CODES = (*_THROTTLED_CODES, "TEMPORARILY_UNAVAILABLE", "DEADLINE_EXCEEDED")
_LASTING_CAUSES = re.compile(
    "disk is full|No space left|readonly database|unable to open database|disk I/O error"
    "|CERTIFICATE_VERIFY_FAILED|WRONG_VERSION_NUMBER"
)
_CREDENTIAL_CODES = ("UNAUTHENTICATED", "PERMISSION_DENIED", "CUSTOMER_UNAUTHORIZED")
_CREDENTIAL_STATUSES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_NO_CREDENTIALS = re.compile("Unable to locate credentials|Databricks credential configuration failed", re.IGNORECASE)

_LOGIN = "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, for a user"
_LOGIN_BY_SCHEME = {
    "arn": "set AWS_PROFILE, or other AWS credentials, for a role",
    "azureml": "run az login as a user",
    "databricks": "set DATABRICKS_HOST and DATABRICKS_TOKEN, or name a profile as databricks://PROFILE, for a user",
}
_NOT_MLFLOW = "check that the URI is the MLflow server's own, and not a page of its UI or of a login"
_NO_HISTORY = (
    "this server gives no metric history, so points cannot be read back from it; "
    "upgrade it if it is GitLab, or export without --verify"
)
_REMEDY_BY_WORDS = {
    "CERTIFICATE_VERIFY_FAILED": "name the certificate to trust in MLFLOW_TRACKING_SERVER_CERT_PATH",
    "WRONG_VERSION_NUMBER": "the server does not speak TLS, so its URI starts with http://",
    "Invalid Host header": "start the server with this host's name in --allowed-hosts",
    "HTTP 413": "have the proxy in front of MLflow take requests of 1 MB (nginx: client_max_body_size)",
    "HTTP 407": "put the proxy's user and password in HTTPS_PROXY or HTTP_PROXY",
    "HTTP 404: (?!RESOURCE_DOES_NOT_EXIST)|HTTP 405|not in a valid JSON format": _NOT_MLFLOW,
}


class HttpFailure(Exception):
    """A failed request. No client knows this type, so none retries it. `status` is None if no answer came."""

    def __init__(self, status: int | None, words: str, path: str = "") -> None:
        super().__init__(words if status is None else f"HTTP {status}: {words}")
        self.status, self.path = status, path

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


class _Wrapping:
    """The first thread to enter wraps `HTTPAdapter.send`, and the last to leave puts back what was there."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entered = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._entered:
                self._plain = plain = HTTPAdapter.send
                self._wrapped = lambda *arguments, **options: _send(plain, *arguments, **options)
                HTTPAdapter.send = self._wrapped  # type: ignore[method-assign]
            self._entered += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._entered -= 1
            if not self._entered and HTTPAdapter.send is self._wrapped:  # or another library has wrapped ours
                HTTPAdapter.send = self._plain  # type: ignore[method-assign]


_wrapping = _Wrapping()


@contextmanager
def single_attempt(timeout_seconds: float) -> Iterator[Attempt]:
    attempt = Attempt(timeout_seconds)
    token = _attempt.set(attempt)
    try:
        with _wrapping:
            yield attempt
    finally:
        _attempt.reset(token)


def _send(
    send: Callable[..., Response], adapter: HTTPAdapter, request: PreparedRequest, *arguments: Any, **options: Any
) -> Response:
    attempt, path = _attempt.get(), urlparse(request.url or "").path
    if attempt is None or not _TRACKER_PATHS.search(path):
        return send(adapter, request, *arguments, **options)
    if attempt.failure and attempt.failure.status is None:
        raise attempt.failure  # a client that goes on after a silent server would wait out the timeout again
    options["timeout"] = attempt.timeout_seconds
    try:
        response = send(_without_retries(adapter), request, *arguments, **options)
        _ = response.content  # an answer can break off half way
    except RequestException as error:
        attempt.failure = HttpFailure(None, _innermost_cause(error))
        raise attempt.failure from error
    is_optional = response.status_code == HTTPStatus.NOT_FOUND and path.endswith(_OPTIONAL_PATHS)
    attempt.failure = None if response.ok or is_optional else HttpFailure(response.status_code, _words(response), path)
    if attempt.failure and attempt.failure.may_pass:
        raise attempt.failure
    return response  # the client has a use for some refusals, such as "no such experiment"


def _without_retries(adapter: HTTPAdapter) -> HTTPAdapter:
    """A copy, since others use the adapter too. Unlike one from `copy.copy`, it shares the open connections."""
    copy = object.__new__(type(adapter))
    vars(copy).update(vars(adapter), max_retries=Retry(0, read=False))
    return copy


def _words(response: Response) -> str:
    """What the service said, be it MLflow's JSON, a gateway's, or a page."""
    text = _MARKUP.sub(" ", response.text[:_LONGEST_PAGE])
    with suppress(ValueError, AttributeError):
        body = response.json()
        text = ": ".join(str(body[key]) for key in ("error_code", "message") if body.get(key)) or text
    return " ".join(text.split())[:_LONGEST_WORDS] or response.reason


def _innermost_cause(error: BaseException) -> str:
    """The words of the innermost OSError, such as "Connection refused", which the outer errors bury."""
    inner = error
    while (deeper := inner.__cause__ or inner.__context__) is not None:
        inner = deeper
    return cause(inner if isinstance(inner, OSError) else error)


class Failure:
    """One failed call. The HTTP answer, where there is one, knows better than the client's exception."""

    def __init__(self, error: Exception, http: HttpFailure | None) -> None:
        self._http, self._status = http, http.status if http else None
        self._code = error.error_code if isinstance(error, MlflowException) else None
        self.reason = str(http or _innermost_cause(error)).partition(" [SQL:")[0]
        self.may_have_landed = self._status != HTTPStatus.TOO_MANY_REQUESTS and self._code not in _THROTTLED_CODES

    @property
    def may_pass(self) -> bool:
        if _LASTING_CAUSES.search(self.reason):
            return False
        return self._code in _PASSING_CODES or bool(self._http and self._http.may_pass)

    def refusal(self, uri: str, scheme: str) -> TrackerError:
        reason = self.reason.rstrip(".")
        remedy = next((text for words, text in _REMEDY_BY_WORDS.items() if re.search(words, reason)), None)
        if remedy == _NOT_MLFLOW and self._http and self._http.path.endswith("/metrics/get-history"):
            remedy = _NO_HISTORY  # it has answered for the run, so it is the right server
        if self._status in _CREDENTIAL_STATUSES or self._code in _CREDENTIAL_CODES or _NO_CREDENTIALS.search(reason):
            remedy = remedy or f"{_LOGIN_BY_SCHEME.get(scheme, _LOGIN)} who may edit the experiment"
            return TrackerUnreachable(f"MLflow refused the credentials ({reason}); {remedy}")
        return TrackerError(f"MLflow at {uri} refused: {reason}" + (f"; {remedy}" if remedy else ""))
