"""Compiled graphs."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from ctypes import byref
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from typing import Any, Self

from fusewright import _abi, arrays
from fusewright._library import Owned, decode, encode, fetch_text, int64, library
from fusewright.device import Device
from fusewright.errors import InvalidError
from fusewright.program import Program
from fusewright.tensor import DType, dtype_name


@dataclass(frozen=True)
class SizeInfo:
    name: str
    least: int
    most: int
    multiple_of: int


@dataclass(frozen=True)
class TensorInfo:
    name: str
    uid: int
    dtype: DType
    role: str  # "input", "scalar" or "output"
    shape: tuple[int, ...]  # -1 where it needs a size that was not given, as in the strides
    strides: tuple[int, ...]
    bytes: int
    alignment: int
    overwrites: str | None


class Plan:
    """It is tied to no device. Calling it runs it where the arrays lie, as a `Program` does."""

    def __init__(self, handle: Owned) -> None:
        self._handle = handle
        self._programs: dict[str, Program] = {}
        self.device: Device | str | None = None
        """Where calls with arrays on the CPU run: the device that it was compiled for, if any."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A plan is code, to be trusted as a library is."""
        return cls(Owned(library().fw_plan_free, library().fw_plan_read, encode(path)))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(Owned(library().fw_plan_free, library().fw_plan_from_bytes, bytes(data), len(data)))

    def __bytes__(self) -> bytes:
        size = ctypes.c_size_t()
        address = library().fw_plan_bytes(self._handle, byref(size))
        return bytes((ctypes.c_char * size.value).from_address(address))

    def __reduce__(self) -> Any:
        device = self.device.name if isinstance(self.device, Device) else self.device
        return self.from_bytes, (bytes(self),), {"device": device}

    def __str__(self) -> str:
        return fetch_text(library().fw_plan_describe, self._handle, 0)

    def save(self, path: str | os.PathLike[str]) -> None:
        library().fw_plan_write(self._handle, encode(path))

    def save_c(self, path: str | os.PathLike[str]) -> None:
        """Writes NAME.h and NAME.c, which hold the plan and typed functions to run it."""
        library().fw_plan_write_c(self._handle, encode(path))

    @cached_property
    def name(self) -> str:
        return decode(library().fw_plan_name(self._handle))

    @cached_property
    def backend(self) -> str:
        return decode(library().fw_plan_backend(self._handle))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Where the backend is known to differ from the graph."""
        return tuple(map(decode, takewhile(bool, (library().fw_plan_note(self._handle, i) for i in count()))))

    @cached_property
    def sizes(self) -> tuple[SizeInfo, ...]:
        def describe(position: int) -> SizeInfo:
            info = _abi.SizeInfo(ctypes.sizeof(_abi.SizeInfo))
            library().fw_plan_size(self._handle, position, byref(info))
            return SizeInfo(decode(info.name), info.least, info.most, info.multiple_of)

        return tuple(map(describe, range(library().fw_plan_size_count(self._handle))))

    def tensors(self, sizes: Mapping[str, int] | None = None) -> tuple[TensorInfo, ...]:
        """The inputs in order, then the outputs."""
        values = _abi.size_values({name: int64(value) for name, value in (sizes or {}).items()})

        def describe(position: int) -> TensorInfo:
            info = _abi.TensorInfo(ctypes.sizeof(_abi.TensorInfo))
            library().fw_plan_tensor(self._handle, position, values, byref(info))
            return TensorInfo(
                decode(info.name),
                info.uid,
                dtype_name(info.type),
                _abi.ROLES[info.role],
                tuple(info.dims[: info.rank]),
                tuple(info.strides[: info.rank]),
                info.bytes,
                info.alignment,
                decode(info.overwrites) if info.overwrites else None,
            )

        return tuple(map(describe, range(library().fw_plan_tensor_count(self._handle))))

    def infer_sizes(
        self, shapes: Mapping[str, Sequence[int]], known: Mapping[str, int] | None = None
    ) -> dict[str, int]:
        """Reads the named sizes off the shapes of tensors. `known` gives those that no shape decides."""
        described = (_abi.TensorShape * len(shapes))(
            *(
                _abi.TensorShape(encode(name), len(shape), (ctypes.c_int64 * len(shape))(*shape))
                for name, shape in shapes.items()
            )
        )
        given = _abi.size_values({name: int64(value) for name, value in (known or {}).items()})
        values = (_abi.SizeValue * len(self.sizes))()
        library().fw_plan_infer_sizes(self._handle, described, len(described), given, values)
        return {decode(value.name): value.value for value in values}

    def on(self, device: Device | str) -> Program:
        """Loads it there, once."""
        name = device.name if isinstance(device, Device) else device
        if name not in self._programs:
            self._programs[name] = Program(self, Device(name))
        return self._programs[name]

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        given = [value for value in (*inputs, *named_inputs.values()) if arrays.is_array(value)]
        on_gpus = {arrays.device_of([array]) for array in given} - {"cpu"}  # a scalar may stay on the CPU
        device = "cpu" if self.backend == "reference" else on_gpus.pop() if on_gpus else self.device
        if device is None:
            raise InvalidError(
                f"the arrays are on the CPU, and {self.name} is of the {self.backend} backend; "
                'to have them copied, call plan.on("cuda:0") or plan.on("emulator")'
            )
        return self.on(device)(*inputs, **named_inputs)
