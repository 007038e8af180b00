"""The C library: loading it, calling it, and giving its objects a safe lifetime."""

import logging
import os
import re
import weakref
from pathlib import Path
from typing import Any

import cffi
import numpy as np
from numpy.typing import NDArray

from ._errors import ContextFullError, Error, InvalidError, NotFoundError

CData = Any
Floats = NDArray[np.float32]
Tokens = NDArray[np.uint32]

FOLDER = Path(__file__).parent
UNLIMITED = 2**32 - 1
WHAT_FITS = UNLIMITED - 1


def declarations(header: str) -> str:
    """cffi has no preprocessor, and of what one would do only the numbers matter."""
    text = re.sub(r"(?s)/\*.*?\*/|#ifdef __cplusplus.*?#endif", "", (FOLDER / header).read_text("utf-8"))
    return re.sub(r"(?m)^#(?!define \w+ \d+ *$).*|CRIA_API ", "", text)


# Bound when it loads and not when it is built, so one wheel serves every Python. Each call releases the GIL.
ffi: Any = cffi.FFI()
ffi.cdef(declarations("cria.h") + declarations("support.h"))
lib: Any = ffi.dlopen(str(FOLDER / "libcria-python.so"), ffi.RTLD_NOW | ffi.RTLD_NODELETE)
lib.cria_python_keep_log()

logger = logging.getLogger("cria")

EXCEPTIONS: dict[int, type[Exception]] = {
    lib.CRIA_ERR_INVALID: InvalidError,
    lib.CRIA_ERR_UNSUPPORTED: InvalidError,
    lib.CRIA_ERR_LIMIT: InvalidError,
    lib.CRIA_ERR_CONTEXT_FULL: ContextFullError,
    lib.CRIA_ERR_NOT_FOUND: NotFoundError,
    lib.CRIA_ERR_NO_MEMORY: MemoryError,
}

# ---- Reading what it returns ----


def text_of(view: CData) -> str:
    return ffi.unpack(view.data, view.len).decode(errors="replace") if view.len else ""


def string_of(pointer: CData) -> str:
    return bytes(ffi.string(pointer)).decode(errors="replace") if pointer else ""


def array_of(view: CData, kind: Any) -> NDArray[Any]:
    """A copy, since the view ends with its owner."""
    return np.frombuffer(ffi.buffer(view.data, view.len * np.dtype(kind).itemsize), kind).copy()


def take_text(view: CData) -> str:
    try:
        return text_of(view)
    finally:
        lib.cria_free(view.data)


def take_tokens(view: CData) -> Tokens:
    try:
        return array_of(view, np.uint32)
    finally:
        lib.cria_free(view.data)


VERSION = string_of(lib.cria_version())

# ---- Calls ----


def exception_of(status: int, error: CData) -> Exception:
    return EXCEPTIONS.get(status, Error)(string_of(error.message))


def call(function: CData, *arguments: object) -> CData:
    """For a function whose last two parameters are its result and its error."""
    result, error = ffi.new(ffi.typeof(function).args[-2]), ffi.new("cria_error *")
    if status := function(*arguments, result, error):
        raise exception_of(status, error)
    return result[0]


def pass_on_log() -> None:
    levels = {"0": logging.DEBUG, "1": logging.INFO}
    for line in filter(None, take_text(lib.cria_python_take_log()).split("\n")):
        logger.log(levels.get(line[0], logging.WARNING), "%s", line[1:])


# ---- Lifetimes ----

# The first finaliser registers an exit hook that turns them all off. Hooks run in reverse order, so that must precede
# the package's own, which close what is still open.
weakref.finalize(ffi, int).detach()


def create(function: CData, destroy: CData, *arguments: object, needs: CData = None) -> CData:
    """Gives a handle: a pointer whose object is destroyed with the last reference to it, and before what it needs.

    Nothing is ever destroyed in another way. To close something is to drop its handle, so a thread that is still in a
    call keeps the object alive. The finaliser holds `needs` from outside any cycle, so the collector cannot reorder.
    The handle must be a cast, which the collector does not track: it would finalise what ffi.gc gives while a
    generator in the same cycle had yet to use it.
    """
    result, error = ffi.new(ffi.typeof(function).args[-2]), ffi.new("cria_error *")
    try:
        if status := function(*arguments, result, error):
            raise exception_of(status, error)
        handle = ffi.cast(ffi.typeof(result).item, result[0])
        finaliser = weakref.finalize(handle, destroy_once, os.getpid(), destroy, result, needs)
        finaliser.atexit = False  # A daemon thread may still be using it then.
        return handle
    except BaseException:  # A Ctrl-C during the call is raised as soon as that has returned the object.
        destroy_once(os.getpid(), destroy, result, needs)
        raise


def destroy_once(process: int, destroy: CData, result: CData, needs: CData) -> None:
    pointer, result[0] = result[0], ffi.NULL
    if pointer and process == os.getpid():  # After a fork, it would wait for threads that only the parent has.
        destroy(pointer)
