"""A heatmap over a thumbnail of its image, with a legend."""

from textwrap import fill

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..image.rgb import RGB
from ..palette import OPACITY, RESEARCH_ONLY, as_bytes, membership_colours
from ..tissue.heatmaps import Heatmap
from ..tissue.tissue_map import TissueMap

_LEGEND_WIDTH, _ROW, _MARGIN = 300, 24, 14


def render_heatmap(pixels: RGB, heatmap: Heatmap) -> RGB:
    """Draw the second class's membership if there are two classes, and otherwise the classes."""
    class_index = 1 if len(heatmap.classes) == 2 else None
    entries = heatmap.legend(class_index)
    remarks = (text.replace("µm", "micrometres") for text in heatmap.remarks)  # The font has no µ.
    small_print = "\n".join(fill(text, 38) for text in (*remarks, RESEARCH_ONLY))
    height = max(len(pixels), (len(entries) + small_print.count("\n") + 1) * _ROW + 2 * _MARGIN)
    canvas = Image.new("RGB", (pixels.shape[1] + _LEGEND_WIDTH, height), "white")
    canvas.paste(Image.fromarray(_tint_image(pixels, heatmap, class_index)))

    pen, font, left = ImageDraw.Draw(canvas), ImageFont.load_default(14), pixels.shape[1] + _MARGIN
    for row, (colour, text) in enumerate(entries):
        top = _MARGIN + row * _ROW
        pen.rectangle((left, top, left + _ROW, top + _ROW - 6), colour)
        pen.text((left + _ROW + 8, top), text, "black", font)
    pen.text((left, _MARGIN + len(entries) * _ROW + 6), small_print, "gray", font)
    return np.asarray(canvas)


def _tint_image(pixels: RGB, heatmap: Heatmap, class_index: int | None) -> RGB:
    mapped, shape = TissueMap(heatmap), (pixels.shape[0], pixels.shape[1])
    categories = mapped.verdicts_at(shape, 0)
    palette = [[0, 0, 0], *(as_bytes(colour) for _, colour in heatmap.verdicts)]
    colours = np.array(palette, np.uint8)[categories]
    if class_index is not None:
        membership = mapped.membership_at(shape, 0)[class_index]
        answered = np.isfinite(membership)
        colours[answered] = membership_colours(membership[answered])
    opacity = Image.fromarray((categories > 0) * np.uint8(255 * OPACITY))
    return np.asarray(Image.composite(Image.fromarray(colours), Image.fromarray(pixels), opacity))
