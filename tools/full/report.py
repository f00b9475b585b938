"""What `make full` stores for a trial, and how the status page shows it.

The site is built without torch, so this uses the standard library alone.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

from tools import records
from tools.chapters import Chapter, name_of
from tools.reports import opened, row

FORMAT_VERSION = 1
#: What `full` is meant to take on a T4.
T4_MINUTES = 25
# The host's time for each launch of a transformer too small for anything else
# to count. Two thirds is the simulation's, and the T4's range has the rest.
_HOST_SECONDS_A_LAUNCH = 52e-6

Entry = dict[str, Any]


def path(trial: Chapter) -> Path:
    return trial.root / "book/_full" / f"{trial.slug}.json"


def save(trial: Chapter, entry: Entry) -> None:
    records.write(path(trial), {"format_version": FORMAT_VERSION, **entry})


def load(trial: Chapter) -> Entry:
    """Return what is stored: a ``run``, a ``model``, or neither."""
    file = path(trial)
    if not file.exists():
        return {}
    with opened(file, FORMAT_VERSION, "make full") as entry:
        return entry


def markdown(trials: list[Chapter]) -> str:
    """Return a table of the whole runs, one of the models, and what is left."""
    ran = [
        "| Run whole | CPU-minutes | Peak MB | Headline "
        "| Verdicts unlike those of `quick`'s seed 0 |",
        "|---|--:|--:|---|---|",
    ]
    modelled = [
        "| Only modelled | Why | Minutes on a T4 | And on its host "
        f"| Peak MB | Within {T4_MINUTES} minutes |",
        "|---|---|--:|--:|--:|---|",
    ]
    left = []
    for trial in trials:
        entry = load(trial)
        link = f"[{name_of(trial.lesson.stored())}]({trial.page}.ipynb)"
        if "run" in entry:
            ran.append(row(link, *_of_a_run(trial, entry["run"])))
        elif "model" in entry:
            modelled.append(row(link, *_of_a_model(entry["model"])))
        else:
            left.append(link)
    parts = ["\n".join(table) for table in (ran, modelled) if len(table) > 2]
    if left:
        parts.append(f"**Neither run nor modelled:** {', '.join(left)}.")
    return "\n\n".join(parts)


def _of_a_run(trial: Chapter, run: Entry) -> list[str]:
    quick = {c["id"]: c["verdict"] for c in records.load(trial)[0]["claims"]}
    (headline,) = (c["verdict"] for c in run["claims"] if c["headline"])
    changes = [
        f"`{claim['id']}`: {claim['verdict']}"
        for claim in run["claims"]
        if quick.get(claim["id"]) != claim["verdict"]
    ]
    cost = f"{run['cpu_seconds'] / 60:.0f}", f"{run['peak_mb']:,}"
    return [*cost, headline, "; ".join(changes) or "none"]


def _of_a_model(model: Entry) -> list[str]:
    low, high = (seconds / 60 for seconds in model["t4_seconds"])
    why = f"about {model['cpu_seconds'] / 60:,.0f} CPU-minutes"
    if model["made_up"]:
        why += f"; {' and '.join(model['made_up'])} out of reach"
    host = model["host_seconds"] / 60
    own_work = max(host - model["launches"] * _HOST_SECONDS_A_LAUNCH / 60, 0)
    # At best the host works while the device does, and at worst they alternate.
    if max(low, own_work) > T4_MINUTES:
        fits = "no"
    elif model["failures"]:
        fits = "perhaps: undercounted"
    else:
        fits = "yes" if high + host <= T4_MINUTES else "perhaps"
    minutes = f"{low:.1f} to {high:.1f}", f"{own_work:.1f} to {host:.1f}"
    return [why, *minutes, f"{model['peak_mb']:,}", fits]
