"""Running a model in TensorFlow Lite Micro. A child process does it, as the runtime prints from C++ and may crash."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from ...graph.errors import OptsolveError
from ...graph.graph import Graph

_SCRIPT = Path(__file__).with_name("trial.py")
_TIMEOUT_SECONDS = 120
_SPARE_ARENA = 16 << 20
_MAX_ARENA = 2**31 - 1
_WORK_OF_A_RUN = 200_000_000
_LEAST_STEPS, _MOST_STEPS = 2, 64


class CannotRunError(OptsolveError):
    """The runtime is absent, refuses the model or dies on it."""


class Trial(NamedTuple):
    digests: list[list[str]]
    """By run, then by output; each covers all steps."""
    head: int
    tail: int

    @property
    def arena(self) -> int:
        return self.head + self.tail

    @property
    def constant_outputs(self) -> list[int]:
        return [number for number, runs in enumerate(zip(*self.digests, strict=True)) if len(set(runs)) == 1]

    def differing_outputs(self, other: "Trial") -> list[int]:
        """Among those that both have."""
        pairs = zip(zip(*self.digests, strict=True), zip(*other.digests, strict=True), strict=False)
        return [number for number, (ours, theirs) in enumerate(pairs) if ours != theirs]


def has_runtime() -> bool:
    return find_spec("tflite_micro") is not None


def steps_for(graph: Graph) -> int:
    """Many where they are cheap, since a streaming model's state takes many to fill."""
    return max(_LEAST_STEPS, min(_MOST_STEPS, _WORK_OF_A_RUN // (1 + sum(op.work for op in graph.ops))))


def run(content: bytes, steps: int, tensor_bytes: int) -> Trial:
    """`tensor_bytes` is roughly what the model's tensors need of the arena. With no steps, it is only measured."""
    if not has_runtime():
        raise CannotRunError("tflite-micro is not installed")
    arena_size = min(4 * (tensor_bytes + len(content)) + _SPARE_ARENA, _MAX_ARENA)
    command = [sys.executable, "-P", str(_SCRIPT), str(arena_size), str(steps)]
    try:
        done = subprocess.run(command, input=content, capture_output=True, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        raise CannotRunError(f"tflite-micro did not finish within {_TIMEOUT_SECONDS} s") from None
    log = done.stderr.decode(errors="replace")
    head, tail = (re.search(rf"allocation {part} (\d+)", log) for part in ("head", "tail"))
    if done.returncode or not head or not tail:
        raise CannotRunError(f"tflite-micro cannot run it ({_cause(log, done.returncode)})")
    return Trial(json.loads(done.stdout.splitlines()[-1]), int(head[1]), int(tail[1]))


def _cause(log: str, status: int) -> str:
    """The runtime's first complaint, which precedes the traceback, or else the exception."""
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    if not lines:
        return f"it ended with status {status}"
    return lines[-1] if lines[0].startswith("Traceback") else lines[0]
