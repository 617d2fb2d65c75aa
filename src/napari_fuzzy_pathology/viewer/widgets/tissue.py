"""The Map tissue panel."""

from importlib import import_module

from magicgui.widgets import ComboBox, FileEdit, SpinBox
from napari.viewer import Viewer

import napari_fuzzy_pathology as fp

from ... import defaults
from ...errors import InputError
from ...models.backbones.layout import RESNET50
from ...palette import RESEARCH_ONLY
from ...progress import Progress, part_of
from ..annotations import find_strokes_layer
from ..model import LayerSpec
from ..overlays import create_heatmap_specs, is_painted, show_heatmap
from .controls import Pages, Tabs, TextLabel, create_form, get_path
from .image_inputs import Selection
from .image_panel import ImagePanel
from .tissue_painting import PaintingTab
from .tissue_review import MapReviewTab
from .tissue_scatter import ScatterTab
from .tissue_tiles import TilesTab

BUILT_IN_HEADS = {"Tissue types": "tissue", "Benign or malignant (breast, H&E)": "breast"}
PAINTED, SAVED, GROUPS = "Those that I painted", "A saved classifier", "Unnamed groups"

_MIN_OUTLIER_FRACTION_FOR_HINT = 0.2
_MAX_TILE_SIZE_RATIO = 2


class TissueWidget(ImagePanel):
    """Embeds an image's tiles, and maps their membership of each class."""

    task_name = "heatmap"

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Map tissue", "Colour the tissue by its classes.")
        self.classes = ComboBox(
            label="Classes",
            choices=[*BUILT_IN_HEADS, PAINTED, SAVED, GROUPS],
            tooltip="Those that are included, your own, or groups found without any labels.",
        )
        self.classifier_file = FileEdit(
            label="Classifier", filter="*.safetensors", tooltip="One that you painted or trained."
        )
        self.group_count = SpinBox(
            label="Groups",
            value=defaults.N_CLUSTERS,
            min=2,
            max=10,
            tooltip="How many kinds of tissue to look for.",
        )
        self.tiles, self.review = TilesTab(self), MapReviewTab(self)
        self.painting, self.scatter = PaintingTab(self, self._train), ScatterTab(self)
        pages: Pages = {
            "Review": [*self.review.widgets, TextLabel(f"<i>{RESEARCH_ONLY}</i>")],
            "Paint": self.painting.widgets,
            "Scatter": self.scatter.widgets,
            "Settings": [create_form(self.inputs.pixel_size), *self.tiles.widgets],
        }
        self.build_layout([self.classes, self.classifier_file, self.group_count], Tabs(pages))
        self.classes.changed.connect(self._update_visibility)
        self.inputs.image.changed.connect(self._sync_class_choice)
        self._update_visibility()

    @staticmethod
    def load_dependencies(progress: Progress) -> None:
        import_module("...models.backbones.extractors", __package__)
        ImagePanel.load_dependencies(progress)

    def refresh(self) -> None:
        super().refresh()
        heatmap = self.model.get_result(self.task_name, self.source)
        if heatmap is not self.review.heatmap:
            self.review.set_heatmap(heatmap)
            self._sync_class_choice()

    def describe_workload(self, selection: Selection) -> str:
        return super().describe_workload(selection) + self.tiles.describe_tile_count(selection)

    def run(self) -> None:
        selection, choice = self.inputs.get_selection(), self.classes.value
        head = get_path(self.classifier_file) if choice == SAVED else BUILT_IN_HEADS.get(choice)
        if choice == SAVED and head is None:
            raise InputError("Choose the file of a classifier, or make one in the Paint tab.")
        group_count = self.group_count.value if choice == GROUPS else None
        abstain = self.tiles.abstain.value
        train = self.painting.prepare_training(selection) if choice == PAINTED else None
        embed = self.tiles.prepare_embedding(selection, head, reuse_any_region=choice == PAINTED)

        def map_tissue(progress: Progress) -> tuple[fp.Heatmap, list[LayerSpec]]:
            tiles = embed(part_of(progress, 0, 0.95))
            heatmap = fp.heatmap(tiles, train(tiles) if train else head, group_count, abstain)
            return heatmap, create_heatmap_specs(heatmap)

        self.start_task(selection.layer, map_tissue, lambda out: self._show_map(selection, *out))

    def _train(self) -> None:
        self.classes.value = PAINTED
        self.run()

    def _show_map(self, selection: Selection, heatmap: fp.Heatmap, specs: list[LayerSpec]) -> str:
        previous = self.model.get_result(self.task_name, selection.layer)
        with self.model.group_changes():
            if not previous or previous.tiles is not heatmap.tiles:
                self.archive_other_regions(selection)
            show_heatmap(self.model, selection.layer, heatmap, specs)
        if self.classes.value == PAINTED and is_painted(heatmap):
            return self.painting.finish_training(heatmap)
        return _describe_heatmap(heatmap) + selection.describe_damage()

    def _sync_class_choice(self) -> None:
        """Select the painted classes for a painted map, so that the main button retrains it."""
        heatmap, choice = self.review.heatmap, self.classes.value
        if heatmap and is_painted(heatmap) and choice != SAVED:
            self.classes.value = PAINTED
        elif choice == PAINTED and find_strokes_layer(self.viewer, self.source) is None:
            self.classes.value = next(iter(BUILT_IN_HEADS))

    def _update_visibility(self) -> None:
        self.classifier_file.visible = self.classes.value == SAVED
        self.group_count.visible = self.classes.value == GROUPS


def _describe_heatmap(heatmap: fp.Heatmap) -> str:
    *_, uncertain_fraction, outlier_fraction = heatmap.shares
    if outlier_fraction:
        sentences = [f"{outlier_fraction:.0%} of the tissue is unlike the training data."]
    else:
        sentences = [f"{uncertain_fraction:.0%} of the tissue is uncertain."]
    sentences += heatmap.remarks
    if outlier_fraction >= _MIN_OUTLIER_FRACTION_FOR_HINT:
        sentences.append("Try unnamed groups, or paint your own classes.")
    tiles = heatmap.tiles
    expected_size = heatmap.head.tile_scale.pixels_at(tiles.pixel_size)[1]
    ratio = tiles.grid.tile[1] / expected_size
    if tiles.backbone == RESNET50.identity and max(ratio, 1 / ratio) > _MAX_TILE_SIZE_RATIO:
        sentences.append(f"This classifier expects tiles of about {expected_size} px.")
    return " ".join(sentences)
