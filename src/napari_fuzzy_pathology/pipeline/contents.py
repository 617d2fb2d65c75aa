"""All that is known of one image, and the files that hold it. Runs and saves lay them out alike."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import DTypeLike, NDArray

from ..cells.areas import Regions
from ..cells.regions import measure_regions
from ..cells.result import Cells
from ..errors import InputError
from ..formats import Format, blaming_damage, require
from ..image.image import Image
from ..image.raster import Raster, stacked
from ..image.readers.opening import blaming, read_image
from ..nuclei import store
from ..nuclei.model import NucleusModel, load_nucleus_model
from ..nuclei.result import Nuclei
from ..progress import Progress
from ..results.cell_files import (
    CELLS_FILE,
    load_outlines,
    read_cells,
    read_nucleus_table,
    write_cells,
)
from ..results.label_tiffs import write_tiff
from ..results.nucleus_files import write_nuclei_csv, write_nuclei_geojson
from ..results.overlays import create_thumbnail, draw_outlines, write_rgb
from ..results.tables import write_table
from ..tissue.context import embedding_of
from ..tissue.head import Head, load_head
from ..tissue.heatmaps import Heatmap
from ..tissue.scaling import Scaling
from ..tissue.tiles import load_tiles
from .records import ImageId, Part, Revision

ARRAYS_FORMAT = Format("saved arrays", 1)
ARRAYS_FILE, IMAGE_FILE = "arrays.safetensors", "image.tif"
EMBEDDINGS_FILE, HEAD_FILE = "embeddings.safetensors", "head.safetensors"
MODEL_FILE = "nucleus-model.json"

_EXCLUDED_TABLE, _EXCLUDED_RUNS = "excluded.csv", "excluded.safetensors"


@dataclass(frozen=True, eq=False)
class Clusters:
    """Pixel clusters as they are stored: ``labels`` from 1 to ``count``, with no memberships."""

    labels: Any = field(repr=False)
    count: int

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.labels, dtype)


@dataclass(frozen=True, eq=False)
class Baseline:
    """The state in which results were opened or last saved. A save stores what differs from it."""

    results: Results
    image_id: ImageId | None
    revision: Revision | None
    overridden_steps: frozenset[str]
    source_image: Image | None
    """As its file states it, for when the file becomes unreachable."""
    conflict_archive: Path | None = None
    """Where the last save archived one that someone else had made in the meantime."""


@dataclass(frozen=True, eq=False)
class Results:
    """What `open_results` returns and `save_work` takes. Whatever is absent is None or empty.

    Attributes
    ----------
    image : Image
    nuclei : Nuclei
    clusters : Clusters
    heatmap : Heatmap
    strokes : integer array
        What was painted for `train_on_painting`.
    stroke_names : tuple of str
        The names of the strokes' labels 1, 2 and so on.
    regions : dict from name to a list of polygons
    name : str
        The image's name.
    source, scene
        The image's file, and the index of its scene.
    folder : path
        Where the results were opened from.
    excluded : list
        The nuclei that a run's filters left out, which a later run's filters may admit.
    baseline : Baseline
    """

    image: Image | None = None
    nuclei: Nuclei | None = None
    clusters: Clusters | None = None
    heatmap: Heatmap | None = None
    strokes: NDArray[Any] | None = field(default=None, repr=False)
    stroke_names: tuple[str, ...] = ()
    regions: dict[str, list[NDArray[np.float64]]] = field(default_factory=dict, repr=False)
    name: str = "image"
    source: Path | None = None
    scene: int | None = None
    folder: Path | None = None
    excluded: list[store.Part] = field(default_factory=list, repr=False)
    baseline: Baseline | None = field(default=None, repr=False)


def load_parts(
    results: Results, directory: Path, revision: Revision, parts: Iterable[Part], progress: Progress
) -> Results:
    """Return ``results`` with some parts of the revision in ``directory``."""
    files, image, loaded = directory / revision.directory, results.image, dict[str, Any]()
    with blaming_damage(files, "saved work"):
        if "nuclei" in (parts := {*parts}):
            measured = image and replace(image, pixel_size=revision.image.pixel_size)
            model = load_nucleus_model(files / MODEL_FILE)
            nuclei = read_nuclei(files, measured, model, revision.channel, progress)
            loaded["nuclei"] = replace(nuclei, membership=read_array(files, "membership"))
            loaded["excluded"] = read_excluded(files)
        if "clusters" in parts:
            labels = read_labels(files / "clusters.tif", image)[0]
            loaded["clusters"] = Clusters(labels, revision.cluster_count or 0)
        if "heatmap" in parts:
            head = load_head(files / HEAD_FILE) if (files / HEAD_FILE).is_file() else None
            loaded["heatmap"] = read_heatmap(files, revision.classes or [], head)
        if "strokes" in parts:
            loaded["strokes"] = read_array(files, "strokes")
            loaded["stroke_names"] = revision.stroke_names
        if "regions" in parts:
            loaded["regions"] = {n: [*map(np.array, p)] for n, p in revision.regions.items()}
    return replace(results, **loaded)


def read_array(directory: Path, name: str) -> NDArray[Any] | None:
    with ARRAYS_FORMAT.reading_arrays(directory / ARRAYS_FILE) as arrays:
        return arrays.get(name)


def read_labels(path: Path, image: Image | None) -> tuple[Any, Image]:
    """Return a label file's values, and ``image`` or, without one, the file as an image."""
    file = read_image(path)
    image = image or file
    if (file.shape, file.stack.size) != (image.shape, image.stack.size):
        raise InputError(f"{path} was made from an image of another size: choose that image.")

    def open_level(plane: Image, index: int) -> Raster:
        shape, dtype = plane.level_shape(index), file.levels[0].dtype
        return Raster.by_window(shape, dtype, lambda window: plane.values(window, index)[..., 0])

    planes = [
        Raster.multiscale([open_level(plane, index) for index in range(len(file.levels))])
        for plane in file.planes
    ]
    labels = stacked(image.stack.shape, planes)
    return np.asarray(labels) if image.is_small else labels, image


def read_nuclei(
    directory: Path, image: Image | None, model: NucleusModel, channel: Any, progress: Progress
) -> Nuclei:
    labels, geometry = read_labels(directory / "nuclei.tif", image)
    table = read_nucleus_table(directory / "nuclei.csv")
    nuclei = Nuclei(
        labels,
        table,
        None,
        model,
        geometry.pixel_size if "area_um2" in table else None,
        channel=channel,
        stack=geometry.stack,
        origin=geometry.origin,
        modality=image.modality if image else None,
    )
    nuclei = load_outlines(nuclei, labels, geometry, progress)
    return read_cells(directory, nuclei) if (directory / CELLS_FILE).is_file() else nuclei


def write_nuclei(
    directory: Path, nuclei: Nuclei, excluded: list[store.Part], progress: Progress
) -> None:
    """Write what `read_nuclei` and `read_excluded` read."""
    labels, stack = nuclei.labels, nuclei.stack
    write_tiff(directory / "nuclei.tif", labels, stack, nuclei.pixel_size, progress=progress)
    write_nuclei_csv(directory / "nuclei.csv", nuclei)
    if isinstance(nuclei, Cells) and (nuclei.grading or nuclei.classifier):
        write_cells(directory, nuclei)
    if excluded:
        write_table(directory / _EXCLUDED_TABLE, (part.table for part in excluded))
        runs = {f"runs {index}": part.runs for index, part in enumerate(excluded)}
        row_counts = [len(part.table) for part in excluded]
        ARRAYS_FORMAT.write_arrays(directory / _EXCLUDED_RUNS, runs | {"row_counts": row_counts})


def export_nuclei(directory: Path, nuclei: Nuclei, image: Image, regions: Regions | None) -> None:
    """Write the files that only people and other programs read."""
    write_nuclei_geojson(directory / "nuclei.geojson", nuclei)
    write_rgb(directory / "overlay.jpg", draw_outlines(create_thumbnail(image), nuclei))
    if regions is not None:
        write_table(directory / "regions.csv", table := measure_regions(regions, nuclei))
        if "class" in table:
            by_class = measure_regions(regions, nuclei, by="class")
            write_table(directory / "region-classes.csv", by_class)


def read_excluded(directory: Path) -> list[store.Part]:
    if not (directory / _EXCLUDED_RUNS).is_file():
        return []
    table = read_nucleus_table(directory / _EXCLUDED_TABLE)
    with ARRAYS_FORMAT.reading_arrays(directory / _EXCLUDED_RUNS) as content:
        edges = np.cumsum([0, *content["row_counts"]])
        require(edges[-1] == len(table))
        return [
            store.Part(table[edges[index] : edges[index + 1]], content[f"runs {index}"])
            for index in range(len(edges) - 1)
        ]


def read_heatmap(directory: Path, classes: list[str], head: Head | None) -> Heatmap:
    """Return a map with the stored memberships, whether or not its ``head`` is available."""
    tiles, path = load_tiles(directory / EMBEDDINGS_FILE), directory / "membership.tif"
    with blaming(path):
        membership = tifffile.imread(path).reshape(len(classes), *tiles.tissue.shape)
    embedding = embedding_of(tiles, head) if head else np.nan_to_num(membership[:, tiles.tissue].T)
    if head is None:  # One without weights, which only names the classes.
        empty, scaling = np.zeros(0, np.float32), Scaling.none(tiles.features, ("all",))
        layer = empty, empty, np.zeros(0)
        head = Head(tuple(classes), tiles.scale, scaling, *layer, 2, None, {}, tiles.backbone)
    return Heatmap(membership, tiles.tissue & np.isnan(membership[0]), embedding, tiles, head)
