"""Waiting for requests, on a thread or in an event loop. Whatever ends a wait early cancels them."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Generic

from ._errors import Error
from ._generation import Generation
from ._library import pass_on_log
from ._reply import Delta, Reply
from ._request import Request, Result, close_together

LONGEST_WAIT_MS = 50  # Python sees a Ctrl-C only between calls.


def wait_for_news(request: Request[Any]) -> None:
    while not request.advance(LONGEST_WAIT_MS):
        pass


async def await_news(request: Request[Any]) -> None:
    """A thread for each waiting task would not scale. The pauses are a small part of the time that has passed."""
    begin = time.monotonic()
    await asyncio.sleep(0)
    while not request.advance(0):
        await asyncio.sleep(min(0.002 + (time.monotonic() - begin) / 8, LONGEST_WAIT_MS / 1000))


class Batch(Generic[Result]):
    """A request for each item. Only `window` of them are submitted at a time, so a list may be of any length."""

    def __init__(self, items: Sequence[Any], start: Callable[[Any], Request[Result]], window: int) -> None:
        self.items, self.start, self.window = items, start, window
        self.flying: deque[Request[Result]] = deque()
        self.results: list[Result] = []
        self.is_closed = False

    def submit(self) -> None:
        first = len(self.results) + len(self.flying)
        for index in range(first, min(len(self.results) + self.window, len(self.items))):
            try:
                self.flying.append(self.start(self.items[index]))
            except (Error, TypeError) as error:
                if len(self.items) > 1:
                    error.args = (f"item {index}: {error}",)
                raise
            if self.is_closed:  # By a task that was cancelled meanwhile.
                return self.close()

    def collect(self) -> None:
        self.results.append(self.flying[0].result())
        self.flying.popleft().close()

    def close(self) -> None:
        self.is_closed = True
        close_together(self.flying.copy())
        pass_on_log()

    def run(self) -> list[Result]:
        try:
            while len(self.results) < len(self.items):
                self.submit()
                while not self.flying[0].is_done:
                    wait_for_news(self.flying[0])
                self.collect()
            return self.results
        finally:
            self.close()

    async def run_in_loop(self) -> list[Result]:
        try:
            while len(self.results) < len(self.items):
                if len(self.results) + len(self.flying) < len(self.items):
                    await asyncio.to_thread(self.submit)  # Pictures and schemas take a while.
                while not self.flying[0].is_done:
                    await await_news(self.flying[0])
                self.collect()
            return self.results
        finally:
            self.close()


class Stream:
    """A reply as it is made, for `for` or `async for`. Leaving the loop cancels the rest."""

    def __init__(self, generation: Generation) -> None:
        self._generation = generation
        self._deltas = generation.deltas = deque()
        self._reply: Reply | None = None

    def _goes_on(self) -> bool:
        if self._reply is None and self._generation.is_done:
            self._reply = self._generation.result()
        return self._reply is None

    def __iter__(self) -> Iterator[Delta]:
        try:
            while self._goes_on():
                wait_for_news(self._generation)
                while self._deltas:
                    yield self._deltas.popleft()
        finally:
            self.close()

    async def __aiter__(self) -> AsyncIterator[Delta]:
        try:
            while self._goes_on():
                await await_news(self._generation)
                while self._deltas:
                    yield self._deltas.popleft()
        finally:
            self.close()

    @property
    def reply(self) -> Reply:
        """The whole of it, with its tool calls, once the loop has ended."""
        if self._reply is None:
            raise Error("the stream has not been read to its end")
        return self._reply

    def close(self) -> None:
        """Cancels the rest, from any thread."""
        self._generation.close()
        pass_on_log()
