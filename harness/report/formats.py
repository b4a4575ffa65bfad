"""Records as JSON, CSV and Markdown. Whatever a name contains, it stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from harness.report.text import printable
from harness.system.files import protect_cell

JSON_FORMAT_VERSION = 1

_FIGURE = re.compile(
    r"[-+]?[\d,.]*(e[-+]\d+)?( ?[A-Za-z\u00b5%]{1,3})?( \u00b1\d+%| \([-+\d.e]+%\))?"
)


def as_json(document: Mapping[str, Any]) -> str:
    versioned = {"format_version": JSON_FORMAT_VERSION, **document}
    return json.dumps(versioned, indent=2, allow_nan=False) + "\n"


def as_csv(records: Sequence[Mapping[str, Any]]) -> str:
    stream = io.StringIO()
    names = list(dict.fromkeys(name for record in records for name in record))
    writer = csv.DictWriter(stream, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _csv_cell(value) for name, value in r.items()} for r in records)
    return stream.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " ".join(map(str, value))
    return protect_cell(printable(value)) if isinstance(value, str) else value


def markdown_text(text: str) -> str:
    # An underscore between letters or digits starts no emphasis, so plain names stay plain.
    escaped = re.sub(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def figure_columns(rows: Sequence[Sequence[str]]) -> list[bool]:
    """Which columns hold figures, and so are aligned to the right."""
    return [
        any(map(str.isdigit, "".join(column))) and all(map(_FIGURE.fullmatch, column))
        for column in zip(*rows, strict=True)
    ]


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    figures = figure_columns(rows) or [False] * len(header)
    rule = line("---:" if right else "---" for right in figures)
    body = (
        line(c if right else markdown_text(c) for c, right in zip(row, figures, strict=True))
        for row in rows
    )
    return line(map(markdown_text, header)) + rule + "".join(body)
