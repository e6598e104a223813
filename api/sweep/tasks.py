"""One piece of a sweep's work, and what came of it."""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...graph.errors import OptsolveError
from ..search import Search
from .cases import Case

Work = Callable[..., dict[str, Any]]
"""Called as `work(model, search, **arguments)`. Returns JSON values, with `interrupted` true after Ctrl-C."""


@dataclass(frozen=True, eq=False)
class Task:
    case: Case
    label: str
    work: Work
    arguments: Mapping[str, Any] = field(default_factory=dict)
    """A task with a function among these is never resumed, as nothing tells whether the code it calls has changed."""


@dataclass(frozen=True)
class Outcome:
    """It has a value or an error. With neither, Ctrl-C came first."""

    value: dict[str, Any] | None = None
    error: str | None = None
    resumed: bool = False

    @property
    def interrupted(self) -> bool:
        return self.error is None and (self.value is None or bool(self.value.get("interrupted")))


def attempt(work: Work, model: object, search: Search, arguments: Mapping[str, Any]) -> Outcome:
    try:
        return Outcome(work(model, search, **arguments))
    except OptsolveError as error:
        return Outcome(error=str(error))
    except (Exception, SystemExit) as error:
        return Outcome(error=described(error))


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def packed(task: Task, search: Search) -> bytes | None:
    """All that a worker needs, the model and any lambda included. None if something in it cannot be sent."""
    import cloudpickle  # type: ignore[import-untyped]

    try:
        return bytes(cloudpickle.dumps((task.work, task.case.model, search, task.arguments)))
    except Exception:  # An object's own `__reduce__` may raise anything.
        return None


def attempt_packed(parcel: bytes, _nonce: str) -> Outcome | None:
    """None if this worker lacks a module that the task needs. The nonce keeps Dask from reusing an earlier result."""
    try:
        contents = pickle.loads(parcel)
    except (ImportError, AttributeError):
        return None
    return attempt(*contents)
