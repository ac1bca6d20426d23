"""What a page is made of, and how it becomes HTML."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from diversa._core._display import TextTable
from diversa.pages._originals import Gallery, SideBySide
from diversa.pages._overview import Map
from diversa.pages._texts import MarkedText, longest_opened

# The notes that stay in view say that rows, files or requests were left out.
_LOSS = re.compile(
    r"(^|: )(skipped \d|passed over|left out [\d,]+ (row|group)|took [\d,]+ of )"
    r"|\d requests? failed"
)
# The characters that fit in a table of half the page's width.
_NARROW = 45
# Text stays text, in the reader's own fonts, and takes the page's colour in light and dark.
_STYLE: Any = {
    "svg.fonttype": "none",
    "font.size": 10.5,
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "legend.frameon": False,
}


class Section(NamedTuple):
    title: str
    text: str = ""
    plots: Sequence[Markup] = ()
    tables: Sequence[TextTable] = ()
    galleries: Sequence[Gallery] = ()
    map: Map | None = None
    panels: Sequence[SideBySide] = ()


class Action(NamedTuple):
    title: str
    text: str
    command: str
    #: The title of the section that shows its samples.
    section: str


class Page(NamedTuple):
    title: str
    finding: str
    facts: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    actions: Sequence[Action] = ()

    def html(self) -> str:
        source = files(__package__).joinpath("page.html").read_text("utf-8")
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        anchors = {section.title: f"section-{i}" for i, section in enumerate(self.sections, 1)}
        html = environment.from_string(source).render(
            page=self,
            anchors=anchors,
            is_wide=_is_wide,
            longest=longest_opened(
                text for section in self.sections for text in _texts_of(section)
            ),
            losses=[note.removesuffix(":") for note in self.notes if _LOSS.search(note)],
        )
        return html.encode(errors="backslashreplace").decode()  # a file's name may not be Unicode


def _texts_of(section: Section) -> Iterator[MarkedText]:
    galleries = list(section.galleries)
    for panel in section.panels:
        galleries += panel.galleries
        yield panel.title
    for gallery in galleries:
        contents = (exhibit.content for exhibit in (*gallery.exhibits, *gallery.folded))
        yield from (content for content in contents if isinstance(content, MarkedText))


def _is_wide(table: TextTable) -> bool:
    """Whether it needs the page's whole width. The first column may wrap instead."""
    headings = table.headings
    if len(headings) > 5 or len("".join(headings)) > _NARROW:
        return True
    return any(len("".join(row[1:])) > _NARROW - 2 * len(row) for row in table.rows)


def drawn(draw: Callable[..., object], *labels: str, height: float = 3.1) -> list[Markup]:
    """``draw`` gets axes for each label. Each is a picture of its own, so that they can wrap."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|constrained_layout")
        axes = [Figure((4.4, height), layout="constrained").add_subplot() for _ in labels]
        draw(*axes)
        return [_svg(ax, label) for ax, label in zip(axes, labels, strict=True) if ax.has_data()]


def _svg(ax: Axes, label: str) -> Markup:
    text = io.StringIO()
    with matplotlib.rc_context({"svg.hashsalt": label}):
        ax.figure.figure.savefig(text, format="svg")
    # Matplotlib has escaped the text. What goes is its preamble, and ids that would repeat.
    whole = text.getvalue()
    box = re.findall(r'viewBox="[\d. ]+"', whole)[0]
    body = re.sub(r'<g id="[\w.]+">', "<g>", whole[whole.index('<g id="figure_1">') :])
    body = re.sub(r"<[^>]*>", lambda tag: tag[0].replace("#000000", "currentColor"), body)
    return Markup(f'<svg {box} role="img" aria-label="{{}}">').format(label) + Markup(body)
