"""The frameworks whose arrays plans run on. Only one that has made an array is ever imported."""

import importlib
import sys
from collections.abc import Iterable
from typing import Any

from fusewright import dlpack
from fusewright.errors import InvalidError, UnavailableError
from fusewright.tensor import DType
from fusewright.views import Layout, View

# As PyTorch, NumPy with ml_dtypes, CuPy and JAX all spell them.
TYPE_NAMES: dict[DType, str] = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "i64": "int64",
    "i32": "int32",
    "i16": "int16",
    "i8": "int8",
    "u8": "uint8",
    "bool": "bool",
}
_TYPES_BY_NAME: dict[str, DType] = {name: dtype for dtype, name in TYPE_NAMES.items()} | {"float4_e2m1fn_x2": "u8"}


def has_dtype(framework_type: object) -> bool:
    return str(framework_type).removeprefix("torch.") in _TYPES_BY_NAME


def dtype_of(framework_type: object) -> DType:
    if not has_dtype(framework_type):
        raise InvalidError(f"Fusewright has no type for {framework_type}")
    return _TYPES_BY_NAME[str(framework_type).removeprefix("torch.")]


def import_part(module: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise UnavailableError(f"{purpose} needs the package {package}; install it with pip") from None


class Framework:
    """Any producer of DLPack. If it follows the array API, as JAX does, it can be given outputs too."""

    has_streams = False  # if not, a run waits for its end

    def __init__(self, example: Any = None) -> None:
        self.example = example

    def view(self, array: Any, stream: int) -> View:
        return dlpack.view_of(array, stream)

    def stream(self, device: str) -> int:
        return 0

    def empty(self, layout: Layout, device: str) -> Any:
        kind = type(self.example).__name__
        if not hasattr(self.example, "__array_namespace__") or not layout.is_row_major:
            raise InvalidError(f"cannot make a {kind} with the strides {layout.strides}; give `outputs` to `run`")
        namespace, name = self.example.__array_namespace__(), TYPE_NAMES[layout.dtype]
        array = namespace.empty(layout.shape, dtype=getattr(namespace, name), device=self.example.device)
        if self.view(array, 0).layout.dtype != layout.dtype:  # as JAX narrows 64 bits, unless it is told not to
            raise InvalidError(f"an output is {layout.dtype}, and {namespace.__name__} makes {array.dtype} instead")
        return array


def _numpy_type(dtype: DType) -> Any:
    name = TYPE_NAMES[dtype]
    is_foreign = dtype == "bf16" or dtype.startswith("f8")
    return getattr(import_part("ml_dtypes", f"an array of {dtype}"), name) if is_foreign else name


class NumPy(Framework):
    """Its DLPack leaves out the types of ml_dtypes."""

    def view(self, array: Any, stream: int) -> View:
        if any(stride % array.itemsize for stride in array.strides):
            raise InvalidError("an array's strides are not whole elements")
        layout = Layout(dtype_of(array.dtype), array.shape, tuple(stride // array.itemsize for stride in array.strides))
        return View(layout, array.ctypes.data, "cpu", not array.flags.writeable, array)

    def empty(self, layout: Layout, device: str) -> Any:
        numpy = import_part("numpy", "a plan that is given no array")
        memory = numpy.empty(layout.span, _numpy_type(layout.dtype))
        return numpy.ndarray(layout.shape, memory.dtype, memory, 0, [by * memory.itemsize for by in layout.strides])


class CuPy(Framework):
    has_streams = True

    def stream(self, device: str) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(int(device.removeprefix("cuda:"))).ptr)

    def empty(self, layout: Layout, device: str) -> Any:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(int(device.removeprefix("cuda:"))):
            memory = cupy.empty(layout.span, _numpy_type(layout.dtype))
            return cupy.ndarray(
                layout.shape, memory.dtype, memory.data, [by * memory.itemsize for by in layout.strides]
            )


class PyTorch(Framework):
    """Asking a tensor is faster than its DLPack, and works for one that requires a gradient."""

    has_streams = True

    def view(self, array: Any, stream: int) -> View:
        if array.is_neg() or array.layout != sys.modules["torch"].strided:
            raise InvalidError("a tensor is sparse or lazily negated, so its memory does not hold its values")
        layout = Layout(dtype_of(array.dtype), tuple(array.shape), array.stride())
        return View(layout, array.data_ptr(), _device_of(array), False, array)

    def stream(self, device: str) -> int:
        return 0 if device == "cpu" else int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)

    def empty(self, layout: Layout, device: str) -> Any:
        torch = sys.modules["torch"]
        dtype = getattr(torch, TYPE_NAMES[layout.dtype])
        return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device=device)


_FRAMEWORKS = (("torch", "Tensor", PyTorch), ("numpy", "ndarray", NumPy), ("cupy", "ndarray", CuPy))


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def _framework(array: Any) -> Framework:
    for module, name, framework in _FRAMEWORKS:
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return framework()
    if not is_array(array):
        raise InvalidError(f"a {type(array).__name__} is given where an array is needed, and has no __dlpack__")
    return Framework(array)


def framework_of(arrays: Iterable[Any]) -> Framework:
    """That of the first, which decides the stream and the outputs' kind."""
    return next(map(_framework, arrays), NumPy())


def view_of(array: Any, stream: int = 0) -> View:
    return _framework(array).view(array, stream)


def _device_of(array: Any) -> str:
    if not isinstance(_framework(array), PyTorch):
        return dlpack.device_of(array)
    if array.device.type not in ("cpu", "cuda"):
        raise InvalidError(f"a tensor is on {array.device}, which is neither the CPU nor CUDA's")
    return str(array.device)


def device_of(arrays: Iterable[Any]) -> str | None:
    """The one place of them all, or None if there are none."""
    places = set(map(_device_of, arrays))
    if len(places) > 1:
        raise InvalidError(f"the arrays are on different devices: {' and '.join(sorted(places))}")
    return places.pop() if places else None
