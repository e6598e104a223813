"""Exact integer sums and maxima by group, and distinct pairs."""

import numpy as np

from ...graph.index import Ints


def sums(count: int, group: Ints, amount: Ints) -> Ints:
    total = np.zeros(count, np.int64)
    np.add.at(total, group, amount)
    return total


def maxima(count: int, group: Ints, amount: Ints) -> Ints:
    largest = np.zeros(count, np.int64)
    np.maximum.at(largest, group, amount)
    return largest


def distinct_pairs(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    base = int(second.max(initial=0)) + 1
    keys = np.sort(first * base + second)
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], base)
