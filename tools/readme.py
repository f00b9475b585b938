"""The README's table of headlines, made from the records."""

from __future__ import annotations

import re

from tools import scoreboard
from tools.chapters import ROOT, Chapter, name_of, trials, write_whole
from tools.reports import row

_TABLE = re.compile(r"(?m)^\| Chapter \|.*\n(\|.*\n)*")


def with_table(text: str, listed: list[Chapter]) -> str:
    """Return the README with a row for each headline of these chapters."""
    rows = [
        "| Chapter | The paper's headline | On five seeds |",
        "|---" * 3 + "|",
    ]
    for chapter in listed:
        lesson = chapter.lesson
        link = f"[{name_of(lesson.stored())}](book/{lesson.page}.ipynb)"
        for standing in scoreboard.headlines_of(chapter):
            statement = " ".join(standing.claim["statement"].split())
            outcome = "; ".join([standing.tally(), *standing.caveats()])
            cells = [link, re.sub(r"[|<*_]", r"\\\g<0>", statement), outcome]
            rows.append(row(*cells))
    return _TABLE.sub(lambda _: "\n".join(rows) + "\n", text, count=1)


def in_book_order() -> list[Chapter]:
    """Return the chapters as the table of contents has them, new ones last."""
    contents = (ROOT / "_toc.yml").read_text("utf-8")
    executed = [
        each
        for each in trials()
        if each.notebook.exists() and each.lesson.notebook.exists()
    ]
    return sorted(
        executed, key=lambda each: len(contents.partition(each.lesson.page)[0])
    )


def refresh() -> None:
    """Rewrite the table in ``README.md``."""
    file = ROOT / "README.md"
    write_whole(file, with_table(file.read_text("utf-8"), in_book_order()))
