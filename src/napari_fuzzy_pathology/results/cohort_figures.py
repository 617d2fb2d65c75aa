"""The plots of a cohort's report, as SVG."""

import io
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from ..palette import class_colour
from .figures import escape_mathtext

_MAX_NAMES = 80
_MAX_NAME_LENGTH = 32
_TITLES = {
    "nuclei": "Nuclei",
    "median_nucleus_area_um2": "Median area (µm²)",
    "median_nucleus_area_px2": "Median area (px²)",
    "cv_nucleus_area": "CV of area",
    "nuclei_per_mm2": "Nuclei per mm²",
    "percent_positive": "Positive (%)",
    "h_score": "H-score",
    "hotspot_percent_positive": "Hotspot (%)",
}
_UNITS = {"area_um2": "µm²", "area_px2": "px²"}


class Plot(NamedTuple):
    """A figure with its file's stem and its caption."""

    name: str
    caption: str
    svg: bytes


def select_measures(summary: pd.DataFrame) -> dict[str, str]:
    """Return the columns that are worth comparing, with their titles."""
    titles = {column: title for column, title in _TITLES.items() if column in summary}
    for column in summary.columns:
        if column.startswith("percent_class_") and f"{column}_low" in summary:
            titles[column] = f"{column.removeprefix('percent_class_')} (%)"
        elif column.startswith("share_"):
            titles[column] = f"Tissue: {column.removeprefix('share_').replace('_', ' ')} (share)"
    return {column: title for column, title in titles.items() if summary[column].notna().any()}


def plot_cohort(summary: pd.DataFrame, sizes: Mapping[str, pd.DataFrame]) -> Iterator[Plot]:
    """Yield the figures. ``sizes`` has, for each column of area, five quantiles of each input."""
    colours = {name: class_colour(n) for n, name in enumerate(summary["group"].unique())}
    summary = summary.assign(colour=summary["group"].map(colours))
    for column, quantiles in sizes.items():
        caption = "Nucleus area: the median, the quartiles, and the 5th and 95th percentiles."
        rows = summary.join(quantiles, "input", how="inner")
        figure, (axes,) = _create_image_panels(rows, 1)
        low, first, median, third, high = rows[quantiles.columns].to_numpy().T
        positions, tints = np.arange(len(rows)), rows["colour"].tolist()
        axes.hlines(positions, low, high, tints, linewidth=1)
        axes.barh(positions, third - first, 0.6, first, color=tints)
        axes.vlines(median, positions - 0.3, positions + 0.3, "white", linewidth=1.5)
        axes.set(xlabel=f"Area ({_UNITS[column]})", xlim=(0, None))
        yield Plot(f"nucleus-{column}", caption, _encode_svg(figure))
    measures = select_measures(summary)
    if ranged := [column for column in measures if f"{column}_low" in summary]:
        figure, panels = _create_image_panels(summary, len(ranged))
        for axes, column in zip(panels, ranged, strict=True):
            value, low, high = (
                summary[column + end].astype(float) for end in ("", "_low", "_high")
            )
            axes.hlines(range(len(summary)), low, high, summary["colour"].tolist())
            axes.scatter(value, range(len(summary)), 14, summary["colour"].tolist(), clip_on=False)
            axes.set(xlabel=escape_mathtext(measures[column]), xlim=(0, None))
        yield Plot("scores", "Each image's scores, with their ranges.", _encode_svg(figure))
    if len(colours) > 1 and measures:
        caption = "By group. Each point is an image, and the bar is their median."
        yield Plot("groups", caption, _encode_svg(_plot_groups(summary, measures, colours)))


def _create_image_panels(rows: pd.DataFrame, count: int) -> tuple[Figure, list[Any]]:
    height = 0.9 + 0.22 * min(len(rows), _MAX_NAMES)
    figure = Figure((max(7, 2 + 1.6 * count), height), layout="constrained")
    panels = list(figure.subplots(1, count, sharey=True, squeeze=False)[0])
    names = [_shorten_name(name) for name in rows["input"]] if len(rows) <= _MAX_NAMES else []
    panels[0].set_yticks(range(len(names)), names, fontsize=8)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    groups = rows.drop_duplicates("group")
    if len(groups) > 1:
        marks = [panels[0].plot([], [], "s", color=colour)[0] for colour in groups["colour"]]
        names = [*map(_shorten_name, groups["group"])]
        figure.legend(marks, names, loc="outside upper center", ncols=5, frameon=False)
        figure.set_figheight(height + 0.3)
    return figure, panels


def _plot_groups(
    summary: pd.DataFrame, measures: Mapping[str, str], colours: Mapping[str, str]
) -> Figure:
    columns = min(len(measures), 4)
    rows, rng = -(-len(measures) // columns), np.random.default_rng(0)
    figure = Figure((max(2.3, 0.6 * len(colours)) * columns, 2.6 * rows), layout="constrained")
    for number, (column, title) in enumerate(measures.items(), start=1):
        axes = figure.add_subplot(rows, columns, number)
        for position, (group, colour) in enumerate(colours.items()):
            values = summary[column][summary["group"] == group].astype(float).dropna()
            axes.scatter(position + rng.uniform(-0.15, 0.15, len(values)), values, 16, colour)
            axes.hlines(values.median(), position - 0.3, position + 0.3, "black")
        axes.set_xticks(
            range(len(colours)), [*map(_shorten_name, colours)], rotation=30, ha="right"
        )
        axes.set_ylabel(escape_mathtext(title))
    return figure


def _shorten_name(name: str) -> str:
    return escape_mathtext(
        name if len(name) <= _MAX_NAME_LENGTH else f"…{name[1 - _MAX_NAME_LENGTH :]}"
    )


def _encode_svg(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, so the reader's fonts draw what ours lack.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return file.getvalue()
