"""What a correction contributes to a result: outlines, classes, and settings for one image."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..cells.redoing import present_examples
from ..cells.result import Cells
from ..image.image import Image
from ..nuclei import store
from ..nuclei.cell_types import (
    TYPE_COLUMNS,
    compute_class_memberships,
    compute_section_votes,
    compute_type_columns,
)
from ..nuclei.corrections import in_order, measured_on
from ..nuclei.reembedding import get_embeddings
from ..nuclei.result import Nuclei, planes_of
from ..nuclei.runs import bounds, painted
from ..progress import Progress
from ..storage import short_digest
from .configs import ClassConfig, MarkerConfig, SegmentConfig
from .records import Revision

STEP_OPTIONS = {
    "pixel_size": ["pixel_size"],
    "marker": [*MarkerConfig.model_fields],
    "classes": [*ClassConfig.model_fields],
}
"""The steps that a user can set for one image, with the options that each replaces."""

_CLASS_COLUMNS = ["class", "class_membership"]


def compute_step_digest(settings: Mapping[str, Any], step: str) -> str:
    values = SegmentConfig.select_settings(settings)
    return short_digest([values[name] for name in STEP_OPTIONS[step]])


def select_overridden_steps(revision: Revision | None, settings: Mapping[str, Any]) -> set[str]:
    """Return the user's steps that hold: the run's ``settings`` for them are unchanged or unset."""
    return {
        step
        for step, digest in (revision.overrides.items() if revision else ())
        if step in STEP_OPTIONS
        and compute_step_digest(settings, step) in (digest, compute_step_digest({}, step))
    }


def find_edited_steps(nuclei: Nuclei, original: Nuclei | None) -> set[str]:
    """Return the steps that were done differently for ``nuclei`` than for ``original``."""
    if original is None:
        return {*get_step_options(nuclei)}
    new, old = Cells.of(nuclei), Cells.of(original)
    common = new.table.merge(old.table, on=["label", "y", "x"])
    is_edited = {
        "pixel_size": not np.allclose(new.pixel_size or 0, old.pixel_size or 0, atol=0),
        "marker": new.grading != old.grading,
        "classes": new.classifier is not old.classifier
        or not new.examples.items() <= old.examples.items()
        or ("class_x" in common and (common["class_x"] != common["class_y"]).any()),
    }
    return {step for step in get_step_options(new) if is_edited[step]}


def get_step_options(nuclei: Nuclei) -> dict[str, dict[str, Any]]:
    """Return, for each step that ``nuclei`` went through, the job options that repeat it."""
    cells, options = Cells.of(nuclei), dict[str, dict[str, Any]]()
    if cells.pixel_size:
        options["pixel_size"] = {"pixel_size": cells.pixel_size}
    if cells.grading:
        options["marker"] = {name: getattr(cells.grading, name) for name in STEP_OPTIONS["marker"]}
    if cells.classifier:
        options["classes"] = {"classifier": cells.classifier, "nucleus_groups": None}
    return options


def list_excluded(nuclei: Nuclei, retained: Nuclei) -> list[store.Part]:
    """Return the outlines of ``nuclei`` that a filter left out of ``retained``."""
    if retained is nuclei:
        return []
    is_excluded = ~_index_rows(nuclei.table).isin(_index_rows(retained.table))
    return [part for part in nuclei.only(is_excluded).parts() if len(part.table)]


def remeasure_outlines(
    nuclei: Nuclei, excluded: Sequence[store.Part], image: Image, device: str, progress: Progress
) -> Nuclei:
    """Return corrected outlines, and those that a filter hid from the user, as if just detected."""
    nuclei = measured_on(_restore_excluded(Nuclei.of(nuclei), excluded), image, progress)
    table, network = nuclei.table, nuclei.model.network
    if TYPE_COLUMNS[0] in table and table[TYPE_COLUMNS[0]].notna().all():
        return nuclei
    table, head = (
        table.drop(columns=[*TYPE_COLUMNS], errors="ignore"),
        network.calibration.type_head,
    )
    if head and image.modality != "fluorescence":
        embeddings = get_embeddings(nuclei, image, network, device, progress)
        memberships = compute_class_memberships(embeddings, head)
        if compute_section_votes(memberships).sum() > 0:
            table = table.assign(**compute_type_columns(memberships))
    return nuclei.with_table(table)


def restore_classes(cells: Cells, saved: Nuclei, *, examples_only: bool) -> Cells:
    """Give classified ``cells`` the classes that a user saved, or just those that were clicked."""
    saved = Cells.of(saved)
    if not (cells.classifier and saved.classifier):
        return cells
    examples = {n: name for n, name in saved.examples.items() if name in cells.classifier.classes}
    rows = saved.table[saved.table["label"].isin(examples)] if examples_only else saved.table
    indices, table = _index_rows(rows).get_indexer(_index_rows(cells.table)), cells.table.copy()
    for column in _CLASS_COLUMNS:
        values = table[column].to_numpy(rows[column].to_numpy().dtype, copy=True)
        values[indices >= 0] = rows[column].to_numpy()[indices[indices >= 0]]
        table[column] = values
    return replace(cells, examples=present_examples(examples, table)).with_table(table)


def _restore_excluded(nuclei: Nuclei, excluded: Sequence[store.Part]) -> Nuclei:
    tables, added, labels = [nuclei.table], [], nuclei.table["label"].to_numpy()
    offset = max([labels.max(initial=0), *(part.table["label"].max() for part in excluded)])
    for rows, runs in excluded:
        plane, window = int(planes_of(rows)[0]), bounds(runs)
        covered = np.unique(painted([runs], window)[nuclei.labels_in(plane, window) > 0])
        rows, runs = rows[~rows["label"].isin(covered)].copy(), runs[~np.isin(runs[:, 3], covered)]
        # A nucleus that the user drew may have taken the label of a hidden one.
        reused = rows["label"][np.isin(rows["label"], labels)]
        runs[np.isin(runs[:, 3], reused), 3] += offset
        rows.loc[reused.index, "label"] += offset
        tables.append(rows)
        added.append((plane, runs))
    if not added:
        return nuclei
    table = in_order(pd.concat(tables))
    if "reviewed" in table:
        table["reviewed"] = table["reviewed"].eq(True)
    return nuclei.redrawn(np.zeros(len(labels), bool), added, table)


def _index_rows(table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([planes_of(table), table["label"]])
