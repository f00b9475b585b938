"""`make cost`: what a notebook would cost on a T4, modelled on the simulation.

At `quick` it runs whole. At `full`, its training loops stop after three steps,
and the cost of the second and third is extrapolated.
"""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from tools import scripts, second_device
from tools.chapters import Chapter, command_line, notebooks
from tools.children import ChildError, side_by_side

KEPT_STEPS = 3
HEADER = (
    "| Notebook | Scale | Loops cut | Launches | Waits | Modelled T4 seconds "
    "| Modelled peak MB | CPU-s off the device |\n"
    "|---|---|--:|--:|--:|--:|--:|--:|"
)


@dataclass(frozen=True)
class Cost:
    """One run's counts, with the steps that were cut added in.

    Attributes:
        counts: The meter's, with ``host_seconds`` and ``loops_cut``.
        peak_bytes: The most that device tensors held.
        failures: The cells that raised, and are not counted in full.
    """

    counts: dict[str, float]
    peak_bytes: int
    failures: list[str]

    @property
    def t4_seconds(self) -> tuple[float, float]:
        """The time if launches hide behind kernels, and if they never do."""
        from tools.second_device import meter

        return meter.t4_seconds(self.counts)

    def cells(self) -> str:
        """Return the figures' columns of the table."""
        low, high = self.t4_seconds
        names = ("loops_cut", "launches", "waits")
        return " | ".join(
            [
                *(f"{self.counts[name]:,.0f}" for name in names),
                f"{low:,.1f} to {high:,.1f}",
                f"{self.peak_bytes / 2**20:,.0f}",
                f"{self.counts['host_seconds']:,.0f}",
            ]
        )


class Cutter:
    """Ends loops early, and adds to a meter's counts what the rest would."""

    def __init__(self, counts: Any) -> None:
        self.counts, self._clock = counts, time.process_time()

    def read(self) -> dict[str, float]:
        """Return the counts, with the time spent outside the simulation."""
        before, self._clock = self._clock, time.process_time()
        simulating = self.counts.pop("simulation_seconds", 0)
        self.counts["host_seconds"] += self._clock - before - simulating
        return self.counts.copy()

    def loop(self, steps: range) -> Iterator[int]:
        """Yield the first few of ``steps``."""
        if len(steps) <= KEPT_STEPS:
            yield from steps
            return
        yield steps[0]  # which also sets up the optimiser
        before = self.read()
        yield from steps[1:KEPT_STEPS]
        times = (len(steps) - KEPT_STEPS) / (KEPT_STEPS - 1)
        for name, total in self.read().items():
            if name != "loops_cut":
                self.counts[name] += (total - before[name]) * times
        self.counts["loops_cut"] += 1

    def take_over(self, labels: Collection[str]) -> None:
        """Cut the trainers of ``nets``, and progress bars with these labels."""
        nets: Any = importlib.import_module("icml25.nets")
        display: Any = importlib.import_module("icml25.core.display")
        nets.train = nets.loops.train = self._trainer(nets.loops, nets.train)
        nets.classifiers.train = nets.train
        nets.train_together = self._trainer(nets.together, nets.train_together)
        resuming: Any = importlib.import_module("icml25.nets.resuming")
        resuming.run = partial(self._long_run, resuming.run)
        bar = display.Bar

        def cut_bar(items: Any, label: str, **options: Any) -> Any:
            if label in labels and isinstance(items, range):
                items = self.loop(items)
            return bar(items, label, **options)

        display.Bar = cut_bar

    def _long_run(
        self, run: Any, *args: Any, advance: Any, steps: int, **options: Any
    ) -> None:
        for step in self.loop(range(steps)):
            advance(step)
        # The caller reads the files that the last step writes.
        ending = {"advance": lambda _: None, "steps": 1, "best_from": 0}
        run(*args, **options | ending)

    def _trainer(self, module: Any, train: Any) -> Callable[..., Any]:
        def shortened(*args: Any, steps: int, **options: Any) -> Any:
            module.progress = lambda *_: self.loop(range(steps))
            kept = min(steps, KEPT_STEPS)
            losses = train(*args, steps=kept, **options)
            # The caller expects a loss for each step.
            return losses[..., [min(i, kept - 1) for i in range(steps)]]

        return shortened


def measure(
    labels: Collection[str] | None,
    run: tuple[Chapter, str],
    prepare: Callable[[Cutter], None] = lambda _: None,
) -> Cost:
    """Run a notebook at a scale in this process, and return its cost.

    Args:
        labels: Of the loops to cut beside the trainers'; ``None`` cuts none.
        run: The notebook and the scale.
        prepare: Installs other shortcuts, just before the notebook starts.
    """
    from icml25.data import DownloadError
    from tools.second_device import meter

    chapter, scale = run
    failures: list[str] = []

    def note(line: int, error: Exception) -> None:
        # Only a cut can excuse an error, as when a figure lacks its epochs.
        if isinstance(error, DownloadError) or not running.counts["loops_cut"]:
            raise error
        failures.append(f"the cell at line {line} raised {error!r:.100}")

    with second_device.installed() as device:
        running = meter.start()
        cutter = Cutter(running.counts)
        if scale == "full" and labels is not None:
            cutter.take_over(labels)
        prepare(cutter)
        scripts.run(chapter, scale, device, note)
    return Cost(cutter.read(), running.peak_bytes, failures)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--scale", choices=["smoke", "quick", "full"])
    parser.add_argument(
        "--cut",
        default="",
        help="labels of other progress bars to cut at full, with commas",
    )
    options = parser.parse_args()
    if not options.chapter:
        parser.error("name a notebook, as in: make cost CHAPTER=toploc")
    runs = [
        (chapter, scale)
        for chapter in notebooks(" ".join(options.chapter))
        for scale in ([options.scale] if options.scale else ["quick", "full"])
    ]
    scripts.import_ahead()
    if reason := second_device.obstacle():
        raise SystemExit(f"Nothing was run: {reason}")
    print(f"Modelled on a simulated device; no GPU was used.\n\n{HEADER}")
    work = partial(measure, [each.strip() for each in options.cut.split(",")])
    problems = []
    for (chapter, scale), cost in side_by_side(work, runs, options.jobs):
        name = f"{chapter.name} at {scale}"
        if isinstance(cost, Exception):
            cause = cost.cause if isinstance(cost, ChildError) else cost
            problems.append(f"{name} did not run: {cause}")
        else:
            print(f"| {chapter.name} | {scale} | {cost.cells()} |", flush=True)
            problems += [f"{name} is undercounted: {x}" for x in cost.failures]
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main()
