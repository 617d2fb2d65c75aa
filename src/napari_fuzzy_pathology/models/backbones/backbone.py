"""Run a backbone on images."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from ... import defaults
from ...errors import InputError
from ...image.rgb import RGB
from ...progress import Progress, silent
from ...storage import PathLike
from ...threads import core_count, stream_on_cores
from ..backends.devices import resolve_device
from .cache import load_conversion
from .extractors import get_extractor
from .hub import find_timm_weights, find_weights
from .layout import BUILT_IN, HISTOLOGY, RESNET50, Features, Identity, Layout, WeightsSource

_GPU_BATCH_PIXELS, _GPU_BATCHES_AHEAD = 128 * 224**2, 8
# The last stage then reads its weights once for several tiles, and the first still fits the cache.
_CPU_BATCH_PIXELS = 4 * 224**2
_TIMM_PIXEL_SIZE = 0.5  # Pathology's foundation models are trained at 20×.
_timm_layouts: dict[object, Layout] = {}


@dataclass(frozen=True)
class Backbone:
    """Which frozen network describes the tissue, and how to run it.

    Parameters
    ----------
    name : str, optional
        "histology", which is shipped; "resnet50"; or a timm model's name on the Hugging Face hub,
        or its folder. By default, the backbone that the head was trained on.
    device : str
        "auto" takes CUDA, then Apple's MPS, then the CPU. Or "cuda", "cuda:1", "mps", "cpu".
    exact : bool
        Compute in float32. By default, a downloaded backbone runs in half precision on a GPU, and
        ResNet50 in 8 bits on a CPU.
    weights : path, optional
        A local copy, for machines with no network: ResNet50's file, or a timm model's folder.
    """

    name: str | None = None
    _: KW_ONLY
    device: str = defaults.DEVICE
    exact: bool = False
    weights: PathLike | None = None

    @classmethod
    def of(cls, backbone: BackboneLike, default: str) -> Backbone:
        """Accept a name or a folder in place of a backbone, and settle which network it is."""
        if not isinstance(backbone, Backbone):
            backbone = cls(None if backbone is None else str(backbone))
        name = str(backbone.name or default)
        is_directory = name and name not in BUILT_IN and Path(name).is_dir()
        return replace(backbone, name=str(Path(name).absolute()) if is_directory else name)

    def layout(self, progress: Progress = silent) -> Layout:
        """Return what the network gives. A timm model is fetched and converted to learn that."""
        if self.name in BUILT_IN:
            return BUILT_IN[self.name]
        source = self._find_source("map", progress)
        assert source
        key = self.name, source, source.path.stat().st_mtime_ns
        if key not in _timm_layouts:
            on_cpu = resolve_device(self.device) == "cpu"
            metadata = load_conversion(source, "float32" if on_cpu else "metadata", progress)[1]
            identity = Identity(str(self.name), metadata["digest"], metadata["width"])
            side, positions = metadata["side"], metadata["positions"]
            _timm_layouts[key] = Layout(identity, side, positions, positions // 7, _TIMM_PIXEL_SIZE)
        return _timm_layouts[key]

    def check(self, progress: Progress = silent) -> None:
        """Fetch the weights if need be, and raise now if they or the device cannot be used."""
        self._find_source("map", progress)
        if self.device != "auto":
            resolve_device(self.device)

    def run[Item](
        self,
        read: Callable[[Sequence[Item]], Sequence[RGB]],
        items: Sequence[Item],
        progress: Progress = silent,
        *,
        pooled: bool,
        pixels: int,
    ) -> Iterator[Features]:
        """Yield the map of each item's image. A ``pooled`` one has a single position.

        ``read`` gives the images of a few neighbouring items, on any thread. They have one size,
        of about this many ``pixels``, except that the shipped backbone takes each alone.
        """
        if len(items) == 0:
            return
        source = self._find_source("pooled" if pooled else "map", progress)
        progress("Loading the backbone", 0)
        device = resolve_device(self.device)
        extract = get_extractor(source, device, self.exact, progress)
        layout = None if pooled else self.layout()
        if device == "cpu":
            batch_size = min(_CPU_BATCH_PIXELS // pixels, len(items) // core_count())
        else:
            batch_size = _GPU_BATCH_PIXELS // pixels
        starts = range(0, len(items), max(1, batch_size) if source else 1)

        def read_batch(start: int) -> RGB:
            return np.stack(read(items[start : start + starts.step]))

        def extract_batch(batch: RGB) -> Features:
            rows, columns = (
                n * layout.positions // layout.side if layout else 1 for n in batch.shape[1:3]
            )
            features = extract(batch, (rows, columns))
            if not np.isfinite(features).all():
                raise InputError(
                    f"The backbone {self.name} gives NaN on the device {device!r}: "
                    "check its weights, or choose another device."
                )
            return features

        if device == "cpu":
            batches = stream_on_cores(
                lambda start: extract_batch(read_batch(start)), starts, 2 * core_count()
            )
        else:
            batches = (
                extract_batch(batch)
                for batch in stream_on_cores(read_batch, starts, _GPU_BATCHES_AHEAD)
            )
        with closing(batches):
            for start in starts:
                progress("Embedding tiles", start / len(items))
                yield from next(batches)

    def _find_source(
        self, outputs: Literal["map", "pooled"], progress: Progress
    ) -> WeightsSource | None:
        if self.name == HISTOLOGY.identity.name:
            return None
        if self.name == RESNET50.identity.name:
            return WeightsSource(find_weights(self.weights, progress).absolute(), "stages")
        return WeightsSource(find_timm_weights(str(self.weights or self.name), progress), outputs)


BackboneLike = Backbone | PathLike | None
