"""Output that reads the same on the site, in JupyterLab and in Colab."""

from __future__ import annotations

import base64
import inspect
import io
import os
import sys
import textwrap
from collections.abc import Iterable
from html import escape
from string import Formatter
from typing import TYPE_CHECKING, Any, TypeVar

from icml25.core.bars import Bar, running_shell

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

SOURCE_MIME = "application/vnd.icml25.source+json"
T = TypeVar("T")

# Figures have 1.5 pixels for each one shown, so that they stay sharp.
_SHOWN_DPI, _SAVED_DPI = 96, 144
_TONES = {
    "good": "#00684C",
    "bad": "#A84300",
    "unsure": "#7A5A00",
    "neutral": "#595959",
}


def publish(
    text: str, rich: dict[str, Any], metadata: dict[str, Any] | None = None
) -> None:
    """Send ``rich``, keyed by MIME type, to the notebook, or print ``text``."""
    if running_shell() is None:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(text.encode(encoding, "replace").decode(encoding))
        return
    from IPython.display import display

    display({"text/plain": text, **rich}, metadata=metadata, raw=True)


def card(banner: str, note: str, body: str, tone: str, anchor: str = "") -> str:
    """Return a card's HTML. ``body`` is HTML; the other arguments are text.

    Styles are inline, since a notebook has no style sheet of ours, and the
    text inherits its colour, so that the card suits a dark theme too.
    """
    color = _TONES[tone]
    name = f' id="{escape(anchor)}"' if anchor else ""
    return (
        f'<div{name} class="icml25-card" style="border:1px solid #8886;'
        f"border-left:6px solid {color};border-radius:6px;padding:.6em .9em;"
        'margin:.4em 0;line-height:1.5;overflow-wrap:anywhere">'
        '<div style="margin-bottom:.3em">'
        f'<span style="background:{color};color:#fff;border-radius:4px;'
        f'padding:.1em .5em;font-weight:600">{escape(banner)}</span> '
        f'<span style="font-size:.9em">{escape(note)}</span></div>{body}</div>'
    )


def show_figure(figure: Figure, alt: str) -> None:
    """Show a figure and close it.

    Args:
        figure: A Matplotlib figure.
        alt: What the figure shows, for a reader who cannot see it.
    """
    alt = alt_text(alt)
    show_picture(picture_of(figure, crop=True), alt, {})


def alt_text(alt: str) -> str:
    """Return a figure's description on one line, or refuse an empty one."""
    if not alt.strip():
        raise ValueError("alt is empty: say what the figure shows")
    return " ".join(alt.split())


def picture_of(figure: Figure, *, crop: bool) -> Any:
    """Return a figure's pixels as a Pillow image, and close the figure."""
    import matplotlib.pyplot as plt
    from PIL import Image

    drawn, edges = io.BytesIO(), "tight" if crop else None
    figure.savefig(drawn, format="png", dpi=_SAVED_DPI, bbox_inches=edges)
    plt.close(figure)
    return Image.open(drawn).convert("RGB")


def encoded(picture: Any, kind: str, **options: Any) -> str:
    """Return a picture's file in Base64. ``options`` go to Pillow."""
    packed = io.BytesIO()
    picture.save(packed, format=kind, **options)
    return base64.b64encode(packed.getvalue()).decode("ascii")


def shown_width(picture: Any) -> int:
    """Return a picture's width on the page, in CSS pixels."""
    return picture.width * _SHOWN_DPI // _SAVED_DPI


def show_picture(picture: Any, alt: str, richer: dict[str, str]) -> None:
    """Publish a picture, beside forms that a viewer may prefer."""
    png = {"image/png": encoded(picture, "png", optimize=True)}
    shown = {"alt": alt, "width": shown_width(picture)}
    publish(f"[Figure: {alt}]", png | richer, {"image/png": shown})


def say(sentence: str, /, **values: Any) -> None:
    """Show a sentence of prose with this run's numbers in it, in bold.

    ``say("It finds {share:.0%} of them.", share=found)`` fills the fields as
    ``str.format`` does. An :class:`Estimate` is written with its interval.
    """
    plain, html = "", ""
    sentence = " ".join(sentence.split())
    for words, name, spec, conversion in Formatter().parse(sentence):
        plain, html = plain + words, html + escape(words)
        if name is not None:
            how = f"!{conversion}" if conversion else ""
            value = f"{{{name}{how}:{spec}}}".format(**values)
            plain, html = plain + value, f"{html}<b>{escape(value)}</b>"
    publish(plain, {"text/html": f'<p class="icml25-sentence">{html}</p>'})


def show_source(function: Any) -> None:
    """Show the source of a function or class, highlighted."""
    source = textwrap.dedent(inspect.getsource(function)).rstrip()
    listing = {"name": function.__qualname__, "source": source}
    markdown = f"````python\n{source}\n````"
    publish(source, {"text/markdown": markdown, SOURCE_MIME: listing})


def show_table(
    table: DataFrame, *, digits: int = 3, index: bool = True
) -> None:
    """Show a DataFrame whole, with floats to ``digits`` significant digits."""

    def rounded(value: float) -> str:
        is_large = 10**digits - 0.5 <= abs(value) < 1e9
        return f"{value:,.0f}" if is_large else f"{value:.{digits}g}"

    options = {"float_format": rounded, "index": index, "na_rep": "–"}
    html = table.to_html(border=0, **options)
    scroller = f'<div style="overflow-x:auto" tabindex="0">{html}</div>'
    publish(table.to_string(**options), {"text/html": scroller})


def progress(items: Iterable[T] | None, label: str, **options: Any) -> Bar:
    """Wrap a long loop in a bar that vanishes at its end.

    The bar appears after a second, and never when ``ICML25_PROGRESS=0``.
    ``options`` go to ``tqdm``.
    """
    hidden = os.environ.get("ICML25_PROGRESS") == "0"
    return Bar(items, label, disable=hidden, **options)
