"""`dask.order`, which sees the dependencies but no sizes."""

from contest import Attempt, timed
from dask.order import order
from dask.task_spec import Task, TaskRef

from optsolve import Model


def schedule(model: Model, seconds: float) -> Attempt:
    """The graph is in Dask's own `Task` form, so `order` has no tuples to convert. Inputs and weights are tasks too."""
    graph = model.graph
    maker = {tensor: op.name for op in graph.ops for tensor in op.writes}
    needs = {tensor: [] for tensor in graph.tensors if tensor not in maker}
    needs |= {op.name: [maker.get(tensor, tensor) for tensor in op.reads] for op in graph.ops}
    tasks = {key: Task(key, print, *map(TaskRef, keys)) for key, keys in needs.items()}
    priority, took = timed(lambda: order(tasks), seconds)
    return Attempt({"order": sorted((op.name for op in graph.ops), key=priority.get)}, took)
