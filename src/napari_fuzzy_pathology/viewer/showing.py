"""The public entry point that displays any result."""

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from ..colours.pixel_clusters import Segmentation
from ..errors import InputError
from ..image.raster import Raster
from ..image.tissue import Tissue
from ..nuclei.result import Nuclei
from ..pipeline.contents import Results
from ..tissue.heatmaps import Heatmap
from ..tissue.tiles import Tiles
from ..tissue.tissue_map import TissueMap
from . import overlays
from .model import get_layer_model, get_link
from .saved_work import show_results


def show(viewer: ViewerModel, result: object, source: Image | None = None) -> list[Layer]:
    """Display a result over the layer that it was computed from.

    A later result of the same type updates the same layers, except labels that were edited.

    Parameters
    ----------
    viewer : napari.Viewer
    result
        The return value of `preprocess`, `segment`, `find_nuclei`, `find_tissue`, `embed_tiles`,
        `heatmap`, `map_tissue` or `open_results`. The last includes its image. Scored or classified
        nuclei are coloured by grade or class.
    source : napari.layers.Image, optional
        The layer whose scale, offset, rotation and units the result takes. By default, the topmost
        image layer that is not itself a result.

    Returns
    -------
    list of napari.layers.Layer
        The layers that display ``result``.

    Examples
    --------
    >>> import napari_fuzzy_pathology as fp
    >>> from napari.components import ViewerModel
    >>> viewer, image = ViewerModel(), fp.samples.synthetic_smear(shape=(96, 96))
    >>> source = viewer.add_image(image, name="smear")
    >>> fp.show(viewer, fp.segment(image), source)[-1].name
    'smear clusters'
    """
    model = get_layer_model(viewer)
    if isinstance(result, Results):
        return show_results(model, result)
    if source is None:
        source = _find_topmost_image(viewer)
    match result:
        case Nuclei():
            return [overlays.show_nuclei(model, source, result)]
        case Heatmap():
            return overlays.show_heatmap(model, source, result)
        case TissueMap():
            return overlays.show_heatmap(model, source, result.heatmap)
        case np.ndarray() | Raster():
            task, specs = "preprocess", [overlays.create_preprocessed_spec(result, source)]
        case Segmentation():
            task, specs = "segment", overlays.create_segmentation_specs(result)
        case Tissue():
            task, specs = "tissue", [overlays.create_tissue_spec(result)]
        case Tiles():
            task, specs = "tiles", [overlays.create_tiles_spec(result)]
        case _:
            raise InputError(f"result must be an analysis result, got {type(result).__name__}.")
    return model.show_result(source, task, result, specs)


def _find_topmost_image(viewer: ViewerModel) -> Image:
    for layer in reversed(viewer.layers):
        if isinstance(layer, Image) and get_link(layer) is None:
            return layer
    raise InputError("source is None and the viewer has no image layer: add the image first.")
