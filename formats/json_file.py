"""Reads a JSON file that a user names."""

import json
from pathlib import Path
from typing import Any

from ..graph.errors import Location, OptsolveError
from ..graph.input_files import read_bytes
from ..graph.limits import MAX_JSON_BYTES


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bytes(path, MAX_JSON_BYTES), object_pairs_hook=lambda pairs: _object(pairs, path))
    except json.JSONDecodeError as error:
        at = Location(str(path), error.lineno, error.colno)
        raise OptsolveError(f"this is not valid JSON: {error.msg}", at) from None
    except RecursionError:
        raise OptsolveError(f"`{path}` is nested deeper than the limit of Python's JSON reader") from None
    except ValueError as error:
        raise OptsolveError(f"`{path}` is not valid JSON: {error}") from None


def _object(pairs: list[tuple[str, Any]], path: Path) -> dict[str, Any]:
    """JSON leaves open which of two values for one key counts, so another program may read the other."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, value in pairs:
            if value is not fields[key] and value != fields[key]:
                raise OptsolveError(f"in `{path}`, one object gives two values for `{key}`")
    return fields
