"""Create napari colormaps, and their legends, from the palette."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from napari.utils.colormaps import AVAILABLE_COLORMAPS, Colormap, CyclicLabelColormap

from ..nuclei.result import Nuclei, reviewed
from ..palette import MEMBERSHIP_STOPS, OUTLINE, UNCERTAIN, UNCERTAIN_BAND, class_colour
from ..results.nucleus_classes import get_display_kinds
from .workarounds import LookupColormap

CERTAINTY = "certainty"
"""A pseudo-column: whether a nucleus is certain, uncertain or reviewed."""

Legend = list[tuple[str, str]]
"""Pairs of a colour and its caption."""

_CERTAINTY_CATEGORIES = [
    ("sure", OUTLINE),
    ("unsure", UNCERTAIN),
    ("kept or drawn", class_colour(4)),
]
_GRADIENT_STEPS = 64


def create_membership_colormap() -> Colormap:
    controls, colours = zip(*MEMBERSHIP_STOPS, strict=True)
    return Colormap(list(colours), controls=np.array(controls), name="membership")


def create_label_colormap(colours: Sequence[str]) -> CyclicLabelColormap:
    """Map labels 1, 2, … to ``colours``, cyclically."""
    return CyclicLabelColormap(colors=["transparent", *colours])


def create_class_colormap(class_count: int) -> CyclicLabelColormap:
    return create_label_colormap([class_colour(index) for index in range(class_count)])


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def get_default_colour_column(nuclei: Nuclei) -> str:
    return next((name for name in ("class", "grade") if name in nuclei.table), CERTAINTY)


def create_nucleus_colormap(nuclei: Nuclei, column: str) -> tuple[LookupColormap, Legend]:
    """Colour nuclei by a ``column`` of their table, or by `CERTAINTY`."""
    table, labels = nuclei.table, nuclei.table["label"].to_numpy()
    if column == CERTAINTY or table.empty:
        is_uncertain = table["mean_membership"].to_numpy() <= UNCERTAIN_BAND[1]
        categories, indices = _CERTAINTY_CATEGORIES, np.where(reviewed(table), 2, is_uncertain)
    elif predefined := get_display_kinds(nuclei, column):
        categories, indices = predefined
    elif not pd.api.types.is_numeric_dtype(table[column]):
        indices, names = pd.factorize(table[column], sort=True)
        categories = [(name, class_colour(index)) for index, name in enumerate(names)]
    else:
        return _create_gradient(labels, table[column].astype(float))
    legend = [categories[index][::-1] for index in np.flatnonzero(np.bincount(indices))]
    palette = [colour for _, colour in categories]
    return LookupColormap.from_palette(palette, labels, indices), legend


def _create_gradient(labels: np.ndarray, values: pd.Series) -> tuple[LookupColormap, Legend]:
    low, high = values.quantile([0.02, 0.98])  # Outliers must not set the range.
    if not low < high:
        low, high = values.min(), values.max()
    fractions = np.nan_to_num(((values - low) / (high - low or 1)).clip(0, 1))
    indices = (fractions * _GRADIENT_STEPS).round().astype(int)
    palette = AVAILABLE_COLORMAPS["viridis"].map(np.linspace(0, 1, _GRADIENT_STEPS + 1))
    ticks = (0, low), (_GRADIENT_STEPS // 2, (low + high) / 2), (_GRADIENT_STEPS, high)
    legend = [
        ("#" + bytes((255 * palette[index, :3]).astype(np.uint8)).hex(), format_number(value))
        for index, value in ticks
    ]
    return LookupColormap.from_palette(palette, labels, indices), legend
