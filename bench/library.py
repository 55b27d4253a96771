"""The part of libfusewright's C interface that the benchmark uses, through ctypes."""

import ctypes
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.rows import Sizes

MAX_RANK = 8
ROLE_OUTPUT = 2
FORMAT_TEXT = 0
NO_CACHE = 1 << 4
WORKSPACE_ALIGNMENT = 256


class _SizeValue(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_int64))


class _SizeValues(ctypes.Structure):
    _fields_ = (("items", POINTER(_SizeValue)), ("count", c_size_t))


class _CompileOptions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("backend", c_char_p),
        ("target", c_char_p),
        ("flags", c_uint64),
        ("sizes", _SizeValues),
        ("knobs", c_char_p),
        ("tuning", c_char_p),
    )


class _TensorInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("uid", c_int64),
        ("type", c_int),
        ("role", c_int),
        ("rank", c_size_t),
        ("dims", c_int64 * MAX_RANK),
        ("strides", c_int64 * MAX_RANK),
        ("bytes", c_size_t),
        ("alignment", c_size_t),
        ("overwrites", c_char_p),
    )


class _Binding(ctypes.Structure):
    _fields_ = (("uid", c_int64), ("name", c_char_p), ("data", c_void_p))


class _Execution(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("bindings", POINTER(_Binding)),
        ("binding_count", c_size_t),
        ("sizes", _SizeValues),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        ("stream", c_void_p),
    )


_STATUS = _HANDLE = c_void_p
_OUT = POINTER(_HANDLE)
# The result's type, then the arguments'.
_SIGNATURES: Mapping[str, tuple[Any, ...]] = {
    "fw_status_message": (c_char_p, _STATUS),
    "fw_status_free": (None, _STATUS),
    "fw_free": (None, c_void_p),
    "fw_dtype_name": (c_char_p, c_int),
    "fw_device_open": (_STATUS, c_char_p, _OUT),
    "fw_device_description": (c_char_p, _HANDLE),
    "fw_device_target": (c_char_p, _HANDLE),
    "fw_graph_parse": (_STATUS, c_char_p, c_size_t, c_char_p, _OUT),
    "fw_graph_free": (None, _HANDLE),
    "fw_compile": (_STATUS, _HANDLE, POINTER(_CompileOptions), _OUT),
    "fw_tune": (_STATUS, _HANDLE, POINTER(_CompileOptions), _HANDLE, c_void_p, c_int, _OUT),
    "fw_plan_free": (None, _HANDLE),
    "fw_plan_tensor_count": (c_size_t, _HANDLE),
    "fw_plan_tensor": (_STATUS, _HANDLE, c_size_t, _SizeValues, POINTER(_TensorInfo)),
    "fw_program_load": (_STATUS, _HANDLE, _HANDLE, _OUT),
    "fw_program_free": (None, _HANDLE),
    "fw_workspace_size": (_STATUS, _HANDLE, _SizeValues, POINTER(c_size_t)),
    "fw_execute": (_STATUS, _HANDLE, POINTER(_Execution)),
}


class FusewrightError(Exception):
    pass


@dataclass(frozen=True)
class TensorInfo:
    name: str
    type: str
    is_output: bool
    dims: tuple[int, ...]
    strides: tuple[int, ...]


def _sized(structure: Any, **fields: Any) -> Any:
    return structure(struct_size=ctypes.sizeof(structure), **fields)


def _size_values(sizes: Sizes) -> _SizeValues:
    items = (_SizeValue * len(sizes))(*(_SizeValue(name.encode(), value) for name, value in sizes.items()))
    return _SizeValues(items, len(sizes))


class Library:
    """Calls release the interpreter's lock, so threads compile in parallel."""

    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path.absolute()))
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(self.functions, name)
            function.restype, function.argtypes = result, arguments

    def check(self, status: int | None) -> None:
        if status:
            message = self.functions.fw_status_message(status).decode(errors="replace")
            self.functions.fw_status_free(status)
            raise FusewrightError(message)

    def create(self, function: str, *arguments: Any) -> c_void_p:
        """Calls a function whose last argument receives a handle."""
        handle = _HANDLE()
        self.check(getattr(self.functions, function)(*arguments, byref(handle)))
        return handle


class Device:
    """Stays open until the process ends."""

    def __init__(self, library: Library, name: str) -> None:
        self.library = library
        self.handle = library.create("fw_device_open", name.encode())
        self.description: str = library.functions.fw_device_description(self.handle).decode()
        self.target: bytes | None = library.functions.fw_device_target(self.handle)


class _Owner:
    """Frees its handle when it is dropped."""

    def __init__(self, library: Library, kind: str, function: str, *arguments: Any) -> None:
        self.library = library
        self.free = getattr(library.functions, f"fw_{kind}_free")
        self.handle = _HANDLE()
        self.handle = library.create(function, *arguments)

    def __del__(self) -> None:
        if self.handle:
            self.free(self.handle)


class Graph(_Owner):
    def __init__(self, library: Library, text: str, path: Path) -> None:
        source = text.encode()
        super().__init__(library, "graph", "fw_graph_parse", source, len(source), bytes(path))


@dataclass(frozen=True)
class Job:
    """A graph with all that decides its plan."""

    device: Device
    graph: Graph
    backend: str
    sizes: Sizes
    target: str | None = None  # the device's by default
    knobs: str | None = None
    tuning: Path | None = None

    def options(self) -> Any:
        return _sized(
            _CompileOptions,
            backend=self.backend.encode(),
            target=self.target.encode() if self.target else self.device.target,
            flags=NO_CACHE,  # earlier tuning must not reach a plan that is reported as untuned
            sizes=_size_values(self.sizes),
            knobs=self.knobs.encode() if self.knobs else None,
            tuning=bytes(self.tuning) if self.tuning else None,
        )

    def tune(self) -> tuple[str, FusewrightError | None]:
        """Writes the file `tuning`. Returns the report, and the error of a candidate that the tuner found faulty."""
        library, text = self.graph.library, c_void_p()
        status = library.functions.fw_tune(
            self.graph.handle, self.options(), self.device.handle, None, FORMAT_TEXT, text
        )
        report = ctypes.string_at(text).decode() if text else ""
        library.functions.fw_free(text)
        try:
            library.check(status)
        except FusewrightError as error:
            if not report:
                raise
            return report, error
        return report, None


class Plan(_Owner):
    def __init__(self, job: Job) -> None:
        super().__init__(job.graph.library, "plan", "fw_compile", job.graph.handle, job.options())
        self.job = job

    def tensors(self, named: Sizes) -> list[TensorInfo]:
        """The inputs in order, then the outputs. `named` gives the sizes that the job did not fix."""
        count = self.library.functions.fw_plan_tensor_count(self.handle)
        return [self._tensor(position, named) for position in range(count)]

    def _tensor(self, position: int, named: Sizes) -> TensorInfo:
        info = _sized(_TensorInfo)
        self.library.check(self.library.functions.fw_plan_tensor(self.handle, position, _size_values(named), info))
        type_name = self.library.functions.fw_dtype_name(info.type).decode()
        dims, strides = tuple(info.dims[: info.rank]), tuple(info.strides[: info.rank])
        return TensorInfo(info.name.decode(), type_name, info.role == ROLE_OUTPUT, dims, strides)


class Program(_Owner):
    def __init__(self, plan: Plan, named: Sizes) -> None:
        super().__init__(plan.library, "program", "fw_program_load", plan.handle, plan.job.device.handle)
        self.sizes = _size_values(named)
        size = c_size_t()
        self.library.check(self.library.functions.fw_workspace_size(self.handle, self.sizes, size))
        self.workspace_size = size.value

    def execute(self, addresses: Mapping[str, int], workspace: int, stream: int | None) -> None:
        bindings = (_Binding * len(addresses))(*(_Binding(0, name.encode(), data) for name, data in addresses.items()))
        execution = _sized(
            _Execution,
            bindings=bindings,
            binding_count=len(bindings),
            sizes=self.sizes,
            workspace=workspace,
            workspace_size=self.workspace_size,
            stream=stream,
        )
        self.library.check(self.library.functions.fw_execute(self.handle, execution))
