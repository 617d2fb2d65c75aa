"""Export nuclei."""

from ..nuclei.result import Nuclei
from ..nuclei.store import Part
from ..storage import PathLike
from .geojson import Feature, features, write_geojson
from .nucleus_classes import get_qupath_classes
from .outlines import outlines
from .tables import write_table


def write_nuclei_csv(path: PathLike, nuclei: Nuclei) -> None:
    """Write a row per nucleus."""
    write_table(path, nuclei.tables())


def write_nuclei_geojson(
    path: PathLike, nuclei: Nuclei, origin: tuple[int, int] | None = None
) -> None:
    """Write an outline per nucleus for QuPath, counted from ``origin``: by default, the scan's."""

    def build_features(part: Part) -> list[Feature]:
        shapes = outlines(part.runs, nuclei.origin if origin is None else origin)
        return features("detection", shapes, get_qupath_classes(nuclei, part.table), part.table)

    write_geojson(path, build_features, nuclei.parts())
