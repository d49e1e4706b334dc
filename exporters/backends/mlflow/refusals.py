"""Which of MLflow's failures are worth another try, and what the user can do about the others."""

from __future__ import annotations

import re
from dataclasses import dataclass
from http import HTTPStatus

from mlflow.exceptions import MlflowException

from exporters.backends import TrackerError, TrackerUnreachable
from exporters.backends.mlflow.transport import HttpFailure, innermost_cause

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
_REMEDY_BY_WORDS = {
    "CERTIFICATE_VERIFY_FAILED": "name the certificate to trust in MLFLOW_TRACKING_SERVER_CERT_PATH",
    "WRONG_VERSION_NUMBER": "the server does not speak TLS, so its URI starts with http://",
    "Invalid Host header": "start the server with this host's name in --allowed-hosts",
    "HTTP 413": "have the proxy in front of MLflow take requests of 1 MB (nginx: client_max_body_size)",
    "HTTP 407": "put the proxy's user and password in HTTPS_PROXY or HTTP_PROXY",
    "HTTP 404: (?!RESOURCE_DOES_NOT_EXIST)|HTTP 405|not in a valid JSON format": _NOT_MLFLOW,
}


@dataclass(frozen=True)
class Failure:
    """One failed call. The HTTP answer, where there is one, knows better than the client's exception."""

    error: Exception
    http: HttpFailure | None

    @property
    def is_from_mlflow(self) -> bool:
        """MLflow 2 meets some refusals with a TypeError of its own."""
        if isinstance(self.error, TrackerError):
            return False
        return isinstance(self.error, MlflowException) or self.http is not None

    @property
    def reason(self) -> str:
        return str(self.http or innermost_cause(self.error)).partition(" [SQL:")[0]

    @property
    def may_pass(self) -> bool:
        if _LASTING_CAUSES.search(self.reason):
            return False
        return self._code in _PASSING_CODES or bool(self.http and self.http.may_pass)

    @property
    def may_have_landed(self) -> bool:
        return self._status != HTTPStatus.TOO_MANY_REQUESTS and self._code not in _THROTTLED_CODES

    def refusal(self, uri: str, scheme: str) -> TrackerError:
        reason = self.reason.rstrip(".")
        remedy = next((text for words, text in _REMEDY_BY_WORDS.items() if re.search(words, reason)), None)
        if self._is_about_credentials:
            remedy = remedy or f"{_LOGIN_BY_SCHEME.get(scheme, _LOGIN)} who may edit the experiment"
            return TrackerUnreachable(f"MLflow refused the credentials: {reason}; {remedy}")
        return TrackerError(f"MLflow at {uri} refused: {reason}" + (f"; {remedy}" if remedy else ""))

    @property
    def _is_about_credentials(self) -> bool:
        refused = self._status in _CREDENTIAL_STATUSES or self._code in _CREDENTIAL_CODES
        return refused or bool(_NO_CREDENTIALS.search(self.reason))

    @property
    def _status(self) -> int | None:
        return self.http.status if self.http else None

    @property
    def _code(self) -> str | None:
        return self.error.error_code if isinstance(self.error, MlflowException) else None
