"""The report that `make gpu` writes, and how the status page shows it.

The site is built without torch, so this uses the standard library alone.
"""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tools.chapters import write_whole
from tools.reports import opened, row

FORMAT_VERSION = 1
PATH = Path("book/_gpu/report.json")
OUTCOMES = ("passed", "failed", "skipped", "left out")


@dataclass(frozen=True)
class Entry:
    """What became of one test, notebook or benchmark.

    Attributes:
        stage: ``tests``, ``benchmarks``, or a notebook's scale.
        name: The test's id, or the chapter's slug.
        outcome: One of ``OUTCOMES``. Skipped means that something could not be
            downloaded or imported; left out, that time ran out.
        seconds: By the wall clock, downloads included.
        peak_mb: The most that tensors held on the GPU.
        notes: A cause, changed verdicts, or a benchmark's ratios.
    """

    stage: str
    name: str
    outcome: str
    seconds: float | None = None
    peak_mb: int | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Report:
    """One run of `make gpu`.

    Attributes:
        device: ``cuda``, or what stood in for it.
        card: The GPU's name and memory, if there was one.
        versions: Of Python, CUDA and the main libraries.
        date: The day of the run.
        commit: The code that ran, if git knew it.
        jobs: How many notebooks shared the GPU at a time.
        seconds: How long it all took.
        entries: In the order in which they ended.
    """

    device: str
    card: str | None
    versions: dict[str, str]
    date: str
    commit: str | None
    jobs: int
    seconds: int
    entries: list[Entry]

    @property
    def is_from_a_gpu(self) -> bool:
        return self.device == "cuda" and bool(self.card)

    def save(self, path: Path) -> None:
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        write_whole(path, json.dumps(content, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Report:
        with opened(path, FORMAT_VERSION, "make gpu") as content:
            entries = [Entry(**entry) for entry in content.pop("entries")]
            return cls(**content, entries=entries)

    def markdown(self) -> str:
        """Return a summary, and a row for all but the tests that passed."""
        versions = ", ".join(" ".join(x) for x in self.versions.items())
        where = self.card if self.is_from_a_gpu else f"{self.device}, no GPU"
        lines = [
            f"Run on **{where}** on {self.date}, at commit "
            f"{self.commit or 'unknown'}, in {self.seconds} seconds, with "
            f"{self.jobs} notebooks at a time. Versions: {versions}.",
            "",
            row("Stage", *map(str.capitalize, OUTCOMES)),
            "|---|--:|--:|--:|--:|",
        ]
        for stage in dict.fromkeys(entry.stage for entry in self.entries):
            tally = Counter(e.outcome for e in self.entries if e.stage == stage)
            lines.append(row(stage, *(tally[each] for each in OUTCOMES)))
        lines += [
            "",
            "| Stage | Name | Outcome | Seconds | Peak MB | Notes |",
            "|---|---|---|--:|--:|---|",
        ]
        for each in self.entries:
            if (each.stage, each.outcome) != ("tests", "passed"):
                name, notes = _code(each.name), map(_code, each.notes)
                facts = each.outcome, each.seconds, each.peak_mb
                lines.append(row(each.stage, name, *facts, "; ".join(notes)))
        return "\n".join(lines)


def _code(text: str) -> str:
    # An error's text may hold anything, and none of it is markup.
    plain = " ".join(text.replace("`", "'").replace("|", "\\|").split())
    return f"`{plain}`"
