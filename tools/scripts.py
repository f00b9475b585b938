"""Running a notebook's ``.py`` in this process, with no Jupyter.

It changes the process for good, so call it in a child.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import io
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from tools import offline
from tools.chapters import CLAIM_MIME, Chapter
from tools.execution import ENVIRONMENT

#: Most notebooks need these, and importing them touches no GPU.
COMMON_IMPORTS = [
    "torch",
    "matplotlib.pyplot",
    "pandas",
    "scipy.stats",
    "sklearn.metrics",
]
SETTINGS = {
    **ENVIRONMENT,
    "ICML25_STRICT": "0",
    "MPLBACKEND": "Agg",
    "PIP_NO_INDEX": "1",
}


def import_ahead() -> None:
    """Import once what each fork would, in a process that will use no GPU."""
    os.environ.update(SETTINGS, CUDA_VISIBLE_DEVICES="")
    slow = ["torch._dynamo", "transformers.modeling_utils", "icml25.nets"]
    for name in COMMON_IMPORTS + slow:
        importlib.import_module(name)


def run(
    chapter: Chapter,
    scale: str,
    device: Any,
    on_error: Callable[[int, Exception], None] | None = None,
) -> list[dict[str, Any]]:
    """Run a notebook in an empty folder, and return its claims' records.

    Args:
        chapter: The notebook.
        scale: At ``smoke``, it is offline and has an empty cache.
        device: What ``core.setup`` hands out, even if it would refuse it.
        on_error: Takes a failed cell's first line number and its error, and
            the run goes on. Without it, the error is raised.
    """
    os.environ.update(SETTINGS, ICML25_SCALE=scale)
    claims = _replace_core(device)
    with (
        _new_main() as main,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        if scale == "smoke":
            os.environ["ICML25_CACHE"] = os.path.join(folder, "cache")
            offline.go_offline()
        for line, cell in _cells(chapter):
            try:
                exec(cell, vars(main))
            except Exception as error:
                if on_error is None:
                    raise
                on_error(line, error)
    return claims


@contextlib.contextmanager
def _new_main() -> Iterator[ModuleType]:
    # Dataclasses and pickle look a class's module up by its name.
    own = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield sys.modules["__main__"]
    finally:
        sys.modules["__main__"] = own


def _cells(chapter: Chapter) -> Iterator[tuple[int, CodeType]]:
    line = 1
    for cell in re.split(r"(?m)^(?=# %%)", chapter.source.read_text("utf-8")):
        padded = "\n" * (line - 1) + cell  # so that tracebacks name the line
        yield line, compile(padded, chapter.source, "exec", dont_inherit=True)
        line += cell.count("\n")


def _replace_core(device: Any) -> list[dict[str, Any]]:
    import matplotlib.pyplot as plt
    import torch

    core: Any = importlib.import_module("icml25.core")
    setup, claims = core.setup, []

    def setup_on_device(**settings: Any) -> Any:
        return dataclasses.replace(
            setup(**settings), device=torch.device(device)
        )

    def keep_claims(
        text: str, rich: dict[str, Any], *_: Any, **__: Any
    ) -> None:
        if CLAIM_MIME in rich:
            claims.append(rich[CLAIM_MIME])

    def draw_unseen(figure: Any, alt: str) -> None:
        # Some artists convert their data only when drawn. Layout, pixels and
        # PNG cost several times more, and touch no tensor.
        figure.set_layout_engine("none")
        figure.draw_without_rendering()
        plt.close(figure)

    def draw_ends(draw: Any, values: Any, *, alt: str, **_: Any) -> None:
        stops = list(values)
        for value in (stops[0], stops[-1]):
            draw_unseen(draw(value), alt)

    plt.switch_backend("Agg")
    core.setup, core.show_frames = setup_on_device, draw_ends
    core.show_figure = core.display.show_figure = draw_unseen
    core.display.publish = keep_claims
    return claims
