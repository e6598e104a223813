"""Running a module on fake tensors, which have shapes and no contents, so that no weight is loaded or touched."""

import copy
from itertools import chain
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    unset_fake_temporarily,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from .kernels import size_of, storage_of, tensors_in

NEEDS_VALUES = (DataDependentOutputException, DynamicOutputShapeException)
_LARGEST_VALUE = 2**26


class Fakes(TorchDispatchMode):  # type: ignore[misc]
    """Also computes the small tensors that follow from the inputs alone, so that code can branch on them.

    Enter `mode` first, and then this object.
    """

    def __init__(self) -> None:
        super().__init__()
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)
        self._values = WeakIdKeyDictionary()

    def module(self, module: Any) -> Any:
        """A copy, ready for inference. Whatever a run stores in it leaves the original unchanged."""
        copies = {}
        for member in module.modules():
            for parameter in member.parameters(recurse=False):
                copies[id(parameter)] = torch.nn.Parameter(self._blank(parameter), requires_grad=False)
            for tensor in chain(member.buffers(recurse=False), vars(member).values()):
                if isinstance(tensor, torch.Tensor) and id(tensor) not in copies:
                    copies[id(tensor)] = self.tensor(tensor)
        return copy.deepcopy(module, copies).eval()

    def tensor(self, real: Any) -> Any:
        fake = self._blank(real)
        if not real.is_meta and size_of(real) <= _LARGEST_VALUE:
            self._values[fake] = real.detach().to("cpu", copy=True)
        return fake

    def __torch_dispatch__(self, op: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = tensors_in((args, kwargs))
        is_known = all(self._value(tensor) is not None for tensor in operands)
        is_known = is_known and torch.Tag.nondeterministic_seeded not in op.tags
        try:
            result = op(*args, **kwargs)
        except NEEDS_VALUES:
            if not is_known:
                raise
            value = self._computed(op, args, kwargs)
            result = tree_map_only(torch.Tensor, self._blank, value)
        else:
            results = tensors_in(result)
            if not (is_known and results and sum(map(size_of, results)) <= _LARGEST_VALUE):
                if op._schema.is_mutable:
                    self._forget(results or operands)
                return result
            value = self._computed(op, args, kwargs)
        self._values.update(zip(tensors_in(result), tensors_in(value), strict=True))
        return result

    def _blank(self, tensor: Any) -> Any:
        with self.mode:
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")

    def _value(self, tensor: Any) -> Any:
        if isinstance(tensor, FakeTensor):
            return self._values.get(tensor)
        return None if tensor.is_meta else tensor

    def _computed(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, self._value, (args, kwargs))
        with unset_fake_temporarily():
            return op(*args, **kwargs)

    def _forget(self, overwritten: list[Any]) -> None:
        storages = {storage_of(tensor) for tensor in overwritten}
        for tensor in [tensor for tensor in self._values if storage_of(tensor) in storages]:
            del self._values[tensor]
