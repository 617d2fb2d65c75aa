"""The controls that select an image, a region of it, and overrides of its metadata."""

from contextlib import suppress
from typing import NamedTuple

from magicgui.widgets import ComboBox
from napari.layers import Image as ImageLayer
from napari.layers import Layer, Shapes

from ...errors import InputError
from ...image.channels import nuclear_by_name
from ...image.image import Image
from ...image.region import Region
from ..annotations import extract_polygons
from ..file_metadata import OPEN_SLIDE_HINT, get_builtin_reader_path
from ..geometry import Polygon, get_current_plane, get_view_polygon
from ..model import LayerModel, get_link
from ..source_images import MODALITY_KEY, PIXEL_SIZE_KEY, get_image
from .controls import create_layer_combo, create_modality_combo, create_optional_number

WHOLE_IMAGE, CURRENT_VIEW = "Whole image", "Current view"


class Selection(NamedTuple):
    """The values of `ImageInputs` at one time."""

    layer: ImageLayer
    image: Image
    """The image to analyse: a whole stack, unless ``plane_index`` is set."""
    current_plane: Image
    polygons: list[Polygon] | None = None
    plane_index: int | None = None
    """Set if only the current view is selected."""

    @property
    def region(self) -> Region:
        return Region.of(self.polygons, self.current_plane.shape)

    @property
    def region_key(self) -> object:
        """The polygons in a form that supports ``==``, or None for the whole image."""
        return self.polygons and [polygon.tolist() for polygon in self.polygons]

    @property
    def shape(self) -> tuple[int, ...]:
        """The stack's shape, followed by the height and width."""
        return self.image.stack.shape + self.current_plane.shape

    def describe_size(self) -> str:
        height, width = self.region.bounds.shape
        image, pixel_size = self.image, self.current_plane.pixel_size
        scale = f"{pixel_size[1]:.3g} µm each" if pixel_size else "pixel size unknown"
        planes = f"{image.stack.size} planes of " if image.stack.axes else ""
        channels = "" if image.is_picture else f" in {len(image.channels)} channels"
        return f"{planes}{width:,} × {height:,} pixels{channels}, {scale}."

    def describe_damage(self) -> str:
        count = len(self.current_plane.damaged)
        return f" {count} damaged tiles of the file were read as glass." if count else ""


class ImageInputs:
    """Overrides are stored in the image layer's metadata, so all panels share them."""

    def __init__(self, model: LayerModel) -> None:
        self._model = model
        self.image = create_layer_combo(
            model.viewer,
            "Image",
            "The stained image or slide.",
            accepts=_is_source_layer,
            auto_select=lambda layer: not get_link(layer),
        )
        self.region = create_layer_combo(
            model.viewer,
            "Run on",
            "All of the image, what is on screen, or the regions drawn in a Shapes layer.",
            accepts=lambda layer: isinstance(layer, Shapes),
            auto_select=lambda _: False,
            fixed_choices=[WHOLE_IMAGE, CURRENT_VIEW],
        )
        self.pixel_size = create_optional_number(
            "Pixel size (µm)",
            "from the image",
            "Set this if the chosen image's own pixel size is missing or wrong.",
            maximum=100,
            step=0.01,
        )
        self.modality = create_modality_combo()
        self.channel = ComboBox(
            label="Nuclear channel",
            choices=self._list_channels,
            tooltip="The stain that shows nuclei.",
        )
        self.pixel_size.changed.connect(self._store_overrides)
        self.modality.changed.connect(self._store_overrides)

    def get_selection(self) -> Selection:
        viewer, layer, region = self._model.viewer, self.image.value, self.region.value
        if layer is None:
            if path := next(filter(None, map(get_builtin_reader_path, viewer.layers)), None):
                raise InputError(f"napari took {path.name} for labels: {OPEN_SLIDE_HINT}.")
            raise InputError("Open an image first, for example from File > Open Sample.")
        image = get_image(self._model, layer)
        plane = image.plane(plane_index := get_current_plane(viewer, layer, image.stack.shape))
        if isinstance(region, Shapes):
            return Selection(layer, image, plane, extract_polygons(region, layer))
        if region == CURRENT_VIEW:
            return Selection(layer, plane, plane, [get_view_polygon(layer)], plane_index)
        return Selection(layer, image, plane)

    def get_nuclear_channel(self, selection: Selection) -> str | None:
        """Return the menu's value, or else the selected layer if it is a split channel."""
        names, layer_name = selection.image.channels, selection.layer.name
        is_split_channel = layer_name in names and nuclear_by_name(names) is None
        return self.channel.value or (layer_name if is_split_channel else None)

    def load_overrides(self) -> None:
        metadata = {} if self.image.value is None else self.image.value.metadata
        with self.pixel_size.changed.blocked(), self.modality.changed.blocked():
            self.pixel_size.value = metadata.get(PIXEL_SIZE_KEY, 0)
            self.modality.value = metadata.get(MODALITY_KEY)

    def _store_overrides(self) -> None:
        if self.image.value is not None:
            overrides = {PIXEL_SIZE_KEY: self.pixel_size.value, MODALITY_KEY: self.modality.value}
            self._model.update_metadata(self.image.value, overrides)

    def _list_channels(self, _: object) -> list[tuple[str, str | None]]:
        names: tuple[str, ...] = ()
        with suppress(InputError):
            names = self.get_selection().image.channels
        return [("automatic", None), *((name, name) for name in names if len(names) > 1)]


def _is_source_layer(layer: Layer) -> bool:
    link = get_link(layer)
    return isinstance(layer, ImageLayer) and (link is None or link.task == "preprocess")
