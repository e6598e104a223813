"""The command that judges a saved answer."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from . import flags
from .exits import Exit
from .reading import read_model


def verify(
    file: flags.File,
    answer: Annotated[Path, Argument(metavar="ANSWER.json", help="As saved by -o or --json.", readable=False)],
    dim: flags.Dim = None,
    graph: flags.GraphName = None,
    devices: flags.Devices = None,
    profile: flags.Profile = None,
    rules: flags.Rules = None,
    json: flags.Json = False,
) -> Exit:
    """Score a saved answer again without any search, and recompute a cut bound.

    The answer records its options, sizes and rules; give --devices and --profile as before.
    """
    from ..api import verifying
    from ..formats.answers import read_answer
    from ..report.terminal import show
    from ..report.verification import describe_verification

    saved = read_answer(answer)
    model = read_model(file, dim, graph, devices, rules, saved["options"], profile=profile)
    verdict = verifying.verify(model, saved)
    if json:
        print(verdict.to_json())
    else:
        show(describe_verification(verdict, saved.get("bound")))
    return Exit.ANSWER if verdict else Exit.NO_ANSWER
