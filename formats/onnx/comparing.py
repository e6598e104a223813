"""Whether a written model gives the results of its original."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...graph.errors import AnswerRefusedError, OptsolveError
from ...graph.graph import Graph
from ...rules.wiring import Wiring
from .feeds import random_feed
from .model_file import is_text
from .running import CannotRunError, Chain, Session, Values, difference, has_nans
from .source import Source

_OTHER_SIZES = 2
_CHEAP_BYTES = 256 * 2**20
"""Another size is run if its activations are below this, or below the planned ones."""


class ModelsDifferError(AnswerRefusedError):
    """The rewritten model does not compute what the original does."""


class CannotCheckError(OptsolveError):
    """The original gives no results to compare with."""


class _Run(NamedTuple):
    inputs: str
    feeds: Values
    results: Values


def compare(
    source: Source,
    open_draft: Callable[[], Session | Chain],
    graphs: Sequence[Graph],
    hint: str,
    open_original: Callable[[], Session] | None = None,
) -> str:
    """`graphs` are the original at the planned sizes, then at others. Returns what was tried.

    `open_original` can give a session with more results than the outputs, all of which the draft must match.
    """
    # Its session ends here, so only one model is in memory at a time.
    runs = list(_original_runs(source, open_original or partial(_session_of, source), graphs))
    try:
        session = open_draft()
        for run in runs:
            results = session.run(run.feeds)
            for name, expected in run.results.items():
                if fault := difference(expected, results[name]):
                    what = "output" if name in graphs[0].outputs else "tensor"
                    raise ModelsDifferError(f"the {what} `{name}` {fault} (inputs: {run.inputs})", hint=hint)
    except CannotRunError as error:
        message = f"ONNX Runtime runs the original model, but not the new one: {error.message}"
        raise ModelsDifferError(message, hint="nothing was written") from None
    tried = "; ".join(dict.fromkeys(run.inputs for run in runs))
    doubt = ", but the original gives NaNs, which show little" if all(has_nans(run.results) for run in runs) else ""
    return f"both models agree in ONNX Runtime on random inputs ({tried}){doubt}"


def _session_of(source: Source) -> Session:
    return Session(source.proto.SerializeToString() if is_text(source.file) else source.file)


def _original_runs(source: Source, open_original: Callable[[], Session], graphs: Sequence[Graph]) -> Iterator[_Run]:
    planned, *others = graphs
    try:
        session = open_original()
        yield from _runs(session, source, planned)
    except CannotRunError as error:
        message = f"cannot check: ONNX Runtime does not run the original model on random inputs: {error.message}"
        raise CannotCheckError(message, hint="leave out --check") from None
    budget = max(_CHEAP_BYTES, _activation_bytes(planned))
    affordable = [graph for graph in others if _activation_bytes(graph) <= budget]
    for graph in sorted(affordable, key=_activation_bytes)[:_OTHER_SIZES]:
        try:
            yield from _runs(session, source, graph)
        except CannotRunError:
            continue  # The original itself does not work at this size.


def _runs(session: Session, source: Source, graph: Graph) -> Iterator[_Run]:
    wiring, random = Wiring(graph), np.random.default_rng(0)
    stored = {tensor.name for tensor in source.proto.graph.initializer}
    names = [value.name for value in source.proto.graph.input if value.name not in stored]
    inputs = [graph.tensors[name] for name in names if name in graph.tensors]
    shown = ", ".join(f"{tensor.name}: {tensor.type_text}" for tensor in inputs[:2]) + ", ..." * (len(inputs) > 2)
    for positive in (False, True):
        feeds = {tensor.name: random_feed(tensor, wiring, random, positive) for tensor in inputs}
        yield (run := _Run(shown, feeds, session.run(feeds)))
        if not has_nans(run.results):
            return


def _activation_bytes(graph: Graph) -> int:
    return int(graph.index.size[graph.index.is_activation].sum())
