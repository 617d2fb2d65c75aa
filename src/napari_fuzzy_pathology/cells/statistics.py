"""What one image's nuclei come to, as a row of a cohort's summary."""

from typing import Any

import numpy as np
import pandas as pd

from ..nuclei.cell_types import CELL_TYPES, TYPE_COLUMNS
from ..nuclei.result import Nuclei
from ..palette import UNCERTAIN_BAND
from .classifier import UNKNOWN
from .names import make_column_stems
from .regions import expand_score
from .result import Cells
from .scores import density, percent_of_class


def statistics(nuclei: Nuclei, tissue_area: float) -> dict[str, Any]:
    """Return counts, sizes, density and shares. Nuclei that the edge cuts have no true size."""
    area = f"area_{nuclei.unit}2"
    columns = [area, "touches_edge", "mean_membership", *TYPE_COLUMNS]
    table = pd.concat(part.filter(columns) for part in nuclei.tables())
    whole = table[area][~table["touches_edge"].to_numpy(bool)]
    per, divisor = ("mm2", 1e6) if nuclei.pixel_size else ("px2", 1)
    row = {
        "nuclei": len(table),
        f"nuclear_{area}": table[area].sum(),
        f"mean_nucleus_{area}": whole.mean(),
        f"median_nucleus_{area}": whole.median(),
        f"sd_nucleus_{area}": whole.std(),
        f"iqr_nucleus_{area}": whole.quantile(0.75) - whole.quantile(0.25),
        "cv_nucleus_area": whole.std() / whole.mean(),
        f"tissue_{area}": tissue_area,
        f"nuclei_per_{per}": density(len(table), tissue_area / divisor or np.nan),
        "mean_membership": table["mean_membership"].mean(),
    }
    for name in CELL_TYPES if "cell_type" in table else ():
        row |= expand_score(f"percent_{name}_cells", percent_of_class(table, name, "cell_type"))
    if isinstance(nuclei, Cells):
        row |= _of_marker(nuclei) | _of_classes(nuclei)
    return {
        name: None if pd.isna(value) else value if isinstance(value, int) else float(value)
        for name, value in row.items()
    }


def _of_marker(cells: Cells) -> dict[str, Any]:
    if cells.grading is None:
        return {}
    spot = cells.hotspot
    return {
        **expand_score("percent_positive", cells.percent_positive),
        **expand_score("h_score", cells.h_score),
        **expand_score("hotspot_percent_positive", spot.percent_positive),
        "hotspot_y": spot.y,
        "hotspot_x": spot.x,
        "marker_threshold": cells.grading.thresholds[0],
    }


def _of_classes(cells: Cells) -> dict[str, Any]:
    if cells.classifier is None:
        return {}
    row: dict[str, Any] = {}
    stems = make_column_stems(cells.classifier.classes, ["", "_low", "_high"])
    for name, share in cells.class_shares.items():
        row |= expand_score(f"percent_class_{stems[name]}", share)
    return row | {
        "percent_uncertain": 100 * (cells.table["class_membership"] <= UNCERTAIN_BAND[1]).mean(),
        "percent_unknown": 100 * (cells.table["class"] == UNKNOWN).mean(),
    }
