"""A Document as a self-contained page, or as part of a notebook. Every value is escaped."""

import base64
import math

import jinja2

from harness.report import plots
from harness.report.cells import Cell, Quantity, Unit
from harness.report.document import Document
from harness.report.series import Chart
from harness.report.text import printable


def page(document: Document) -> str:
    return _ENVIRONMENT.get_template("page.html").render(document=document)


def fragment(document: Document) -> str:
    """Its styles reach nothing around it."""
    return _ENVIRONMENT.get_template("document.html").render(document=document)


def _data_uri(chart: Chart) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(plots.as_svg(chart)).decode()


def _shade(cell: Cell) -> float:
    """Deepens with a ratio, up to where the text would be hard to read."""
    if isinstance(cell, Quantity) and cell.unit is Unit.RATIO and cell.value:
        return min(max(math.log2(cell.value), 0) / 4, 0.75)
    return 0.0


def _harmless(value: object) -> object:
    """Autoescaping leaves control characters alone. What a macro returns is markup already."""
    return value if hasattr(value, "__html__") else printable(str(value))


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader("harness.report"),
    autoescape=True,
    finalize=_harmless,
    trim_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_ENVIRONMENT.filters.update(
    data_uri=_data_uri,
    shade=_shade,
    kind=lambda part: type(part).__name__,
    text=lambda value: printable(str(value)),
)
