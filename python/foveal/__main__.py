"""The `foveal` command of an installed package. The native program takes over the process."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from foveal._library import NATIVE_FOLDER


def main(words: Sequence[str] | None = None) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(NATIVE_FOLDER / "foveal", ["foveal", *(sys.argv[1:] if words is None else words)])


if __name__ == "__main__":
    main()
