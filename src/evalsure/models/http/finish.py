"""Whether a reply is whole, by the reason that the server gives for its end.

Servers pass on their providers' own names under either API, so one table serves both.
"""

import re

from evalsure.core.calls import StopReason
from evalsure.core.errors import CallFailed
from evalsure.models.http.failures import Retry, filtered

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
_FAULT = re.compile("error|abort|cancel|timeout|insufficient_system_resource|malformed")


def stop_reason_of(finish: str | None, upstream: str | None = None) -> StopReason:
    """Raises if the server broke the reply off, which any reason that is not known may mean.

    `upstream` is the provider's own reason, where a gateway passes it on beside its translation.
    """
    for stated in filter(None, (finish, upstream)):
        if _FILTER.search(stated.lower()):
            raise filtered(f'the reply was withheld or cut: "{stated:.80}"')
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
