"""One operator on the device: check, compute on the host, and relabel."""

from __future__ import annotations

import time
from typing import Any

import torch
from torch import Tensor

from tools.second_device import memory, meter, rules

#: The device's own random stream. As on CUDA, it is not the CPU's.
noise = torch.Generator().manual_seed(1)

# An argument's name, its tensor on the device, and the host's view of that.
Viewed = list[tuple[str, Tensor, Tensor]]


class Kernel:
    """Runs an overload, such as ``aten.add_.Tensor``, on device tensors."""

    def __init__(self, op: Any) -> None:
        schema = op._schema
        base = schema.name.removeprefix("aten::")
        self.op, self.name = op, base.removesuffix("_")
        self.rules = rules.Rules(op, self.name)
        self.slots = [each.name for each in schema.arguments]
        self.written = {each.name for each in schema.arguments if each.is_write}
        self.returns_arguments = bool(self.written and schema.returns)
        # A scalar that PyTorch wrapped in a tensor reaches Python as a number.
        self.must_wrap = {
            each.name
            for each in schema.arguments
            if str(each.type) == "Tensor"
            and not torch._C._should_allow_numbers_as_tensors(base)
        }

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if meter.running:
            with meter.running.simulating():
                return self._run(args, kwargs)
        return self._run(args, kwargs)

    def _run(self, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        viewed: Viewed = []
        args = [
            self._for_host(slot, value, given, viewed)
            for slot, value in zip(self.slots, given, strict=False)
        ]
        kwargs = {
            slot: self._for_host(slot, value, given, viewed)
            for slot, value in named.items()
        }
        self.rules.check_call(args, kwargs)
        if "generator" in self.slots[len(args) :]:
            kwargs["generator"] = noise
        start = time.thread_time() if meter.running else 0
        try:
            result = self.op._op(*args, **kwargs)
        except (IndexError, RuntimeError) as error:
            self.rules.check_error(error)
            raise
        leaves = self.name == "_to_copy" and _is_cpu(named.get("device"))
        if meter.running:
            took = time.thread_time() - start
            meter.running.counts["cpu_kernel_seconds"] += took
            hosts = [host for _, _, host in viewed]
            meter.running.launch(self.op, args, kwargs, hosts, result)
            meter.running.counts["waits"] += leaves or meter.must_wait(
                self.name, given
            )
        return result if leaves else self._for_device(result, viewed)

    def _for_host(
        self, slot: str, value: Any, given: tuple[Any, ...], viewed: Viewed
    ) -> Any:
        if isinstance(value, Tensor):
            if value.is_cpu:
                self.rules.check_cpu_tensor(slot, value, slot in self.written)
                return value
            if slot in self.written:  # the kernel may resize this view
                host = memory.to_host(value)
            else:
                host = memory.to_host_for_reading(value)
            viewed.append((slot, value, host))
            return host
        if isinstance(value, list | tuple):
            return [self._for_host(slot, x, given, viewed) for x in value]
        if slot in self.must_wrap and isinstance(value, int | float):
            like = next(each for each in given if isinstance(each, Tensor))
            dtype = torch.result_type(like, value)
            return torch.tensor(value, dtype=dtype, device=memory.CPU)
        if slot == "generator" and value is not None:
            rules.fault(f"{self.op}: a CPU generator with a device tensor")
        return memory.CPU if isinstance(value, torch.device) else value

    def _for_device(self, result: Any, viewed: Viewed) -> Any:
        if not self.written:
            return memory.to_device(result)
        for slot, tensor, host in viewed:
            if slot in self.written and (
                host.shape != tensor.shape or host.stride() != tensor.stride()
            ):  # the kernel resized an output
                storage = memory.labelled(host.untyped_storage())
                memory.point(tensor, storage, host)
        if not self.returns_arguments:
            return memory.to_device(result)
        originals = {id(host): tensor for _, tensor, host in viewed}
        if self.name == "copy":  # whose target may be on the CPU
            return originals.get(id(result), result)
        back = tuple(
            originals[id(x)] if id(x) in originals else memory.to_device(x)
            for x in (result if isinstance(result, tuple) else [result])
        )
        return back if isinstance(result, tuple) else back[0]


def _is_cpu(device: torch.device | None) -> bool:
    return device is not None and device.type == "cpu"
