"""What litellm raises, as a ModelError that says whether to try again."""

import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

import litellm

from cuecard.errors import ModelError
from cuecard.project.endpoints import Endpoint

_PREFIXES = re.compile(r"^(?:(?:litellm\.)?\w+(?:Error|Exception|Timeout)(?::| -| ) *)+")


def explained(error: Exception, endpoint: Endpoint, *, mid_stream: bool) -> ModelError:
    cause = getattr(error, "original_exception", None) or error
    status = getattr(cause, "status_code", None)
    detail = _PREFIXES.sub("", str(cause)).partition("\nTraceback")[0].strip()[:1000]
    where = f"`{endpoint.name}`"
    if missing := _missing_variables(endpoint, detail, status):
        return ModelError(f"{where} needs {' and '.join(missing)} to be set: {detail}")
    if status == 401:
        key = f"; check {endpoint.key_variable}" if endpoint.key_variable else ""
        return ModelError(f"{where} refused the key{key}: {detail}")
    if isinstance(cause, litellm.ContextWindowExceededError):
        return ModelError(f"the conversation is too long for {where}: {detail}")
    if isinstance(cause, litellm.Timeout):
        return ModelError(f"{where} stayed silent for longer than `streaming_timeout`", transient=True)
    if mid_stream or "before any terminal event" in detail:
        return ModelError(f"the reply of {where} was cut short: {detail}", transient=True)
    if re.search(r"(?i)connection error|cannot connect|connection refused", detail):
        host = str(endpoint.access.get("api_base", "its provider")).rpartition("@")[2].partition("?")[0]
        return ModelError(f"{where} cannot be reached at {host}: {detail}", transient=True)
    transient = isinstance(status, int) and (status >= 500 or status in (408, 409, 429))
    code = f" (HTTP {status})" if status else ""
    return ModelError(f"{where} failed{code}: {detail}", transient=transient, retry_after=_retry_after(cause))


def _missing_variables(endpoint: Endpoint, detail: str, status: int | None) -> list[str]:
    """For providers that only litellm knows, whose keys could not be checked beforehand."""
    if "api_key" in endpoint.access or not (status == 401 or re.search(r"(?i)api[_ ]?key|credentials", detail)):
        return []
    return list(litellm.validate_environment(endpoint.route)["missing_keys"])


def _retry_after(error: Any) -> float | None:
    sources = (
        getattr(error, "litellm_response_headers", None),
        getattr(error, "headers", None),
        getattr(getattr(error, "response", None), "headers", None),
    )
    headers = {name.lower(): value for source in sources if source for name, value in source.items()}
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return float(milliseconds) / 1000
        if (value := headers.get("retry-after")) and value[0].isalpha():
            return parsedate_to_datetime(value).timestamp() - time.time()
        return float(value) if value else None
    except ValueError:
        return None
