"""Cut a picture into tiles, and run a backbone on those that hold tissue."""

import math
import tempfile
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..image.image import Image, ImageLike
from ..image.region import Outlines, Region
from ..image.tissue import find_tissue, tile_shares
from ..image.units import PixelSize
from ..models.backbones.backbone import Backbone, BackboneLike
from ..models.backbones.layout import HISTOLOGY, Layout
from ..progress import Progress, in_turns, part_of, silent
from .cell_features import fill_cell_features
from .grid import Grid, TileScale
from .head import HeadLike, as_head
from .magnification import USUAL_PIXEL_SIZE, believable, estimate_pixel_size, working_size
from .scaling import in_parts
from .specimen import SECTIONS, emptiness, look_at_specimen, specimen_in
from .tile_features import fill_tile_features
from .tiles import Tiles

_SMALLEST_TILE = 8
_MOST_TILES = 5_000_000
_MOST_FINE_CELLS = 1_000_000
_MOST_BYTES_IN_MEMORY = 256 << 20
# A tile counts as tissue if these shares of it lie in the mask, and show something.
_LEAST_TISSUE, _LEAST_DETAIL = 0.25, 0.01
_MOST_EMPTY = 0.6
_BESIDE_THE_MASK = 5  # In its cells. Pale stroma and the walls of fat may lie just outside it.


def embed_tiles(
    image: ImageLike,
    *,
    tile_size: int | None = None,
    stride: int | None = None,
    head: HeadLike | TileScale = None,
    pixel_size: float | PixelSize | None = None,
    region: Outlines | None = None,
    backbone: BackboneLike = None,
    progress: Progress = silent,
) -> Tiles:
    """Cut a picture into tiles, and describe those that hold tissue with a frozen network.

    Parameters
    ----------
    image : array, or what `read_image` gives
        The planes of a stack are embedded one by one, on the same grid.
    tile_size : int, optional
        In image pixels. By default, as large as the head's training tiles: cells of 8 µm for the
        shipped heads, or of 16 µm on a large slide.
    stride : int, optional
        The pixels from one tile to the next; by default the tile size.
    head : Head, path or name, optional
        The head whose backbone and tile scale to take. By default "tissue".
    pixel_size : float or (y, x), optional
        In micrometres; by default a file's own. Without one, the scale is judged from the nuclei.
    region : list of (n, 2) arrays, optional
        Polygons of (y, x) corners. Only tiles whose middle lies inside are embedded.
    backbone : str, path or Backbone, optional
        "histology", "resnet50", or a timm model's hub name or folder. A `Backbone` also chooses the
        device, the precision and local weights.
    progress : callable
        Called with a step's name and the share done. Raise from it to cancel.
    """
    image = Image.of(image, pixel_size)
    area = Region.of(region, image.shape)
    chosen, layout, scale = settle_backbone(head, backbone, part_of(progress, 0, 0))
    size, estimate = believable(image.pixel_size), None
    if size is None and not layout.pools_tiles:
        estimate = estimate_pixel_size(image, area, chosen.device, part_of(progress, 0, 0))
        size = estimate, estimate
    grid = plan_grid(image, area, layout, scale, size, tile_size, stride)

    inside = area.contains(grid.centers(np.moveaxis(np.indices(grid.shape), 0, -1)))
    looking = in_turns(part_of(progress, 0, 0.02), image.stack.size)
    masks = [_on_tissue(grid, layout, *each) for each in zip(image.planes, looking, strict=True)]
    on_mask, tissue = inside & np.stack(masks, axis=1)
    features = _room_for(int(tissue.sum()), layout.identity.width)
    parts = np.split(features, tissue.sum(axis=(1, 2)).cumsum()[:-1])
    embedding = in_turns(part_of(progress, 0.02, 1), image.stack.size)
    size = size or (USUAL_PIXEL_SIZE, USUAL_PIXEL_SIZE)
    for part, plane, wanted, report in zip(parts, image.planes, tissue, embedding, strict=True):
        if layout.pools_tiles:
            fill_tile_features(part, plane, grid, np.argwhere(wanted), chosen, report)
        else:
            fill_cell_features(part, plane, grid, wanted, working_size(size), chosen, report)

    if layout.is_dense:
        specimen = specimen_in(features, image, size)
        kept = emptiness(features) < _MOST_EMPTY
        if specimen not in SECTIONS:  # The mask fills the glass between a smear's cells.
            kept = on_mask[tissue] & (kept | (specimen != "smear"))
        features, tissue[tissue.copy()] = _only(features, kept), kept
    else:
        specimen = look_at_specimen(image, area, size, chosen.device) if len(features) else ""
    tiles = Tiles(
        grid,
        tissue.reshape(image.stack.shape + grid.shape),
        features,
        image.shape,
        image.pixel_size,
        stack=image.stack,
        origin=image.origin,
        backbone=layout.identity,
        specimen=specimen,
        estimated_pixel_size=estimate,
    )
    if isinstance(head, TileScale) or Backbone.of(backbone, "").name:
        return tiles
    again = partial(embed_tiles, image, tile_size=tile_size, stride=stride, backbone=backbone)
    return replace(tiles, embed_for=partial(again, region=area.polygons or None))


def settle_backbone(
    head: HeadLike | TileScale, backbone: BackboneLike, progress: Progress = silent
) -> tuple[Backbone, Layout, TileScale | None]:
    """Return the backbone that these arguments mean, its layout, and any tile scale."""
    if head is None or isinstance(head, TileScale):
        chosen = Backbone.of(backbone, HISTOLOGY.identity.name)
        return chosen, chosen.layout(progress), head
    given = as_head(head, Backbone.of(backbone, "").name)
    chosen = Backbone.of(backbone, given.backbone.name)
    given.check_backbone((layout := chosen.layout(progress)).identity)
    return chosen, layout, given.tile_scale


def usual_scale(layout: Layout) -> TileScale:
    """Return one position of a backbone's map or, for ResNet50, the embedding paper's tile."""
    return TileScale.of(layout.side * layout.pixel_size if layout.pools_tiles else layout.spacing)


def plan_grid(
    image: Image,
    area: Region,
    layout: Layout,
    scale: TileScale | None,
    pixel_size: PixelSize | None,
    tile_size: int | None,
    stride: int | None,
) -> Grid:
    """Return the grid that `embed_tiles` would use, without reading any pixels."""
    if stride is not None and stride < 1:
        raise InputError(f"The stride must be 1 pixel or more, not {stride}.")
    room, shared = min(area.bounds.shape), not layout.pools_tiles
    scale = scale or usual_scale(layout)
    tile = scale.pixels_at(working_size(pixel_size) if pixel_size and shared else pixel_size)
    if shared and tile_size is None and stride is None:
        grid = Grid.of_cells(area.bounds, tile)
        most = _MOST_FINE_CELLS if (scale.micrometres or 0) < 12 else _MOST_TILES
        while image.stack.size * math.prod(grid.shape) > most and grid.shape != (1, 1):
            grid, most = (
                Grid.of_cells(area.bounds, (2 * grid.tile[0], 2 * grid.tile[1])),
                _MOST_TILES,
            )
        return grid
    if tile_size is None:
        least = max(stride or 0, _SMALLEST_TILE) if shared else 0
        tile = min(max(tile[0], least), room), min(max(tile[1], least), room)
    else:
        tile = int(tile_size), int(tile_size)
    if not _SMALLEST_TILE <= min(tile) <= room:
        height, width = area.bounds.shape
        raise InputError(
            f"Tiles must be {_SMALLEST_TILE} or more pixels wide and fit in the {width} × {height} "
            f"pixels to be mapped, but these are {min(tile)}: change the tile size or the region."
        )
    grid = Grid.covering(area.bounds, tile, tile if stride is None else (int(stride), int(stride)))
    if (count := image.stack.size * math.prod(grid.shape)) > _MOST_TILES:
        raise InputError(
            f"That makes {count:,} tiles, more than the limit of {_MOST_TILES:,}: "
            "use larger tiles, a longer stride or a region."
        )
    return grid


def _on_tissue(grid: Grid, layout: Layout, plane: Image, progress: Progress) -> NDArray[np.bool_]:
    """Return which tiles lie on the tissue's mask, and which the backbone should look at."""
    tops, lefts = (grid.origin[i] + grid.stride[i] * np.arange(grid.shape[i]) for i in (0, 1))
    shares = partial(tile_shares, shape=plane.shape, tops=tops, lefts=lefts, tile=grid.tile)
    found = find_tissue(plane, progress=progress)
    on_mask = shares(found.mask) >= _LEAST_TISSUE
    if layout.pools_tiles:
        on_mask &= shares(found.detail) >= _LEAST_DETAIL
    if not layout.is_dense:
        return np.stack([on_mask, on_mask])
    beside = cv2.dilate(found.mask.view(np.uint8), None, iterations=_BESIDE_THE_MASK) > 0  # type: ignore[call-overload]
    return np.stack([on_mask, on_mask | (shares(beside & ~found.ink) >= 2 * _LEAST_TISSUE)])


def _room_for(count: int, width: int) -> NDArray[np.float16]:
    """Return zeros; a large slide's go in a temporary file, which the system can page out."""
    if 2 * count * width <= _MOST_BYTES_IN_MEMORY:
        return np.zeros((count, width), np.float16)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, np.float16, "w+", shape=(count, width))


def _only(features: NDArray[np.float16], kept: NDArray[np.bool_]) -> NDArray[np.float16]:
    """Move the kept rows to the front, without a second copy of them all."""
    done = 0
    for part, chosen in zip(in_parts(features), in_parts(kept), strict=True):
        features[done : (done := done + int(chosen.sum()))] = part[chosen]
    return features[:done]
