"""The handles that a graph gives out while it is built."""

from __future__ import annotations

import ctypes
import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias, cast, get_args

from fusewright import _abi
from fusewright._library import decode, library
from fusewright.errors import InvalidError

if TYPE_CHECKING:
    from fusewright.graph import Graph

DType: TypeAlias = Literal[
    "f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2", "f8e8m0", "f4e2m1", "i64", "i32", "i16", "i8", "u8", "i4", "bool"
]


def dtype_code(dtype: DType) -> int:
    if dtype not in get_args(DType):
        raise InvalidError(f"{dtype!r} is no type; the types are {', '.join(get_args(DType))}")
    return int(library().fw_dtype_from_name(dtype.encode()))


def dtype_name(code: int) -> DType:
    return cast(DType, decode(library().fw_dtype_name(code)))


def dim_code(graph: Graph, dim: Dim) -> int:
    if isinstance(dim, Size):
        if dim.graph is not graph:
            raise InvalidError("a size belongs to another graph")
        return dim.code
    if not _abi.LEAST_NUMBER <= operator.index(dim) < 1 << 63:
        raise InvalidError(f"{dim} is too large for a size")
    return operator.index(dim)


def dim_of(graph: Graph, code: int) -> Dim:
    return code if code >= _abi.LEAST_NUMBER else Size(graph, code)


def items_of(items: _abi.List, kind: Any) -> list[int]:
    return list(ctypes.cast(items.items, ctypes.POINTER(kind))[: items.count])


@dataclass(frozen=True)
class Size:
    """An expression of named sizes. Equal expressions compare equal, and one that is constant is an `int` instead."""

    graph: Graph
    code: int

    @property
    def least(self) -> int:
        return int(library().fw_dim_least(self.graph._handle, self.code))

    @property
    def most(self) -> int:
        return int(library().fw_dim_most(self.graph._handle, self.code))

    def _combine(self, name: str, a: Dim, b: Dim) -> Dim:
        if isinstance(a, Tensor) or isinstance(b, Tensor):
            return NotImplemented
        graph = self.graph
        code = getattr(library(), f"fw_dim_{name}")(graph._handle, dim_code(graph, a), dim_code(graph, b))
        library().fw_graph_status(graph._handle)
        return dim_of(graph, code)

    def __add__(self, other: Dim) -> Dim:
        return self._combine("add", self, other)

    def __sub__(self, other: Dim) -> Dim:
        return self._combine("sub", self, other)

    def __rsub__(self, other: Dim) -> Dim:
        return self._combine("sub", other, self)

    def __mul__(self, other: Dim) -> Dim:
        return self._combine("mul", self, other)

    def __floordiv__(self, other: Dim) -> Dim:
        return self._combine("div", self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return self._combine("div", other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __neg__(self) -> Dim:
        return 0 - self

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"Size({self.least}..{self.most})"


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Its operators add the ops that PyTorch's would run."""

    graph: Graph
    _scope: int  # the address of the graph, or of the region that holds it
    _id: int

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators here

    @property
    def name(self) -> str | None:
        name = library().fw_tensor_name(self._scope, self._id)
        return decode(name) if name else None

    @property
    def dtype(self) -> DType:
        return dtype_name(library().fw_tensor_type(self._scope, self._id))

    @property
    def shape(self) -> tuple[Dim, ...]:
        codes = items_of(library().fw_tensor_dims(self._scope, self._id), ctypes.c_int64)
        return tuple(dim_of(self.graph, code) for code in codes)

    @property
    def ndim(self) -> int:
        return int(library().fw_tensor_dims(self._scope, self._id).count)

    @property
    def mT(self) -> Tensor:  # noqa: N802 - the array API's name
        return self.graph.transpose(self)

    def astype(self, dtype: DType) -> Tensor:
        return self if dtype == self.dtype else self.graph.cast(self, dtype=dtype)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    def __bool__(self) -> NoReturn:
        raise InvalidError("a tensor has no value while its graph is built; choose with `select`")

    def __hash__(self) -> int:
        return hash((self._scope, self._id))

    def __eq__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return self.graph.eq(self, other)

    def __ne__(self, other: Operand) -> Tensor:  # type: ignore[override]
        return self.graph.ne(self, other)

    def __neg__(self) -> Tensor:
        return self.graph.neg(self)

    def __abs__(self) -> Tensor:
        return self.graph.abs(self)

    def __invert__(self) -> Tensor:
        return self.graph.logical_not(self) if self.dtype == "bool" else self.graph.bitwise_not(self)

    def __lt__(self, other: Operand) -> Tensor:
        return self.graph.lt(self, other)

    def __le__(self, other: Operand) -> Tensor:
        return self.graph.le(self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.graph.gt(self, other)

    def __ge__(self, other: Operand) -> Tensor:
        return self.graph.ge(self, other)

    def __matmul__(self, other: Operand) -> Tensor:
        return self.graph.matmul(self, other)

    def __add__(self, other: Operand) -> Tensor:
        return self.graph.add(self, other)

    def __mul__(self, other: Operand) -> Tensor:
        return self.graph.mul(self, other)

    def __and__(self, other: Operand) -> Tensor:
        return self.graph.bitwise_and(self, other)

    def __or__(self, other: Operand) -> Tensor:
        return self.graph.bitwise_or(self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return self.graph.bitwise_xor(self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.graph.sub(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return self.graph.sub(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.graph.div(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.graph.div(other, self)

    def __floordiv__(self, other: Operand) -> Tensor:
        return self.graph.floor_div(self, other)

    def __rfloordiv__(self, other: Operand) -> Tensor:
        return self.graph.floor_div(other, self)

    def __mod__(self, other: Operand) -> Tensor:
        return self.graph.remainder(self, other)

    def __rmod__(self, other: Operand) -> Tensor:
        return self.graph.remainder(other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return self.graph.pow(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return self.graph.pow(other, self)

    __radd__ = __add__
    __rmul__ = __mul__
    __rand__ = __and__
    __ror__ = __or__
    __rxor__ = __xor__


Dim: TypeAlias = int | Size
Operand: TypeAlias = Tensor | Size | float | bool
