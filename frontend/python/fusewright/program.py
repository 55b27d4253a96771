"""Running a plan on a device."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Mapping, Sequence
from ctypes import byref
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from fusewright import _abi, arrays
from fusewright._library import Owned, library
from fusewright.device import Buffer, Device
from fusewright.errors import InvalidError
from fusewright.views import Layout, scalar_view

if TYPE_CHECKING:
    from fusewright.plan import Plan, TensorInfo

REMEMBERED_SHAPES = 256


@dataclass(frozen=True)
class Launch:
    """A program at certain sizes, for frontends that hold their own memory."""

    program: Program
    tensors: tuple[TensorInfo, ...]  # the inputs, then those outputs that overwrite none
    workspace_size: int
    _sizes: _abi.List
    _bindings: array[int]  # fw_binding's three words for each, the address left out

    def __call__(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        """Queues the work, with an address for each of `tensors`. Any number of threads may do so at once."""
        bindings = self._bindings[:]
        bindings[2::3] = array("q", addresses)
        size = ctypes.sizeof(_abi.Execution)
        execution = _abi.Execution(
            size, bindings.buffer_info()[0], len(addresses), self._sizes, workspace, self.workspace_size, stream
        )
        library().fw_execute(self.program._handle, byref(execution))

    def through_copies(self, addresses: Sequence[int], written: Sequence[int]) -> None:
        """The same for host memory that the device cannot reach. It waits, and copies back those at `written`."""
        device = self.program.device
        buffers = {i: Buffer(device, info.bytes) for i, info in enumerate(self.tensors) if info.role != "scalar"}
        for position, buffer in buffers.items():
            buffer.write(addresses[position])
        workspace = Buffer(device, self.workspace_size)
        self([buffers[i].address if i in buffers else host for i, host in enumerate(addresses)], workspace.address, 0)
        library().fw_device_synchronize(device._handle, None)
        for position in written:
            buffers[position].read(addresses[position])


class Program:
    """A plan that is loaded on a device. `Plan.on` gives one."""

    def __init__(self, plan: Plan, device: Device) -> None:
        self.plan, self.device = plan, device
        self._handle = Owned(library().fw_program_free, library().fw_program_load, plan._handle, device._handle)
        tensors = plan.tensors()
        self._inputs = [info for info in tensors if info.role != "output"]
        self._outputs = [info for info in tensors if info.role == "output"]
        self._prepare = lru_cache(REMEMBERED_SHAPES)(self._check_layouts)

        bound = [*self._inputs, *(info for info in self._outputs if not info.overwrites)]
        positions = {info.name: position for position, info in enumerate(bound)}
        self.output_positions = [positions[info.overwrites or info.name] for info in self._outputs]
        """Where each output's memory is among a launch's tensors."""

    def at(self, sizes: Mapping[str, int]) -> Launch:
        values, workspace_size = _abi.size_values(sizes), ctypes.c_size_t()
        library().fw_workspace_size(self._handle, values, byref(workspace_size))
        tensors = tuple(info for info in self.plan.tensors(sizes) if not info.overwrites)
        bindings = array("q", (word for info in tensors for word in (info.uid, 0, 0)))
        return Launch(self, tensors, workspace_size.value, values, bindings)

    def __call__(self, /, *inputs: Any, **named_inputs: Any) -> Any:
        """Takes the inputs in order or by name. Returns the one output, or a tuple of several."""
        if len(inputs) > len(self._inputs):
            raise InvalidError(f"{self.plan.name} has {len(self._inputs)} inputs, and {len(inputs)} are given")
        ordered = {info.name: value for info, value in zip(self._inputs, inputs, strict=False)}
        if twice := ordered.keys() & named_inputs.keys():
            raise InvalidError(f"{min(twice)} is given twice")
        outputs = tuple(self.run(ordered | named_inputs).values())
        return outputs[0] if len(outputs) == 1 else outputs

    def run(
        self, inputs: Mapping[str, Any], outputs: Mapping[str, Any] = {}, sizes: Mapping[str, int] = {}
    ) -> dict[str, Any]:
        """Writes into `outputs`, and allocates those that it lacks. `sizes` gives any that no shape decides."""
        self._check_names(inputs, outputs)
        given = {info.name: inputs[info.name] for info in self._inputs if info.role != "scalar"} | dict(outputs)
        framework = arrays.framework_of(given.values())
        place = arrays.device_of(given.values()) or "cpu"
        if place not in ("cpu", self.device.name):
            raise InvalidError(f"the arrays are on {place}, and the program is on {self.device.name}")
        stream = framework.stream(place)
        views = {name: arrays.view_of(value, stream) for name, value in given.items()}
        launch = self._prepare(tuple((name, view.layout) for name, view in views.items()), tuple(sizes.items()))

        for info in launch.tensors:
            if info.role == "scalar":
                views[info.name] = scalar_view(info.name, info.dtype, inputs[info.name])
            elif info.name not in given:
                given[info.name] = framework.empty(_as_stored(info), place)
                views[info.name] = arrays.view_of(given[info.name], stream)
        written = [launch.tensors[position].name for position in self.output_positions]
        if frozen := [name for name in written if views[name].is_read_only and (name in inputs or name in outputs)]:
            raise InvalidError(f"{frozen[0]} is read-only, and the plan writes to it")

        addresses = [views[info.name].address for info in launch.tensors]
        if place == "cpu":
            launch.through_copies(addresses, self.output_positions)
        else:
            room = Layout("u8", (launch.workspace_size + _abi.WORKSPACE_ALIGNMENT,), (1,))
            workspace = arrays.view_of(framework.empty(room, place), stream)
            launch(addresses, workspace.address + -workspace.address % _abi.WORKSPACE_ALIGNMENT, stream)
            if not framework.has_streams:
                library().fw_device_synchronize(self.device._handle, stream)
        return {info.name: given[name] for info, name in zip(self._outputs, written, strict=True)}

    def _check_names(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
        expected = [info.name for info in self._inputs]
        if unknown := inputs.keys() - expected:
            raise InvalidError(f"{self.plan.name} has no input {min(unknown)}; its inputs are {', '.join(expected)}")
        if missing := [name for name in expected if name not in inputs]:
            raise InvalidError(f"the input {missing[0]} of {self.plan.name} is not given")
        if unknown := outputs.keys() - (info.name for info in self._outputs if not info.overwrites):
            raise InvalidError(f"{self.plan.name} has no output {min(unknown)} with memory of its own")

    def _check_layouts(self, layouts: Sequence[tuple[str, Layout]], sizes: Sequence[tuple[str, int]]) -> Launch:
        planned = {info.name: info for info in (*self._inputs, *self._outputs)}
        shapes = {name: _unpacked_shape(layout, planned[name]) for name, layout in layouts}
        launch = self.at(self.plan.infer_sizes(shapes, dict(sizes)))
        wanted = {info.name: _as_stored(info) for info in launch.tensors}
        for name, layout in layouts:
            if layout.dtype != wanted[name].dtype:
                raise InvalidError(f"{name} is {layout.dtype}, and the plan needs {wanted[name].dtype}")
            if not layout.has_strides(wanted[name].strides):
                raise InvalidError(
                    f"{name} has the strides {layout.strides}, and the plan needs {wanted[name].strides}"
                )
        return launch


# Arrays hold four-bit elements as bytes of two, along the last axis of unit stride.


def _paired_axis(info: TensorInfo) -> int | None:
    if info.dtype not in ("f4e2m1", "i4"):
        return None
    axes = [axis for axis, stride in enumerate(info.strides) if stride == 1 and info.shape[axis] != 1]
    if not axes:
        raise InvalidError(f"{info.name} has four-bit elements, and no axis along which they pair up")
    return axes[-1]


def _unpacked_shape(layout: Layout, info: TensorInfo) -> list[int]:
    paired = _paired_axis(info)
    return [2 * dim if axis == paired else dim for axis, dim in enumerate(layout.shape)]


def _as_stored(info: TensorInfo) -> Layout:
    paired = _paired_axis(info)
    if paired is None:
        return Layout(info.dtype, info.shape, info.strides)
    others = [stride for axis, stride in enumerate(info.strides) if axis != paired and info.shape[axis] > 1]
    if any(number % 2 for number in (info.shape[paired], *others)):
        raise InvalidError(f"{info.name} has four-bit elements, and its rows are not whole bytes")
    shape = tuple(dim // 2 if axis == paired else dim for axis, dim in enumerate(info.shape))
    return Layout("u8", shape, tuple(1 if axis == paired else stride // 2 for axis, stride in enumerate(info.strides)))
