"""What the generated reports share: versioned files, and Markdown rows."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def opened(file: Path, newest: int, command: str) -> Iterator[dict[str, Any]]:
    """Yield a report's fields; if they do not suit the block, name the file.

    Args:
        file: JSON, with a ``format_version``.
        newest: The highest version that is understood.
        command: The one that writes such reports.
    """
    try:
        fields = json.loads(file.read_text("utf-8"))
        if fields.pop("format_version") > newest:
            raise ValueError("its format is newer than this book")
        yield fields
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{file} is no report of `{command}`: {error}"
        ) from None


def row(*cells: object) -> str:
    """Return a table's row, with an empty cell for each ``None``."""
    return f"| {' | '.join('' if x is None else str(x) for x in cells)} |"
