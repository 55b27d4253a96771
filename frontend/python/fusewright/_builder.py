"""Adding nodes. The generated methods of ops.py all end here."""

from __future__ import annotations

import ctypes
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from fusewright import _abi, arrays
from fusewright._library import Owned, encode, int64, library
from fusewright.errors import InvalidError
from fusewright.tensor import Dim, DType, Operand, Size, Tensor, dim_code, dtype_code, items_of

if TYPE_CHECKING:
    from fusewright.graph import Graph

Region: TypeAlias = Callable[..., Operand | Sequence[Tensor]]
DTypes: TypeAlias = DType | Sequence[DType | None] | None
Data: TypeAlias = Any  # a number, a list of numbers, or a row-major array on the CPU

_PACKAGE = str(Path(__file__).parent)


def _caller() -> tuple[str, int]:
    frame: FrameType = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _data(values: Data) -> tuple[DType, int, int, object]:
    """The type, the count and the address of the elements, and what holds them."""
    if arrays.is_array(values):
        view = arrays.view_of(values)
        if view.device != "cpu" or not view.layout.is_row_major:
            raise InvalidError("the values of a constant must lie on the CPU, in row-major order")
        return view.layout.dtype, math.prod(view.layout.shape), view.address, view
    items = list(values) if isinstance(values, Iterable) else [values]
    packed: ctypes.Array[Any]
    if all(isinstance(item, bool) for item in items):
        packed = (ctypes.c_bool * len(items))(*items)
        return "bool", len(items), ctypes.addressof(packed), packed
    if all(isinstance(item, numbers.Integral) for item in items):
        packed = (ctypes.c_int64 * len(items))(*map(int64, items))
        return "i64", len(items), ctypes.addressof(packed), packed
    packed = (ctypes.c_double * len(items))(*items)
    return "f64", len(items), ctypes.addressof(packed), packed


class Builder:
    def __init__(self, handle: Owned) -> None:
        self._handle = handle
        self._scopes = [handle._as_parameter_.value or 0]  # the graph, then the regions that are being built
        self.location: tuple[str, int] | None = None
        """The file and line that errors name. By default it is the caller's."""

    @property
    def _graph(self) -> Graph:
        return cast("Graph", self)

    def _locate(self) -> None:
        file, line = self.location or _caller()
        library().fw_set_location(self._scopes[-1], encode(file), line, 1)

    def _tensors(self, identities: Iterable[int]) -> tuple[Tensor, ...]:
        library().fw_graph_status(self._handle)
        return tuple(Tensor(self._graph, self._scopes[-1], identity) for identity in identities)

    def _dims(self, dims: Iterable[Dim]) -> _abi.List:
        codes = [dim_code(self._graph, dim) for dim in dims]
        return _abi.list_of((ctypes.c_int64 * len(codes))(*codes))

    def _identity(self, operand: Operand | None) -> int:
        """Of the operand in the innermost scope."""
        if operand is None:
            return 0
        if isinstance(operand, Size):
            operand = self._graph.size_value(size=operand)
        if isinstance(operand, Tensor):
            if operand.graph is not self._graph or operand._scope not in self._scopes:
                raise InvalidError("a tensor belongs to another graph, or to a region that has ended")
            identity = operand._id
            for region in self._scopes[self._scopes.index(operand._scope) + 1 :]:
                identity = library().fw_capture(region, identity)
            return identity
        if isinstance(operand, bool):
            return int(library().fw_boolean(self._scopes[-1], operand))
        if isinstance(operand, numbers.Integral):
            return int(library().fw_integer(self._scopes[-1], int64(int(operand))))
        if isinstance(operand, numbers.Real):
            return int(library().fw_real(self._scopes[-1], float(operand)))
        raise InvalidError(f"an operand is a {type(operand).__name__}, and neither a number nor a tensor of the graph")

    def _identities(self, operands: Iterable[Operand | None]) -> _abi.List:
        identities = [self._identity(operand) for operand in operands]
        return _abi.list_of((_abi.Handle * len(identities))(*identities))

    def _attribute(self, name: str, kind: str, value: Any, held: list[object]) -> _abi.Attr:
        attr = _abi.Attr(name.encode(), _abi.ATTR_KINDS[kind])
        if kind == "int":
            attr.value.integer = dim_code(self._graph, value)
        elif kind == "ints":
            dims = self._dims(value)
            attr.value.pointer, attr.count = dims.items, dims.count
            held.append(dims)
        elif kind == "data":
            dtype, attr.count, attr.value.pointer, owner = _data(value)
            attr.data_type = dtype_code(dtype)
            held.append(owner)
        else:
            setattr(attr.value, kind, encode(value) if kind == "text" else value)
        held.append(attr)
        return attr

    def _build_region(self, node: int, name: str, build: Region) -> None:
        region = library().fw_add_region(self._scopes[-1], node, name.encode())
        library().fw_graph_status(self._handle)
        self._scopes.append(region)
        try:
            yielded = build(*self._tensors(items_of(library().fw_graph_inputs(region), _abi.Handle)))
            for value in yielded if isinstance(yielded, Sequence) else [yielded]:
                library().fw_output(region, self._identity(value), None)
        finally:
            self._scopes.pop()

    def _apply(
        self,
        op: str,
        operands: Sequence[Operand | None],
        attributes: Mapping[str, tuple[str, Any]],
        dtype: DTypes,
        results: int | None = None,
    ) -> tuple[Tensor, ...]:
        """Each attribute comes with its kind, and None leaves one out."""
        if results is not None and results < 1:
            raise InvalidError(f"{op}: `results` must be at least 1")
        given = {name: entry for name, entry in attributes.items() if entry[1] is not None}
        held: list[object] = []
        attrs = [self._attribute(name, kind, value, held) for name, (kind, value) in given.items() if kind != "region"]
        written = [dtype] if dtype is None or isinstance(dtype, str) else dtype
        codes = [each and dtype_code(each) for each in written]
        inputs, scope = self._identities(operands), self._scopes[-1]
        self._locate()
        node = library().fw_begin_node(
            scope, library().fw_op_from_name(op.encode()), inputs, _abi.list_of((_abi.Attr * len(attrs))(*attrs))
        )
        for name, (kind, value) in given.items():
            if kind == "region":
                self._build_region(node, name, value)
        identities = items_of(library().fw_finish_node(scope, node, results or 0), _abi.Handle)
        for identity, code in zip(identities, codes, strict=False):
            if code:
                library().fw_as(scope, identity, code)
        tensors = self._tensors(identities)
        if len(codes) > len(tensors):
            raise InvalidError(f"{op}: {len(codes)} types are given for {len(tensors)} of its results")
        return tensors
