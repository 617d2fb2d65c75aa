"""Parse regions from named polygons, and from GeoJSON as QuPath and GIS libraries write it."""

import ast
import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from ..errors import InputError
from ..image.tissue import Tissue
from ..storage import PathLike
from ..tissue.heatmaps import Heatmap
from ..tissue.tissue_map import TissueMap

Regions = Mapping[str, Any] | PathLike | TissueMap | Heatmap | Tissue

# QuPath's object types, and the values of "id" that its version 0.2 wrote instead.
_CORE_TYPES = "tmaCore", "tma_core", "TMACoreObject"
_IGNORED_TYPES = (
    *("detection", "cell", "tile", "root"),
    *("PathDetectionObject", "PathCellObject", "PathTileObject", "PathRootObject"),
)
_ARCHIVE_ERRORS = EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error
_STRUCTURE_ERRORS = ValueError, LookupError, TypeError, AttributeError, shapely.errors.ShapelyError


class Annotation(NamedTuple):
    """A region as the user supplied it."""

    geometry: Any
    """A valid shapely geometry in (y, x), where integer coordinates are pixel centres."""
    name: str = ""
    class_name: str = ""
    plane: tuple[int, int] | None = None
    """The (z, t) that it was drawn on. None applies it to every plane."""
    is_missing: bool | None = None
    """Whether a microarray core is marked as missing. None for other regions."""


def parse_polygons(regions: Mapping[str, Any]) -> list[Annotation]:
    """Convert each value: a polygon of (y, x) vertices, a list of them, or a shapely geometry."""
    return [Annotation(_parse_polygon(name, value), str(name)) for name, value in regions.items()]


def read_annotations(path: PathLike, origin: tuple[int, int] = (0, 0)) -> list[Annotation]:
    """Read the annotations and microarray cores that enclose an area.

    ``origin`` is the (y, x) pixel of the image at which the file's coordinates start.
    """
    if not Path(path).is_file():
        raise InputError(f"The regions file {path} does not exist.")
    offset = np.subtract(origin, 0.5)  # GeoJSON coordinates name pixel corners.
    try:
        features = _iter_features(_read_json(Path(path)))
        annotations = list(filter(None, (_parse_feature(feature, offset) for feature in features)))
    except _ARCHIVE_ERRORS + _STRUCTURE_ERRORS as error:
        raise InputError(
            f"{path} is not valid GeoJSON ({type(error).__name__}: {error}): "
            "export the annotations again."
        ) from error
    if not annotations:
        raise InputError(f"{path} has no annotation or microarray core that encloses an area.")
    return annotations


def _parse_polygon(name: str, value: Any) -> Any:
    if isinstance(value, shapely.Geometry):
        return _repair_geometry(value)
    try:
        rings = [_parse_ring(ring) for ring in (value if np.ndim(value[0]) == 2 else [value])]
        if any(len(ring) < 3 or ring.shape[1] != 2 for ring in rings):
            raise ValueError(f"got shapes {[ring.shape for ring in rings]}")
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"regions[{name!r}] must be a polygon of 3 or more (y, x) vertices, "
            f"or a list of such polygons: {error}."
        ) from error
    return _merge_polygons([shapely.Polygon(ring) for ring in rings])


def _read_json(path: Path) -> Any:
    """Parse a file that may be compressed. QuPath writes bare NaN, which orjson rejects."""
    from pydantic_core import from_json

    content = path.read_bytes()
    if content.startswith(b"\x1f\x8b"):
        content = gzip.decompress(content)
    elif content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = (name for name in archive.namelist() if not name.startswith("__MACOSX"))
            members = [archive.read(name) for name in names if name.lower().endswith("json")]
        if len(members) != 1:
            raise ValueError(f"the archive must hold one JSON file, got {len(members)}")
        content = members[0]
    try:
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:  # Groovy scripts on Windows write the system's code page.
        text = content.decode("cp1252")
    return from_json(text, allow_inf_nan=True)


def _iter_features(node: Any) -> Iterator[dict[str, Any]]:
    """Yield the features of a list, a collection or a QuPath hierarchy. Wrap bare geometries."""
    if isinstance(node, list):
        for child in node:
            yield from _iter_features(child)
    elif "features" in node or "root" in node:
        yield from _iter_features(node.get("features", node.get("root")))
    elif "coordinates" in node or "geometries" in node:
        yield {"geometry": node} | node
    else:
        yield node
        if isinstance(children := (node.get("properties") or {}).get("childObjects"), list):
            yield from _iter_features(children)


def _parse_feature(feature: dict[str, Any], offset: NDArray[np.float64]) -> Annotation | None:
    properties, geometry = feature.get("properties") or {}, feature.get("geometry")
    object_type = (
        properties.get("objectType")
        or properties.get("object_type")
        or feature.get("id")
        or properties.get("id")
    )
    if not geometry or object_type in _IGNORED_TYPES:
        return None
    merged = _merge_polygons(list(_iter_polygons(geometry, offset)))
    if merged.is_empty:
        return None
    plane = geometry.get("plane") or {}
    return Annotation(
        merged,
        _parse_name(properties.get("name", properties.get("Name"))),
        _parse_name(properties.get("classification", properties.get("class"))),
        (int(plane.get("z", 0)), int(plane.get("t", 0))),
        bool(properties.get("isMissing")) if object_type in _CORE_TYPES else None,
    )


def _parse_name(value: Any) -> str:
    """Return the text of a name or a classification, or "" if there is none."""
    if isinstance(value, str) and value.startswith("{") and "name" in value:
        try:  # GeoPandas writes a nested object as its JSON or its repr.
            value = ast.literal_eval(value)
        except ValueError, SyntaxError:
            return value
    if isinstance(value, dict):
        value = value.get("name") or value.get("names")
    if isinstance(value, list):
        return ": ".join(map(str, value))
    if isinstance(value, float):  # A column of integers with gaps is stored as floats.
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value)


def _iter_polygons(geometry: dict[str, Any], offset: NDArray[np.float64]) -> Iterator[Any]:
    """Yield a geometry's polygons in (y, x). Points, lines and any z coordinate are dropped."""
    for member in geometry.get("geometries", ()):
        yield from _iter_polygons(member, offset)
    if geometry["type"] not in ("Polygon", "MultiPolygon"):
        return
    coordinates = geometry["coordinates"]
    for rings in [coordinates] if geometry["type"] == "Polygon" else coordinates:
        if rings and len(rings[0]) > 2:
            shell, *holes = (_parse_ring(r)[:, [1, 0]] + offset for r in rings if len(r) > 2)
            yield shapely.Polygon(shell, holes)


def _parse_ring(vertices: Any) -> NDArray[np.float64]:
    ring = np.asarray(vertices, np.float64)
    if ring.ndim != 2 or not np.isfinite(ring).all():
        raise ValueError("each vertex must be a sequence of finite coordinates")
    return ring


def _merge_polygons(polygons: list[Any]) -> Any:
    return _repair_geometry(polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons))


def _repair_geometry(geometry: Any) -> Any:
    """Fill overlapping parts and loops, which the default method would turn into holes."""
    if geometry.geom_type == "GeometryCollection":
        parts = [_repair_geometry(part) for part in geometry.geoms]
        return shapely.union_all([part for part in parts if part.area])
    if geometry.is_valid:
        return geometry
    return shapely.make_valid(geometry, method="structure", keep_collapsed=False)
