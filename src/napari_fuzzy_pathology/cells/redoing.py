"""Carry scores and classes over to nuclei that were corrected or filtered."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..image.image import Image, ImageLike
from ..nuclei.corrections import in_order
from ..nuclei.edits import Edit, merging, splitting
from ..nuclei.labels import copy_source_labels
from ..nuclei.reembedding import restore_cell_types
from ..nuclei.result import Nuclei, reviewed
from ..progress import Progress, silent
from .classes import classify_nuclei
from .markers import score_marker
from .result import Cells

_NEIGHBOURHOOD = 30  # In diameters.


def edited(nuclei: Nuclei, edit: Edit, image: Image, progress: Progress = silent) -> Nuclei:
    """Return the nuclei after an edit. Only new outlines are scored and classified."""
    outlines = [(plane, part.runs) for plane, part in edit.added]
    if not outlines:
        return _with_examples_left(nuclei.only(~edit.gone))
    kept = nuclei.table[~edit.gone]
    new = copy_source_labels(pd.concat(part.table for _, part in edit.added), nuclei.table)
    if "reviewed" in kept or "reviewed" in new:
        kept, new = (each.assign(reviewed=reviewed(each)) for each in (kept, new))
    drawn = restore_cell_types(nuclei, nuclei.redrawn(edit.gone, outlines, new), image, progress)
    new = drawn.table
    if isinstance(nuclei, Cells):
        low, high = new[["y", "x"]].min(), new[["y", "x"]].max()
        outside = (kept[["y", "x"]] - kept[["y", "x"]].clip(low, high, axis=1)).abs().max(axis=1)
        near = kept[outside < _NEIGHBOURHOOD * nuclei.model.diameter]
        around = pd.concat([new, near[new.columns]], ignore_index=True)
        alike = replace(nuclei, examples={})
        new = redone(alike, drawn.with_table(around), image, progress).table[: len(new)]
        if (chosen := new["label"].map(nuclei.examples)).count():
            new["class"] = new["class"].mask(chosen.notna(), chosen)
            new["class_membership"] = new["class_membership"].mask(chosen.notna(), 1)
    return _with_examples_left(drawn.with_table(in_order(pd.concat([kept, new], join="inner"))))


def decided(
    nuclei: Nuclei, image: Image, row: int, decision: str, progress: Progress = silent
) -> Nuclei:
    """Return the nuclei once the user has said to "keep", "delete", "split" or "merge" one."""
    own = np.arange(len(nuclei.table)) == row
    if decision == "keep":
        return nuclei.with_table(nuclei.table.assign(reviewed=reviewed(nuclei.table) | own))
    if decision == "delete":
        return edited(nuclei, Edit(own, []), image, progress)
    edit = {"split": splitting, "merge": merging}[decision](nuclei, image, row)
    return edited(nuclei, edit, image, progress)


def _with_examples_left(nuclei: Nuclei) -> Nuclei:
    if not isinstance(nuclei, Cells):
        return nuclei
    return replace(nuclei, examples=present_examples(nuclei.examples, nuclei.table))


def present_examples(examples: dict[int, str], table: pd.DataFrame) -> dict[int, str]:
    return {label: examples[label] for label in table["label"][table["label"].isin(examples)]}


def redone(before: Nuclei, nuclei: Nuclei, image: ImageLike, progress: Progress = silent) -> Nuclei:
    """Score and classify ``nuclei`` as ``before`` were. Examples that are gone no longer count."""
    if not isinstance(before, Cells):
        return nuclei
    if how := before.grading:
        nuclei = score_marker(
            nuclei,
            image,
            how.marker,
            thresholds=how.thresholds,
            compartment=how.compartment,
            stains=how.stains,
            ring=how.ring,
            hotspot_size=how.hotspot_size,
            progress=progress,
        )
    if not before.classifier:
        return nuclei
    examples = present_examples(before.examples, nuclei.table)
    if {*examples.values()} == {*before.classifier.classes}:
        return classify_nuclei(nuclei, image, examples=examples, progress=progress)
    return classify_nuclei(nuclei, image, classifier=before.classifier, progress=progress)
