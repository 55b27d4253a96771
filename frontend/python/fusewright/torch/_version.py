"""Importing this checks that PyTorch is there and is recent enough."""

from fusewright.arrays import import_part
from fusewright.errors import UnavailableError

LEAST = (2, 11)

_found = import_part("torch", "fusewright.torch").__version__
if tuple(map(int, _found.split(".")[:2])) < LEAST:
    raise UnavailableError(f"PyTorch {_found} is too old for fusewright.torch; install {LEAST[0]}.{LEAST[1]} or later")
