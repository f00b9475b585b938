"""Running a few of a function's many like calls, and counting them all."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

from tools.cost import Cutter

#: Which calls of a kind are really made.
MADE = (1, 10, 100, 1000)


class Sampler:
    """Wraps functions, of whose calls of one kind only `MADE` are then made.

    Each other call is charged the cost of the last that was made, and returns
    its result. So the numbers that follow mean nothing: only the counts do.
    """

    def __init__(self, cutter: Cutter) -> None:
        self._cutter, self._is_making_a_call = cutter, False
        self._calls: Counter[object] = Counter()
        self._last: dict[object, tuple[Any, Counter[str]]] = {}

    def wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            if self._is_making_a_call:  # whose hooks or gradients need this one
                return function(*args, **options)
            kind = function, outline([args, options])
            self._calls[kind] += 1
            if self._calls[kind] in MADE:
                self._last[kind] = self._make(function, args, options)
            else:
                self._cutter.counts.update(self._last[kind][1])
            return self._last[kind][0]

        return call

    def _make(
        self, function: Callable[..., Any], args: Any, options: Any
    ) -> tuple[Any, Counter[str]]:
        before, self._is_making_a_call = Counter(self._cutter.read()), True
        try:
            result = function(*args, **options)
        finally:
            self._is_making_a_call = False
        return result, Counter(self._cutter.read()) - before


def outline(value: Any) -> object:
    """Return what decides an argument's cost: its shapes and counts."""
    import torch

    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype, value.device
    if isinstance(value, torch.nn.Module):
        return type(value), outline(list(value.parameters()))
    if isinstance(value, torch.optim.Optimizer):
        return outline([group["params"] for group in value.param_groups])
    if dataclasses.is_dataclass(value):
        return outline(vars(value))
    if isinstance(value, dict):
        return outline(list(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(outline, value))
    return value if isinstance(value, int | str) else type(value)
