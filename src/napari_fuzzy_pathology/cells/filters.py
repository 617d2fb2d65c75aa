"""Leave nuclei out by their size, their place or how sure they are."""

import math

from ..errors import InputError
from ..nuclei.result import Nuclei, reviewed


def filter_nuclei[Found: Nuclei](
    nuclei: Found,
    *,
    min_area: float | None = None,
    max_area: float | None = None,
    keep_edge: bool = True,
    min_membership: float | None = None,
) -> Found:
    """Return the nuclei that pass. They keep their numbers, and the others leave the labels too.

    Parameters
    ----------
    nuclei : Nuclei
    min_area, max_area : float, optional
        In the table's unit: µm², or pixels if the pixel size is unknown.
    keep_edge : bool
        Whether to keep nuclei that the image's edge cuts.
    min_membership : float, optional
        The lowest ``mean_membership``, from 0 to 1. Nuclei that have none, and those that the
        user has drawn or kept, stay.
    """
    low, high = min_area or 0, math.inf if max_area is None else max_area
    if not (0 <= low <= high and 0 <= (min_membership or 0) <= 1):
        raise InputError(
            "The smallest area must be from 0 to the largest, and the membership from 0 to 1."
        )
    table = nuclei.table
    kept = table[f"area_{nuclei.unit}2"].between(low, high) & (keep_edge | ~table["touches_edge"])
    kept &= ~(table["mean_membership"] < (min_membership or 0)) | reviewed(table)
    return nuclei if kept.all() else nuclei.only(kept.to_numpy())
