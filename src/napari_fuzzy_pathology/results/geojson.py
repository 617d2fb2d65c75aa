"""Write GeoJSON as QuPath imports it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import orjson
import pandas as pd

from ..palette import as_bytes
from ..storage import PathLike, atomically
from ..threads import stream_on_cores
from .outlines import Geometry

Feature = dict[str, Any]

_MAX_CONCURRENT_PARTS = 3  # Half of the work holds the GIL, so more threads gain nothing.


def features(
    object_type: Literal["detection", "tile", "annotation"],
    geometries: Sequence[Geometry],
    classes: Sequence[tuple[str, str]],
    table: pd.DataFrame,
) -> list[Feature]:
    """Build a feature from each geometry, (name, colour) class and row of ``table``."""
    numeric = table.select_dtypes(["number", "bool"])
    columns, values = list(numeric.columns), numeric.to_numpy(float)
    # Rounding shortens the file, but would erase the small intensities of a float image.
    values = np.where(np.abs(values) < 0.01, values, values.round(4))
    rows = [dict(zip(columns, row, strict=True)) for row in values.tolist()]
    for row_index, column_index in np.argwhere(~np.isfinite(values)).tolist():
        del rows[row_index][columns[column_index]]  # QuPath takes only finite measurements.
    if "plane" in table:
        for geometry, row in zip(geometries, rows, strict=True):
            geometry["plane"] = {"c": -1, "z": int(row.get("z", 0)), "t": int(row.get("t", 0))}
    classifications = {key: {"name": key[0], "color": as_bytes(key[1])} for key in set(classes)}
    return [
        {
            "type": "Feature",
            "geometry": geometry,
            "properties": {
                "objectType": object_type,
                "classification": classifications[key],
                "measurements": row,
            },
        }
        for geometry, key, row in zip(geometries, classes, rows, strict=True)
    ]


def write_geojson[Part](
    path: PathLike, build_features: Callable[[Part], list[Feature]], parts: Iterable[Part]
) -> None:
    """Write one feature collection, holding only a few of its ``parts`` in memory at a time."""

    def encode_part(part: Part) -> bytes:
        return orjson.dumps(build_features(part), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]

    with atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        chunks = filter(None, stream_on_cores(encode_part, parts, _MAX_CONCURRENT_PARTS))
        for index, chunk in enumerate(chunks):
            file.write(b",\n" if index else b"\n")
            file.write(chunk)
        file.write(b"\n]}\n")
