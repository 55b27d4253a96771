"""What a compilation can be told, as in fusewright/compile.h."""

import ctypes
import os
from collections.abc import Mapping
from typing import TypedDict

from fusewright import _abi
from fusewright._library import encode, int64
from fusewright.device import Device, as_device
from fusewright.errors import InvalidError


class Options(TypedDict, total=False):
    backend: str  # "auto", "ptx", "cudnn" or "reference"
    target: str  # such as "sm_90" or "sm_80,sm_90"; by default the device's
    device: Device | str  # by default the current GPU. "cpu" means the reference, and the emulator the PTX backend.
    sizes: Mapping[str, int]  # fixes named sizes
    strict: bool
    deterministic: bool
    cache: bool  # whether the disk cache is used; true by default
    knobs: str
    tuning: str | os.PathLike[str]
    passes: str
    fusion: str
    threads: int


def check_names(options: Mapping[str, object], *others: str) -> None:
    known = [*Options.__annotations__, *others]
    if unknown := [name for name in options if name not in known]:
        raise InvalidError(f"there is no option {unknown[0]!r}; the options are {', '.join(known)}")


def to_c(options: Options) -> _abi.CompileOptions:
    check_names(options)
    device = as_device(options["device"]) if "device" in options else None
    is_emulated = device is not None and device.is_emulated
    implied_backend = "ptx" if is_emulated else "reference" if device and not device.target else None
    flags = {
        "strict": options.get("strict", False),
        "deterministic": options.get("deterministic", False),
        "no_assembly": is_emulated,
        "no_cache": not options.get("cache", True),
    }
    sizes = _abi.size_values({name: int64(value) for name, value in options.get("sizes", {}).items()})
    backend = options.get("backend", "auto")
    result = _abi.CompileOptions(
        struct_size=ctypes.sizeof(_abi.CompileOptions),
        backend=encode(implied_backend if backend == "auto" else backend),
        target=encode(options.get("target")),
        flags=sum(_abi.COMPILE_FLAGS[name] for name, is_set in flags.items() if is_set),
        sizes=sizes,
        knobs=encode(options.get("knobs")),
        tuning=encode(options.get("tuning")),
        passes=encode(options.get("passes")),
        device=device._handle._as_parameter_ if device and device.target else None,
        threads=max(options.get("threads", 0), 0),
        fusion=encode(options.get("fusion")),
    )
    result.owner = sizes
    return result
