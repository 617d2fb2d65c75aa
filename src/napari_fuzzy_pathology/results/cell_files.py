"""Keep nuclei in a folder with how they were scored and classified, and read them back."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..cells.classifier import load_classifier
from ..cells.grading import Grading
from ..cells.result import Cells
from ..formats import Format, all_finite, parsed, require
from ..image.blocks import BLOCK_SIDE
from ..image.image import Image
from ..image.raster import Array
from ..image.window import Window
from ..nuclei.cell_types import CELL_TYPES
from ..nuclei.groups import group_rows
from ..nuclei.result import Nuclei
from ..nuclei.runs import runs_in
from ..nuclei.store import NucleusStore
from ..palette import GRADES
from ..progress import Progress
from .tables import read_table, wrap_table_errors

CELLS_FILE, CLASSIFIER_FILE = "cells.json", "classifier.safetensors"

_FORMAT = Format("cells", 1)
_SCORED = "marker_level", "marker_membership", "positive", "grade"
_CLASSIFIED = "class", "class_membership"
_NUMBERS = (
    r"_(px2?|um2?|od|mean|level|membership|brightness)$|^([yx]|eccentricity|solidity|circularity)$"
)
_TYPES = {
    **dict.fromkeys(("label", "plane", "z", "t", "grade"), "int64"),
    **dict.fromkeys(("touches_edge", "positive", "reviewed"), "bool"),
}
_NEVER_EMPTY = r"^(y|x|plane|touches_edge|positive|(area|major_axis)_(px|um)2?)$"


def write_cells(directory: Path, cells: Cells) -> None:
    """Write what their table does not hold."""
    if cells.classifier:
        cells.classifier.save(directory / CLASSIFIER_FILE)
    content = {
        "grading": cells.grading and asdict(cells.grading),
        "classified": bool(cells.classifier),
        "examples": cells.examples,
    }
    _FORMAT.write_json(directory / CELLS_FILE, content)


def read_cells(directory: Path, nuclei: Nuclei) -> Cells:
    """Read what `write_cells` wrote."""
    with _FORMAT.reading_json(directory / CELLS_FILE) as content:
        how, classified = content["grading"], parsed(content["classified"], bool)
        needed = _SCORED * (how is not None) + _CLASSIFIED * classified
        require({*needed} <= {*nuclei.table})
        return replace(
            Cells.of(nuclei),
            grading=parsed(how, Grading | None),
            classifier=load_classifier(directory / CLASSIFIER_FILE) if classified else None,
            examples={
                int(n): name for n, name in parsed(content["examples"], dict[str, str]).items()
            },
        )


def read_nucleus_table(path: Path) -> pd.DataFrame:
    with wrap_table_errors(path):
        table = read_table(path)
        # An empty table, or one of whole numbers, does not show its columns' types.
        table = table.astype(dict.fromkeys(table.filter(regex=_NUMBERS), float))
        require(
            {"label", "y", "x", "mean_membership", "touches_edge"} <= {*table},
            len(table.filter(regex="^area_(px|um)2$").columns),
            all_finite(table.filter(regex=_NEVER_EMPTY).to_numpy(float)),
            table.filter(["cell_type"]).isin(CELL_TYPES).all(axis=None),
            table.filter(["grade"]).isin(range(len(GRADES))).all(axis=None),
        )
        return table.astype({name: kind for name, kind in _TYPES.items() if name in table})


def load_outlines(nuclei: Nuclei, labels: Array, image: Image, progress: Progress) -> Nuclei:
    """Give nuclei the labels of a file: as an array, or for a slide as outlines."""
    if image.is_small:
        return replace(nuclei, labels=np.asarray(labels[...], np.int32))
    on_file, table = replace(nuclei, labels=labels), nuclei.table  # type: ignore[arg-type]
    store, groups = NucleusStore(image.shape, image.stack, table[:0]), group_rows(table, BLOCK_SIDE)

    def read_runs(number: int) -> np.ndarray:
        progress("Reading the outlines", number / len(groups))
        plane, rows, window = groups[number]
        window = window.grown(nuclei.reach(rows)) & Window.of(image.shape)
        return runs_in(on_file.labels_in(plane, window), window, table["label"].to_numpy()[rows])

    for plane in range(image.stack.size):
        plane_groups = [number for number, group in enumerate(groups) if group.plane == plane]
        store = store.changed(plane, [], map(read_runs, plane_groups))
    return replace(nuclei, labels=store.labels(), store=store)
