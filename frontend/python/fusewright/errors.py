"""An exception for each code of fusewright/status.h. Those that Python has a class for derive from it too."""


class Error(Exception):
    """Its message gives the place and the cause."""


class InvalidError(Error, ValueError):
    """A graph, a file or an argument is wrong."""


class UnsupportedError(Error):
    """A backend refuses a valid graph, or PyTorch's graph holds what Fusewright lacks."""


class UnavailableError(Error):
    """The machine lacks a part, or has one that is too old."""


class OutOfMemoryError(Error, MemoryError):
    """On the host or on the device."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class DeviceError(Error):
    """The driver, cuDNN or the emulator reported a fault."""


class MismatchError(Error):
    """A result disagrees with the reference."""


class InternalError(Error):
    """A fault in Fusewright."""


BY_CODE: dict[int, type[Error]] = {
    1: InvalidError,
    2: UnsupportedError,
    3: UnavailableError,
    4: OutOfMemoryError,
    5: FileError,
    6: DeviceError,
    7: MismatchError,
    8: InternalError,
}
