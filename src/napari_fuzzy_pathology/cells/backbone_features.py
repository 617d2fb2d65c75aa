"""Sample the histology backbone at each nucleus, where the nucleus network has no embedding."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import pandas as pd

from ..image.image import Image
from ..image.resizing import read_each
from ..image.rgb import RGB
from ..image.units import PixelSize
from ..image.window import Window
from ..models import histology_io
from ..models.backbones.backbone import Backbone
from ..models.backbones.layout import COLUMNS, HISTOLOGY, Features
from ..nuclei.groups import Group, group_rows
from ..progress import Progress
from ..tissue.specimen import specimen_in


def sample_backbone_features(
    table: pd.DataFrame, image: Image, size: PixelSize, device: str, progress: Progress
) -> tuple[dict[str, Features], str]:
    """Return the backbone's stages, interpolated at each nucleus's centre, and the specimen."""
    zoom = np.divide(size, HISTOLOGY.pixel_size)
    margin = math.ceil(HISTOLOGY.margin * histology_io.OUTPUT_STRIDE / zoom.min())
    groups = [
        group._replace(window=group.window.grown(margin) & Window.of(image.shape))
        for group in group_rows(table, math.ceil(HISTOLOGY.side / zoom.max()))
    ]

    def compute_shape(window: Window) -> tuple[int, int]:
        height, width = np.maximum(np.rint(zoom * window.shape), 1).astype(int).tolist()
        return height, width

    def read(some: Sequence[Group]) -> list[RGB]:
        ((plane, _, window),) = some
        (tile,) = read_each(image.planes[plane], [window], compute_shape(window))
        bottom, right = (-side % histology_io.STRIDE for side in tile.shape[:2])
        return [np.asarray(cv2.copyMakeBorder(tile, 0, bottom, 0, right, cv2.BORDER_REFLECT))]

    backbone = Backbone(HISTOLOGY.identity.name, device=device)
    maps = backbone.run(read, groups, progress, pooled=False, pixels=HISTOLOGY.side**2)
    points = table[["y", "x"]].to_numpy()
    features = np.empty((len(table), HISTOLOGY.identity.width), np.float32)
    for (_, rows, window), cells in zip(groups, maps, strict=True):
        steps = np.divide(compute_shape(window), window.shape) / histology_io.OUTPUT_STRIDE
        last = np.subtract(cells.shape[:2], 1)
        positions = np.clip((points[rows] - window[:2] + 0.5) * steps - 0.5, 0, last - 1e-6)
        (y, x), (down, across) = positions.astype(int).T, (positions % 1).T[..., None]
        upper, lower = ((1 - across) * cells[n, x] + across * cells[n, x + 1] for n in (y, y + 1))
        features[rows] = (1 - down) * upper + down * lower
    stages = {stage: features[:, COLUMNS[stage]] for stage in ("cell_type", "tissue", "texture")}
    return stages, specimen_in(features, image, size)
