"""Send requests through OpenAI's SDK, with retries, cost accounting and a cache of the replies."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

import httpx2
import openai

from unshade.construction.interfaces import Case, DeferredError, ExcludedError
from unshade.construction.remote.endpoint import API_KEY_VARIABLE, get_api_key
from unshade.construction.remote.ledger import CostLedger
from unshade.construction.remote.pricing import CACHE_WRITE_SURCHARGE, Prices, RequestType
from unshade.construction.remote.replies import MODERATION_CODES, fetch_reply, get_failure_code, get_retry_reason

BILLING_CODES = (
    "insufficient_quota",
    "billing_hard_limit_reached",
    "billing_not_active",
    "credit_balance_exhausted",
    "api_key_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
)
GATEWAY_STATUSES = (502, 504, 520, 524)
"""A proxy lost the reply, so the service may have completed the request and billed it."""
MAX_ATTEMPTS = 3
MAX_RATE_LIMITED_ATTEMPTS = 7
"""A 429 is free, and the backoff over this many attempts outlasts a per-minute rate limit."""
INITIAL_BACKOFF_SECONDS = 1.0
MAX_RETRY_DELAY_SECONDS = 120.0


class RetryableError(Exception):
    """An attempt failed, and another may succeed.

    Attributes:
        response: The HTTP error response, if any.
        stops_run: Whether the whole run stops if the last attempt fails in this way.
    """

    def __init__(self, message: str, response: httpx2.Response | None = None, *, stops_run: bool = False) -> None:
        super().__init__(message)
        self.response = response
        self.stops_run = stops_run


@dataclass(frozen=True, kw_only=True)
class PaidRequest:
    """A request that is sent only if its reply is not stored.

    Attributes:
        request_type: Selects the prices.
        name: The candidate or task.
        cache_key: Its `repr` identifies the reply, with `name` and the case's identity. Any change to those makes
            users pay again.
        max_cost: The maximum expected cost of an attempt, in US dollars.
        max_reply_bytes: The maximum expected size of the reply.
        send: Makes a single HTTP request, and returns the SDK's raw response.
    """

    request_type: RequestType
    name: str
    cache_key: object
    max_cost: float
    max_reply_bytes: int
    send: Callable[[], Any]


class OpenAIClient:
    """Records each request in a ledger, and stores each reply.

    Args:
        cases_directory: The directory below which each case's replies are stored.
        ledger: The ledger.
        prices: The token prices.
        base_url: The service's URL, or None for the SDK's default.

    Attributes:
        sdk: The SDK's client, for use in `PaidRequest.send`.

    Raises:
        ConfigError: If the API key is missing or invalid.
    """

    def __init__(self, cases_directory: Path, ledger: CostLedger, prices: Prices, base_url: str | None) -> None:
        self._cases_directory = cases_directory
        self._ledger = ledger
        self.prices = prices
        # The SDK's own retries would be billed, and would not be in the ledger.
        self.sdk = openai.OpenAI(api_key=get_api_key(), base_url=base_url, max_retries=0)

    def fetch_json(self, case: Case, request: PaidRequest) -> tuple[Any, str]:
        """Read the stored reply to a request, or send the request and store the reply.

        Args:
            case: The case that the request belongs to.
            request: The request.

        Returns:
            The parsed reply, and its identity.

        Raises:
            ExcludedError: If the reply is blocked or malformed.
            DeferredError: If every attempt failed.
            StoppedError: If the ledger allows no further request.
        """
        identity = hashlib.sha256(repr((case.identity, request.name, request.cache_key)).encode()).hexdigest()[:16]
        path = self._cases_directory / case.name / f"{request.name}-{identity}.json"
        body = fetch_reply(path, request.max_reply_bytes, lambda: self._send_with_retries(request))
        try:
            reply = json.loads(body)
        except ValueError:
            raise ExcludedError(f"{request.name}: malformed reply, which is not JSON") from None
        if get_failure_code(reply) in MODERATION_CODES:
            raise ExcludedError(f"{request.name}: blocked by moderation")
        return reply, identity

    def _send_with_retries(self, request: PaidRequest) -> bytes:
        attempt_counts = Counter[bool]()  # Rate-limited attempts are counted separately.
        while True:
            try:
                return self._send_once(request)
            except RetryableError as error:
                is_rate_limited = error.response is not None and error.response.status_code == 429
                attempt_counts[is_rate_limited] += 1
                delay_seconds = _get_retry_delay(error.response, attempt_counts.total())
                max_attempts = MAX_RATE_LIMITED_ATTEMPTS if is_rate_limited else MAX_ATTEMPTS
                if attempt_counts[is_rate_limited] >= max_attempts or delay_seconds > MAX_RETRY_DELAY_SECONDS:
                    if error.stops_run:
                        self._ledger.stop_requests(str(error))
                    raise DeferredError(f"{request.name}: {error}") from None
            self._ledger.wait_before_retry(delay_seconds)

    def _send_once(self, request: PaidRequest) -> bytes:
        with self._ledger.reserve_budget(request.request_type, request.max_cost) as charge:
            try:
                body: bytes = request.send().content.replace(self.sdk.api_key.encode(), b"[key]")
            except openai.APIError as error:
                if _is_unbilled(error):
                    charge.cost = 0.0
                raise self._classify_error(request.name, error) from None
            retry_reason = get_retry_reason(body)
            charge.cost = None if retry_reason else request.max_cost
            with suppress(AttributeError, KeyError, TypeError, ValueError):
                usage = json.loads(body)["usage"]
                cache_write_tokens = (usage.get("input_tokens_details") or {}).get("cache_write_tokens") or 0
                input_tokens = usage["input_tokens"] + CACHE_WRITE_SURCHARGE * cache_write_tokens
                charge.cost = self.prices.compute_cost(request.request_type, input_tokens, usage["output_tokens"])
        if retry_reason:
            raise RetryableError(f"the reply is incomplete ({retry_reason})")
        return body

    def _classify_error(self, name: str, error: openai.APIError) -> Exception:
        """Return the exception to raise, and stop the ledger if no other case can succeed."""
        if isinstance(error, openai.APITimeoutError):
            return RetryableError("the request timed out", stops_run=_is_unbilled(error))
        message = error.body.get("message") if isinstance(error.body, dict) else error.message
        message = shorten(str(message).replace(self.sdk.api_key, "[key]"), 300)
        if not isinstance(error, openai.APIStatusError):
            return RetryableError(f"the service is unavailable: {message}", stops_run=True)
        status = error.status_code
        if error.code in MODERATION_CODES:
            return ExcludedError(f"{name}: blocked by moderation")
        if status == 401:  # The service's message quotes a part of the key.
            stop_reason = f"the service rejected the key in {API_KEY_VARIABLE}"
        elif status == 402 or error.code in BILLING_CODES or error.type in BILLING_CODES:
            stop_reason = f"the account's quota is exhausted, or its billing is inactive ({error.code or error.type})"
        elif status in (403, 404):
            stop_reason = f"the service is unavailable: {message}"
        elif status in (408, 409, 429) or status >= 500:
            return RetryableError(f"the service returned HTTP {status}: {message}", error.response)
        else:
            return DeferredError(f"{name}: the service returned HTTP {status}: {message}")
        self._ledger.stop_requests(stop_reason)
        return DeferredError(stop_reason)


def _is_unbilled(error: openai.APIError) -> bool:
    """Return True if the service rejected the request or never received it. A lost reply may have been billed."""
    if isinstance(error, openai.APIStatusError):
        return error.status_code not in GATEWAY_STATUSES
    return isinstance(error.__cause__, (httpx2.ConnectError, httpx2.ConnectTimeout))


def _get_retry_delay(response: httpx2.Response | None, attempt_count: int) -> float:
    """Return the seconds that the response's headers request, or else an exponential backoff."""
    headers = httpx2.Headers() if response is None else response.headers
    for header, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(KeyError, ValueError):
            if (delay := float(headers[header]) * seconds_per_unit) >= 0:
                return delay
    return INITIAL_BACKOFF_SECONDS * 2.0 ** (attempt_count - 1)
