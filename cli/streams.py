"""Standard streams that may be closed, or lose their reader, without changing what a command does or its exit code."""

import io
import os
import sys
from typing import Any, TextIO

from ..graph.errors import OptsolveError

_OUTPUT = 1


def guard_streams() -> None:
    # In order, so that the null device takes a closed stream's number before any of the user's files can.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode, errors="replace"))
        elif mode == "w" and stream is getattr(sys, f"__{name}__") and not stream.isatty():
            setattr(sys, name, _guarded(stream))


def _guarded(stream: TextIO) -> TextIO:
    outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(outlet, stream.encoding, "backslashreplace", line_buffering=True)


class _Outlet(io.FileIO):
    """Drops everything after its first failure. Only output that someone still wants is worth an error."""

    _has_failed = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._has_failed else super().write(data)
        except OSError as error:
            self._has_failed = True
            if self.fileno() == _OUTPUT and not isinstance(error, BrokenPipeError):
                raise OptsolveError(f"cannot write to standard output: {error.strerror}") from None
            return len(data)
