"""The figures that sum up a marker, each with the range that it may lie in."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..nuclei.result import planes_of
from ..palette import UNCERTAIN_BAND

_Z = 1.96
_MOST_CANDIDATES = 2000


class Score(float):
    """A number that prints with its range, from ``low`` to ``high``, as "18% (15 to 22)"."""

    low: float
    high: float
    unit: str

    def __new__(
        cls, value: float, low: float = np.nan, high: float = np.nan, unit: str = ""
    ) -> Score:
        score = super().__new__(cls, value)
        score.low, score.high, score.unit = float(low), float(high), unit
        return score

    def __str__(self) -> str:
        if np.isnan(self):
            return "no nuclei"
        return f"{self:.0f}{self.unit} ({self.low:.0f} to {self.high:.0f})"


class Hotspot(NamedTuple):
    """The nuclei nearest to one point, chosen to have the highest share of positives."""

    percent_positive: Score
    y: float
    x: float
    radius: float
    """In pixels."""
    labels: NDArray[np.int64]
    plane: int = 0


def percent(sure: int, called: int, possible: int, count: int) -> Score:
    """Return the share ``called``, between Wilson's bounds on ``sure`` and on ``possible``."""
    if not count:
        return Score(np.nan)
    shares, pull = np.array([sure, possible]) / count, _Z**2 / count
    reach = _Z * np.sqrt(shares * (1 - shares) / count + pull / (4 * count))
    low, high = 100 * np.clip((shares + pull / 2 + reach * (-1, 1)) / (1 + pull), 0, 1).round(12)
    return Score(100 * called / count, low, high, "%")


def percent_positive(table: pd.DataFrame) -> Score:
    membership, (low, high) = table["marker_membership"], UNCERTAIN_BAND
    counts = (membership > high).sum(), table["positive"].sum(), (membership >= low).sum()
    return percent(*counts, len(table))


def percent_of_class(table: pd.DataFrame, name: str, column: str = "class") -> Score:
    """Return a class's share. Nuclei that are uncertain or unanswered may be of any class."""
    called, sure = table[column] == name, table[f"{column}_membership"] > UNCERTAIN_BAND[1]
    return percent((called & sure).sum(), called.sum(), (called | ~sure).sum(), len(table))


def h_score(
    grades: NDArray[np.integer], fewest: NDArray[np.integer], most: NDArray[np.integer]
) -> Score:
    """Return 100 times the mean grade, given also each nucleus's lowest and highest possible."""
    if not len(grades):
        return Score(np.nan)
    error = _Z * grades.std() / np.sqrt(len(grades))
    low, high = 100 * np.clip([fewest.mean() - error, most.mean() + error], 0, 3)
    return Score(100 * grades.mean(), low, high)


def hotspot(table: pd.DataFrame, size: int) -> Hotspot:
    """Return the best of the circles that are centred on a nucleus and hold ``size`` of them."""
    if table.empty:
        return Hotspot(Score(np.nan), np.nan, np.nan, np.nan, np.empty(0, np.int64))
    planes = [rows for _, rows in table.groupby(planes_of(table))]
    full = min(size, max(map(len, planes)))
    spots = [_hotspot_of_plane(rows, full) for rows in planes if len(rows) >= full]
    return max(spots, key=lambda spot: spot.percent_positive)


def _hotspot_of_plane(table: pd.DataFrame, size: int) -> Hotspot:
    from scipy.ndimage import uniform_filter1d
    from scipy.spatial import KDTree

    points, positive = table[["y", "x"]].to_numpy(), table["positive"].to_numpy(float)
    tree = KDTree(points, balanced_tree=False)

    def best_of(candidates: NDArray[np.intp]) -> tuple[int, float, NDArray[np.intp]]:
        gaps, near = (a.reshape(-1, size) for a in tree.query(points[candidates], size, workers=-1))
        best = np.lexsort([gaps[:, -1], -positive[near].sum(axis=1)])[0]
        return int(candidates[best]), float(gaps[best, -1]), near[best]

    candidates = tree.indices
    if len(points) > _MOST_CANDIDATES:
        # The tree's order keeps neighbours together, so a running mean hints at where to look.
        hints = uniform_filter1d(positive[candidates], max(1, size // 2))
        some = np.arange(0, len(points), max(1, size // 25))
        candidates = best_of(candidates[some[np.argsort(-hints[some])[:_MOST_CANDIDATES]]])[2]
    middle, radius, members = best_of(candidates[:_MOST_CANDIDATES])
    rows, (y, x) = table.iloc[members], points[middle].tolist()
    plane = int(planes_of(rows)[0])
    return Hotspot(percent_positive(rows), y, x, radius, rows["label"].to_numpy(), plane)


def density(count: int, area: float) -> Score:
    """Return a count over an area, with the range of a Poisson count."""
    low, high = (count + _Z**2 / 2 + sign * _Z * (count + _Z**2 / 4) ** 0.5 for sign in (-1, 1))
    return Score(count / area, max(low, 0) / area, high / area)
