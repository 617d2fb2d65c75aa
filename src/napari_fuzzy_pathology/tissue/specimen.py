"""Tell what kind of picture this is, so that a head keeps quiet on kinds that it never saw."""

import math

import numpy as np
from numpy.typing import NDArray

from ..image.image import Image
from ..image.region import Region
from ..image.sampling import sample
from ..image.units import PixelSize
from ..models.backbones.backbone import Backbone
from ..models.backbones.layout import COLUMNS, HISTOLOGY
from ..models.histology_io import SPECIMENS, TISSUES
from ..progress import silent
from .cell_features import fill_cell_features
from .grid import Grid
from .magnification import COARSEST, working_size
from .scaling import Rows, thinned

SECTIONS = SPECIMENS[:2]
OVERVIEW = "overview"
DESCRIPTIONS = {
    "H&E": "an H&E section",
    "immunostain": "an immunostained section",
    "smear": "a smear",
    "fluorescence": "fluorescence",
    "other": "something other than a stained section",
    OVERVIEW: f"an overview, coarser than {COARSEST} µm a pixel",
}

# Just below what real sections get. Anything brown may pass for an immunostain.
_LEAST_VOTES = {"H&E": 0.75, "immunostain": 0.9}
_PATCHES, _PATCH_MICROMETRES = 4, 256


def emptiness(features: Rows) -> NDArray[np.floating]:
    """Return the share of each tile that the shipped backbone takes for glass, lumen or ink."""
    return features[:, COLUMNS["tissue"].start + TISSUES.index("empty")]


def specimen_in(features: Rows, image: Image, pixel_size: PixelSize) -> str:
    """Return the kind that most of the shipped backbone's features vote for."""
    if image.modality == "fluorescence" and not image.is_picture:
        return "fluorescence"
    if working_size(pixel_size) != pixel_size:
        return OVERVIEW
    if not len(features):
        return ""
    rows = thinned(features).astype(np.float32)
    votes = (1.02 - emptiness(rows)) @ rows[:, COLUMNS["specimen"]]
    sections = len(SECTIONS)
    # Doubt between two stains, or between a smear and a photograph, must not split the vote.
    stain = SECTIONS[votes[:sections].argmax()]
    sure = votes[:sections].sum() > _LEAST_VOTES[stain] * votes.sum()
    if sure and image.modality != "fluorescence":
        return stain
    return SPECIMENS[sections + votes[sections:].argmax()]


def look_at_specimen(image: Image, area: Region, pixel_size: PixelSize, device: str) -> str:
    """Run the shipped backbone on a few patches, for tiles that another backbone embeds."""
    plane, size, parts = image.telling_plane, working_size(pixel_size), []
    cell = max(1, round(HISTOLOGY.spacing / size[0])), max(1, round(HISTOLOGY.spacing / size[1]))
    backbone = Backbone(HISTOLOGY.identity.name, device=device)
    for window, _ in sample(plane, area, _PATCHES, math.ceil(_PATCH_MICROMETRES / size[1])):
        grid = Grid.of_cells(window, cell)
        parts.append(np.zeros((math.prod(grid.shape), HISTOLOGY.identity.width), np.float16))
        fill_cell_features(
            parts[-1], plane, grid, np.ones(grid.shape, bool), size, backbone, silent
        )
    return specimen_in(np.concatenate(parts), image, pixel_size)
