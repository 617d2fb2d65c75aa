"""Read a table as people save it from a spreadsheet."""

import csv
import io
import locale
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from .errors import InputError

Headings = Mapping[str, Sequence[str]]
"""Each column's accepted headings, in lower case and without spaces, in order of preference."""

# A short table does not tell code pages apart, so only the western one and this machine's count.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", locale.getencoding()]
_SEPARATORS = ",;\t"


class Sheet(NamedTuple):
    """A header, and the values of each non-empty row by its line number."""

    header: list[str]
    rows: dict[int, list[str]]


def parse_sheet(path: Path, headings: Headings, required: Sequence[str]) -> Sheet:
    """Return all columns below the first row that has the ``required`` ones of ``headings``."""
    if not path.is_file():
        raise InputError(f"There is no table at {path}.")
    text = str(charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best() or "")
    try:
        tables = [_parse_rows(text, separator) for separator in _SEPARATORS]
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file ({error}): save it as one.") from error
    # A title may look like one heading, so the row with the most known headings is the header.
    candidates = [
        (len(columns), -line, len(row), index)
        for index, rows in enumerate(tables)
        for line, row in rows.items()
        if (columns := find_columns(row, headings)).keys() >= {*required}
    ]
    if not candidates:
        raise InputError(f"{path} needs a header with the columns {' and '.join(required)}.")
    _, negative_line, _, index = max(candidates)
    rows, header_line = tables[index], -negative_line
    return Sheet(rows[header_line], {n: row for n, row in rows.items() if n > header_line})


def read_sheet(
    path: Path, headings: Headings, required: Sequence[str]
) -> dict[int, dict[str, str]]:
    """Return the known columns' values by line number, for each row that has any."""
    header, rows = parse_sheet(path, headings, required)
    columns = {name: indices[0] for name, indices in find_columns(header, headings).items()}
    selected = {
        line: {name: "".join(row[index : index + 1]) for name, index in columns.items()}
        for line, row in rows.items()
    }
    return {line: row for line, row in selected.items() if any(row.values())}


def find_columns(header: Sequence[str], headings: Headings) -> dict[str, list[int]]:
    """Return for each known column the indices that ``header`` offers, the preferred first."""
    keys = [re.sub(r"[\W_]", "", heading).casefold() for heading in header]
    return {
        name: indices
        for name, spellings in headings.items()
        if (indices := [keys.index(spelling) for spelling in spellings if spelling in keys])
    }


def normalize_spelling(name: str) -> str:
    """Return the key that variants of one name share, such as "Benign" and "benign."."""
    return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")


def unify_spellings(names: Sequence[str]) -> list[str]:
    """Replace the variants of each name by the one that sorts last."""
    variants = sorted({name.removesuffix(".") for name in names})
    selected = {normalize_spelling(variant): variant for variant in variants}
    return [selected[normalize_spelling(name)] for name in names]


def _parse_rows(text: str, separator: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [value.strip() for value in row]) for row in reader)
    return {line: row for line, row in rows if any(row)}
