"""Group the rows of a table by the tile in which their nuclei lie."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..image.window import Window
from .arrays import Indices, Labels
from .result import planes_of


class Group(NamedTuple):
    """Row indices, and the bounding box of those nuclei's centres."""

    plane: int
    rows: NDArray[np.intp]
    window: Window


def group_rows(table: pd.DataFrame, tile_size: int) -> list[Group]:
    pixels, planes = np.rint(table[["y", "x"]].to_numpy()).astype(np.intp), planes_of(table)
    groups = table.groupby([planes, *(pixels.T // tile_size)]).indices.values()
    corners = ((rows, pixels[rows].min(axis=0), pixels[rows].max(axis=0) + 1) for rows in groups)
    return [
        Group(int(planes[rows[0]]), np.asarray(rows), Window(*low.tolist(), *high.tolist()))
        for rows, low, high in corners
    ]


def renumber_labels(labels: Labels, requested: Indices) -> tuple[Labels, int, Indices]:
    """Return consecutive labels from 1, their count, and what the ``requested`` labels became."""
    foreground, renumbered = labels > 0, np.zeros(labels.shape, np.int32)
    codes, present = pd.factorize(labels[foreground])
    renumbered[foreground] = codes + 1
    return renumbered, len(present), pd.Index(present).get_indexer(pd.Index(requested)) + 1
