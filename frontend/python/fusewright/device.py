"""Where plans run."""

from functools import cache

from fusewright._library import Owned, decode, encode, library


class Device:
    """Its name is "cuda:N", "cpu" for the reference backend, or "emulator" with options such as ",target=sm_80"."""

    def __init__(self, name: str = "cuda:0") -> None:
        self.name = name
        self._handle = _open(name)
        self.description = decode(library().fw_device_description(self._handle))
        target = library().fw_device_target(self._handle)
        self.target = decode(target) if target else None

    @property
    def is_emulated(self) -> bool:
        return self.name.startswith("emulator")

    def __repr__(self) -> str:
        return f"Device({self.name!r})"


@cache
def _open(name: str) -> Owned:
    """A device stays open to the end, since the collector may free its programs in any order."""
    return Owned(lambda _: None, library().fw_device_open, encode(name))


def as_device(device: Device | str) -> Device:
    return device if isinstance(device, Device) else Device(device)


class Buffer:
    """Memory of a device, for arrays that lie elsewhere."""

    def __init__(self, device: Device, size: int) -> None:
        handle, free = device._handle, library().fw_device_free
        self._device, self._size = handle, size
        self._memory = Owned(lambda memory: free(handle, memory), library().fw_device_allocate, handle, max(size, 1))
        self.address = self._memory._as_parameter_.value or 0

    def write(self, source: int) -> None:
        if self._size:
            library().fw_device_write(self._device, self._memory, source, self._size)

    def read(self, destination: int) -> None:
        if self._size:
            library().fw_device_read(self._device, destination, self._memory, self._size)
