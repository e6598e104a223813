"""Finds and reads `.gdl` files: the user's, and the built-in rule sets and devices."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ..graph import input_files
from ..graph.limits import MAX_GDL_BYTES
from ..rules.rule import Rule

DEFAULT_RULE_SET = "generic"

_RULE_SETS = Path(__file__).parent.parent / "rules"
_DEVICES = Path(__file__).parent / "devices"


def built_in_rule_sets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_RULE_SETS.glob("*.gdl"))}


def built_in_devices() -> dict[str, Path]:
    """The first line of each file is a comment that says where its figures come from."""
    return {path.stem: path for path in sorted(_DEVICES.glob("*.gdl"))}


def is_built_in_device_file(file: str) -> bool:
    return Path(file).parent == _DEVICES


def read_text(path: Path) -> str:
    return input_files.read_text(path, MAX_GDL_BYTES)


class DefaultRules(Sequence[Rule]):
    """Parsed on first use, so that a call which fuses nothing pays for neither the parser nor the op schemas."""

    @cached_property
    def _rules(self) -> tuple[Rule, ...]:
        from .rules import parse_rules

        path = _RULE_SETS / f"{DEFAULT_RULE_SET}.gdl"
        return parse_rules(read_text(path), str(path))

    def __len__(self) -> int:
        return len(self._rules)

    def __getitem__(self, index: Any) -> Any:
        return self._rules[index]

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules)
