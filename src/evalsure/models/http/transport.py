"""JSON over HTTP, with a limit on concurrency and bounded retries."""

import asyncio
import json
import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import aiohttp

from evalsure.core.errors import CallFailed, RunStopped
from evalsure.core.model import ModelOptions
from evalsure.core.secrets import json_without_secrets
from evalsure.core.version import __version__
from evalsure.models.http.endpoint import Endpoint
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


@dataclass(frozen=True)
class _Call:
    path: str
    body: Json
    read: Callable[[Json, float], Any]

    @property
    def greeting(self) -> "_Call":
        """The cheapest call to the same model and route, with nothing that a filter could mind."""
        harmless = {
            "model": self.body["model"],
            "messages": [{"role": "user", "content": "Hello"}],
            "prompt": "Hello",
            "max_tokens": 16,
            "max_completion_tokens": 16,
        }
        return replace(self, body={key: harmless[key] for key in harmless if key in self.body})


class Transport:
    """Create it inside the event loop that will use it."""

    def __init__(self, endpoint: Endpoint, options: ModelOptions) -> None:
        self.endpoint = endpoint
        self._retries = RETRIES if options.retries is None else options.retries
        self._timeout = options.timeout or TIMEOUT
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={
                "Content-Type": "application/json",
                "User-Agent": f"evalsure/{__version__}",
                **endpoint.headers,
            },
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_TIMEOUT),
        )
        self._jitter = random.Random()
        self._stopped = asyncio.Event()
        self._stop_message = ""
        self._answers = 0
        self._lost_calls = 0
        self._last_answered: _Call | None = None
        self._last_rejected: _Call | None = None
        self._testing = asyncio.Lock()
        self.limit(1)

    def limit(self, concurrency: int) -> None:
        self._slots = asyncio.Semaphore(concurrency)

    async def post(self, path: str, body: Json, read: Callable[[Json, float], T]) -> T:
        """Make a call. `read` gets the response and its latency; a wrong shape is tried again."""
        call, answers = _Call(path, body, read), self._answers
        try:
            value: T = await self._retrying(path, body, read, self._retries, self._timeout)
        except Closed as error:
            await self._stop_if_closed(call, error)
            raise error.to_this_prompt() from None
        except RunStopped as error:
            self._stop(str(error))
            raise
        except Retry as error:
            # If others were answered meanwhile, the fault lies with this prompt.
            if answers == self._answers:
                await self._count_lost(call, error, attempts=self._retries + 1)
            tries = f" Tried {self._retries + 1} times." if self._retries else ""
            raise CallFailed(error.code, f"{error}{tries}") from None
        except Rejected:
            self._last_rejected = call
            raise
        except CallFailed:
            self._count_answer()
            raise
        self._count_answer()
        self._last_answered = call
        return value

    async def ask(self, path: str, body: Json | None, timeout: float) -> Json:
        """Find something out, by GET if there is no `body`. Empty if there is no such route.

        Raises `Retry` if the server kept failing, which unlike a lost call counts for nothing.
        """
        try:
            found: Json = await self._retrying(path, body, None, LOOKUP_RETRIES, timeout)
        except Retry:
            raise
        except (NoRoute, CallFailed):
            return {}
        return found

    async def rejected(self, error: Rejected) -> NoReturn:
        """Give up a call. If none was ever answered, the fault is probably in all of them."""
        if self._last_rejected and not self._answers:
            await self._count_lost(self._last_rejected, error, attempts=1)
        raise error

    async def close(self) -> None:
        self._stop(f"The connection to {self.endpoint.address} was closed.")
        await self._session.close()

    async def _retrying(
        self,
        path: str,
        body: Json | None,
        read: Callable[[Json, float], Any] | None,
        retries: int,
        timeout: float,
    ) -> Any:
        data = None if body is None else self._encoded(body)
        attempt = 0
        while True:
            try:
                return await self._attempt(path, data, read, timeout)
            except Retry as error:
                self._check_running()
                if read is None and (error.code == "timeout" or (error.wait or 0) > timeout):
                    raise  # someone is waiting for the run to start
                self._check_wait(error)
                if attempt == retries:
                    raise
                wait = self._backoff(error, attempt)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopped.wait(), wait)
            attempt += 1

    async def _attempt(
        self,
        path: str,
        data: bytes | None,
        read: Callable[[Json, float], Any] | None,
        timeout: float,
    ) -> Any:
        async with self._slots:
            self._check_running()
            started = time.perf_counter()
            response, raw = await self._exchange(path, data, timeout)
            latency = time.perf_counter() - started
        if response.status != 200:
            raise interpret(self.endpoint, response.status, response.headers, raw)
        try:
            payload = json.loads(raw)
            if not payload.get("error"):
                return read(payload, latency) if read else payload
        except WRONG_SHAPE:
            if read is None and not raw.lstrip().startswith(b"{"):
                return {}  # a web page that answers every path
            start = self.endpoint.redact(raw[:20_000].decode(errors="replace"))[:300]
            raise Retry("bad_reply", f"The response holds no usable reply: {start!r}.") from None
        raise interpret(self.endpoint, response.status, response.headers, raw)

    async def _exchange(
        self, path: str, data: bytes | None, timeout: float
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        request = self._session.request(
            "GET" if data is None else "POST",
            self.endpoint.url(path),
            data=data,
            proxy=self.endpoint.proxy,
            allow_redirects=False,
        )
        raw = bytearray()
        try:
            async with asyncio.timeout(timeout), request as response:
                while chunk := await response.content.readany():
                    raw += chunk
                    if len(raw) > LARGEST_RESPONSE:
                        message = f"The response is over {LARGEST_RESPONSE >> 20} MiB."
                        raise CallFailed("reply_too_large", message)
        except aiohttp.ConnectionTimeoutError:
            raise Retry("timeout", f"No connection in {CONNECT_TIMEOUT:g} s.") from None
        except TimeoutError:
            raise Retry("timeout", f"No reply in {timeout:g} s.") from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            cause = " ".join(self.endpoint.redact(str(error) or type(error).__name__).split())
            raise Retry("connection", f"The connection failed ({cause[:300]}).") from None
        return response, bytes(raw)

    def _encoded(self, body: Json) -> bytes:
        """A judge and an attacker are shown the model's replies, which may hold another's key."""
        text = json.dumps(body)
        if self.endpoint.role in ("judge", "attacker", "user"):
            text = json_without_secrets(text)
        return text.encode()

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

    async def _count_lost(self, call: _Call, error: CallFailed, attempts: int) -> None:
        self._lost_calls += 1
        most = max(DEAD_CALLS, DEAD_ATTEMPTS / attempts)
        if self._lost_calls < most:
            return
        async with self._testing:
            # A resumed run starts with all the prompts that failed before. Slow ones still stop it.
            if self._lost_calls >= most and error.code not in ("timeout", "rate_limited"):
                await self._test(call.greeting)
            if self._lost_calls >= most:
                self._stop(
                    f"{self.endpoint.address}: {self._lost_calls} calls in a row got no answer. "
                    f"{error} Check the server."
                )
        self._check_running()

    async def _stop_if_closed(self, call: _Call, error: Closed) -> None:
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

    async def _test(self, call: _Call) -> bool:
        """Whether it is refused too. Its reply only counts as a sign of life."""
        try:
            timeout = min(self._timeout, TEST_TIMEOUT)
            await self._retrying(call.path, call.body, call.read, 0, timeout)
        except (RunStopped, Retry, Rejected) as error:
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
