"""CSV files that spreadsheets open safely."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..errors import InputError
from ..storage import PathLike, atomically

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?")
_SIGNIFICANT_DIGITS, _MIN_DECIMALS = 8, 5


def write_table(
    path: PathLike, table: pd.DataFrame | Iterable[pd.DataFrame], *, encoding: str = "utf-8"
) -> None:
    """Write a table, or its parts in turn. Text that looks like a formula gets an apostrophe."""
    parts = [table] if isinstance(table, pd.DataFrame) else table
    with (
        atomically(path) as temporary_path,
        temporary_path.open("w", encoding=encoding, newline="") as file,
    ):
        for index, part in enumerate(parts):
            safe = part.rename(columns=_escape_text)
            for column in safe.select_dtypes(["float32", "float64"]):
                safe[column] = _round_significant(safe[column].to_numpy(float, na_value=np.nan))
            for column in safe.select_dtypes(exclude=["number", "bool"]):
                safe[column] = safe[column].map(_escape_text)
            safe.to_csv(file, index=False, header=index == 0, lineterminator="\n")


def read_table(path: PathLike, rows: int | None = None) -> pd.DataFrame:
    """Read what `write_table` wrote. A class or a region may well be called "NA" or "1"."""
    names = dict.fromkeys(("class", "region"), unescape_text)
    with wrap_table_errors(path):
        table = pd.read_csv(
            path, nrows=rows, converters=names, keep_default_na=False, na_values=[""]
        )
    return table.rename(columns=unescape_text)


@contextmanager
def wrap_table_errors(path: PathLike) -> Iterator[None]:
    """Blame a table of results for any failure to read it."""
    try:
        yield
    except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is missing or was changed: restore it, or run again.") from error


def unescape_text(value: str) -> str:
    """Undo what `write_table` does to text."""
    escaped = (
        isinstance(value, str) and value.startswith("'") and value[1:].startswith(_FORMULA_STARTS)
    )
    return value[1:] if escaped else value


def _escape_text(value: object) -> object:
    is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula and not _NEGATIVE_NUMBER.fullmatch(str(value)) else value


def _round_significant(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Round to `_SIGNIFICANT_DIGITS`, but to no fewer than `_MIN_DECIMALS` decimals."""
    with np.errstate(all="ignore"):
        decimals = _SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        scale = 10 ** decimals.clip(_MIN_DECIMALS, 300)
        return np.rint(values * scale) / scale
