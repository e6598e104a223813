"""omnimalloc's branch and bound in many short tries. A try ends quickly or hardly ever, depending on the order of the
blocks and on the height that it aims at, so both vary. A failed try proves nothing."""

import json
import sys
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count, product
from pathlib import Path
from subprocess import PIPE, Popen
from typing import NamedTuple

import numpy as np

from ....graph.index import Ints, ints
from ...incumbent import Incumbent
from ...run import Run
from .lowest_fit import settled
from .problem import Blocks, Offsets

_SORT_KEYS = ("TWA", "TAW", "WAT")
"""omnimalloc's letters for the load at a block's busiest time, its width in time, and its area."""
_RARER_SORT_KEYS = ("TZW", "AWT", "TUL", "TLW", "CAT", "TCA", "TOA", "WTA", "ATW", "OAT")
_EFFORTS_AT_THE_BOUND = (4, 32, 512)
"""An effort is a count of search nodes for each block."""
_EFFORTS_ABOVE_THE_BOUND = (8, 32, 32)
_NOISY_EFFORT = 2
_LONGEST_STRIDE = 0.35
"""The share of the gap that a try above the bound may aim to close."""
_LONGEST_TRY_SECONDS = 4.0
_MOST_CONFLICTS = 3_000_000
_SCRIPT = Path(__file__).with_name("branching_process.py")


class _Try(NamedTuple):
    order: Ints
    """Breaks the ties that `keys` leave."""
    height: int
    effort: int
    keys: str


def suits_restarts(blocks: Blocks) -> bool:
    """The search's memory grows with the pairs of blocks that are live together."""
    return blocks.conflict_count <= _MOST_CONFLICTS


class Restarts:
    """Its lanes share the tries at the bound, so that none is made twice."""

    def __init__(self, blocks: Blocks, best: Incumbent[Offsets], run: Run) -> None:
        self._blocks, self._best, self._run = blocks, best, run
        self._first_tries = product(_EFFORTS_AT_THE_BOUND, _SORT_KEYS)
        self._later_tries = product(_EFFORTS_AT_THE_BOUND, _RARER_SORT_KEYS)
        self._winning_keys: tuple[str, ...] = ()
        """Of the last tries that found a packing. Keys that suit an input tend to win again."""

    def lane(self, number: int) -> Generator[None, None, None]:
        """Close it to end its process. That has a session of its own, so Ctrl-C reaches only this one."""
        command = [sys.executable, "-P", str(_SCRIPT)]
        with suppress(BrokenPipeError), Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True) as process:
            try:
                for attempt in self._tries(np.random.default_rng([self._run.seed % 2**63, number])):
                    if not self._make(attempt, process):
                        return
                    yield
            finally:
                process.kill()

    def _tries(self, random: np.random.Generator) -> Iterator[_Try]:
        """The bound prunes hardest, so it is often easier to reach than a height just above it."""
        given = np.arange(len(self._blocks))
        for turn in count(1):
            if at_bound := next(self._first_tries, None) or (turn % 16 == 0 and next(self._later_tries, None)):
                yield _Try(given, self._best.bound, *at_bound)
                if at_bound[0] == _EFFORTS_AT_THE_BOUND[0]:
                    continue
            if random.random() < 0.5:
                keys = str(random.choice([*_SORT_KEYS, *self._winning_keys]))
                yield _Try(given, self._aim(random), int(random.choice(_EFFORTS_ABOVE_THE_BOUND)), keys)
            else:
                yield _Try(self._noisy_order(random), self._aim(random), _NOISY_EFFORT, "")

    def _aim(self, random: np.random.Generator) -> int:
        assert self._best.objective is not None
        highest = self._best.objective - 1
        return highest - int((highest - self._best.bound) * random.uniform(0, _LONGEST_STRIDE))

    def _noisy_order(self, random: np.random.Generator) -> Ints:
        blocks = self._blocks
        weight = np.log(blocks.end - blocks.first) + random.random() * np.log(blocks.size)
        return np.argsort(random.normal(-weight, random.random()))

    def _make(self, attempt: _Try, process: Popen[bytes]) -> bool:
        """False once the process has ended."""
        blocks = self._blocks
        request = {
            "rows": np.column_stack((blocks.size, blocks.first, blocks.end))[attempt.order].tolist(),
            "keys": attempt.keys,
            "height": attempt.height,
            "nodes": attempt.effort * len(blocks),
        }
        # A try that ends by itself still reports its best packing.
        with self._run.share(0.9).lending(_LONGEST_TRY_SECONDS) as seconds:
            line = json.dumps(request | {"seconds": seconds})
            reply = self._run.supervise(lambda: _exchange(process, line), process.kill)
        if not reply.endswith(b"\n"):
            return False
        if offsets := json.loads(reply):
            if attempt.keys:
                self._winning_keys = (attempt.keys, *self._winning_keys[:2])
            self._best.offer(settled(blocks, ints(offsets)[np.argsort(attempt.order)], lambda: self._run.expired))
        return True


def _exchange(process: Popen[bytes], request: str) -> bytes:
    assert process.stdin and process.stdout
    process.stdin.write(f"{request}\n".encode())
    process.stdin.flush()
    return process.stdout.readline()
