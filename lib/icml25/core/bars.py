"""A progress bar for terminals and notebooks.

tqdm's text bar goes to stderr, which notebooks paint red, and its notebook bar
needs widgets. Neither can wait a moment and then appear in mid-item.
"""

from __future__ import annotations

import sys
import threading
from functools import lru_cache
from html import escape
from typing import Any

from tqdm import tqdm

SECONDS_UNSEEN = 1


def running_shell() -> Any:
    """Return IPython's shell, or ``None``, without importing IPython."""
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


class Bar(tqdm):
    """Shown from ``delay`` seconds on, even in mid-item, until it closes."""

    _is_due = False
    _board: _Board | None = None
    _timer: threading.Timer | None = None

    def __init__(
        self, *args: Any, delay: float = SECONDS_UNSEEN, **options: Any
    ) -> None:
        super().__init__(*args, **{"leave": False, "miniters": 1, **options})
        if self.disable:
            return
        shell = running_shell()
        if hasattr(shell, "kernel") and "file" not in options:
            self._board = _board_of_cell(shell.execution_count)
        self._timer = threading.Timer(delay, self._appear)
        self._timer.daemon = True
        self._timer.start()

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        """Draw the bar, or erase it if ``msg`` is empty."""
        if self._is_due and self._board is not None:
            self._board.write(id(self), "" if msg == "" else self._html())
            return False  # or tqdm would write to stderr after it
        return self._is_due and super().display(msg, pos)

    def close(self) -> None:
        """Erase the bar."""
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        with self.get_lock():
            super().close()

    def _appear(self) -> None:
        with self.get_lock():
            if not self.disable:
                self._is_due = True
                self.display()

    def _html(self) -> str:
        words = escape(self.format_meter(**self.format_dict | {"ncols": 0}))
        done = f' value="{self.n}" max="{self.total}"' if self.total else ""
        return f"<div><progress{done}></progress> {words}</div>"


class _Board:
    """The one output in which a cell shows all its bars, a line for each."""

    def __init__(self) -> None:
        self._lines: dict[int, str] = {}
        self._output: Any = None

    def write(self, bar: int, line: str) -> None:
        from IPython.display import display

        self._lines[bar] = line
        if not line:
            del self._lines[bar]
        content = {"text/plain": "", "text/html": "".join(self._lines.values())}
        if self._output is None:
            self._output = display(content, raw=True, display_id=True)
        else:
            self._output.update(content, raw=True)


@lru_cache(maxsize=1)
def _board_of_cell(execution_count: int) -> _Board:
    return _Board()
