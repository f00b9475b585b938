"""`make full`: each trial at `full` scale, run on the CPU or modelled.

With no chapter named, it takes the trials that have no report yet, so it can
be resumed. A whole run's notebook is left in ``_build/full``.
"""

from __future__ import annotations

from functools import partial

import nbformat

from tools import history, records, scripts
from tools.chapters import (
    Chapter,
    claims_of,
    command_line,
    trials,
    write_whole,
)
from tools.children import side_by_side
from tools.execution import execute
from tools.full import modelling, report
from tools.full.shortcuts import SHORTCUTS

_KEPT_OF_A_CLAIM = ("id", "verdict", "headline", "required", "value")


def run_whole(trial: Chapter) -> report.Entry:
    """Execute a trial on seed 0, and return its cost and verdicts."""
    notebook = trial.fresh()
    cost = execute(notebook, {"ICML25_SCALE": "full", "ICML25_STRICT": "0"})
    copy = trial.root / "_build/full" / trial.notebook.name
    write_whole(copy, nbformat.writes(notebook))
    claims = [
        {key: claim[key] for key in _KEPT_OF_A_CLAIM}
        for claim in claims_of(notebook)
    ]
    return {**cost, "claims": claims}


def measure(is_whole: bool, trial: Chapter) -> report.Entry:
    """Return a trial's report, from a whole run unless it has shortcuts."""
    origin = {
        "commit": history.checked_out_commit(trial.root),
        "machine": records.this_machine(),
    }
    if is_whole or trial.slug not in SHORTCUTS:
        return origin | {"run": run_whole(trial)}
    return origin | {"model": modelling.model(trial, SHORTCUTS[trial.slug])}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument(
        "--whole", action="store_true", help="model none, however long it takes"
    )
    options = parser.parse_args()
    selected = trials(" ".join(options.chapter))
    if not options.chapter:
        selected = [trial for trial in selected if not report.load(trial)]
    scripts.import_ahead()
    work, problems = partial(measure, options.whole), []
    for trial, entry in side_by_side(work, selected, options.jobs):
        if isinstance(entry, Exception):
            problems.append(f"{trial.slug} did not run:\n{entry}")
            continue
        report.save(trial, entry)
        print(report.markdown([trial]), flush=True)
        claims = entry.get("run", {}).get("claims", [])
        problems += [
            f"{trial.slug}: required claim {name} did not hold"
            for name in records.broken_promises(claims)
        ]
    if problems:
        raise SystemExit("\n".join(problems))


if __name__ == "__main__":
    main()
