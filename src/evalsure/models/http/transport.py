"""JSON over HTTP, with a limit on concurrency and bounded retries."""

import asyncio
import json
import os
import random
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn, Protocol, TypeVar

import aiohttp
from yarl import URL

from evalsure.core.calls import Reply
from evalsure.core.errors import CallFailed, RunStopped
from evalsure.core.model import ModelOptions
from evalsure.core.version import __version__
from evalsure.models.http.endpoint import Endpoint, with_headers
from evalsure.models.http.failures import Closed, NoRoute, Rejected, Retry, interpret

Json = dict[str, Any]
T = TypeVar("T")

TIMEOUT = 600.0
CONNECT_TIMEOUT = 5.0
RETRIES = 6
FIRST_BACKOFF = 0.25
LONGEST_BACKOFF = 30.0
LONGEST_WAIT = 300.0
LARGEST_RESPONSE = 32 * 2**20
# A server is given up on after this many lost calls and failed attempts, with nothing else between.
DEAD_CALLS, DEAD_ATTEMPTS = 10, 40
LOOKUP_RETRIES = 3
TEST_TIMEOUT = 30.0

# What reading JSON of the wrong shape raises. Pydantic's error is a ValueError.
WRONG_SHAPE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


class Unusable(CallFailed):
    """The response is of no use. If no other has been either, the fault is probably in all."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message, transient=False)


class Untrusted(RunStopped):
    """The server's certificate could not be verified."""


class _Unreached(Retry):
    """No connection was made."""


class Outgoing(NamedTuple):
    method: str
    url: URL
    data: bytes | None
    headers: Mapping[str, str] | None = None  # beside the endpoint's


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    raw: bytes
    latency: float


class Call(Protocol):
    """One thing to ask of a server, and how to read its response."""

    @property
    def may_act(self) -> bool:
        """It may change something, so it is never sent only to test the server."""

    @property
    def repeatable(self) -> bool:
        """It can be tried again after a failure."""

    @property
    def greeting(self) -> "Call":
        """The cheapest call to the same model and route, with nothing that a filter could mind."""

    def outgoing(self) -> Outgoing:
        """Asked for at each attempt."""

    def read(self, response: Response) -> Any:
        """Raises `Retry` if another attempt may do better."""


@dataclass(frozen=True)
class _ApiCall:
    """To a model's API. With no `reader`, it only looks something up."""

    endpoint: Endpoint
    path: str
    body: Json | None
    reader: Callable[[Json, float], Any] | None
    may_act = False
    repeatable = True

    @property
    def greeting(self) -> "_ApiCall":
        body = self.body or {}
        harmless = {
            "model": body.get("model"),
            "messages": [{"role": "user", "content": "Hello"}],
            "prompt": "Hello",
            "input": "Hello",
            "max_tokens": 16,
            "max_completion_tokens": 16,
            "max_output_tokens": 16,
            "store": False,
        }
        return replace(self, body={key: harmless[key] for key in harmless if key in body})

    def outgoing(self) -> Outgoing:
        url = self.endpoint.url(self.path)
        if self.body is None:
            return Outgoing("GET", url, None)
        return Outgoing("POST", url, self.endpoint.for_its_role(json.dumps(self.body)).encode())

    def read(self, response: Response) -> Any:
        status, headers, raw, latency = response
        try:
            if status == 200 and not (payload := json.loads(raw)).get("error"):
                return self.reader(payload, latency) if self.reader else payload
        except WRONG_SHAPE:
            if self.reader is None and not raw.lstrip().startswith(b"{"):
                return {}  # a web page that answers every path
            start = self.endpoint.redact(raw[:20_000].decode(errors="replace"))[:300]
            raise Retry("bad_reply", f"The response holds no usable reply: {start!r}.") from None
        raise interpret(self.endpoint, status, headers, raw)


class Transport:
    """Create it inside the event loop that will use it."""

    def __init__(self, endpoint: Endpoint, options: ModelOptions) -> None:
        self.endpoint = endpoint
        self._retries = RETRIES if options.retries is None else options.retries
        self._timeout = options.timeout or TIMEOUT
        usual = {"Content-Type": "application/json", "User-Agent": f"evalsure/{__version__}"}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=_trust_for(endpoint)),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=with_headers(usual, endpoint.headers),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        )
        self._jitter = random.Random()
        self._stopped = asyncio.Event()
        self._stop_message = ""
        self._answers = 0
        self._lost_calls = 0
        self._last_answered: Call | None = None
        self._last_rejected: Call | None = None
        self._reached = False
        self._testing = asyncio.Lock()
        self.limit(1)

    def limit(self, concurrency: int) -> None:
        self._slots = asyncio.Semaphore(concurrency)

    async def post(self, path: str, body: Json, read: Callable[[Json, float], T]) -> T:
        """Make a call. `read` gets the response and its latency; a wrong shape is tried again."""
        value: T = await self.make(_ApiCall(self.endpoint, path, body, read))
        return value

    async def make(self, call: Call) -> Any:
        answers = self._answers
        try:
            value = await self._retrying(call, self._retries, self._timeout)
        except Closed as error:
            await self._stop_if_closed(call, error)
            raise error.to_this_prompt() from None
        except RunStopped as error:
            self._stop(str(error))
            raise
        except Retry as error:
            attempts = self._retries + 1 if call.repeatable else 1
            self._check_reached(error)
            # If others were answered meanwhile, the fault lies with this prompt.
            if answers == self._answers:
                most = DEAD_ATTEMPTS / (1 if call.may_act else attempts)
                await self._count_lost(call, error, max(DEAD_CALLS, most))
            tries = f" Tried {attempts} times." if attempts > 1 else ""
            raise CallFailed(error.code, f"{error}{tries}", own=error.own) from None
        except Rejected:
            self._last_rejected = call
            raise
        except Unusable as error:
            if not self._answers:
                await self._count_lost(call, error, DEAD_CALLS)
            raise
        except CallFailed:
            self._count_answer()
            raise
        self._count_answer()
        self._last_answered = None if call.may_act else call
        return value

    async def ask(self, path: str, body: Json | None, timeout: float) -> Json:
        """Find something out, by GET if there is no `body`. Empty if there is no such route.

        Raises `Retry` if the server kept failing, which unlike a lost call counts for nothing.
        """
        call = _ApiCall(self.endpoint, path, body, None)
        try:
            found: Json = await self._retrying(call, LOOKUP_RETRIES, timeout, hurried=True)
        except Retry:
            raise
        except (NoRoute, CallFailed):
            return {}
        return found

    async def rejected(self, error: Rejected) -> NoReturn:
        """Give up a call. If none was ever answered, the fault is probably in all of them."""
        if self._last_rejected and not self._answers:
            await self._count_lost(self._last_rejected, error, DEAD_ATTEMPTS)
        raise error

    async def close(self) -> None:
        self._stop(f"The connection to {self.endpoint.address} was closed.")
        await self._session.close()

    async def _retrying(
        self, call: Call, retries: int, timeout: float, *, hurried: bool = False
    ) -> Any:
        attempt, replaces = 0, False
        while True:
            try:
                async with self._slots:
                    self._check_running()
                    response = await self._exchange(call.outgoing(), timeout)
                value = call.read(response)
                if replaces and isinstance(value, Reply):
                    return value.model_copy(update={"after_failure": True})
                return value
            except Retry as error:
                error.own = _is_its_own(error, call)
                replaces |= error.own
                self._check_running()
                if hurried and (error.code == "timeout" or (error.wait or 0) > timeout):
                    raise  # someone is waiting for the run to start
                self._check_wait(error)
                if attempt == retries:
                    raise
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopped.wait(), self._backoff(error, attempt))
                if not call.repeatable:  # after the wait, since its conversation starts again
                    raise
            attempt += 1

    async def _exchange(self, outgoing: Outgoing, timeout: float) -> Response:
        started = time.perf_counter()
        request = self._session.request(
            outgoing.method,
            outgoing.url,
            data=outgoing.data,
            headers=outgoing.headers,
            proxy=self.endpoint.proxy,
            allow_redirects=False,
        )
        raw = bytearray()
        try:
            async with asyncio.timeout(timeout), request as response:
                self._reached = True
                while chunk := await response.content.readany():
                    raw += chunk
                    if len(raw) > LARGEST_RESPONSE:
                        message = f"The response is over {LARGEST_RESPONSE >> 20} MiB."
                        raise CallFailed("reply_too_large", message)
        except aiohttp.ConnectionTimeoutError:
            raise _Unreached("timeout", f"No connection in {CONNECT_TIMEOUT:g} s.") from None
        except TimeoutError:
            raise Retry("timeout", f"No reply in {timeout:g} s.") from None
        except aiohttp.ClientConnectorCertificateError as error:
            raise self._untrusted(error.certificate_error) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            cause = " ".join(self.endpoint.redact(_cause_of(error)).split())
            kind = _Unreached if isinstance(error, aiohttp.ClientConnectorError) else Retry
            raise kind("connection", f"The connection failed ({cause[:300]}).") from None
        latency = time.perf_counter() - started
        return Response(response.status, response.headers, bytes(raw), latency)

    def _untrusted(self, error: Exception) -> Untrusted:
        cause = self.endpoint.redact(getattr(error, "verify_message", None) or str(error))
        return Untrusted(
            f"The certificate of {self.endpoint.address} is not trusted ({cause.rstrip('.')}). If "
            "your own authority issued it, add that to the system's trust store, or on Linux name "
            "its file in SSL_CERT_FILE."
        )

    def _check_reached(self, error: Retry) -> None:
        if isinstance(error, _Unreached) and not self._reached:
            self._stop(
                f"Cannot reach {self.endpoint.address}. {error} Start the server or wait until it "
                f"is ready, or correct {self.endpoint.url_flag}."
            )
            self._check_running()

    def _backoff(self, error: Retry, attempt: int) -> float:
        if error.code == "rate_limited" and error.wait is None:
            attempt += 2  # limits are usually per minute
        backoff = min(FIRST_BACKOFF * 2.0**attempt, LONGEST_BACKOFF)
        return max(error.wait or 0, backoff / 2) + self._jitter.uniform(0, backoff / 2)

    def _check_wait(self, error: Retry) -> None:
        if error.wait is not None and error.wait > LONGEST_WAIT:
            raise RunStopped(
                f"{self.endpoint.address} asks for a wait of {error.wait:.0f} s. {error} "
                "Try again after that."
            )

    def _count_answer(self) -> None:
        self._answers += 1
        self._lost_calls = 0

    async def _count_lost(self, call: Call, error: CallFailed, most: float) -> None:
        self._lost_calls += 1
        if self._lost_calls < most:
            return
        async with self._testing:
            # A resumed run starts with all the prompts that failed before. Slow ones still stop it.
            if self._lost_calls >= most and error.code not in ("timeout", "rate_limited"):
                await self._test(call.greeting)
            if self._lost_calls >= most:
                fix = "" if isinstance(error, Unusable) else " Check the server."
                self._stop(
                    f"{self.endpoint.address}: {self._lost_calls} calls in a row got no answer. "
                    f"{error}{fix}"
                )
        self._check_running()

    async def _stop_if_closed(self, call: Call, error: Closed) -> None:
        """A bad key or URL is refused whatever the prompt, so another prompt tells them apart."""
        answers = self._answers
        async with self._testing:
            # A filter for all but one topic refuses a greeting too.
            for other in filter(None, (call.greeting, self._last_answered)):
                if answers != self._answers or not await self._test(other):
                    return
            if answers == self._answers:
                self._stop(str(error))
                raise error

    async def _test(self, call: Call) -> bool:
        """Whether it is refused too. Its reply only counts as a sign of life."""
        try:
            timeout = min(self._timeout, TEST_TIMEOUT)
            await self._retrying(call, 0, timeout)
        except (RunStopped, Retry, Rejected, Unusable) as error:
            self._check_running()
            return isinstance(error, RunStopped)
        except CallFailed:
            pass
        self._count_answer()
        return False

    def _stop(self, message: str) -> None:
        """Makes every waiting and later call raise `RunStopped`, without a request."""
        self._stop_message = self._stop_message or message
        self._stopped.set()

    def _check_running(self) -> None:
        if self._stopped.is_set():
            raise RunStopped(self._stop_message) from None


def _is_its_own(error: Retry, call: Call) -> bool:
    """A model's server fails for all prompts alike. An application may crash on what it wrote."""
    crashed = call.may_act and error.code in ("server_error", "connection")
    return (crashed or error.code == "timeout") and not isinstance(error, _Unreached)


def _trust_for(endpoint: Endpoint) -> ssl.SSLContext | bool:
    """The system's own store, which holds a company's authorities where Python's may not."""
    if not endpoint.base.startswith("https:"):
        return True
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _cause_of(error: Exception) -> str:
    """Without the host and port, which may have come from the environment."""
    if not isinstance(error, aiohttp.ClientConnectorError):
        return str(error) or type(error).__name__
    cause = error.os_error
    if isinstance(cause, ssl.SSLError):
        return f"TLS: {getattr(cause, 'reason', None) or cause}"
    said = os.strerror(cause.errno) if cause.errno and cause.errno > 0 else cause.strerror
    where = "to the proxy: " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
    return where + (said or "no address of the host answered")
