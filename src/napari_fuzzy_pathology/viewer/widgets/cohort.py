"""The Run on a folder panel."""

import logging
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui.types import FileDialogMode
from magicgui.widgets import CheckBox, ComboBox, FileEdit, SpinBox
from napari.layers import Image
from napari.utils.notifications import show_warning
from napari.viewer import Viewer

import napari_fuzzy_pathology as fp

from ... import defaults
from ...errors import InputError
from ...output_directories import is_output_directory
from ...progress import Progress
from .controls import (
    FilterControls,
    Pages,
    Tabs,
    TextLabel,
    create_form,
    create_line_edit,
    create_modality_combo,
    create_optional_number,
    get_path,
)
from .panel import Panel, Stepper

if TYPE_CHECKING:
    from ...pipeline.jobs import Job
    from ...pipeline.run import Report

NUCLEI, HEAD, GROUPS = "Nuclei and colours", "Tissue classes", "Unnamed groups of tissue"
_MAX_REMARKS = 8


class _NotificationHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show_warning(record.getMessage())


class CohortWidget(Panel):
    """Runs the job of the ``segment`` or ``heatmap`` command on a directory."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, "Run", "Analyse every image. What is done already is kept.")
        self.images = FileEdit(
            label="Images",
            mode=FileDialogMode.EXISTING_DIRECTORY,
            tooltip="A folder of images or slides.",
        )
        self.output_directory = FileEdit(
            label="Results",
            mode=FileDialogMode.EXISTING_DIRECTORY,
            tooltip="Where results go, or those of an earlier run to step through.",
        )
        self.output_directory.line_edit.native.setPlaceholderText("beside the images")
        self.analysis = ComboBox(
            label="Find", choices=[NUCLEI, HEAD, GROUPS], tooltip="What to do with each."
        )
        self.n_clusters = SpinBox(
            label="Clusters", value=defaults.N_CLUSTERS, min=2, max=10, tooltip="How many to find."
        )
        self.diameter = create_optional_number(
            "Diameter (px)", "automatic", "Of a typical nucleus.", maximum=500, step=1
        )
        self.channel = create_line_edit(
            "Nuclear channel", "automatic", "Its name, or its number from 0, in fluorescence."
        )
        self.modality = create_modality_combo()
        self.pixel_size = create_optional_number(
            "Pixel size (µm)",
            "from each image",
            "Set this if the images' own pixel size is missing or wrong.",
            maximum=1000,
            step=0.05,
        )
        self.head_file = FileEdit(
            label="Classifier", filter="*.safetensors", tooltip="Empty: tissue types."
        )
        self.fit_together = CheckBox(
            text="Judge all images together",
            tooltip="So that a cluster means the same in each image.",
        )
        self.workers = SpinBox(
            label="Processes", value=1, min=1, max=256, tooltip="More help with many small images."
        )
        self.marker = create_line_edit("Marker", "none", "dab, or a fluorescence channel's name.")
        self.thresholds = create_line_edit(
            "Thresholds", "automatic", "One level, or three with spaces."
        )
        self.classifier_file = FileEdit(
            label="Classifier", filter="*.safetensors", tooltip="One saved from Find nuclei."
        )
        self.by_tissue = CheckBox(text="Count by tissue class", tooltip="For H&E sections.")
        self.samples_file = FileEdit(
            label="Sample sheet",
            filter="*.csv",
            tooltip="With an image column, and any others such as group.",
        )
        self.filter = FilterControls()
        cell_options = self.marker, self.thresholds, self.classifier_file, self.by_tissue
        self.report_button = self.create_button(
            "Open report", "Show it in a browser.", self._open_report
        )
        self.remarks, self.browser = TextLabel(), ResultsBrowser(self)
        options = self.n_clusters, self.diameter, self.channel, self.head_file, self.modality
        pages: Pages = {
            "Results": [self.browser.stepper, self.report_button, self.remarks],
            "Nuclei": [create_form(*cell_options, *self.filter.limits, self.filter.keep_edge)],
            "Settings": [
                create_form(self.samples_file, self.pixel_size, *options, self.workers),
                self.fit_together,
            ],
        }
        self.build_layout(
            [create_form(self.images, self.output_directory, self.analysis)], Tabs(pages)
        )
        self.output_directory.changed.connect(
            lambda: self.browser.load_inputs(get_path(self.output_directory))
        )
        self.analysis.changed.connect(self._update_visibility)
        self._update_visibility()

    def run(self) -> None:
        if (images := get_path(self.images)) is None:
            raise InputError("Choose a folder of images first.")
        directory = get_path(self.output_directory) or Path(f"{images.resolve()} results")
        self.output_directory.value = directory
        job, workers = self._create_job(), self.workers.value
        samples = get_path(self.samples_file)

        def run_job(progress: Progress) -> Report:
            # Show warnings, such as an unmatched sample sheet row, while the run continues.
            (logger := logging.getLogger(fp.__name__)).addHandler(
                handler := _NotificationHandler("WARNING")
            )
            try:
                return fp.run_cohort(
                    job, [images], directory, workers=workers, samples=samples, progress=progress
                )
            finally:
                logger.removeHandler(handler)

        self.remarks.set_text("")
        self.start_task(None, run_job, self._show_report)

    def _create_job(self) -> Job:
        options: dict[str, Any] = {
            "pixel_size": self.pixel_size.value or None,
            "modality": self.modality.value,
        }
        if self.analysis.value == HEAD:
            return fp.HeatmapJob(head=get_path(self.head_file), **options)
        options |= {"n_clusters": self.n_clusters.value, "fit_together": self.fit_together.value}
        if self.analysis.value == GROUPS:
            return fp.HeatmapJob(**options)
        return fp.SegmentJob(
            diameter=self.diameter.value or None,
            channel=self.channel.value.strip() or None,
            marker=self.marker.value.strip() or None,
            thresholds=_parse_thresholds(self.thresholds.value) or None,
            classifier=get_path(self.classifier_file),
            regions=defaults.HEAD if self.by_tissue.value else None,
            **self.filter.get_options() | options,
        )

    def _show_report(self, report: Report) -> str:
        *remarks, totals = report.sentences()
        if len(remarks) > _MAX_REMARKS:
            remarks[_MAX_REMARKS:] = ["The rest are in summary.csv."]
        self.remarks.set_text("\n".join(remarks))
        self.browser.load_inputs(get_path(self.output_directory))
        return totals

    def _open_report(self) -> None:
        from ...pipeline.report import REPORT_FILE

        def show_page(page: Path) -> str:
            webbrowser.open(page.absolute().as_uri())
            return "Opened the report."

        if not ((directory := get_path(self.output_directory)) and is_output_directory(directory)):
            raise InputError("There is no report yet: press Run.")
        if (directory / REPORT_FILE).is_file():
            self.status.set_text(show_page(directory / REPORT_FILE))
        else:  # A correction deletes a large cohort's report.
            self.start_task(
                None, lambda progress: fp.write_report(directory, progress=progress), show_page
            )

    def _update_visibility(self) -> None:
        self.diameter.visible = self.channel.visible = self.analysis.value == NUCLEI
        self.head_file.visible = self.analysis.value == HEAD
        self.n_clusters.visible = self.fit_together.visible = self.analysis.value != HEAD


def _parse_thresholds(text: str) -> list[float]:
    try:
        return [float(word.strip(",;")) for word in text.split()]
    except ValueError:
        raise InputError(f"The thresholds must be numbers such as 0.2, not '{text}'.") from None


class ResultsBrowser:
    """Displays one input of a run at a time, and saves its changes before leaving it."""

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        self._output_directory, self._directories = Path(), list[Path]()
        self.stepper = Stepper(
            panel, "image. Corrections are saved", self._show_input, "Next image"
        )

    def load_inputs(self, output_directory: Path | None) -> None:
        from ...pipeline.opening import list_result_directories

        self._directories = []
        with suppress(InputError):
            if output_directory and is_output_directory(output_directory):
                self._output_directory = output_directory.absolute()
                self._directories = list_result_directories(self._output_directory)
        visible = [directory for _, directory in self._list_open_images()]
        index = self._directories.index(visible[-1]) if visible else -1
        self.stepper.reset(len(self._directories), index)

    def _list_open_images(self) -> list[tuple[Image, Path]]:
        from ..saved_work import get_opened_results

        opened = ((layer, get_opened_results(layer)) for layer in self._panel.viewer.layers)
        return [(layer, o.folder) for layer, o in opened if o and o.folder in self._directories]

    def _show_input(self, index: int) -> str:
        self._save_and_open(self._directories[index])
        return self._directories[index].relative_to(self._output_directory).as_posix()

    def _save_and_open(self, directory: Path) -> None:
        from ..saved_work import has_unsaved_work, prepare_save

        model = self._panel.model
        for source, opened_from in self._list_open_images():
            if has_unsaved_work(model, source):
                save, on_saved = prepare_save(model, source, opened_from)
                self._panel.start_task(source, save, partial(self._resume, on_saved, directory))
                return
        self._panel.start_task(
            None, lambda p: fp.open_results(directory, progress=p), self._replace_layers
        )

    def _resume(
        self, on_saved: Callable[[fp.Results], str], directory: Path, saved: fp.Results
    ) -> str:
        message = on_saved(saved)
        self._save_and_open(directory)
        return message

    def _replace_layers(self, results: fp.Results) -> str:
        from ..saved_work import close_results, has_unsaved_work

        model = self._panel.model
        for source, _ in self._list_open_images():
            if not has_unsaved_work(model, source):
                close_results(model, source)
        fp.show(model.viewer, results)
        model.viewer.reset_view()
        count = f": {len(results.nuclei.table):,} nuclei" if results.nuclei else ""
        return f"{results.name}{count}. Correct it in the other panels."
