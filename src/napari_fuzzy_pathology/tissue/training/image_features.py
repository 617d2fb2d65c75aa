"""The features of a collection's images, computed once and kept."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...image.image import Image
from ...image.readers.companions import files_of
from ...image.readers.opening import read_picture
from ...models.backbones.backbone import Backbone
from ...models.backbones.layout import RESNET50
from ...progress import Progress, silent
from ...storage import cache_folder, fingerprint
from ..embedding import embed_tiles
from ..grid import TileScale
from ..tiles import Tiles, load_tiles

_RELEASE = version("napari-fuzzy-pathology")
VIEWS = 8
"""The ways to flip and rotate a picture. View 0 is the picture as it is."""


@dataclass
class FeatureStore:
    """Embeds image files. Results are cached by the file's content and the settings."""

    scale: TileScale
    pixel_size: float | None = None
    backbone: Backbone = field(default_factory=lambda: Backbone(RESNET50.identity.name))
    _loaded: dict[tuple[str, int], Tiles] = field(default_factory=dict)

    def tiles(self, path: str, view: int = 0, progress: Progress = silent) -> Tiles:
        if (path, view) not in self._loaded:
            self._loaded[path, view] = self._cached(Path(path), view, progress)
        return self._loaded[path, view]

    def _cached(self, path: Path, view: int, progress: Progress) -> Tiles:
        network = self.backbone.layout(progress).identity.digest, self.backbone.exact
        key = fingerprint(*files_of(path)), view, self.scale, self.pixel_size, network, _RELEASE
        file = (
            cache_folder()
            / "features"
            / f"{hashlib.sha256(repr(key).encode()).hexdigest()}.safetensors"
        )
        with suppress(InputError):
            return load_tiles(file)
        image = read_picture(path)
        if view and image.is_small:  # A slide is too large to turn, and just counts again.
            size = image.pixel_size and (image.pixel_size[::-1] if view % 2 else image.pixel_size)
            turned = np.rot90(image.read(), view % 4)
            image = Image([turned[::-1] if view >= 4 else turned], size)
        tiles = embed_tiles(
            image,
            head=self.scale,
            pixel_size=self.pixel_size,
            backbone=self.backbone,
            progress=progress,
        )
        with suppress(OSError):  # A full or read-only cache only costs time.
            tiles.save(file)
        return tiles
