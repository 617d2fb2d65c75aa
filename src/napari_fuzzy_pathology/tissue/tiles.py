"""A backbone's features of each tile of a picture."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..formats import Format, all_finite, parsed, require
from ..image.stack import SINGLE_PLANE, Stack
from ..image.units import PixelSize
from ..models.backbones.layout import RESNET50, Identity
from ..storage import PathLike
from .grid import Grid, Pair, TileScale
from .head import as_head
from .magnification import USUAL_PIXEL_SIZE, believable, working_size

_FORMAT = Format("embeddings", 3)
_LONGEST_SIDE = 1 << 24


@dataclass(frozen=True, eq=False)
class Tiles:
    """A grid of embedded tiles. Any head of their backbone can be applied at once.

    Attributes
    ----------
    grid : Grid
        Where the tiles lie.
    tissue : (rows, columns) bool array
        Which tiles hold tissue. Only these were embedded. A stack's own axes come first.
    features : (n, width) float16 array
        Of those tiles, row by row.
    image_shape : (H, W)
    pixel_size : (y, x) or None
        Of the image, in micrometres.
    source : str
        Free text that is saved with the tiles, to tell what they were made from.
    stack, origin
        The image's own.
    backbone : Identity
        The network that gave the features.
    specimen : str
        What the picture looks like: "H&E", "immunostain", "smear", "fluorescence", "other", or
        "overview" if its pixels are too large to show cells. Empty if that is not known.
    estimated_pixel_size : float or None
        What the nuclei suggested, if the image stated no believable pixel size.
    embed_for : callable or None
        Embeds the same picture for a ``head=`` of another backbone. It is not saved.
    """

    grid: Grid
    tissue: NDArray[np.bool_] = field(repr=False)
    features: NDArray[np.float16] = field(repr=False)
    image_shape: Pair
    pixel_size: PixelSize | None
    source: str = ""
    stack: Stack = SINGLE_PLANE
    origin: Pair = (0, 0)
    backbone: Identity = RESNET50.identity
    specimen: str = ""
    estimated_pixel_size: float | None = None
    embed_for: Callable[..., Tiles] | None = field(default=None, repr=False)

    @cached_property
    def places(self) -> NDArray[np.intp]:
        """The ``(n, 2)`` row and column of each embedded tile."""
        return np.argwhere(self.tissue)[:, -2:]

    @cached_property
    def plane_numbers(self) -> NDArray[np.intp]:
        """Which plane of a stack each embedded tile lies in, counted from 0."""
        return np.flatnonzero(self.tissue) // math.prod(self.grid.shape)

    @cached_property
    def embedding(self) -> NDArray[np.float32]:
        """The ``(n, d)`` embedding of the tiles by the default head."""
        head = as_head(None, self.backbone.name)
        head.check_backbone(self.backbone)
        return head.embed(self.features)

    @property
    def working_pixel_size(self) -> PixelSize:
        """The micrometres a pixel that the backbone took the picture to have."""
        side = self.estimated_pixel_size or USUAL_PIXEL_SIZE
        return working_size(believable(self.pixel_size) or (side, side))

    @property
    def scale(self) -> TileScale:
        side = self.grid.tile[1]
        if self.backbone != RESNET50.identity:
            return TileScale(side, side * self.working_pixel_size[1])
        return TileScale(side, side * size[1] if (size := believable(self.pixel_size)) else None)

    def index_at(self, pixel: ArrayLike, plane: int = 0) -> int | None:
        """Return which embedded tile's cell holds a (y, x) pixel, if any does."""
        place = np.rint((np.asarray(pixel) - self.grid.centers((0, 0))) / self.grid.stride)
        found = np.flatnonzero((self.places == place).all(axis=1) & (self.plane_numbers == plane))
        return int(found[0]) if len(found) else None

    def on_grid(self, values: NDArray[Any], fill: float) -> NDArray[Any]:
        """Spread ``(n, ...)`` values, one per embedded tile, to ``(..., rows, columns)``."""
        out = np.full((*values.shape[1:], *self.tissue.shape), fill, values.dtype)
        out[..., self.tissue] = np.moveaxis(values, 0, -1)
        return out

    def save(self, path: PathLike) -> None:
        """Write the tiles as safetensors, for `load_tiles`."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        del fields["embed_for"]
        _FORMAT.write_arrays(path, fields | {"grid": asdict(self.grid)} | self.backbone.content())


def load_tiles(path: PathLike) -> Tiles:
    """Read the tiles that `Tiles.save` wrote."""
    with _FORMAT.reading_arrays(path) as content:
        grid, features = parsed(content["grid"], Grid), content["features"]
        tissue = content["tissue"].reshape(content["tissue"].shape[:-2] + grid.shape)
        backbone = Identity(*parsed(Identity.recorded(content), tuple[str, str, int]))
        # Version 1 has only the fields that are read without a default.
        axes, _, z_step = content.get("stack", ("Q" * (tissue.ndim - 2), (), None))
        tiles = Tiles(
            grid,
            tissue,
            features.reshape(tissue.sum(), backbone.width),
            parsed(content["image_shape"], Pair),
            parsed(content["pixel_size"], PixelSize | None),
            parsed(content["source"], str),
            Stack(parsed(axes, str), tissue.shape[:-2], parsed(z_step, float | None)),
            parsed(content.get("origin", (0, 0)), Pair),
            backbone,
            parsed(content.get("specimen", ""), str),
            parsed(content.get("estimated_pixel_size"), float | None),
        )
        last = grid.window(grid.shape[0] - 1, grid.shape[1] - 1)
        require(
            tissue.dtype == bool and len(axes) == tissue.ndim - 2 and {*axes} <= {*"TZQ"},
            features.dtype.kind == "f" and all_finite(features),
            all(
                0 < n < _LONGEST_SIDE
                for n in (*grid.tile, *grid.stride, *grid.shape, *tiles.image_shape)
            ),
            min(grid.origin) >= 0 and np.less(last[:2], tiles.image_shape).all(),
            min(*tiles.pixel_size or (1, 1), tiles.estimated_pixel_size or 1) > 0,
        )
        return tiles
