"""Counting what runs on the device, and modelling its cost on a T4.

A kernel is taken to last as long as its arithmetic or its memory traffic,
whichever is longer. Only matrix products, convolutions and attention count as
arithmetic, so factorisations come out too cheap.
"""

from __future__ import annotations

import re
import time
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tools.second_device.rules import COPIES, INDEXING

# What a T4 is assumed to sustain each second.
FLOPS, DOUBLE_FLOPS, BYTES = 4e12, 2.2e11, 2.4e11
# What a launch or a wait is assumed to cost the host, in seconds.
FAST_CALL, SLOW_CALL = 10e-6, 25e-6

# The host must wait for these, to learn a value, a shape or an error code.
_WAITS = re.compile(
    r"_local_scalar_dense|nonzero|masked_select|equal|bincount|_?unique.*|histc"
    r"|repeat_interleave|_?linalg_(eigh?|svd|lstsq|check_errors)"
)
_ALLOCATIONS = ("empty", "empty_strided")
_GATHERS = ("index", "index_select", "gather", "_embedding_bag")


class Meter:
    """Totals since it was started.

    Attributes:
        counts: ``launches``; ``waits``, for the device or an upload;
            ``kernel_seconds``, modelled; ``simulation_seconds``, which the
            simulation itself took here; and ``cpu_kernel_seconds``, the part
            of those that a plain run on the CPU would take too.
        peak_bytes: The most that device tensors held at once.
    """

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry

        self._formulas = dict(flop_registry)
        aten = torch.ops.aten
        # The CPU's fused attention does the arithmetic of CUDA's.
        for suffix in ("", "_backward"):
            name = "_scaled_dot_product_flash_attention"
            self._formulas[getattr(aten, f"{name}_for_cpu{suffix}")] = (
                flop_registry[getattr(aten, f"{name}{suffix}")]
            )
        self.counts: Any = Counter()
        self.peak_bytes = self._bytes = 0

    @contextmanager
    def simulating(self) -> Iterator[None]:
        """Book the block's time as the simulation's own."""
        before = self.counts["simulation_seconds"] - time.thread_time()
        try:
            yield
        finally:
            self.counts["simulation_seconds"] = before + time.thread_time()

    def allocate(self, storage: Any) -> None:
        """Count a device storage for as long as it lives."""
        self._hold(storage.nbytes())
        weakref.finalize(storage, self._free, storage.nbytes(), vars(storage))

    def launch(
        self,
        op: Any,
        args: list[Any],
        kwargs: dict[str, Any],
        viewed: list[Tensor],
        result: Any,
    ) -> None:
        """Count one call.

        Args:
            op: The overload.
            args: Its positional arguments, on the host.
            kwargs: Its other arguments.
            viewed: The host's views of the arguments that are on the device.
            result: What the CPU's kernel returned.
        """
        name = op.overloadpacket.__name__
        if name in _ALLOCATIONS:
            return
        self.counts["launches"] += name != "_local_scalar_dense"
        results = result if isinstance(result, tuple | list) else [result]
        read = results if name in _GATHERS else viewed
        moved = sum(
            min(each.nbytes, each.untyped_storage().nbytes())
            for each in (*read, *results)
            if isinstance(each, Tensor)
        )
        formula = self._formulas.get(op.overloadpacket)
        flops = formula(*args, **kwargs, out_val=result) if formula else 0
        is_double = bool(viewed) and viewed[0].dtype == torch.float64
        speed = DOUBLE_FLOPS if is_double else FLOPS
        self.counts["kernel_seconds"] += max(flops / speed, moved / BYTES)

    def _free(self, size: int, attributes: dict[str, Any]) -> None:
        # A GPU's allocator keeps a block. Here the system takes it back, and
        # that would be most of a large model's time off the device.
        with self.simulating():
            attributes.clear()
            self._hold(-size)

    def _hold(self, size: int) -> None:
        self._bytes += size
        self.peak_bytes = max(self.peak_bytes, self._bytes)


#: The meter that kernels report to. Without one they are faster.
running: Meter | None = None


def start() -> Meter:
    """Count from here on, from zero."""
    global running
    running = Meter()
    return running


def t4_seconds(counts: Mapping[str, float]) -> tuple[float, float]:
    """Return a T4's time if calls overlap with kernels, and if none do."""
    calls = counts.get("launches", 0) + counts.get("waits", 0)
    kernels = counts.get("kernel_seconds", 0)
    return max(calls * FAST_CALL, kernels), calls * SLOW_CALL + kernels


def must_wait(name: str, given: tuple[Any, ...]) -> bool:
    """Return whether the host waits for an operator with these arguments."""
    if name in COPIES:
        return any(getattr(each, "is_cpu", False) for each in given)
    if name in INDEXING:  # a mask is counted first, and CPU indices uploaded
        indices = [each for each in given[1] if each is not None]
        return any(x.dtype == torch.bool or x.is_cpu for x in indices)
    return bool(_WAITS.fullmatch(name))
