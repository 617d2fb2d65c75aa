"""What the rest of the package needs to know of a backbone."""

from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ...formats import Content
from ...image.rgb import RGB
from .. import histology_io
from ..registry import REGISTRY

Features = NDArray[np.float32]
ExtractFeatures = Callable[[RGB, tuple[int, int]], Features]
"""From ``(n, h, w, 3)`` images to features of shape ``(n, rows, columns, width)``.

The second argument is the rows and columns to pool into, which must divide each of its maps.
"""


class WeightsSource(NamedTuple):
    """A weights file, and which of its network's outputs to compute."""

    path: Path
    outputs: Literal["stages", "map", "pooled"]
    """ResNet50's last stages; or a timm model's last map, or its description of a whole tile."""


class Identity(NamedTuple):
    """What heads and embeddings record of their backbone."""

    name: str
    digest: str
    """Of its weights. It alone tells whether two backbones are the same."""
    width: int
    """How many features it gives."""

    def content(self) -> Content:
        return {"backbone": self.name, "backbone_digest": self.digest, "backbone_width": self.width}

    @classmethod
    def recorded(cls, content: Content) -> Identity:
        """Read what `content` gave. Files of version 1 give only ResNet50's name."""
        if content["backbone"] == RESNET50.identity.name:
            return RESNET50.identity
        return cls(content["backbone"], content["backbone_digest"], content["backbone_width"])


class Layout(NamedTuple):
    """How a backbone's feature map lies on a image."""

    identity: Identity
    side: int
    """Of the images that it takes, in pixels."""
    positions: int
    """Along that side, in its map."""
    margin: int
    """How many positions at a image's edge see too little round them."""
    pixel_size: float
    """At which it should see tissue, in micrometres."""
    pools_tiles: bool = False
    """Whether it describes whole tiles of any scale, rather than each position of its map."""
    is_dense: bool = False
    """Whether it takes images of any size, and predicts their tissue and kind of specimen."""
    tile_stage: str = "all"
    """The stage that describes a whole tile, as the embedding paper uses it."""

    @property
    def spacing(self) -> float:
        """The micrometres from one position of its map to the next."""
        return self.pixel_size * self.side / self.positions


IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)

RESNET_STAGES = {"layer2": 512, "layer3": 1024, "layer4": 2048}
HISTOLOGY_STAGES = histology_io.OUTPUTS | {"colour": 3}
COLUMNS = {"all": slice(None)} | {
    name: slice(stop - width, stop)
    for stages in (RESNET_STAGES, HISTOLOGY_STAGES)
    for (name, width), stop in zip(stages.items(), accumulate(stages.values()), strict=True)
}
"""Where each stage's features lie in a row. A timm model has one stage."""


RESNET50 = Layout(
    # The digest is of the last convolution in half precision, so a half-size file has it too.
    Identity("resnet50", "4bbabc12da7f2683", sum(RESNET_STAGES.values())),
    side=224,
    positions=7,
    margin=0,
    pixel_size=cast(float, REGISTRY["resnet50"].pixel_size),
    pools_tiles=True,
    tile_stage="layer4",
)
HISTOLOGY = Layout(
    Identity("histology", "15faff89212f0e76", sum(HISTOLOGY_STAGES.values())),
    side=112 * histology_io.OUTPUT_STRIDE,
    positions=112,
    margin=6,
    pixel_size=cast(float, REGISTRY["histology"].pixel_size),
    is_dense=True,
)
BUILT_IN = {layout.identity.name: layout for layout in (HISTOLOGY, RESNET50)}


def compute_cosines(first: Features, second: Features) -> Features:
    """Return the cosine between each pair of rows."""
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray((first * second).sum(axis=1) / lengths)
