"""Find nuclei in a picture of any size."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from .. import defaults
from ..defaults import Modality
from ..errors import InputError
from ..image.image import Image, ImageLike
from ..image.region import Outlines, Region
from ..image.sampling import sample
from ..image.units import PixelSize
from ..progress import Progress, in_turns, part_of, silent
from .arrays import Plane
from .blocks import Block, search_blocks
from .cell_types import TYPE_COLUMNS, add_cell_types
from .embeddings import EmbeddingWriter
from .measurements import create_empty_rows
from .model import ModelLike, NucleusModel, resolve_model
from .result import Nuclei, measure_model
from .runs import paint
from .scale import read_patches
from .segmenters import Segmenter, run_segmenter
from .stains import Channel, stain_of, with_channel
from .store import NucleusStore

_SEGMENTER_PATCH_COUNT, _SEGMENTER_PATCH_SIZE = 6, 512


def find_nuclei(
    image: ImageLike,
    diameter: float | None = None,
    channel: Channel = None,
    *,
    modality: Modality | None = None,
    pixel_size: float | PixelSize | None = None,
    region: Outlines | None = None,
    model: ModelLike = None,
    segmenter: Segmenter | None = None,
    device: str = defaults.DEVICE,
    progress: Progress = silent,
) -> Nuclei:
    """Find, separate and measure nuclei, by a trained network and fuzzy c-means.

    Parameters
    ----------
    image : array, or what `read_image` gives
        A stained bright-field picture in colour or grey, or fluorescence with any number of
        channels. A stack is searched plane by plane.
    diameter : float, optional
        Of the typical nucleus, in pixels. By default it is the model's, or is estimated.
    channel : str or int, optional
        The name, or the number from 0, of the nuclear stain. By default, the channel that is named
        after one, such as DAPI or Hoechst. In a merged colour picture of fluorescence, blue.
    modality : "brightfield" or "fluorescence", optional
        By default, the image's own. It decides what is measured.
    pixel_size : float or (y, x), optional
        In micrometres; by default a file's own. Without one, the table is in pixels.
    region : list of (n, 2) arrays, optional
        Polygons of (y, x) corners. Nuclei whose centres lie inside are kept, whole.
    model : "default", "any-stain", "fast", path or NucleusModel, optional
        A shipped network; a file from ``train-nuclei``; an earlier result's ``model``; or one from
        `fine_tune_nuclei`.
    segmenter : callable, optional
        Replaces the network. It maps a tile to ``(H, W)`` labels or a binary mask. The tile is
        ``(H, W, 3)`` uint8 RGB for a colour image, and otherwise the ``(H, W)`` values of the
        nuclear channel. The nuclei then have no memberships and no cell types.
    device : str
        "auto" takes a GPU where there is one. Or "cuda", "mps" or "cpu".
    progress : callable
        Called with a step's name and the share done. Raise from it to cancel.

    Returns
    -------
    Nuclei
        With ``labels``, one number per nucleus, and ``table``, one row each. In a bright-field
        section, "any-stain" and "fast" add ``cell_type`` and ``cell_type_membership``.
    """
    image, name = with_channel(image, channel, pixel_size, modality)
    stack, area = image.stack, Region.of(region, image.shape)
    if not (segmenter is None or callable(segmenter)):
        raise InputError(f"segmenter must be a function from a tile to labels, got {segmenter!r}.")
    if segmenter is not None and model is not None:
        raise InputError("Give either model or segmenter: a segmenter replaces the network.")
    store = NucleusStore(image.shape, stack, create_empty_rows(image, name))
    membership = np.zeros((stack.size, *image.shape), np.float32) if image.is_small else None
    stains, models, section_votes = stain_of(image, name).planes, [], 0.0
    with closing(EmbeddingWriter(on_disk=not image.is_small)) as writer:
        for number, report in enumerate(in_turns(progress, stack.size)):
            plane, stain = image.planes[number], stains[number]
            report("Judging the size of the nuclei", 0)
            if segmenter is None:
                patches = partial(read_patches, stain, area, part_of(report, 0, 0.1))
                models.append(resolve_model(patches, image.pixel_size, diameter, model, device))
            else:
                models.append(_create_segmenter_model(segmenter, stain, area, diameter))
            search = part_of(report, 0.1, 1)
            for block in search_blocks(plane, name, area, models[-1], segmenter, device, search):
                if membership is not None:
                    _copy_membership(block, area, membership[number])
                rows = block.rows
                if block.embeddings is not None and len(rows):
                    network = models[-1].network
                    writer.append(rows, block.embeddings, network.digest)
                    if image.modality != "fluorescence":
                        rows, votes = add_cell_types(rows, block.embeddings, network)
                        section_votes += votes
                store.add(number, block.window, rows, block.runs)
        embeddings = writer.finish()
    if section_votes <= 0:
        store.hidden_columns = TYPE_COLUMNS
    nuclei = Nuclei(
        store.labels(),
        store,
        None if membership is None else membership.reshape(stack.shape + image.shape),
        models[np.argmax(store.counts)],
        image.pixel_size,
        channel=name,
        stack=stack,
        origin=image.origin,
        modality=image.modality,
        embeddings=embeddings,
    )
    if segmenter is not None and diameter is None and image.is_small:
        nuclei = replace(nuclei, model=measure_model(nuclei.table, image.pixel_size))
    if image.in_memory:
        return replace(nuclei, labels=np.asarray(nuclei.labels), rows=nuclei.table)
    return nuclei


def _create_segmenter_model(
    segmenter: Segmenter, stain: Image, area: Region, diameter: float | None
) -> NucleusModel:
    """Return a model whose diameter sets the halo of a slide's tiles. A field is one tile."""
    if diameter is not None:
        return NucleusModel(float(diameter), stain.pixel_size)
    patches = (
        [] if stain.is_small else sample(stain, area, _SEGMENTER_PATCH_COUNT, _SEGMENTER_PATCH_SIZE)
    )
    label_images = (run_segmenter(segmenter, stain, patch.window) for patch in patches)
    areas = [size for labels in label_images for size in np.bincount(labels.ravel())[1:]]
    return NucleusModel.from_areas(areas, stain.pixel_size)


def _copy_membership(block: Block, area: Region, membership: Plane) -> None:
    """Fill in the pixels that a block answers for: its core, and all of its nuclei."""
    window, core = block.window, block.core
    if window == core and not area.polygons:
        membership[window.slices] = block.membership
        return
    own = np.zeros(window.shape, np.int32)
    own[core.within(window)] = area.mask(core)
    paint(block.runs, window.top, window.left, own)
    np.copyto(membership[window.slices], block.membership, where=own > 0)
