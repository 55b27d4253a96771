"""Reading what a DLPack capsule says. The capsule is never consumed, so it keeps the memory alive and frees itself."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p, py_object
from typing import Any

from fusewright.errors import InvalidError
from fusewright.tensor import DType
from fusewright.views import Layout, View, row_major_strides

_LEGACY_DEFAULT_STREAM = 1
_READ_ONLY = 1
_HOST_DEVICES = (1, 3)  # ordinary and pinned
_CUDA_DEVICES = (2, 13)  # ordinary and managed

# By code, bits and lanes. Pairs of four-bit floats count as bytes.
_TYPES: dict[tuple[int, int, int], DType] = {
    (0, 8, 1): "i8",
    (0, 16, 1): "i16",
    (0, 32, 1): "i32",
    (0, 64, 1): "i64",
    (1, 8, 1): "u8",
    (2, 16, 1): "f16",
    (2, 32, 1): "f32",
    (2, 64, 1): "f64",
    (4, 16, 1): "bf16",
    (6, 8, 1): "bool",
    (10, 8, 1): "f8e4m3",
    (12, 8, 1): "f8e5m2",
    (14, 8, 1): "f8e8m0",
    (17, 4, 2): "u8",
}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("dims", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def device_of(array: Any) -> str:
    kind, number = array.__dlpack_device__()
    if kind in _HOST_DEVICES:
        return "cpu"
    if kind in _CUDA_DEVICES:
        return f"cuda:{number}"
    raise InvalidError(f"an array is on a device of DLPack's kind {int(kind)}, which is neither the CPU nor CUDA's")


def view_of(array: Any, stream: int) -> View:
    """The producer makes `stream` wait until the array is ready."""
    device = device_of(array)
    order = {} if device == "cpu" else {"stream": stream or _LEGACY_DEFAULT_STREAM}
    try:
        capsule = array.__dlpack__(max_version=(1, 1), **order)
    except TypeError:  # a producer from before version 1
        capsule = array.__dlpack__(**order)
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    versioned = _Versioned.from_address(address) if name == b"dltensor_versioned" else None
    tensor = versioned.tensor if versioned else _Tensor.from_address(address)
    dtype = _TYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise InvalidError(f"Fusewright has no type for DLPack's code {tensor.code} with {tensor.bits} bits")
    shape = tuple(tensor.dims[: tensor.rank])
    strides = tuple(tensor.strides[: tensor.rank]) if tensor.strides else row_major_strides(shape)
    is_read_only = bool(versioned and versioned.flags & _READ_ONLY)
    return View(Layout(dtype, shape, strides), (tensor.data or 0) + tensor.byte_offset, device, is_read_only, capsule)
