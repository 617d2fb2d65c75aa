"""The Settings tab of Map tissue: embedding options, and the reuse of embedded tiles."""

import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from magicgui.widgets import CheckBox, ComboBox, FileEdit, Widget
from napari.layers import Layer

import napari_fuzzy_pathology as fp

from ... import defaults
from ...errors import InputError
from ...models.backbones.layout import BUILT_IN
from ...progress import Progress
from ...tissue.embedding import plan_grid
from ...tissue.head import HeadLike, as_head
from ...tissue.magnification import believable
from .controls import (
    create_form,
    create_line_edit,
    create_optional_number,
    create_row,
    get_path,
    prompt_open_path,
)
from .image_inputs import Selection
from .image_panel import ImagePanel

_WHOLE_IMAGE_KEY = None, None


class TilesTab:
    """Embedding is the only slow step, so tiles are reused until an input to it changes."""

    def __init__(self, panel: ImagePanel) -> None:
        self._panel = panel
        self.tile_size = create_optional_number(
            "Tile size (px)",
            "automatic",
            "How much tissue is judged at once.",
            maximum=8192,
            step=8,
        )
        self.stride = create_optional_number(
            "Stride (px)",
            "the tile size",
            "From one tile to the next. Less than the tile size makes them overlap.",
            maximum=8192,
            step=8,
        )
        self.backbone = create_line_edit(
            "Backbone",
            "the classifier's own",
            "histology, resnet50, or a timm model's hub name or folder.",
        )
        self.device = ComboBox(
            label="Device",
            value=defaults.DEVICE,
            choices=[
                ("Fastest available", "auto"),
                ("NVIDIA GPU", "cuda"),
                ("Apple GPU", "mps"),
                ("CPU", "cpu"),
            ],
            tooltip="Where the network runs.",
        )
        self.weights_file = FileEdit(
            label="Weights file",
            filter="*.safetensors",
            tooltip="A copy of ResNet50, for machines with no network. Empty: download it once.",
        )
        self.exact = CheckBox(
            text="Exact arithmetic", tooltip="Slower, and changes memberships only slightly."
        )
        self.abstain = CheckBox(
            text="Keep quiet on unfamiliar tissue",
            value=defaults.ABSTAIN,
            tooltip="Grey out tiles unlike those that the classifier learned from.",
        )
        self.tissue_button = panel.create_button(
            "Show tissue", "Mark what is taken for tissue, not glass.", self._show_tissue
        )
        self.save_button = panel.create_button(
            "Save tiles…", "Keep the embedded tiles.", self._save_tiles
        )
        self.open_button = panel.create_button(
            "Open tiles…", "Those of this image.", self._open_tiles
        )
        self.widgets: list[Widget] = [
            create_form(self.tile_size, self.stride, self.backbone, self.device, self.weights_file),
            self.exact,
            self.abstain,
            create_row(self.tissue_button, self.save_button, self.open_button),
        ]
        # The settings and the region with which each set of tiles was computed or first used.
        self._cache_keys: WeakKeyDictionary[fp.Tiles, tuple[object, object]] = WeakKeyDictionary()
        for control in (self.tile_size, self.stride, self.backbone):
            control.changed.connect(panel.update_workload)

    def prepare_embedding(
        self, selection: Selection, head: HeadLike, *, reuse_any_region: bool
    ) -> Callable[[Progress], fp.Tiles]:
        """Return a background function that embeds the selection, or returns cached tiles."""
        name, tiling = self.backbone.value.strip() or None, self._get_tiling_options()
        image, exact = selection.image, self.exact.value
        settings = name, exact, image.pixel_size, id(selection.layer.data), tiling
        region = selection.plane_index, selection.region_key
        if cached := self._find_tiles(selection.layer):
            old_settings, old_region = self._cache_keys.setdefault(
                cached, (settings, _WHOLE_IMAGE_KEY)
            )
            fits_head = (
                head is None or as_head(head, cached.backbone.name).backbone == cached.backbone
            )
            fits_region = reuse_any_region or old_region in (region, _WHOLE_IMAGE_KEY)
            if fits_head and fits_region and old_settings == settings:
                return lambda _: cached
        weights = get_path(self.weights_file)
        backbone = fp.Backbone(name, device=self.device.value, exact=exact, weights=weights)

        def embed(progress: Progress) -> fp.Tiles:
            tiles = fp.embed_tiles(
                image,
                head=head,
                region=selection.polygons,
                backbone=backbone,
                progress=progress,
                **tiling,
            )
            if not len(tiles.features):
                raise InputError("There is only glass here: choose another image or region.")
            self._cache_keys[tiles] = settings, region
            return tiles

        return embed

    def describe_tile_count(self, selection: Selection) -> str:
        """Return "" if counting the tiles would require running or downloading a network."""
        name, plane = self.backbone.value.strip(), selection.current_plane
        head, pixel_size = as_head(None, name), believable(plane.pixel_size)
        layout = BUILT_IN.get(name or head.backbone.name)
        if layout is None or not (pixel_size or self.tile_size.value):
            return ""
        tiling = self._get_tiling_options().values()
        grid = plan_grid(plane, selection.region, layout, head.tile_scale, pixel_size, *tiling)
        return f" Up to {math.prod(selection.image.stack.shape + grid.shape):,} tiles."

    def _find_tiles(self, source: Layer) -> fp.Tiles | None:
        """Return the newly opened tiles of ``source``, or else those of its heatmap."""
        heatmap = self._panel.model.get_result("heatmap", source)
        opened = self._panel.model.get_result("tiles", source)
        is_unused = opened is not None and opened not in self._cache_keys
        return heatmap.tiles if heatmap and not is_unused else opened

    def _get_tiling_options(self) -> dict[str, Any]:
        boxes = {"tile_size": self.tile_size, "stride": self.stride}
        return {name: round(box.value) or None for name, box in boxes.items()}

    def _show_tissue(self) -> None:
        selection = self._panel.inputs.get_selection()
        source, plane = selection.layer, selection.current_plane

        def on_result(tissue: fp.Tissue) -> str:
            fp.show(self._panel.viewer, tissue, source)
            return f"Tissue covers {tissue.mask.mean():.0%} of the image."

        self._panel.start_task(source, lambda p: fp.find_tissue(plane, progress=p), on_result)

    def _save_tiles(self) -> None:
        source = self._panel.inputs.get_selection().layer
        if (tiles := self._find_tiles(source)) is None:
            raise InputError(f"Map the tissue of '{source.name}' first.")
        self._panel.save_file("Save tiles", source, "embeddings.safetensors", tiles.save)

    def _open_tiles(self) -> None:
        selection = self._panel.inputs.get_selection()

        def on_result(tiles: fp.Tiles) -> str:
            shape = tiles.stack.shape + tiles.image_shape
            if shape not in (selection.current_plane.shape, selection.shape):
                raise InputError(f"These tiles are from an image of another size, {shape}.")
            fp.show(self._panel.viewer, tiles, selection.layer)
            return f"Opened {len(tiles.features):,} tiles. Press Map tissue."

        if path := prompt_open_path("Open tiles", "*.safetensors"):
            self._panel.start_task(selection.layer, lambda _: fp.load_tiles(path), on_result)
