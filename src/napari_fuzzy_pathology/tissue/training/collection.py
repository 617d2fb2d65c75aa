"""Labelled images to train on: a CSV file, a folder per class, or BreakHis's own tree."""

import re
from pathlib import Path

import pandas as pd

from ...errors import InputError
from ...image.readers.folders import images_in
from ...sheets import read_sheet, unify_spellings
from ...storage import PathLike

_HEADINGS = {
    "path": ("path", "file", "filename", "image"),
    "label": ("label", "class"),
    "patient": ("patient", "patientid"),
    "subtype": ("subtype",),
}
# As in SOB_M_DC-14-10926AB-100-001.png. One patient's slides differ only in their letters.
_BREAKHIS_NAME = re.compile(
    r"SOB_(?P<label>[BM])_(?P<subtype>[A-Z]+)-\d+-(?P<patient>\d+)[A-Za-z]*-"
)
_BREAKHIS_LABELS = {"B": "benign", "M": "malignant"}


def read_collection(source: PathLike) -> pd.DataFrame:
    """Return a row per image, with its ``path``, ``label``, ``patient`` and ``subtype``.

    ``source`` is a CSV file with those columns, of which the last two are optional, or a folder
    with a folder per class. Files named as BreakHis names them need neither. Unknown patients
    are empty.
    """
    source = Path(source)
    if not source.exists():
        raise InputError(f"There is no file or folder at {source}.")
    rows = _from_folder(source) if source.is_dir() else _from_table(source)
    unknowns = dict.fromkeys(_HEADINGS, "")
    table = pd.DataFrame([unknowns | row for row in rows]).drop_duplicates(ignore_index=True)
    if table.empty:
        raise InputError(f"{source} lists no images.")
    if (twice := table["path"].duplicated()).any():
        raise InputError(
            f"{table['path'][twice].iloc[0]} is listed twice, in different ways: keep one."
        )
    if 0 < (unknown := table["patient"] == "").sum() < len(table):
        raise InputError(
            f"{table['path'][unknown].iloc[0]} has no patient, so it could leak between training "
            "and test: give every image a patient, or none."
        )
    table["subtype"] = table["subtype"].mask(table["subtype"] == "", table["label"])
    return table


def _from_folder(folder: Path) -> list[dict[str, str]]:
    rows = []
    for path in images_in(folder):
        *folders, name = path.relative_to(folder).parts
        if named := _BREAKHIS_NAME.match(name):
            label = _BREAKHIS_LABELS[named["label"]]
            # One folder deep, the user has sorted them into classes of their own.
            label = folders[0] if len(folders) == 1 else label
            rows.append(named.groupdict() | {"path": str(path), "label": label})
        elif folders:
            rows.append({"path": str(path), "label": folders[0]})
        else:
            raise InputError(f"{path} has no class: put it in a folder named after its class.")
    return rows


def _from_table(path: Path) -> list[dict[str, str]]:
    rows = []
    for line, row in read_sheet(path, _HEADINGS, ("path", "label")).items():
        where, file = f"Line {line} of {path.name}", path.parent / row["path"].replace("\\", "/")
        if not file.is_file():
            raise InputError(f"{where} names '{row['path']}', but there is no file at {file}.")
        if not row["label"]:
            raise InputError(f"{where} has no label: add one, or delete the line.")
        rows.append(row | {"path": str(file)})
    labels = unify_spellings([row["label"] for row in rows])
    return [row | {"label": label} for row, label in zip(rows, labels, strict=True)]
