"""What Fusewright needs to know of an array, whichever framework holds it."""

import math
import numbers
import struct
from collections.abc import Sequence
from ctypes import addressof, create_string_buffer
from typing import Any, NamedTuple

from fusewright.errors import InvalidError
from fusewright.tensor import DType

_PACKINGS = {"f64": "d", "f32": "f", "f16": "e", "i64": "q", "i32": "i", "i16": "h", "i8": "b", "u8": "B", "bool": "?"}


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Layout(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements

    def has_strides(self, strides: Sequence[int]) -> bool:
        """Those of unit axes, and of an empty array, mean nothing."""
        pairs = zip(self.shape, self.strides, strides, strict=True)
        return 0 in self.shape or all(dim == 1 or own == other for dim, own, other in pairs)

    @property
    def is_row_major(self) -> bool:
        return self.has_strides(row_major_strides(self.shape))

    @property
    def span(self) -> int:
        """The elements from its first to its last."""
        return (
            0 if 0 in self.shape else 1 + sum((dim - 1) * by for dim, by in zip(self.shape, self.strides, strict=True))
        )


class View(NamedTuple):
    layout: Layout
    address: int
    device: str  # "cpu" or "cuda:N"
    is_read_only: bool
    owner: object


def _pack(dtype: DType, value: Any) -> bytes:
    if dtype != "bf16":
        return struct.pack(_PACKINGS[dtype], value)
    bits: int = struct.unpack("I", struct.pack("f", math.nan if math.isnan(value) else value))[0]
    return struct.pack("H", (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


def scalar_view(name: str, dtype: DType, value: Any) -> View:
    if not isinstance(value, numbers.Real) and getattr(value, "shape", None) == ():
        value = value.item()
    try:
        memory = create_string_buffer(_pack(dtype, value), 16)
    except (KeyError, OverflowError, TypeError, struct.error):
        raise InvalidError(f"{name} is a scalar of {dtype}, which cannot be made of {value!r}") from None
    return View(Layout(dtype, (), ()), addressof(memory), "cpu", True, memory)
