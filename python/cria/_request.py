"""A request that the engine is running."""

import atexit
import functools
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from ._engine import Engine, check_process
from ._errors import Error, InvalidError
from ._library import CData, create, exception_of, ffi, lib
from ._options import scales_of
from ._structs import Memory

Result = TypeVar("Result")

# Not a WeakSet, which cannot be read while other threads add to it.
living: dict[int, "weakref.ref[Request[Any]]"] = {}


def request_options(memory: Memory, engine: Engine, options: Mapping[str, Any]) -> CData:
    """With what every kind of request may set."""
    struct = memory.options("cria_request_options", lib.cria_request_options_init, engine.model)
    memory.fill(struct, options, ["cache_salt", "reuse_prefix", "group"])
    if "adapters" in options:
        scales = scales_of(options["adapters"])
        if unknown := scales.keys() - engine.adapters:
            raise InvalidError(f"{min(unknown)} is not among the adapters that the model was loaded with")
        struct.adapter_scales = memory.span("float", [scales.get(path, 0) for path in engine.adapters])
    return struct


class Request(Generic[Result]):
    """A subclass says what its events and its result are. Any thread may close it, at any time."""

    def __init__(self, engine: Engine, options: CData, parser: CData = None) -> None:
        self.handles: tuple[CData, CData] | None = None
        self.event, self.error = ffi.new("cria_event **"), ffi.new("cria_error *")
        self.polling = threading.Lock()
        self.process, self.is_done = engine.process, False
        self.owner, key = engine.identity, id(self)
        living[key] = weakref.ref(self, functools.partial(living.pop, key))
        # Last, and in no variable: the traceback of a Ctrl-C must not keep a request running.
        submit, destroy = lib.cria_request_submit, lib.cria_request_destroy
        self.handles = create(submit, destroy, engine.handle, options, needs=engine.handle), parser

    def take(self, event: CData, parser: CData) -> None:
        pass

    def conclude(self, request: CData, parser: CData) -> Result:
        raise NotImplementedError

    def open_handles(self) -> tuple[CData, CData]:
        check_process(self.process)
        if (handles := self.handles) is None:
            raise Error("the request was cancelled, or its model was closed")
        return handles

    def advance(self, timeout_ms: int) -> bool:
        """Waits so long for an event, takes all that there are, and says whether there were any."""
        request, parser = self.open_handles()
        has_news = False
        with self.polling:
            while (status := lib.cria_request_poll(request, timeout_ms, self.event, self.error)) == lib.CRIA_OK:
                self.take(self.event[0], parser)
                has_news, timeout_ms = True, 0
        self.open_handles()  # A cancelled request also ends in the ordinary way.
        if status not in (lib.CRIA_DONE, lib.CRIA_TIMEOUT):
            raise exception_of(status, self.error)
        self.is_done = status == lib.CRIA_DONE
        return has_news or self.is_done

    def result(self) -> Result:
        return self.conclude(*self.open_handles())

    def close(self) -> None:
        handles, self.handles = self.handles, None
        if handles and self.process == os.getpid():
            lib.cria_request_cancel(handles[0])


def close_together(requests: Sequence[Request[Any]]) -> None:
    """Destroying one that runs waits for a step, in which the next would take its place. So all are cancelled before
    any is let go, and the newest first."""
    handles = [request.handles for request in requests]
    for request in reversed(requests):
        request.close()
    del handles


@atexit.register
def close_requests(engine: Engine | None = None) -> None:
    """Those of one engine, or all: no step may run while the process takes its libraries down."""
    requests = (reference() for reference in living.copy().values())
    close_together([request for request in requests if request and (not engine or request.owner is engine.identity)])
