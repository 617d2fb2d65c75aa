"""What ``heatmap`` does with each input."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from .. import defaults
from ..errors import InputError
from ..formats import NewerFormatError, digest_of
from ..image.image import Image, ImageLike
from ..image.region import Region
from ..image.sampling import sample
from ..models.backbones.backbone import Backbone
from ..progress import Progress, part_of, silent
from ..results import heatmap_files
from ..results.heatmap_overlay import render_heatmap
from ..results.overlays import create_thumbnail, write_rgb
from ..results.tables import write_table
from ..tissue.area import tissue_area
from ..tissue.embedding import embed_tiles, settle_backbone, usual_scale
from ..tissue.groups import fit_groups
from ..tissue.head import as_head, load_head
from ..tissue.heatmaps import Heatmap, heatmap
from ..tissue.magnification import believable, estimate_pixel_size
from ..tissue.tiles import Tiles, load_tiles
from ..tissue.tissue_map import TissueMap
from .configs import HeatmapConfig
from .contents import EMBEDDINGS_FILE, HEAD_FILE
from .jobs import Context, Job, Output, summarize_image
from .store import PACKAGE

_PATCH_COUNT = 48


class HeatmapJob(HeatmapConfig, Job):
    """Map the memberships of tissue tiles.

    Parameters
    ----------
    tile_size, stride, pixel_size, backbone
        As for `embed_tiles`.
    head, n_clusters, abstain
        As for `heatmap`.
    modality : "brightfield" or "fluorescence", optional
    device : str
        Where the backbone runs, unless that is a `Backbone` with a device.
    fit_together : bool
        Fit unnamed groups once, on a sample of all inputs, so that each means the same in all.
    """

    command: ClassVar[str] = "heatmap"
    cache_files: ClassVar[tuple[str, ...]] = (EMBEDDINGS_FILE,)

    @property
    def needs_fit(self) -> bool:
        return self.fit_together and bool(self.n_clusters)

    def prepare(self, progress: Progress) -> Self:
        self._network.check(progress)
        head = None if self.n_clusters else as_head(self.head, self._network.name)
        if head:
            head.check_backbone(self._network.layout(progress).identity)
        blank = np.zeros((self._min_side,) * 2, np.uint8)
        self.model_copy(update={"pixel_size": self.pixel_size or 1})._embed(blank)
        return self.model_copy(update={"head": head})

    def describe_objects(self) -> dict[str, Any]:
        head = None if self.n_clusters else as_head(self.head, self._network.name)
        identity = head and {"classes": head.classes, "sha256": digest_of(head.content())}
        return {"head": identity, **self._tiling}

    def sample(self, plane: Image, fraction: float) -> list[Tiles]:
        area, side = Region.of(None, plane.shape), self._min_side
        size = self.pixel_size or believable(plane.pixel_size)
        size = size or estimate_pixel_size(plane, area, self._network.device, silent)
        patches = sample(plane, area, round(fraction * _PATCH_COUNT))
        crops = [Image.of(plane.read(p.window.grown(side) & plane.whole), size) for p in patches]
        sparse = self.model_copy(update={"stride": None})
        return [replace(sparse._embed(c), embed_for=None) for c in crops if min(c.shape) >= side]

    def fit(self, samples: Sequence[list[Tiles]], directory: Path, progress: Progress) -> None:
        assert self.n_clusters
        tiles = [crop for crops in samples for crop in crops]
        fit_groups(tiles, self.n_clusters).save(directory / HEAD_FILE)

    def with_fit(self, directory: Path) -> Self:
        return self.model_copy(
            update={"head": load_head(directory / HEAD_FILE), "n_clusters": None}
        )

    def run(self, context: Context, progress: Progress) -> Output:
        if context.corrections.heatmap:
            return write_corrected_heatmap(context)
        tiles = self._load_or_embed(context, part_of(progress, 0, 0.95))
        result = heatmap(tiles, self.head, self.n_clusters, self.abstain)
        progress("Writing", 0.95)
        return Output(_write_heatmap(context, result))

    @property
    def _min_side(self) -> int:
        return max(self.tile_size or 0, 64)

    @property
    def _network(self) -> Backbone:
        backbone = Backbone.of(self.backbone, "")
        device = self.device if backbone.device == defaults.DEVICE else backbone.device
        return settle_backbone(self.head, replace(backbone, device=device))[0]

    @property
    def _tiling(self) -> dict[str, Any]:
        network, layout, scale = settle_backbone(self.head, self._network)
        is_default = scale is None or scale.micrometres == usual_scale(layout).micrometres
        return {
            "tile_size": self.tile_size or (None if is_default else scale),
            "stride": self.stride,
            "pixel_size": self.pixel_size,
            "modality": self.modality,
            "backbone": layout.identity.digest,
            "exact": network.exact,
        }

    def _load_or_embed(self, context: Context, progress: Progress) -> Tiles:
        """Reuse the last run's embeddings if they are of the same file, tiling and release."""
        source = repr((context.image_id.fingerprint, self._tiling, version(PACKAGE)))
        try:
            if (cached := load_tiles(context.directory / EMBEDDINGS_FILE)).source == source:
                return cached
        except NewerFormatError:
            raise
        except InputError:
            pass
        tiles = self._embed(context.image, progress)
        # A damaged file must be read again, or its damage would go unreported.
        tiles = replace(tiles, source="" if context.image.damaged else source)
        tiles.save(context.staging / EMBEDDINGS_FILE)
        return tiles

    def _embed(self, image: ImageLike, progress: Progress = silent) -> Tiles:
        return embed_tiles(
            image,
            tile_size=self.tile_size,
            stride=self.stride,
            head=self.head,
            pixel_size=self.pixel_size,
            backbone=self._network,
            progress=progress,
        )


def write_corrected_heatmap(context: Context) -> Output:
    """Export the map that a user saved, at the image's current pixel size."""
    saved = context.corrections.heatmap
    assert saved
    tiles = replace(saved.tiles, pixel_size=context.image.pixel_size)
    summary = _write_heatmap(context, replace(saved, tiles=tiles))
    return Output(summary, {"classes": {"head": {"classes": saved.classes}, "n_clusters": None}})


def export_heatmap(directory: Path, result: Heatmap, image: Image) -> None:
    heatmap_files.write_membership_tiff(directory / "membership.tif", result)
    write_rgb(directory / "heatmap.png", render_heatmap(create_thumbnail(image), result))


def _write_heatmap(context: Context, result: Heatmap) -> dict[str, Any]:
    directory, image, tiles, mapped = (
        context.staging,
        context.image,
        result.tiles,
        TissueMap(result),
    )
    export_heatmap(directory, result, image)
    write_table(directory / "tiles.csv", result.table)
    heatmap_files.write_tiles_geojson(directory / "tiles.geojson", result)
    heatmap_files.write_classes_tiff(directory / "classes.tif", mapped)
    heatmap_files.write_classes_geojson(directory / "classes.geojson", mapped)
    summary = summarize_image(image) | {
        "tissue_tiles": len(tiles.features),
        "tissue_area_um2" if image.pixel_size else "tissue_area_px2": tissue_area(image),
        "specimen": tiles.specimen,
        "estimated_pixel_size_um": tiles.estimated_pixel_size,
    }
    for (name, _), fraction in zip(result.verdicts, result.shares, strict=True):
        summary[f"share_{name.replace(' ', '_')}"] = fraction
    return summary | {"remarks": " ".join(result.remarks)}
