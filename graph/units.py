"""Quantities with units: reading them, calculating with them and printing them."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from .errors import OptsolveError, did_you_mean


class Dimension(NamedTuple):
    """The exponent of each base unit."""

    bytes: int = 0
    seconds: int = 0
    flops: int = 0

    def times(self, other: "Dimension", power: int = 1) -> "Dimension":
        return Dimension(*(mine + power * theirs for mine, theirs in zip(self, other, strict=True)))

    def __str__(self) -> str:
        return _DIMENSION_NAMES.get(self, "a quantity in mixed units")


NUMBER = Dimension()
SIZE = Dimension(bytes=1)
TIME = Dimension(seconds=1)
WORK = Dimension(flops=1)
BANDWIDTH = Dimension(bytes=1, seconds=-1)
SPEED = Dimension(flops=1, seconds=-1)

_DIMENSION_NAMES = {
    NUMBER: "a plain number",
    SIZE: "a size",
    TIME: "a time",
    WORK: "an amount of work",
    BANDWIDTH: "a bandwidth",
    SPEED: "a speed",
}

NANOSECONDS_PER_SECOND = 10**9


@dataclass(frozen=True, slots=True)
class Quantity:
    """An exact amount of bytes, seconds, FLOPs or their ratios."""

    amount: Fraction
    dimension: Dimension

    def whole(self) -> int:
        """Rounded up to the integers that problems use: nanoseconds for a time, else the base unit."""
        return math.ceil(self.amount * (NANOSECONDS_PER_SECOND if self.dimension == TIME else 1))


_DECIMAL = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "P": 10**15}
_BINARY = {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40, "Pi": 2**50}
# The micro sign and the Greek letter mu look alike, and keyboards produce either.
_SUBSECOND = {"": 1, "m": 10**3, "u": 10**6, "\N{MICRO SIGN}": 10**6, "\N{GREEK SMALL LETTER MU}": 10**6, "n": 10**9}

_AMOUNTS = {
    **{f"{prefix}B": Quantity(Fraction(factor), SIZE) for prefix, factor in (_DECIMAL | _BINARY).items()},
    **{f"{prefix}FLOP": Quantity(Fraction(factor), WORK) for prefix, factor in _DECIMAL.items()},
}
UNITS: dict[str, Quantity] = {
    **_AMOUNTS,
    **{f"{name}/s": Quantity(unit.amount, unit.dimension.times(TIME, -1)) for name, unit in _AMOUNTS.items()},
    **{f"{prefix}s": Quantity(Fraction(1, divisor), TIME) for prefix, divisor in _SUBSECOND.items()},
    "min": Quantity(Fraction(60), TIME),
    "%": Quantity(Fraction(1, 100), NUMBER),
}

_QUANTITY = re.compile(r"\s*(\d[\d_]{0,30}(?:\.\d{0,30})?|\.\d{1,30})\s*(\S*)\s*")


def parse_quantity(text: str, dimension: Dimension) -> Quantity:
    """Read a flag such as `256KiB` or `1.5 s`. A bare number is in bytes or seconds."""
    example = "10s" if dimension == TIME else "256KiB"
    parts = _QUANTITY.fullmatch(text)
    if not parts:
        raise OptsolveError(f"`{text}` is not {dimension}", hint=f"write it like {example}")
    number, name = Fraction(parts[1].replace("_", "")), parts[2]
    unit = UNITS.get(name) if name else Quantity(Fraction(1), dimension)
    if unit is None or unit.dimension != dimension:
        fitting = (name for name, unit in UNITS.items() if unit.dimension == dimension)
        raise OptsolveError(
            f"`{text}` is not {dimension}", hint=did_you_mean(name, fitting) or f"write it like {example}"
        )
    return Quantity(number * unit.amount, dimension)


def format_bytes(count: int) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB", "PiB"))


def format_nanoseconds(count: int) -> str:
    return _scaled(count, 1000, ("ns", "us", "ms", "s"))


def format_decimal(count: int, unit: str) -> str:
    return _scaled(count, 1000, tuple(prefix + unit for prefix in ("", "k", "M", "G", "T", "P")))


def format_amount(count: int, unit: str) -> str:
    """An objective or a bound, in the unit of its answer."""
    if unit == "bytes":
        return format_bytes(count)
    if unit == "FLOPs":
        return _scaled(count, 1000, ("FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"))
    return format_nanoseconds(count) if unit == "nanoseconds" else f"{count:,}"


def _scaled(count: int, step: int, names: tuple[str, ...]) -> str:
    power = max(power for power in range(len(names)) if power == 0 or abs(count) >= step**power)
    return f"{count / step**power:,.2f}".rstrip("0").rstrip(".") + f" {names[power]}"
