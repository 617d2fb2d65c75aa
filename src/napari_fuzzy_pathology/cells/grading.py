"""Turn the level of a marker in each nucleus into a grade."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..clustering.cmeans import compute_memberships
from ..defaults import Compartment
from ..errors import InputError
from ..nuclei.deconvolution import StainVectors
from ..palette import UNCERTAIN_BAND
from .scores import Score, h_score, percent_positive

_FUZZINESS = 3.0  # The uncertain band then reaches a tenth of the way to the background.


@dataclass(frozen=True)
class Grading:
    """How a marker was scored.

    Attributes
    ----------
    marker : str
    compartment : "nucleus" or "cytoplasm"
    thresholds : three floats
        The lowest ``marker_level`` of grades 1, 2 and 3.
    background : float
        The level where there is no marker.
    hotspot_size, stains, ring
        As they were given to `score_marker`.
    """

    marker: str
    compartment: Compartment
    thresholds: tuple[float, ...]
    background: float
    hotspot_size: int
    stains: StainVectors | None = None
    ring: float | None = None

    def __post_init__(self) -> None:
        if len(self.thresholds) != 3 or not (np.diff([0, *self.thresholds]) > 0).all():
            raise InputError(
                f"Give one threshold above 0, or three that rise, not {self.thresholds}."
            )
        if self.hotspot_size < 1:
            raise InputError(f"A hotspot needs 1 nucleus or more, not {self.hotspot_size}.")

    def columns(self, levels: NDArray[np.float64]) -> dict[str, Any]:
        grades = self._grades(levels, 0.5)
        # The centres are set by the threshold. Fitted ones would split even a field of one kind.
        along = np.clip((levels - self._floor) / (2 * (self.thresholds[0] - self._floor)), 0, 1)
        found = (
            compute_memberships(along[:, None], [[0], [1]], m=_FUZZINESS)[:, 1]
            if len(along)
            else along
        )
        return {
            "marker_level": levels,
            "positive": grades > 0,
            "grade": grades,
            "marker_membership": found,
        }

    def percent_positive(self, table: pd.DataFrame) -> Score:
        return percent_positive(table)

    def h_score(self, table: pd.DataFrame) -> Score:
        levels = table["marker_level"].to_numpy()
        most, fewest = (self._grades(levels, membership) for membership in UNCERTAIN_BAND)
        return h_score(table["grade"].to_numpy(), fewest, most)

    @property
    def _floor(self) -> float:
        return self.background if self.background < self.thresholds[0] else 0

    def _grades(self, levels: NDArray[np.float64], membership: float) -> NDArray[np.intp]:
        """Return the grades if each threshold is moved to where the membership is this."""
        shift = (2 * membership - 1) * (self.thresholds[0] - self._floor)
        return np.searchsorted(np.add(self.thresholds, shift), levels, "right")
