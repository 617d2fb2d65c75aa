"""Work through a picture block by block, on all cores and in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..progress import Progress
from ..threads import core_count, stream_on_cores
from .raster import Raster
from .window import Window

BLOCK_SIDE = 1024


def run_blocks[Block, Result](
    work: Callable[[Block], Result],
    blocks: Sequence[Block],
    step: str,
    progress: Progress,
    at_once: int | None = None,
) -> Iterator[Result]:
    """Yield ``work`` of each block in order. By default, each core holds one at a time."""
    progress(step, 0)
    ahead = at_once or core_count()
    results = stream_on_cores(work, blocks, ahead) if len(blocks) > 1 else map(work, blocks)
    for done, result in enumerate(results, start=1):
        yield result
        progress(step, done / len(blocks))


def computed(
    raster: Raster, step: str, progress: Progress, row_axis: int = 0, side: int = BLOCK_SIDE
) -> NDArray[Any]:
    """Return all of a lazy array."""
    out = np.empty(raster.shape, raster.dtype)
    windows = Window.of(raster.shape[row_axis:]).blocks(side)
    keys = [(slice(None),) * row_axis + window.slices for window in windows]
    for values, key in zip(run_blocks(raster.__getitem__, keys, step, progress), keys, strict=True):
        out[key] = values
    return out
