"""Plots that several results share. They draw on any axes, in a file or in a widget."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..image.rgb import RGB
from ..palette import class_colour
from ..storage import PathLike, atomically


@contextmanager
def create_figure(
    path: PathLike, rows: int = 1, columns: int = 1, panel: tuple[float, float] = (4, 3)
) -> Iterator[list[Any]]:
    """Yield a grid's axes, row by row, and save the figure. Axes left empty are hidden."""
    figure = Figure((panel[0] * columns, panel[1] * rows), dpi=110, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).ravel())
    yield axes
    for item in axes:
        item.set_visible(item.has_data())
    with atomically(path) as temporary_path:
        figure.savefig(temporary_path, bbox_inches="tight")


def escape_mathtext(text: str) -> str:
    """Keep matplotlib from reading a name with dollar signs as a formula."""
    return text.replace("$", r"\$")


def draw_image(axes: Axes, pixels: RGB, title: str = "") -> None:
    axes.imshow(pixels)
    axes.set_title(escape_mathtext(title), fontsize=10)
    axes.set_axis_off()


def draw_validity(axes: Axes, indices: Mapping[int, Mapping[str, float]]) -> None:
    """Plot the four partition indices against the number of clusters."""
    styles = {"pc": "o-", "mpc": "s-", "pe": "^-", "mpe": "x:"}
    for index, (name, style) in enumerate(styles.items()):
        values = [item[name] for item in indices.values()]
        label = f"{name.upper()} {'↑' if 'c' in name else '↓'}"
        axes.plot(
            list(indices), values, style, color=class_colour(index), label=label, markersize=4
        )
    axes.set(xlabel="clusters", xticks=list(indices))
    axes.legend(
        ncols=4, fontsize=8, frameon=False, columnspacing=0.8, handlelength=1.4, loc="upper center"
    )
    axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
