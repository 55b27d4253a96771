"""A decorator that traces a function into a graph, and keeps a plan for each kind of call."""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any, NamedTuple, Unpack, overload

from fusewright import arrays
from fusewright.errors import InvalidError
from fusewright.graph import Graph
from fusewright.options import Options, check_names
from fusewright.program import Program
from fusewright.tensor import Dim, DType, Tensor
from fusewright.views import View

FULL_ALIGNMENT = 16


@dataclass(frozen=True)
class Named:
    """An axis whose length may change between calls without a new plan."""

    name: str
    most: int
    least: int = 2
    multiple_of: int = 1


Axes = Mapping[str, Mapping[int, Named]]  # by parameter, then by axis


class _Follows(NamedTuple):
    """A stride that is the extent of another axis, and so changes with its length."""

    axis: int


class _Pattern(NamedTuple):
    """All that a plan assumes of an array."""

    dtype: DType
    shape: tuple[int | Named, ...]
    strides: tuple[int | _Follows, ...]
    alignment: int


def _pattern(view: View, axes: Mapping[int, Named]) -> _Pattern:
    dtype, shape, given = view.layout
    dims: list[int | Named] = list(shape)
    for axis, named in axes.items():
        if not -len(shape) <= axis < len(shape):
            raise InvalidError(f"the size {named.name} names axis {axis} of an array of rank {len(shape)}")
        if shape[axis] > 1:  # the stride of a shorter axis says nothing of what it will be
            dims[axis] = named
    strides: list[int | _Follows] = [1] * len(shape)
    inner = None
    for axis in sorted((axis for axis, dim in enumerate(shape) if dim > 1), key=given.__getitem__):
        follows = inner is not None and given[axis] == given[inner] * shape[inner]
        strides[axis] = _Follows(inner) if follows and inner is not None else given[axis]
        inner = axis
    return _Pattern(
        dtype, tuple(dims), tuple(strides), min(view.address & -view.address or FULL_ALIGNMENT, FULL_ALIGNMENT)
    )


def _add_input(graph: Graph, name: str, pattern: _Pattern, sizes: dict[Named, Dim]) -> Tensor:
    for dim in pattern.shape:
        if isinstance(dim, Named) and dim not in sizes:
            sizes[dim] = graph.size(dim.name, dim.least, dim.most, dim.multiple_of)
    shape = [sizes[dim] if isinstance(dim, Named) else dim for dim in pattern.shape]

    def stride_of(axis: int) -> Dim:
        stride = pattern.strides[axis]
        return stride_of(stride.axis) * shape[stride.axis] if isinstance(stride, _Follows) else stride

    strides = [stride_of(axis) for axis in range(len(shape))]
    return graph.input(name, pattern.dtype, shape, strides=strides, alignment=pattern.alignment)


def _static_key(name: str, value: object) -> Hashable:
    """1, 1.0 and True trace to different graphs, as do 0.0 and -0.0, though they are equal."""
    if isinstance(value, tuple | list):
        return tuple(_static_key(name, item) for item in value)
    if arrays.is_array(value) or not isinstance(value, Hashable):
        raise InvalidError(f"{name} must be an array or hashable, and each array must be an argument of its own")
    return type(value), value.hex() if isinstance(value, float) else value


class Traced:
    """What `jit` makes of a function."""

    def __init__(self, function: Callable[..., Any], named: Axes, options: Options) -> None:
        check_names(options)
        update_wrapper(self, function)
        self._function, self._named, self._options = function, named, options
        signature = inspect.signature(function)
        self._signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        if unknown := named.keys() - self._signature.parameters.keys():
            raise InvalidError(f"{function.__name__} has no parameter {min(unknown)}")
        self.programs: dict[Hashable, tuple[Program, bool]] = {}
        """One for each kind of call so far, with whether the function returned a sequence."""

    def _describe(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, _Pattern]]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = {name: value for name, value in bound.arguments.items() if arrays.is_array(value)}
        return bound, {name: _pattern(arrays.view_of(x), self._named.get(name, {})) for name, x in given.items()}

    def _trace(self, bound: inspect.BoundArguments, patterns: Mapping[str, _Pattern]) -> tuple[Graph, bool]:
        graph, sizes = Graph(self._function.__name__), dict[Named, Dim]()
        inputs = {name: _add_input(graph, name, pattern, sizes) for name, pattern in patterns.items()}
        traced = inspect.BoundArguments(self._signature, bound.arguments | inputs)
        returned = self._function(graph, *traced.args, **traced.kwargs)
        is_sequence = isinstance(returned, Sequence)
        if graph.outputs:  # the function has declared them itself
            return graph, is_sequence
        for position, tensor in enumerate(returned if is_sequence else [returned]):
            if not isinstance(tensor, Tensor):
                raise InvalidError(f"{graph.name} returns a {type(tensor).__name__}, which is no tensor of its graph")
            graph.output(graph.cast(tensor), f"output.{position}")
        return graph, is_sequence

    def graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph that such a call would run."""
        return self._trace(*self._describe(args, kwargs))[0]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        bound, patterns = self._describe(args, kwargs)
        inputs = {name: bound.arguments[name] for name in patterns}
        place = arrays.device_of(inputs.values()) or "cpu"
        key = (place, *(patterns.get(name) or _static_key(name, value) for name, value in bound.arguments.items()))
        if key not in self.programs:
            graph, is_sequence = self._trace(bound, patterns)
            device = self._options.get("device", place) if place == "cpu" else place
            self.programs[key] = graph.compile(**(self._options | {"device": device})).on(device), is_sequence
        program, is_sequence = self.programs[key]
        outputs = tuple(program.run(inputs).values())
        return outputs if is_sequence else outputs[0]


@overload
def jit(function: Callable[..., Any], /) -> Traced: ...
@overload
def jit(*, named: Axes | None = None, **options: Unpack[Options]) -> Callable[[Callable[..., Any]], Traced]: ...
def jit(function: Callable[..., Any] | None = None, /, *, named: Axes | None = None, **options: Unpack[Options]) -> Any:
    """The function takes a graph, then its arguments. Arrays among those arrive as tensors, and the rest as they are.

    It is traced again when a type, a shape, a stride, an alignment or one of those other arguments changes. Arrays on
    the CPU run on the reference backend, unless the option `device` names another place.
    """
    trace = partial(Traced, named=named or {}, options=options)
    return trace(function) if function else trace
