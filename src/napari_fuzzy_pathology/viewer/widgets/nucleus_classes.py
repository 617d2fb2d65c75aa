"""The Classes tab of Find nuclei."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from magicgui.widgets import ComboBox, SpinBox, Widget

import napari_fuzzy_pathology as fp

from ... import defaults
from ...errors import InputError
from ...progress import Progress
from .controls import TextLabel, create_form, create_row, prompt_open_path
from .nucleus_controller import NucleusController
from .panel import Stepper

_DEFAULT_CLASS_NAMES = "tumour", "lymphocyte", "stromal"


class ClassesTab:
    """Reclassifies the selected nuclei after each click on an example."""

    def __init__(self, controller: NucleusController) -> None:
        self._controller, self._panel = controller, controller.panel
        create_button = self._panel.create_button
        self._class_names = list(_DEFAULT_CLASS_NAMES)
        self.class_name = ComboBox(
            label="Class",
            choices=lambda _: self._class_names,  # Every change to the model resets the choices.
            tooltip="Choose one, or type a name of your own.",
        )
        self.class_name.native.setEditable(True)
        self.class_name.native.setInsertPolicy(self.class_name.native.InsertPolicy.NoInsert)
        self.stepper = Stepper(
            self._panel, "nucleus whose class is least certain", self._show_queued_nucleus
        )
        self.group_count = SpinBox(
            value=defaults.N_CLUSTERS, min=2, max=10, tooltip="How many groups."
        )
        self.groups_button = create_button(
            "Find unnamed groups", "This needs no clicks.", self._cluster_nuclei
        )
        self.save_button = create_button(
            "Save classifier…", "Keep it for other images.", self._save_classifier
        )
        self.apply_button = create_button(
            "Apply classifier…", "Use one that you saved.", self._apply_classifier
        )
        self.counts = TextLabel()
        self.widgets: list[Widget] = [
            TextLabel("Click about ten nuclei of each class. A second click takes one back."),
            create_form(self.class_name),
            self.stepper,
            create_row(self.group_count, self.groups_button),
            create_row(self.save_button, self.apply_button),
            self.counts,
            controller.create_legend(),
        ]
        self._pending_clicks: list[tuple[int, str]] = []
        self._queued_labels = np.empty(0, np.intp)
        controller.changed.connect(self._refresh)

    @property
    def examples(self) -> dict[int, str]:
        return cells.examples if (cells := self._controller.cells) else {}

    def toggle_example(self, label: int) -> None:
        """Add a nucleus as an example of the current class, or remove it if it is one."""
        if not (name := self.class_name.native.currentText().strip()):
            raise InputError("Type the name of the class first.")
        self._add_class_names([name])
        self.class_name.value = name
        self._pending_clicks.append((label, name))
        self._panel.run_when_idle(self._train_classifier)

    def _add_class_names(self, names: Iterable[str]) -> None:
        if new_names := [name for name in names if name not in self._class_names]:
            self._class_names += new_names
            self.class_name.reset_choices()

    def _refresh(self) -> None:
        cells = self._controller.cells
        self.save_button.enabled = is_classified = bool(cells and cells.classifier is not None)
        self._queued_labels = (
            cells.least_sure() if cells and is_classified else np.empty(0, np.intp)
        )
        self.stepper.reset(len(self._queued_labels))
        lines = [f"{name}: {value}" for name, value in cells.class_shares.items()] if cells else []
        if counts := Counter(self.examples.values()):
            self._add_class_names(counts)
            lines.insert(0, f"Examples: {', '.join(f'{n} {name}' for name, n in counts.items())}.")
        self.counts.set_text("\n".join(lines))

    def _train_classifier(self) -> None:
        """Apply all clicks that arrived during the previous training, in one run."""
        from ...cells.redoing import present_examples

        examples, clicks, self._pending_clicks = dict(self.examples), self._pending_clicks, []
        for label, name in clicks:
            if examples.pop(label, None) != name:
                examples[label] = name

        def classify(nuclei: fp.Nuclei, image: fp.Image, progress: Progress) -> fp.Nuclei:
            existing = present_examples(examples, nuclei.table)
            if len({*existing.values()}) < 2:
                return replace(fp.Cells.of(nuclei), examples=existing)
            return fp.classify_nuclei(nuclei, image, examples=existing, progress=progress)

        if len({*examples.values()}) < 2:
            hint = "Go on, and then click examples of another class."
            self._controller.apply_operation(classify, on_done=lambda: hint)
        else:
            self._controller.apply_operation(classify, "class")

    def _show_queued_nucleus(self, index: int) -> str:
        table = self._controller.require_nuclei().table
        row = table[table["label"] == self._queued_labels[index]].iloc[0]
        self._controller.highlight_nucleus(row)
        membership = row["class_membership"]
        return row["class"] + ("" if np.isnan(membership) else f", {membership:.2f}")

    def _classify_nuclei(self, **options: Any) -> None:
        def classify(nuclei: fp.Nuclei, image: fp.Image, progress: Progress) -> fp.Nuclei:
            return fp.classify_nuclei(nuclei, image, progress=progress, **options)

        self._controller.apply_operation(classify, "class")

    def _cluster_nuclei(self) -> None:
        self._classify_nuclei(n_clusters=self.group_count.value)

    def _apply_classifier(self) -> None:
        if path := prompt_open_path("Apply a classifier", "*.safetensors"):
            self._classify_nuclei(classifier=path)

    def _save_classifier(self) -> None:
        cells, source = self._controller.cells, self._controller.source
        if cells and (classifier := cells.classifier):
            ending = "classifier.safetensors"
            self._panel.save_file("Save classifier", source, ending, classifier.save)
