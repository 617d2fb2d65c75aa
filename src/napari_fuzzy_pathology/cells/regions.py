"""Areas, counts, densities and scores of drawn regions and of tissue classes."""

from typing import Any

import numpy as np
import pandas as pd

from ..image.units import PixelSize, checked_pixel_size
from ..nuclei.result import Nuclei
from . import scores
from .areas import Regions
from .classifier import UNKNOWN
from .names import make_column_stems, make_unique
from .region_members import Grouping, resolve_regions
from .result import Cells

_SCORED_COLUMNS = ["class", "grade", "positive", "marker_level", "marker_membership"]


def measure_regions(
    regions: Regions,
    nuclei: Nuclei | None = None,
    *,
    pixel_size: float | PixelSize | None = None,
    by: Grouping = "region",
) -> pd.DataFrame:
    """Return a row for each region, and in a stack for each plane.

    Parameters
    ----------
    regions : dict, path, TissueMap or Tissue
        A dict maps each name to a polygon of (y, x) vertices, a list of polygons, or a shapely
        geometry. A path is a GeoJSON file of annotations or microarray cores. A tissue map has a
        region for each class.
    nuclei : Nuclei, optional
        A nucleus counts in every region that contains its centre.
    pixel_size : float or (y, x), optional
        In micrometres. Defaults to that of ``nuclei``, or else of the tissue map.
    by : "region" or "class"
        With "class", a file's annotations of one class are merged into one region, in which
        overlaps count once. Annotations without a class are merged by name.

    Returns
    -------
    pandas.DataFrame
        ``region``, ``area_mm2``, ``area_share``, ``nuclei`` and ``nuclei_per_mm2``, with ``px2`` if
        the pixel size is unknown. Classified nuclei add ``<class>_count`` and ``<class>_per_mm2``.
        A marker adds ``grade_0`` to ``grade_3``, ``percent_positive`` and ``h_score``. Densities
        and scores have a ``_low`` and a ``_high``. A tissue map adds ``uncertain_share``,
        classified annotations add ``class``, and microarray cores add ``missing``.

    Examples
    --------
    >>> table = measure_regions({"corner": [(0, 0), (0, 1000), (1000, 0)]}, pixel_size=1)
    >>> table[["region", "area_mm2"]].to_numpy().tolist()
    [['corner', 0.5]]
    """
    source = resolve_regions(regions, nuclei, by)
    size = checked_pixel_size(pixel_size) or (nuclei and nuclei.pixel_size) or source.pixel_size
    unit, area_per_pixel = ("mm2", size[0] * size[1] / 1e6) if size else ("px2", 1)
    cells = Cells.of(nuclei) if nuclei else None
    scored_table = cells.table.filter(_SCORED_COLUMNS) if cells else pd.DataFrame()
    planes, rows = [], []
    for plane, region in source.iter_members(nuclei):
        area = region.pixel_area * area_per_pixel
        row = {"region": region.name, f"area_{unit}": area}
        if cells:
            row |= _summarize_nuclei(cells, scored_table.iloc[region.rows], area or np.nan, unit)
        planes.append(plane)
        rows.append(row | region.extra_columns)
    table = pd.DataFrame(rows)
    areas = table[f"area_{unit}"]
    table.insert(2, "area_share", areas / areas.groupby(np.array(planes)).transform("sum"))
    return source.stack.placed(table, planes)


def assign_regions(nuclei: Nuclei, regions: Regions, *, by: Grouping = "region") -> Cells:
    """Add the column ``region``, with the smallest region that contains each nucleus's centre.

    Parameters
    ----------
    nuclei, regions, by
        As for `measure_regions`.

    Returns
    -------
    Cells
        Nuclei in no region have "outside", or "outside 2" if a region is named "outside".

    Examples
    --------
    >>> mask = np.zeros((20, 40), bool)
    >>> mask[5:10, 5:10] = mask[5:15, 25:35] = True
    >>> nuclei = Nuclei.from_labels(mask, np.full((20, 40), 128, np.uint8))
    >>> assign_regions(nuclei, {"left": [(0, 0), (0, 20), (20, 0)]}).table["region"].tolist()
    ['left', 'outside']
    """
    members = [region for _, region in resolve_regions(regions, nuclei, by).iter_members(nuclei)]
    members.sort(key=lambda region: -region.pixel_area)
    table, names = nuclei.table, [region.name for region in members]
    outside_name = make_unique([*set(names), "outside"])[-1]
    region_indices = np.full(len(table), len(names))
    for index, region in enumerate(members):
        region_indices[region.rows] = index
    column = pd.Series([*names, outside_name]).array.take(region_indices)
    return Cells.of(nuclei).with_table(table.assign(region=pd.Series(column, table.index)))


def expand_score(name: str, score: scores.Score) -> dict[str, float]:
    """Return the columns for a score and the two ends of its interval."""
    return {name: float(score), f"{name}_low": score.low, f"{name}_high": score.high}


def _summarize_nuclei(cells: Cells, table: pd.DataFrame, area: float, unit: str) -> dict[str, Any]:
    """Return the counts and scores of ``table``, which has one region's rows of ``cells``."""
    density = scores.density(len(table), area)
    row = {"nuclei": len(table), **expand_score(f"nuclei_per_{unit}", density)}
    if cells.classifier:
        counts = table["class"].value_counts()
        stems = make_column_stems(cells.classifier.classes, ["_count", f"_per_{unit}"], row)
        for name, stem in stems.items():
            row[f"{stem}_count"] = count = int(counts.get(name, 0))
            row[f"{stem}_per_{unit}"] = count / area
        row[f"{UNKNOWN}_count"] = int(counts.get(UNKNOWN, 0))
    if cells.grading:
        grade_counts = np.bincount(table["grade"], minlength=4).tolist()
        row |= {f"grade_{grade}": count for grade, count in enumerate(grade_counts)}
        row |= expand_score("percent_positive", scores.percent_positive(table))
        row |= expand_score("h_score", cells.grading.h_score(table))
    return row
