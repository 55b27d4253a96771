"""Runs the command that the package holds."""

import os
import sys

from fusewright._library import NATIVE


def main() -> None:
    command = NATIVE / "bin" / "fusewright"
    if not command.exists():
        sys.exit(f"fusewright: {command} is missing; install the package with pip, which builds it")
    os.execv(command, ["fusewright", *sys.argv[1:]])


if __name__ == "__main__":
    main()
