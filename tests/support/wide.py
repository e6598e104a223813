"""Seeded graphs on which the cut bound is loose, so that the searches have work to do."""

import random

from optsolve.graph.graph import Graph
from optsolve.graph.op import Op
from optsolve.graph.tensor import Tensor


def layered(layers, width, seed, scale=1):
    rng = random.Random(seed)
    tensors, ops, previous = [Tensor("x", scale)], [], ["x"]
    for layer in range(layers):
        names = [f"t{layer}_{i}" for i in range(width)]
        for name in names:
            tensors.append(Tensor(name, scale * int(20 * rng.lognormvariate(0, 1)) + rng.randrange(scale)))
            ops.append(Op("task", tuple(rng.choices(previous, k=rng.randint(1, 3))), (name,)))
        previous = names
    return Graph("layered", tensors, ops, previous[:1])


def butterfly_text(stages):
    """Seven stages keep every method busy until it is stopped."""
    width = 2**stages
    lines = [f"  t0_{i}: 4KiB = load()" for i in range(width)]
    for stage in range(stages):
        lines += [f"  t{stage + 1}_{i}: 4KiB = mix(t{stage}_{i}, t{stage}_{i ^ 1 << stage})" for i in range(width)]
    return "\n".join(["graph butterfly() {", *lines, f"  return t{stages}_0", "}"])
