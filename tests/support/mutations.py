"""Small random damage to bytes, text and JSON. `OPTSOLVE_FUZZ=100` runs each fuzz test a hundred times as long."""

import json
import os
import re
import signal
from contextlib import contextmanager

from hypothesis import given, settings
from hypothesis import strategies as st

_SCALE = int(os.environ.get("OPTSOLVE_FUZZ", "1"))
_HANG_SECONDS = 120

_TOKEN = re.compile(r"\w+(?:\.\d+)?|\s+|\.\.\.?|\*\*|<->|->|\|>|[=!<>]=|.", re.DOTALL)
_NUMBERS = ["0", "1", "2", "3", "-1", "-2", "7", "0.5", "1e30", "1e-30", str(2**31), str(2**62), str(2**63), "9" * 40]
_WORDS = [
    *("_", "inf", "nan", "[]", "[[]]", "...", "`é`", '""', '"\\ud800"', "true", "f32", "i64", "bool"),
    *("1KiB", "0B", "1us", "5%", "0GB/s", "\0", "\ufeff"),
]
_VALUES = [
    *(None, True, False, "", "x", "\0", "\ud800", "1KiB", "1e999", "[/]", "²", [], [[]], [None], ["x"], [1], [{}]),
    *({}, {"x": 1}, {"x": {}}, 0, 1, 2, -1, 0.5, 1.0, 2**31, 2**56, 2**62 - 1, 2**63, 10**400, 1e308),
    *(float("inf"), float("nan")),
]


class HangError(BaseException):
    """No `except Exception` in the product can swallow it."""


def fuzzed(examples):
    """Gives the test a seeded `random`."""
    return lambda test: settings(max_examples=examples * _SCALE)(given(random=st.randoms(use_true_random=True))(test))


@contextmanager
def no_hang():
    def stop(*_):
        raise HangError

    before = signal.signal(signal.SIGALRM, stop)
    signal.alarm(_HANG_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, before)


def mutated_bytes(random, content):
    """Mostly of the same length, which keeps the offsets in a binary format valid."""
    damaged = bytearray(content)
    for _ in range(_edits(random)):
        at = random.randrange(len(damaged))
        damaged[at] = random.choice([0, 1, 127, 255, damaged[at] ^ 1 << random.randrange(8), random.choice(content)])
    return bytes(_rearranged(random, list(damaged)) if random.random() < 0.2 else damaged)


def mutated_text(random, text, foreign_words=()):
    """As bytes, since damage to those may leave no text."""
    if random.random() < 0.1:
        return mutated_bytes(random, text.encode())
    for _ in range(_edits(random)):
        if random.random() < 0.2:
            text = "".join(_rearranged(random, text.splitlines(keepends=True)))
        else:
            text = "".join(_with_other_token(random, _TOKEN.findall(text), foreign_words))
    return text.encode()


def tokens_of(text):
    return [token for token in _TOKEN.findall(text) if not token.isspace()]


def mutated_json(random, document, within=None):
    """The edits lie under the keys `within`, if those are given."""
    if within is None and random.random() < 0.1:
        return mutated_text(random, json.dumps(document, indent=1))
    root = [json.loads(json.dumps(document))]
    for _ in range(_edits(random)):
        places = _places(root) if within is None else _places({key: root[0][key] for key in within if key in root[0]})
        _edit(random, root, places if within is None else [place for place in places if place[2]] or places)
    return json.dumps(root[0] if root else None).encode()


def _edits(random):
    return random.choice([1, 1, 1, 2, 3])


def _rearranged(random, items):
    if not items:
        return items
    first, second = random.randrange(len(items)), random.randrange(len(items))
    match random.choice(["drop", "drop", "copy", "copy", "swap", "swap", "cut"]):
        case "drop":
            del items[first]
        case "copy":
            items.insert(second, items[first])
        case "swap":
            items[first], items[second] = items[second], items[first]
        case "cut":
            del items[first:]
    return items


def _with_other_token(random, tokens, foreign_words):
    """Mostly a word for a word or a number for a number, so that the damage gets past the parser."""
    words = [at for at, token in enumerate(tokens) if token[0].isalnum()]
    if not words or random.random() < 0.15:
        return _rearranged(random, tokens)
    at = random.choice(words)
    pool = random.choice([tokens, foreign_words or tokens])
    alike = [token for token in pool if token[0].isalnum() and token[0].isdigit() == tokens[at][0].isdigit()]
    if random.random() < 0.1:
        tokens.insert(at + random.randrange(2), random.choice(pool))
    else:
        tokens[at] = random.choice(
            random.choice([_NUMBERS if tokens[at][0].isdigit() else alike, alike, _WORDS]) or pool
        )
    return tokens


def _places(root):
    """Each value's container, key and depth."""
    places, pending = [], [(root, 0)]
    while pending:
        holder, depth = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            places.append((holder, key, depth))
            if isinstance(holder[key], dict | list):
                pending.append((holder[key], depth + 1))
    return places


def _edit(random, root, places):
    if not places:
        return
    depth = random.choice(sorted({place[2] for place in places})[-4:] + [random.choice(places)[2]] * 4)
    holder, key, _ = random.choice([place for place in places if place[2] == depth])
    value = holder[key]
    alike = [other[name] for other, name, _ in _places(root) if type(other[name]) is type(value)]
    match random.choice(["odd", "odd", "alike", "alike", "near", "drop"]):
        case "odd":
            holder[key] = json.loads(json.dumps(random.choice(_VALUES)))
        case "near" if type(value) is int:
            holder[key] += random.choice([-16, -1, 1, 16])
        case "near" if isinstance(holder, list) and holder is not root:
            _rearranged(random, holder)
        case "drop":
            del holder[key]
        case _:
            holder[key] = json.loads(json.dumps(random.choice(alike)))
