"""The rows file: a header line, then a line of JSON for each finished task. It is only ever appended to."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zlib import crc32

from ...formats.output import check_target, write_whole
from ...graph.errors import OptsolveError
from ...graph.input_files import check_regular_file, read_bytes
from ...graph.limits import MAX_ROWS_BYTES
from .tasks import Outcome, Task

FORMAT = 1

_HEADER = {"optsolve": "rows", "format": FORMAT}


class RowsFile:
    def __init__(self, path: Path) -> None:
        check_target(path, [".jsonl"])
        self._path = path
        content = _content(path)
        lines = [_parsed(line) for line in content.splitlines() if line.strip()]
        if lines:
            self._check_header(lines[0])
        else:
            write_whole(path, f"{json.dumps(_HEADER)}\n".encode())
        self._ends_mid_line = bool(lines) and not content.endswith(b"\n")
        self._values = {
            row["key"]: row["value"]
            for row in lines
            if isinstance(row.get("key"), str) and row.get("value") and row.get("checksum") == _checksum(row)
        }

    def saved(self, key: str | None) -> Outcome | None:
        return Outcome(self._values[key], resumed=True) if key in self._values else None

    def add(self, key: str | None, task: Task, outcome: Outcome) -> None:
        """A failure, or a row without a key, is there to be read, and is never served."""
        row = {"key": key, "case": task.case.name, "task": task.label, "value": outcome.value, "error": outcome.error}
        line = json.dumps(row | {"checksum": _checksum(row)})
        try:
            with self._path.open("ab") as file:
                file.write(b"\n" * self._ends_mid_line + f"{line}\n".encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise OptsolveError(f"cannot write `{self._path}`: {error.strerror}") from None
        self._ends_mid_line = False

    def _check_header(self, header: dict[str, Any]) -> None:
        if header.get("optsolve") != "rows":
            raise OptsolveError(
                f"`{self._path}` is not a file of rows, so it is left alone", hint="choose another name"
            )
        if header.get("format") != FORMAT:
            raise OptsolveError(
                f"`{self._path}` has rows of format {header.get('format')}, and this version reads format {FORMAT}",
                hint="upgrade optsolve, or choose another name",
            )


def _content(path: Path) -> bytes:
    if not os.path.exists(path):  # noqa: PTH110 (`Path.exists` raises for a name that is too long)
        return b""
    check_regular_file(path)
    return read_bytes(path, MAX_ROWS_BYTES)


def _checksum(row: Mapping[str, Any]) -> int:
    """A saved value is believed without being scored again, so one that was edited or damaged must not be served."""
    return crc32(json.dumps([row["key"], row["value"]]).encode())


def _parsed(line: bytes) -> dict[str, Any]:
    """Empty for a line that a kill cut short."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return row if isinstance(row, dict) else {}
