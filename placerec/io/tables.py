"""Text tables of numbers, as programs and spreadsheets save them."""

import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from placerec.errors import DataError
from placerec.io.limits import MAX_TABLE_BYTES, checked_size

_COMMENT_MARKS = ("#", "%", "//")
_PADDING = " \t\n\xa0,;"  # These characters are stripped from the end of a row.
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_SPREADSHEET_ERROR = re.compile(r"\s*(#(N/A|[A-Z/0]+[!?]))[,;\s]+[-+−]?[\d#]")
_UNIT = re.compile(r"\W*|[\[(].*[\])]|[a-z]{0,2}/[a-z]\S*|[cm]?m|[mµun]?s(ec)?|rad|deg", re.IGNORECASE)
_MAX_PREAMBLE_LINES, _MAX_LINE_LENGTH = 1000, 2**16


@dataclass(frozen=True)
class TableLayout:
    """A table's layout, as read from the lines up to its first row of numbers."""

    preamble: list[str]  # the lines above that row
    delimiter: str | None  # None: any white space
    header: list[str]  # one name for each column, or empty
    text_columns: list[int]  # the columns that hold no number in the first row


def read_table(path: Path, ignore: Collection[int] = ()) -> np.ndarray:
    """A text file of numbers as rows × columns float64. NaN passes through.

    A header, comments and blank lines are left out. The columns in `ignore` may hold text, and come out as NaN.
    """
    layout = read_layout(path)
    line_number = 0

    def rows(file: TextIO) -> Iterator[str]:
        nonlocal line_number
        for line_number, line in enumerate(file, 1):
            row = line.rstrip(_PADDING)
            if error := _SPREADSHEET_ERROR.match(row):  # Skipping it as a comment would shift all later rows.
                raise ValueError(f"it starts with the spreadsheet error {error[1]}")
            if row and line_number > len(layout.preamble) and not row.lstrip().startswith(_COMMENT_MARKS):
                if row.partition("#")[0].count('"') % 2:
                    raise ValueError("a quote is not closed")
                row = row.replace("−", "-")
                if ignore and layout.delimiter:  # Restore the empty cells that were stripped from the end.
                    row += layout.delimiter * (len(layout.header) - len(_cells(row, layout.delimiter)))
                # In a row with decimal points, a comma separates thousands. It is left in, so that the row is refused.
                yield row if layout.delimiter == "," or "." in row else row.replace(",", ".")

    with open_text(path) as file:
        try:
            skipped: dict[int | str, Any] = dict.fromkeys(ignore, lambda _: np.nan)
            return np.loadtxt(rows(file), delimiter=layout.delimiter, quotechar='"', converters=skipped, ndmin=2)
        except ValueError as error:
            cause = re.split(r" at row| to float64", str(error))[0]
            raise DataError(
                f"{path}, line {line_number}: {cause}. Every row needs the same count of plain numbers; "
                "correct or remove that line."
            ) from error


def read_layout(path: Path) -> TableLayout:
    preamble: list[str] = []
    with open_text(path) as file:
        while len(preamble) < _MAX_PREAMBLE_LINES and (line := file.readline(_MAX_LINE_LENGTH)):
            row = line.partition("#")[0].rstrip(_PADDING)
            delimiter = _delimiter(row)
            cells = _cells(row, delimiter)
            text_columns = [index for index, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)]
            is_annotated = delimiter is not None and len(cells) == 2 and text_columns == [1]
            if (2 * len(text_columns) < len(cells) or is_annotated) and not row.lstrip().startswith(_COMMENT_MARKS):
                header = _header(preamble, range(len(cells), len(_cells(line.partition("#")[0], delimiter)) + 1))
                return TableLayout(preamble, delimiter, header, [*text_columns, *range(len(cells), len(header))])
            preamble.append(line)
    raise DataError(
        f"{path}: holds no rows of numbers. Save it as UTF-8 text with spaces, tabs, commas or semicolons between them."
    )


def labelled_rows(path: Path, labels: str, max_bytes: int = MAX_TABLE_BYTES) -> Iterator[tuple[int, str, list[str]]]:
    """The number, the label and the other cells of each line that starts with a match of the pattern `labels`."""
    start = re.compile(rf'[\s"]*({labels})[\s:,;"]')
    with open_text(path, max_bytes) as file:
        for line_number, line in enumerate(file, 1):
            if label := start.match(line):
                yield (
                    line_number,
                    label[1],
                    re.findall(r'[^\s:,;"]+', line[label.end() :].partition("#")[0].replace("−", "-")),
                )


def open_text(path: Path, max_bytes: int = MAX_TABLE_BYTES) -> TextIO:
    checked_size(path, max_bytes)
    try:
        return path.open(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise DataError(f"{path}: cannot be opened ({error.strerror}). Pass a readable text file.") from error


def _delimiter(row: str) -> str | None:
    if ";" in row:
        return ";"
    is_spaced = all(_NUMBER.fullmatch(cell) for cell in _cells(row, None))
    tabbed = _cells(row, "\t")
    if not is_spaced and 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in tabbed) > len(tabbed):
        return "\t"  # A column of text may hold spaces and commas.
    has_decimal_commas = len(row.split()) > 1 and is_spaced
    return "," if "," in row and not has_decimal_commas else None


def _cells(row: str, delimiter: str | None) -> list[str]:
    cells = next(csv.reader([row], delimiter=delimiter)) if delimiter else row.split()
    return [cell.strip().strip('"') for cell in cells]


def _header(preamble: list[str], widths: range) -> list[str]:
    """The last line above the data, a comment or not, that has a name for every column, with any row of units."""
    units: list[str] = []
    for names in filter(None, (_names(line, widths) for line in reversed(preamble))):
        if units or not all(_UNIT.fullmatch(name) for name in names):
            return [f"{name} {unit}".strip() for name, unit in zip_longest(names, units, fillvalue="")]
        units = [unit.strip("-") for unit in names]
    return []


def _names(line: str, widths: range) -> list[str]:
    row = line.lstrip("#%/ ").rstrip(_PADDING)
    for delimiter in (";", ",", "\t"):
        if len(names := _cells(row, delimiter)) in widths and row:
            return names
    names = _cells(re.sub(r"(?<![\])])\s+(?=[\[(])", "", row), None)  # "x [m]" is one name.
    return names if len(names) in widths else []
