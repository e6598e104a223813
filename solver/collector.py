"""Python's search for reference cycles, which at its usual pace takes a quarter of the time on a large graph."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS_BETWEEN_SEARCHES = 100_000


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Of calls that overlap, only the first sets the pace, so the program always gets its own back."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _NEW_OBJECTS_BETWEEN_SEARCHES:
        yield
        return
    gc.set_threshold(_NEW_OBJECTS_BETWEEN_SEARCHES)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
