"""Running a few of a function's many like calls, and counting them all."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from tools.cost import Cutter

#: Which calls of a kind are really made.
MADE = (1, 10, 100, 1000)


def sampled(function: Callable[..., Any], cutter: Cutter) -> Callable[..., Any]:
    """Return ``function``, of whose calls of one kind only `MADE` are made.

    Each other call is charged the cost of the last that was made, and returns
    its result. So the numbers that follow mean nothing: only the counts do.
    """
    calls: Counter[Hashable] = Counter()
    last: dict[Hashable, tuple[Any, Counter[str]]] = {}

    def call(*args: Any, **options: Any) -> Any:
        kind = outline([args, options])
        calls[kind] += 1
        if calls[kind] in MADE:
            before = Counter(cutter.read())
            result = function(*args, **options)
            last[kind] = result, Counter(cutter.read()) - before
        else:
            cutter.counts.update(last[kind][1])
        return last[kind][0]

    return call


def outline(value: Any) -> Hashable:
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
