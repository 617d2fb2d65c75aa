"""What each nucleus is called, and its colour, wherever nuclei are drawn or exported."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..cells.classifier import UNKNOWN
from ..cells.result import Cells
from ..nuclei.cell_types import CELL_TYPES
from ..nuclei.result import Nuclei
from ..palette import GRADES, UNCERTAIN, UNCERTAIN_BAND, UNFAMILIAR, class_colour

Kinds = list[tuple[str, str]]
"""Names with their colours."""


def get_class_kinds(nuclei: Nuclei, table: pd.DataFrame) -> tuple[Kinds, NDArray[np.intp]] | None:
    """Return the classes, and which of them each row is, if the nuclei are classified."""
    if not (isinstance(nuclei, Cells) and nuclei.classifier):
        return None
    kinds = [(name, class_colour(n)) for n, name in enumerate(nuclei.classifier.classes)]
    kinds.append((UNKNOWN, UNFAMILIAR))
    return kinds, pd.Index([name for name, _ in kinds]).get_indexer(pd.Index(table["class"]))


def get_type_kinds(table: pd.DataFrame) -> tuple[Kinds, NDArray[np.intp]] | None:
    """Return the cell types, each always in one colour, and which of them each row is."""
    if "cell_type" not in table:
        return None
    kinds = [(name, class_colour(index)) for index, name in enumerate(CELL_TYPES)]
    return kinds, pd.Index(CELL_TYPES).get_indexer(pd.Index(table["cell_type"]))


def get_grade_kinds(table: pd.DataFrame) -> tuple[Kinds, NDArray[np.intp]] | None:
    return ([*GRADES], table["grade"].to_numpy()) if "marker_level" in table else None


def get_display_kinds(
    nuclei: Nuclei, column: str | None = None
) -> tuple[Kinds, NDArray[np.intp]] | None:
    """Return the classes or, failing that, the grades, with the uncertain nuclei set apart."""
    table, (low, high) = nuclei.table, UNCERTAIN_BAND
    if column in (None, "class") and (found := get_class_kinds(nuclei, table)):
        is_uncertain = table["class_membership"] <= high
    elif column in (None, "grade") and (found := get_grade_kinds(table)):
        is_uncertain = table["marker_membership"].between(low, high)
    elif column == "cell_type" and (found := get_type_kinds(table)):
        is_uncertain = table["cell_type_membership"] <= high
    else:
        return None
    kinds, numbers = found
    return [*kinds, ("uncertain", UNCERTAIN)], np.where(is_uncertain, len(kinds), numbers)


def get_qupath_classes(nuclei: Nuclei, table: pd.DataFrame) -> Kinds:
    """Return each row's name and colour, such as "tumour: 2+", which QuPath reads as two levels."""
    both = get_class_kinds(nuclei, table), get_grade_kinds(table)
    both = both if any(both) else (get_type_kinds(table), None)
    levels = [[kinds[n] for n in numbers] for kinds, numbers in filter(None, both)]
    if not levels:
        return [("Nucleus", class_colour(2))] * len(table)
    return [(": ".join(n for n, _ in parts), parts[-1][1]) for parts in zip(*levels, strict=True)]
