"""The generated parts of the status page."""

from __future__ import annotations

import json
from pathlib import Path

from tools import setup_cell
from tools.chapters import Chapter, name_of, write_whole
from tools.gpu import notebook, report
from tools.reports import row

_VERSIONS = ("python", "torch", "numpy", "transformers")
_GPU_NOTEBOOK = "_build/gpu/test_on_gpu.ipynb"


def table(chapters: list[Chapter]) -> str:
    """Return each notebook's cost and versions, as a Markdown table."""
    lines = [
        "| Page | CPU-s | Peak MB | Python | torch | NumPy | transformers |",
        "|---|--:|--:|---|---|---|---|",
    ]
    for chapter in chapters:
        stored = chapter.stored()
        run = stored["metadata"]["icml25"]
        cells = [
            f"[{name_of(stored)}]({chapter.page}.ipynb)",
            f"{run['cpu_seconds']:,}",
            f"{run['peak_mb']:,}",
            *(run["versions"][name] for name in _VERSIONS),
        ]
        lines.append(row(*cells))
    return "\n".join(lines)


def on_a_gpu(root: Path) -> str:
    """Return the GPU's report, if any, and offer a notebook that makes one."""
    offered = notebook.for_colab(setup_cell.repository(root))
    write_whole(root / _GPU_NOTEBOOK, json.dumps(offered, indent=1) + "\n")
    file = root / report.PATH
    found = report.Report.load(file) if file.exists() else None
    if found and found.is_from_a_gpu:
        shown = found.markdown()
    else:
        shown = "**Nothing has been run on a real GPU.**"
    return (
        f"{shown}\n\nIf you have a GPU, run `make gpu` in the book's folder, "
        f"or upload {{download}}`this notebook </{_GPU_NOTEBOOK}>` to Colab. "
        "Either takes ten minutes, and writes a report. Once that is "
        f"committed as `{report.PATH.as_posix()}`, it is shown here."
    )
