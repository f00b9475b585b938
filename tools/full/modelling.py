"""Modelling a trial that is too long for a CPU, or whose data is out of reach.

It runs on the simulated device with its training loops cut, as in `make cost`.
Where it repeats other work for each of many samples, it runs twice with a few
of them, and a line through the two costs gives that of all.
"""

from __future__ import annotations

import dataclasses
import importlib
import pkgutil
from functools import partial
from typing import Any

from tools import cost
from tools.chapters import Chapter
from tools.children import Child
from tools.full.sampling import Sampler
from tools.full.shortcuts import Shortcuts

# The loader, its images' shape, and how many it has to train and to test on.
_IMAGES = {
    "MNIST": ("mnist", (1, 28, 28), {"train": 60_000, "test": 10_000}),
    "CIFAR-10": ("cifar10", (3, 32, 32), {"train": 50_000, "test": 10_000}),
}


def model(trial: Chapter, shortcuts: Shortcuts) -> dict[str, Any]:
    """Return a trial's modelled cost at `full`, as a report stores it."""
    shares = [1 / shortcuts.by, 2 / shortcuts.by] if shortcuts.thin else [1]
    runs = [
        Child(partial(_count, trial, shortcuts, s)).result() for s in shares
    ]
    few, more = runs[0], runs[-1]
    counts = {
        name: total + max(total - few.counts[name], 0) * (shortcuts.by - 2)
        for name, total in more.counts.items()
    }
    whole = dataclasses.replace(more, counts=counts)
    host = counts["host_seconds"]
    return dataclasses.asdict(shortcuts) | {
        "launches": round(counts["launches"]),
        "t4_seconds": [round(seconds) for seconds in whole.t4_seconds],
        "host_seconds": round(host),
        "cpu_seconds": round(counts["cpu_kernel_seconds"] + host),
        "peak_mb": more.peak_bytes // 2**20,
        "failures": sorted({*few.failures, *more.failures}),
    }


def _count(trial: Chapter, shortcuts: Shortcuts, share: float) -> cost.Cost:
    _thin(shortcuts.thin, share)
    _make_up(shortcuts.made_up)
    sample = partial(_sample, shortcuts.sampled)
    return cost.measure(shortcuts.cut, (trial, "full"), sample)


def _sample(functions: tuple[str, ...], cutter: cost.Cutter) -> None:
    sampler = Sampler(cutter)
    for path in functions:
        home, _, name = path.rpartition(".")
        module = pkgutil.resolve_name(home)
        setattr(module, name, sampler.wrap(getattr(module, name)))


def _thin(fields: tuple[str, ...], share: float) -> None:
    """Have every ``run.choose`` keep that share of these fields.

    Its floors do not apply: no verdict is kept, and a cell that fails is named.
    """
    run: Any = importlib.import_module("icml25.core").Run

    def thinned(size: Any) -> Any:
        if isinstance(size, tuple):
            return tuple(map(thinned, size))
        return max(round(size * share), 1)

    def choose(_: Any, *, full: Any, **__: Any) -> Any:
        fewer = {name: thinned(getattr(full, name)) for name in fields}
        return dataclasses.replace(full, **fewer) if fewer else full

    run.choose = choose


def _make_up(names: tuple[str, ...]) -> None:
    """Replace the loaders of these data sets."""
    data: Any = importlib.import_module("icml25.data")
    stand_ins = importlib.import_module("icml25.data.stand_ins")

    def images(name: str, split: str, **__: Any) -> Any:
        _, shape, counts = _IMAGES[name]
        return stand_ins.images(f"{name}/{split}", counts[split], shape)

    for name in names:
        if name == "WikiText-2":
            data.wikitext = lambda *_, **__: data.speeches(since=1900)
        else:
            setattr(data, _IMAGES[name][0], partial(images, name))
