"""Finds libfusewright when it is first needed, and turns its statuses into exceptions."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from fusewright import _abi, errors

NATIVE = Path(__file__).parent / "_native"
SONAME = "libfusewright.so.0"
_REMEDY = "install the package with pip, which builds it, or set FUSEWRIGHT_LIBRARY to its path"


def _raise_error(status: _abi.Status, *_: object) -> None:
    if not status:
        return
    kind = errors.BY_CODE.get(library().fw_status_code(status), errors.Error)
    message = decode(library().fw_status_message(status))
    if kind is errors.InternalError:
        message += f" (a fault in Fusewright, at {decode(library().fw_status_origin(status))})"
    library().fw_status_free(status)
    raise kind(message)


@cache
def library() -> ctypes.CDLL:
    """Its symbols stay out of the process's scope, and it exports none of LLVM's, so Triton's LLVM is no rival."""
    own = NATIVE / "lib" / SONAME
    path = os.environ.get("FUSEWRIGHT_LIBRARY") or (str(own) if own.exists() else SONAME)
    try:
        loaded = ctypes.CDLL(path, ctypes.RTLD_LOCAL)
    except OSError as error:
        raise errors.UnavailableError(f"cannot load libfusewright ({error}); {_REMEDY}") from None
    for name, (result, *parameters) in _abi.PROTOTYPES.items():
        function = getattr(loaded, name, None)
        if function is None:
            raise errors.UnavailableError(f"{path} lacks {name}, so it is too old or is not libfusewright; {_REMEDY}")
        function.restype, function.argtypes = result, parameters
        if result is _abi.Status:
            function.errcheck = _raise_error
    return loaded


def encode(text: str | os.PathLike[str] | None) -> bytes | None:
    if text is None:
        return None
    encoded = os.fspath(text).encode(errors="surrogateescape")
    if b"\0" in encoded:
        raise errors.InvalidError(f"{text!r} holds a zero byte")
    return encoded


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def int64(number: int) -> int:
    """ctypes would wrap one that does not fit."""
    if not -(1 << 63) <= number < 1 << 63:
        raise errors.InvalidError(f"{number} does not fit in 64 bits")
    return number


def fetch_text(function: Callable[..., None], *arguments: Any) -> str:
    """Calls a function whose last parameter receives text."""
    text = ctypes.c_void_p()
    function(*arguments, ctypes.byref(text))
    try:
        return decode(ctypes.string_at(text))
    finally:
        library().fw_free(text)


class Owned:
    """An object of the library, which ctypes takes in the place of its pointer."""

    def __init__(self, release: Callable[[Any], None], create: Callable[..., None], *arguments: Any) -> None:
        self._release = release
        self._as_parameter_ = ctypes.c_void_p()
        create(*arguments, ctypes.byref(self._as_parameter_))

    def __del__(self) -> None:
        if self._as_parameter_:
            self._release(self._as_parameter_)

    def __reduce__(self) -> Any:
        raise TypeError("it holds an object of libfusewright; save the graph or the plan instead")


def library_version() -> str:
    return decode(library().fw_version())


def doctor() -> str:
    """Each outside part that Fusewright uses: its version and place, or what its absence rules out."""
    return fetch_text(library().fw_doctor, 0)
