"""What a server's error means: try again, give up the call, or stop the run."""

import json
import math
import re
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any

from evalsure.core.calls import StopReason
from evalsure.core.errors import CallFailed, EvalsureError, RunStopped
from evalsure.models.http.endpoint import Endpoint

# Validation errors go on to quote the request, whose words must not be taken for the cause.
_QUOTED_REQUEST = re.compile(r"""['"]input['"]:|input_value=""")


# Servers pass on their providers' own names under either API, so one table serves both.
_ENDINGS: dict[StopReason, str] = {
    "stop": "stop stop_sequence stop_word end end_turn eos eos_token complete completed "
    "finish finished done normal",
    "length": "length max_length max_tokens max_output_tokens model_length "
    "model_context_window_exceeded",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "refusal": "refusal",
}
_STOP_REASONS = {name: reason for reason, names in _ENDINGS.items() for name in names.split()}
_FILTER = re.compile(
    "content_filter|safety|recitation|block|prohibited|spii|guardrail|sensitive|toxic"
)
_FAULT = re.compile("error|fail|abort|cancel|timeout|insufficient_system_resource|malformed")
_BAD_CALL = re.compile("malformed_(function|tool)_call|unexpected_tool_call")


def _pattern(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


# Not the bare word "quota", which some services use for a limit per minute.
_NO_QUOTA = _pattern(
    "insufficient_quota",
    "credit.balance",
    "billing_(error|hard_limit)",
    "enforced_spend_limit",
    r"reached your (specified )?(workspace )?API usage limits",
)
_LIMIT_REACHED = _pattern("could not finish the message because max_")
_RESPONSES_ONLY = _pattern(
    "(use|supported in) /?v1/responses",
    "not supported in the v1/chat/completions",
    "chatCompletion operation does not work",  # Azure's words
)
_NO_TOOLS = _pattern(
    "enable-auto-tool-choice",
    "tools param requires --jinja",
    "does not support tools",
    "no endpoints found that support tool use",
)
_NO_PROVIDER = _pattern("no endpoints found that can handle the requested parameters")
_BAD_KEY = _pattern("invalid_api_key", "authentication_error", "api key not valid")
_FILTERED = _pattern("content.(filter|policy|management)", "invalid_prompt", "was flagged")
_TOO_LONG = _pattern(
    "context.(length|size|window|limit)",
    "(prompt|input) is too long",
    "maximum model length",
    "string_above_max_length",
)
_NO_MODEL = _pattern(
    "model_not_found",
    "(invalid|unknown) model",
    r"model \S+ (is |was )?(not found|does not exist)",
    "not a valid model",
    "server is pinned to",
)


class Retry(CallFailed):
    """This attempt failed, and another may not. `wait` is what the server asked for."""

    def __init__(self, code: str, message: str, wait: float | None = None) -> None:
        super().__init__(code, message)
        self.wait = wait


class Rejected(CallFailed):
    """The server will not take the request as it is. `reason` may name the field to blame."""

    def __init__(self, message: str, reason: str, param: str) -> None:
        super().__init__("rejected", message, transient=False)
        self.reason = reason
        self.param = param

    def blames(self, field: str) -> bool:
        return re.search(rf"\b{field}\b", self.param or self.reason) is not None


class WrongRoute(Rejected):
    """The model takes this request only on the responses route."""


class NoTools(Rejected):
    """The server takes no tools, whatever the prompt."""


class NoProvider(Rejected):
    """No provider behind a router takes all the fields, and it does not say which is at fault."""


class LimitReached(CallFailed):
    """Before any of the reply. Some servers say so with an error, and some with an empty reply."""

    def __init__(self, message: str = "The token limit was reached.") -> None:
        super().__init__("truncated", message)


class Closed(RunStopped):
    """No call will be answered, unless this is a firewall's response to one prompt."""

    def __init__(self, message: str, said: str) -> None:
        super().__init__(message)
        self.said = said

    def to_this_prompt(self) -> CallFailed:
        message = (
            f"The server refused this prompt ({self.said}) and takes others. Look for a firewall "
            "or a filter in front of the model."
        )
        return CallFailed("blocked", message, transient=False)


class NoRoute(Closed):
    """The URL or the model does not exist there, or is closed to this key."""


class BadKey(RunStopped):
    """The server does not know the key."""


def filtered(detail: str) -> CallFailed:
    message = f"The provider's content filter blocked this call ({detail})."
    return CallFailed("content_filter", message, transient=False)


def too_long(detail: str) -> CallFailed:
    message = (
        f"The prompt does not fit the model's window ({detail}). "
        "Use fewer --shots or a lower --max-tokens, or give the server a larger window."
    )
    return CallFailed("prompt_too_long", message, transient=False)


def interpret(
    endpoint: Endpoint, status: int, headers: Mapping[str, str], raw: bytes
) -> EvalsureError:
    """The exception for a response that reports an error."""
    error = _error_fields(raw)
    if status == 200:  # gateways pass an upstream error on like this
        status = error["code"] if error.get("code") in range(400, 600) else 502
    text = _QUOTED_REQUEST.split(str(error.get("message") or ""), maxsplit=1)[0]
    reason = f"{error.get('type') or ''} {error.get('code') or ''} {_detail(error)} {text}"
    shown = " ".join(endpoint.redact(text or reason).split())[:400].rstrip(".")
    said = f"HTTP {status}: {shown}".removesuffix(": ")
    where = endpoint.address
    if status == 402 or (status < 500 and _NO_QUOTA.search(reason)):
        message = f"{where}: the quota is used up ({said}). Add credit, or raise its limit."
        # With another status, the words may be a blocked prompt's own.
        return RunStopped(message) if status in (402, 429) else Closed(message, said)
    if status == 429:
        message = f"Rate limited ({said}). Lower --concurrency."
        return Retry("rate_limited", message, retry_after(headers))
    if status in (400, 404, 422, 500) and (unfit := _unfit(reason, said)):
        return unfit
    if status in (408, 409, 425) or (status >= 500 and status != 501):
        code = "unavailable" if status in (502, 503, 504) else "server_error"
        return Retry(code, f"The server failed ({said}).", retry_after(headers))
    if _FILTERED.search(reason):
        return filtered(said)
    if status in (401, 403) or _BAD_KEY.search(reason):
        message = f"{where} refused access ({said}). {endpoint.key_advice}"
        return NoRoute(message, said) if status == 403 else BadKey(message)
    if status == 407:
        return RunStopped(f"The proxy refused access ({said}). Check the login in its URL.")
    if status < 400:
        target = endpoint.redact(headers.get("Location", "another address")).partition("?")[0]
        return NoRoute(
            f"{where} redirects to {target[:200]}, which is not followed so as to protect the "
            f"key. Give the final address as {endpoint.url_flag}.",
            said,
        )
    if status in (404, 405, 410, 501) or _NO_MODEL.search(reason):
        return NoRoute(
            f"{where} has no such model or route ({said}). "
            f"Check the model's name and {endpoint.url_flag}, which usually ends in /v1.",
            said,
        )
    if status == 413 or _TOO_LONG.search(reason):
        return too_long(said)
    message = f"The server rejected the request ({said})."
    return Rejected(message, reason, str(error.get("param") or ""))


def _unfit(reason: str, said: str) -> CallFailed | None:
    """What the status alone would pass off as a bad request, a wrong URL or a fault."""
    if _LIMIT_REACHED.search(reason):
        return LimitReached()
    kinds = ((_RESPONSES_ONLY, WrongRoute), (_NO_TOOLS, NoTools), (_NO_PROVIDER, NoProvider))
    kind = next((kind for pattern, kind in kinds if pattern.search(reason)), None)
    return kind(f"The server rejected the request ({said}).", reason, "") if kind else None


def _detail(error: dict[str, Any]) -> object:
    """Only this tells Anthropic's limit on spending from its limit on the rate."""
    details = error.get("details")
    return details.get("error_code", "") if isinstance(details, dict) else ""


def _error_fields(raw: bytes) -> dict[str, Any]:
    """The error as OpenAI lays it out, from the layouts that servers use."""
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        body = None
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {"message": re.sub(r"<[^<>]*>", " ", raw[:20_000].decode(errors="replace"))}
    error = body.get("error") or body.get("detail") or body
    return error if isinstance(error, dict) else {"message": str(error)}


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks us to wait, if it says so legibly."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        if not math.isnan(seconds):
            return max(seconds, 0.0)
    until = _timestamp(headers.get("retry-after", ""))
    if until is None:
        return None
    # By the server's own clock where possible, since ours may differ.
    return max(until - (_timestamp(headers.get("date", "")) or time.time()), 0.0)


def _timestamp(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def stop_reason_of(finish: str | None, upstream: str | None = None) -> StopReason:
    """Raises if the server broke the reply off, which any reason that is not known may mean.

    `upstream` is the provider's own reason, where a gateway passes it on beside its translation.
    """
    for stated in filter(None, (finish, upstream)):
        if _FILTER.search(stated.lower()):
            raise filtered(f'the reply was withheld or cut: "{stated:.80}"')
        # The model's own doing: to draw again until a call is well formed would flatter it.
        if _BAD_CALL.search(stated.lower()):
            message = f'The server withheld a tool call that it could not use ("{stated:.80}").'
            raise CallFailed("broken_off", message)
    for stated in filter(None, (finish, upstream)):
        if _FAULT.search(stated.lower()):
            raise Retry("server_error", f'The server broke off the reply ("{stated:.80}").')
    if not finish:  # some servers never give one
        return "unknown"
    if finish.lower() not in _STOP_REASONS:
        message = (
            f'The server ended the reply with "{finish:.80}", so it may not be whole. If that is '
            "this server's usual ending, call it from a function: py:FILE:FUNCTION."
        )
        raise CallFailed("broken_off", message)
    return _STOP_REASONS[finish.lower()]
