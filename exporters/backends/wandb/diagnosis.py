"""Names the cause of an SDK error. The SDK calls a dead server an authentication error, or says that it is busy."""

import re
import urllib.error
import urllib.request

from exporters.backends import RunDeleted, TrackerError, TrackerUnreachable, cause


def is_deleted(error: Exception) -> bool:
    return "previously created and deleted" in str(error)


def is_timeout(error: Exception) -> bool:
    return bool(re.search(r"(?i)timed? ?out|did not respond in time|deadline exceeded", str(error)))


def diagnose(error: Exception, base_url: str, timeout_seconds: float) -> TrackerError:
    if is_deleted(error):
        return RunDeleted(cause(error))
    if is_timeout(error):
        reason = _probe(base_url) or cause(error)
        return TrackerUnreachable(f"W&B at {base_url} made no progress for {timeout_seconds:g} s: {reason}")
    if type(error).__name__ == "AuthenticationError":
        return TrackerUnreachable(f"W&B refused the API key: {cause(error)}")
    return TrackerError(f"W&B at {base_url}: {cause(error)}")


def _probe(base_url: str) -> str | None:
    """Asks the same server once, without credentials."""
    query = b'{"query": "query Viewer { viewer { id } }"}'
    request = urllib.request.Request(f"{base_url}/graphql", query, {"Content-Type": "application/json"})
    try:
        urllib.request.urlopen(request, timeout=2).close()
    except urllib.error.HTTPError as error:
        return f"it answers {error.code} {error.reason}" if error.code == 429 or error.code >= 500 else None
    except OSError as error:
        reason = getattr(error, "reason", error)
        return cause(reason) if isinstance(reason, OSError) else str(reason)
    return None
