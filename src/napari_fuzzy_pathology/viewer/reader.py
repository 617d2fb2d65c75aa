"""The reader plugin: opens slides lazily, as calibrated multiscale layers, and stored results.

napari imports this module to probe files, so its other imports are deferred.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

_OME_SUFFIXES = (".ome.tif", ".ome.tiff", ".ome.btf")


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    """Return a reader for a slide, an OME-TIFF, or a directory of OME-Zarr, DICOM or results."""
    if not isinstance(path, str):
        return None
    from ..image.readers.slides import dicom_files_in
    from ..image.readers.suffixes import FOREIGN_SUFFIXES, SLIDE_SUFFIXES, is_zarr

    if Path(path).is_dir():
        if _has_results(Path(path)):
            return _read_results
        is_accepted = is_zarr(Path(path)) or bool(dicom_files_in(Path(path)))
    else:  # Unsupported slide formats are accepted too, so that the error gives advice.
        is_accepted = path.lower().endswith((*_OME_SUFFIXES, *SLIDE_SUFFIXES, *FOREIGN_SUFFIXES))
    return read_layers if is_accepted else None


def read_layers(path: str) -> list[Any]:
    """Return layer data for each scene, or each of its channels. Only scene 0 is visible."""
    from ..image.readers.opening import read_scenes
    from .image_layers import create_layer_data

    scenes, stem = read_scenes(Path(path)), Path(path).stem.removesuffix(".ome")
    layers = []
    for index, (scene, image) in reversed([*enumerate(scenes.items())]):
        name = f"{stem} {scene}" if len(scenes) > 1 else stem
        layers += create_layer_data(image, name, Path(path).absolute(), index, visible=index == 0)
    return layers


def _has_results(directory: Path) -> bool:
    from ..formats import NewerFormatError
    from ..output_directories import is_output_directory
    from ..pipeline.opening import has_results

    try:
        return is_output_directory(directory) or has_results(directory)
    except NewerFormatError:
        return True  # Reading it raises the error that advises an upgrade.


def _read_results(path: str) -> list[Any]:
    from napari.components import ViewerModel

    from .saved_work import open_first_results
    from .showing import show

    # A reader has no access to the viewer, so the layers are built in a temporary one.
    viewer = ViewerModel()
    layers = show(viewer, open_first_results(Path(path)))
    viewer.layers.clear()
    return layers
