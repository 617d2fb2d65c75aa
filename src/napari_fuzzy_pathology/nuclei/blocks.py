"""Search a picture in overlapping blocks, so that each nucleus is found once and whole."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..image.blocks import run_blocks
from ..image.image import FIELD_PIXELS, Image
from ..image.region import Region
from ..image.tissue import find_tissue
from ..image.window import Window
from ..progress import Progress, part_of
from ..threads import core_count
from .arrays import Mask, Plane, Rows, Values
from .detection import detect_nuclei
from .embeddings import Embeddings
from .measurements import measure_members
from .members import Members
from .model import NucleusModel
from .runs import Runs, find_runs, shifted
from .seams import Seams
from .segmenters import Segmenter, run_segmenter

# These bound the memory. Sixteen steps are 1,024 of the network's pixels.
_MOST_STEPS_A_SIDE, _LONGEST_SIDE = 16, 2048
_MOST_VALUES = 1 << 26
_MOST_BLOCKS_AT_ONCE, _MOST_PIXELS_AT_ONCE = 2, 40_000_000
_LONGEST_WINDOW = 6000
# In diameters. Two blocks may place one nucleus's centre this far apart.
_DISAGREEMENT = 0.25


class Block(NamedTuple):
    """A block's own nuclei, numbered from 1 and in the picture's pixels, and its membership."""

    core: Window
    window: Window
    rows: Rows
    runs: Runs
    membership: Plane
    """Of the whole window."""
    embeddings: Embeddings | None


def search_blocks(
    plane: Image,
    channel: str | None,
    area: Region,
    model: NucleusModel,
    segmenter: Segmenter | None,
    device: str,
    progress: Progress,
) -> Iterator[Block]:
    """Yield the blocks that show anything. A nucleus on the line between two goes to the first."""
    stain = plane if channel is None else plane.channel(channel)
    reach, side = _reach_and_side(model, len(plane.channels))

    def search(core: Window) -> Block:
        window = (core.grown(reach) & plane.whole).align_origin(reach)
        values = plane.values(window)
        own = values if channel is None else values[..., [plane.channels.index(channel)]]
        if segmenter is None:
            labels, membership, embedding_map = detect_nuclei(stain.rendered(own), model, device)
        else:
            labels = run_segmenter(segmenter, stain, window)
            membership, embedding_map = np.where(labels > 0, np.float32("nan"), np.float32(0)), None
        members = Members.of_runs(runs := find_runs(labels), window.shape[1])
        rows = measure_members(plane, channel, window, members, values, membership)
        embeddings = embedding_map and embedding_map.pool(runs, len(rows))
        runs = shifted(runs, window.top, window.left)
        return Block(core, window, rows, runs, membership, embeddings)

    cores = _cores_of(area, model, len(plane.channels), side)
    if segmenter is not None and plane.is_small:
        cores = [area.bounds]
    if len(cores) > 1:
        tissue = find_tissue(stain, progress=part_of(progress, 0, 0))
        cores = [core for core in cores if tissue.shows_anything(core) and area.intersects(core)]
    margin, seams = math.ceil(_DISAGREEMENT * model.diameter), Seams(reach)
    room = _MOST_PIXELS_AT_ONCE // (side + 2 * reach) ** 2
    at_once = min(core_count(), _MOST_BLOCKS_AT_ONCE, max(room, 1))
    for block in run_blocks(search, cores, "Finding nuclei", progress, at_once):
        centres = np.column_stack([block.rows[axis] for axis in "yx"])
        own = _within(centres, block.core.grown(margin)) & area.contains(centres)
        block = block if own.all() else _only(block, own)
        if len(cores) > 1:
            new, runs = seams.settle(block.runs, block.core, block.window)
            block = _only(block._replace(runs=runs), new)
        yield block


def _reach_and_side(model: NucleusModel, channels: int) -> tuple[int, int]:
    """Return a block's margin, and the side of the part that it answers for."""
    longest = min(math.isqrt(_MOST_VALUES // channels), _LONGEST_SIDE)
    side = max(min(longest // model.step, _MOST_STEPS_A_SIDE), 2) * model.step
    if side + 2 * model.reach <= _LONGEST_WINDOW:
        return model.reach, side
    # For the very largest nuclei, even half of the reach is more than a diameter.
    reach = model.reach if 3 * model.reach <= _LONGEST_WINDOW else model.reach // 2
    return reach, reach


def _cores_of(area: Region, model: NucleusModel, channels: int, side: int) -> list[Window]:
    """Cut a region into the parts that blocks answer for, row by row."""
    bounds, room = area.bounds, math.isqrt(_MOST_VALUES // channels)
    steps = math.prod(math.ceil(length / model.step) for length in bounds.shape)
    if steps <= _MOST_STEPS_A_SIDE**2 and bounds.area <= min(room**2, FIELD_PIXELS):
        return [bounds]
    return bounds.blocks(side)


def _within(points: Values, window: Window) -> Mask:
    return np.asarray(((points >= window[:2]) & (points < window[2:])).all(axis=1))


def _only(block: Block, kept: Mask) -> Block:
    """Return a block with some of its nuclei, renumbered."""
    numbers, rows, runs = np.append(0, np.cumsum(kept) * kept), block.rows[kept], block.runs
    rows["label"], runs[:, 3] = numbers[1:][kept], numbers[runs[:, 3]]
    embeddings = None if block.embeddings is None else block.embeddings[kept]
    return block._replace(rows=rows, runs=runs[runs[:, 3] > 0], embeddings=embeddings)
