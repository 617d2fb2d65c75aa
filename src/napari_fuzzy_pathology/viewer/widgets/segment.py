"""The Segment colours panel."""

from typing import Any, get_args

from magicgui.widgets import CheckBox, ComboBox, FileEdit, FloatSpinBox, Slider, SpinBox, Widget
from napari.viewer import Viewer
from qtpy.QtWidgets import QHeaderView

import napari_fuzzy_pathology as fp

from ... import defaults
from ...clustering.partition import INDEX_NAMES
from ...errors import InputError
from ...image.window import Window
from ...palette import class_colour
from ...progress import Progress, in_turns
from ..colormaps import format_number
from ..model import LayerSpec
from ..overlays import create_clusters_spec, create_comparison_specs
from ..source_images import get_channel_name
from .controls import Pages, Tabs, TextLabel, create_column, create_form, create_table, get_path
from .image_inputs import Selection
from .image_panel import ImagePanel, PreviewFunction, PreviewPanel

_BOTH_METHODS = "both"
_ROW_HEIGHT = 22

_Output = tuple[dict[str, "fp.Segmentation"], list[LayerSpec]]


class SegmentWidget(PreviewPanel):
    """Clusters pixels by colour, with FCM or FCMGWO."""

    task_name = "segment"

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Segment colours", "Group the pixels by their colour.")
        self.method = ComboBox(
            label="Method",
            value=defaults.METHOD,
            choices=[
                ("Fuzzy c-means (FCM)", "fcm"),
                ("With grey wolves (FCMGWO)", "fcmgwo"),
                ("Both, side by side", _BOTH_METHODS),
            ],
            tooltip="The grey wolf search looks for better colours than FCM settled on.",
        )
        self.n_clusters = Slider(
            label="Clusters",
            value=defaults.N_CLUSTERS,
            min=2,
            max=10,
            tooltip="How many colours to tell apart, such as nuclei, cytoplasm and background.",
        )
        self.fuzziness = FloatSpinBox(
            label="Fuzziness (m)",
            value=defaults.FUZZINESS,
            min=1.05,
            max=5,
            step=0.05,
            tooltip="Higher values share a pixel more evenly between clusters.",
        )
        self.published = CheckBox(
            text="Published settings",
            tooltip="As in the cytology paper: 800×600, preprocessed, 5 steps from a random start.",
        )
        self.seed = SpinBox(
            label="Seed", value=defaults.SEED, tooltip="The same seed gives the same result."
        )
        self.centers_file = FileEdit(
            label="Saved colours",
            filter="*.json",
            tooltip="Colours saved from another image, so that each cluster means the same here.",
        )
        self.legend = TextLabel()
        self.table = create_table("How crisp and well separated the clusters are.")
        self.save_centers_button = self.create_button(
            "Save colours…", "Keep these colours for other images.", self._save_centers
        )
        self.summary = create_column(self.save_centers_button, self.table, self.legend)
        self.preprocessing = PreprocessingTab(self)
        self._result: fp.Segmentation | None = None
        advanced = self.fuzziness, self.seed, self.centers_file
        pages: Pages = {
            "Result": [self.live_preview, self.summary],
            "Clean up": self.preprocessing.widgets,
            "Settings": [create_form(*advanced), self.published],
        }
        self.build_layout([self.method, self.n_clusters], Tabs(pages))
        self.connect_preview_controls(
            self.method, self.n_clusters, self.published, *advanced, *self.preprocessing.controls
        )

    @staticmethod
    def load_dependencies(progress: Progress) -> None:
        from ...colours.pixel_clusters import segment

        _ = segment(fp.samples.synthetic_smear(shape=(96, 96)), progress=progress).validity
        PreviewPanel.load_dependencies(progress)

    def refresh(self) -> None:
        """Show the summary only while it describes the selected image's layers."""
        super().refresh()
        result = self.model.get_result(self.task_name, self.source)
        self.summary.native.setHidden(result is None or result is not self._result)

    def run(self) -> None:
        selection, options = self.inputs.get_selection(), self._get_options()
        image, choice = self.preprocessing.apply_filters(selection.image), self.method.value
        methods = get_args(defaults.Method) if choice == _BOTH_METHODS else [choice]
        options["region"] = selection.polygons

        def segment(progress: Progress) -> _Output:
            results = {}
            for method, report in zip(methods, in_turns(progress, len(methods)), strict=True):
                results[method] = fp.segment(image, method, progress=report, **options)
                _ = results[method].validity  # It is lazy: compute it off the GUI thread.
            if choice != _BOTH_METHODS:
                return results, []
            return results, create_comparison_specs(results["fcmgwo"], selection.current_plane)

        self.start_task(selection.layer, segment, lambda out: self._show_results(selection, *out))

    def prepare_preview(self, selection: Selection) -> PreviewFunction:
        from ...colours.samples import shrunk

        options = self._get_options()
        image = self.preprocessing.apply_filters(selection.current_plane)
        method: defaults.Method = "fcm" if self.method.value == _BOTH_METHODS else self.method.value

        def segment(window: Window, shape: tuple[int, int], progress: Progress) -> LayerSpec:
            result = fp.segment(shrunk(image, window, shape), method, progress=progress, **options)
            return create_clusters_spec(result.labels, len(result.centers))

        return segment

    def _get_options(self) -> dict[str, Any]:
        centers_path = get_path(self.centers_file)
        return {
            "n_clusters": self.n_clusters.value,
            "m": self.fuzziness.value,
            "preset": "published" if self.published.value else "default",
            "centers": fp.load_centers(centers_path) if centers_path else None,
            "rng": self.seed.value,
        }

    def _show_results(
        self, selection: Selection, results: dict[str, fp.Segmentation], comparison: list[LayerSpec]
    ) -> str:
        self._result = result = next(iter(results.values()))
        with self.model.group_changes():
            self.archive_other_regions(selection)
            self.model.show_result(selection.layer, "comparison", None, comparison)
            fp.show(self.viewer, result, selection.layer)
        self._fill_validity_table(results)
        self.legend.set_legend(
            (class_colour(k), f"Cluster {k + 1}{'' if k else ', the darkest'}: {fraction:.1%}")
            for k, fraction in enumerate(result.shares)
        )
        message = f"Found {len(result.centers)} clusters."
        if comparison:
            self.viewer.reset_view()
            message += " FCM is on the left, and FCMGWO on the right."
        return message + selection.describe_damage()

    def _fill_validity_table(self, results: dict[str, fp.Segmentation]) -> None:
        names, directions = zip(*INDEX_NAMES.values(), strict=True)
        columns = {
            method.upper(): [format_number(result.validity[key]) for key in INDEX_NAMES]
            for method, result in results.items()
        }
        self.table.value = {"Index": names, **columns, "Better": directions}
        view = self.table.native
        view.verticalHeader().hide()
        view.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        view.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        view.horizontalHeader().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        view.setFixedHeight(_ROW_HEIGHT * (len(names) + 1) + 10)

    def _save_centers(self) -> None:
        if result := self._result:
            self.save_file(
                "Save colours",
                self.source,
                "colours.json",
                lambda path: fp.save_centers(result.centers, path),
            )


class PreprocessingTab:
    """The Clean up tab: the cytology paper's median filter and closing."""

    def __init__(self, panel: ImagePanel) -> None:
        self._panel = panel
        self.median = CheckBox(
            text="Remove noise (median filter)",
            tooltip="Replaces each pixel by the median of its neighbours, which keeps edges sharp.",
        )
        self.closing = CheckBox(
            text="Remove dark specks (closing)",
            tooltip="Removes small dark spots and thin lines, so that nuclei stand out.",
        )
        size_options: dict[str, Any] = {"label": "Size (px)", "min": 3, "max": 51, "step": 2}
        self.median_size = SpinBox(
            value=defaults.MEDIAN,
            tooltip="An odd number. Larger removes more noise, and more detail.",
            **size_options,
        )
        self.closing_size = SpinBox(
            value=defaults.CLOSING,
            tooltip="An odd number. Keep it well below the width of a nucleus.",
            **size_options,
        )
        self.show_button = panel.create_button(
            "Show the cleaned image", "As a new layer.", self._show_preprocessed
        )
        self.controls = self.median, self.median_size, self.closing, self.closing_size
        self.widgets: list[Widget] = [
            self.median,
            create_form(self.median_size),
            self.closing,
            create_form(self.closing_size),
            self.show_button,
        ]

    def apply_filters(self, image: fp.Image) -> fp.Image:
        from ...colours.preprocessing import cleaned

        sizes = self._get_sizes()
        return cleaned(image, **sizes) if any(sizes.values()) else image

    def _get_sizes(self) -> dict[str, Any]:
        return {
            "median": self.median_size.value if self.median.value else None,
            "closing": self.closing_size.value if self.closing.value else None,
        }

    def _show_preprocessed(self) -> None:
        (source, image, *_), sizes = self._panel.inputs.get_selection(), self._get_sizes()
        if not any(sizes.values()):
            raise InputError("Tick the median filter, the closing or both first.")
        if channel := get_channel_name(source, image):
            image = image.channel(channel)

        self._panel.start_task(
            source,
            lambda progress: fp.preprocess(image, progress=progress, **sizes),
            lambda result: f"Made '{fp.show(self._panel.viewer, result, source)[0].name}'.",
        )
