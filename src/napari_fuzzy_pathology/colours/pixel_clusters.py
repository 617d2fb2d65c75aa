"""Group an image's pixels by colour."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import defaults
from ..clustering.cmeans import assign_samples, fcm
from ..clustering.grey_wolf import fcm_gwo
from ..clustering.indices import validity
from ..clustering.initialization import Seed
from ..clustering.partition import Partition
from ..defaults import Method, Preset
from ..errors import InputError
from ..image.blocks import computed
from ..image.image import FIELDS_HELD, Image, ImageLike
from ..image.raster import Array, Raster, stacked
from ..image.region import Outlines, Region
from ..image.tissue import find_tissue
from ..progress import Progress, in_turns, part_of, silent
from .cluster_maps import cluster_maps
from .preprocessing import preprocess
from .samples import Colours, sample_colours, shrunk

MAX_CLUSTERS = 255
_PUBLISHED_SHAPE = (600, 800)
_CLUSTERERS: dict[tuple[str, str], Callable[..., Partition]] = {
    ("default", "fcm"): fcm,
    ("default", "fcmgwo"): fcm_gwo,
    ("published", "fcm"): partial(fcm, init="random", max_iter=5, tol=0),
    ("published", "fcmgwo"): partial(
        fcm_gwo,
        init="random",
        max_iter=5,
        tol=0,
        n_wolves=5,
        n_hunts=5,
        bounds=(0, 225),
        polish=False,
    ),
}


class Fit(NamedTuple):
    """The ``(n, channels)`` pixels of one plane that were clustered, and their clustering."""

    pixels: Colours
    partition: Partition


@dataclass(frozen=True, eq=False)
class Segmentation:
    """An image's pixels, shared out among ``c`` colour clusters.

    Each plane of a stack has clusters of its own. Its centres, shares and indices are means over
    the planes, and its ``partition`` and ``pixels`` are the first plane's.

    Attributes
    ----------
    labels : (H, W) array
        Each pixel's cluster, from 1 (the darkest) to c. A stack's axes come first.
    membership : (c, H, W) array
        How far each pixel belongs to each cluster. A stack's axes follow the first.
    partition : Partition
        The clustering of ``pixels``, with its centres and objective.
    pixels : (n, 3) array
        The 8-bit colours that were clustered. Several stains have a column each.
    """

    labels: NDArray[np.uint8] | Raster = field(repr=False)
    membership: NDArray[np.float32] | Raster = field(repr=False)
    fits: list[Fit] = field(repr=False)

    @property
    def partition(self) -> Partition:
        return self.fits[0].partition

    @property
    def pixels(self) -> Colours:
        return self.fits[0].pixels

    @property
    def centers(self) -> NDArray[np.float64]:
        """The clusters' colours from 0 to 255: ``(c, 3)`` RGB, or a column for each stain."""
        return np.asarray(np.mean([fit.partition.centers for fit in self.fits], axis=0))

    @property
    def shares(self) -> NDArray[np.float64]:
        """The share of the pixels that each cluster has."""
        count = len(self.centers)
        each = [np.bincount(f.partition.labels, None, count) / len(f.pixels) for f in self.fits]
        return np.asarray(np.mean(each, axis=0))

    @cached_property
    def validity(self) -> dict[str, float]:
        """The seven validity indices."""
        each = [validity(*fit) for fit in self.fits]
        return {name: float(np.mean([indices[name] for indices in each])) for name in each[0]}


def segment(
    image: ImageLike,
    method: Method = defaults.METHOD,
    *,
    n_clusters: int = defaults.N_CLUSTERS,
    m: float = defaults.FUZZINESS,
    preset: Preset = defaults.PRESET,
    centers: ArrayLike | None = None,
    region: Outlines | None = None,
    rng: Seed = defaults.SEED,
    progress: Progress = silent,
) -> Segmentation:
    """Cluster an image's pixels by their colour.

    Parameters
    ----------
    image : array, or what `read_image` gives
        Of any numeric dtype. Fluorescence channels all count, each scaled to 0 to 255. A slide's
        clusters are fitted on patches from all over it, and its labels and memberships are
        computed when they are sliced. A stack is clustered plane by plane.
    method : "fcm" or "fcmgwo"
        Fuzzy c-means, alone or followed by a grey wolf search.
    n_clusters : int
    m : float
        Fuzziness, above 1.
    preset : "default" or "published"
        The default runs to convergence on the pixels as they are. "published" is the method of
        Mohammdian-khoshnoud et al. (2022): resize to 800×600, `preprocess`, 5 updates from a random
        start, and 5 wolves that move 5 times between 0 and 225. The result has the image's size.
    centers : (c, 3) array, optional
        The centres of an earlier result. They are applied as they are instead of fitting new ones,
        so that a label means the same across a series.
    region : list of (n, 2) arrays, optional
        Polygons of (y, x) corners. Outside them, labels are 0 and memberships NaN.
    rng : int or numpy.random.Generator
        Seeds the start and the wolves.
    progress : callable
        Called with a step's name and the share done. Raise from it to cancel.
    """
    cluster = clusterer(method, preset, n_clusters, m, centers, rng)
    image = Image.of(image)
    area, stack = Region.of(region, image.shape), image.stack
    share = min(1, FIELDS_HELD / stack.size)

    def of_plane(plane: Image, report: Progress) -> tuple[Array, Array, Fit]:
        if preset == "published":
            small = shrunk(plane, plane.whole, _PUBLISHED_SHAPE)
            plane = replace(small, levels=[preprocess(small)])
            pixels = plane.values()[area.mask(plane.whole, plane.shape)]
        else:
            pixels = sample_colours(plane, area, share, part_of(report, 0, 0))
        fit = Fit(pixels, cluster(pixels, report))
        if image.in_memory and plane.shape == image.shape and len(pixels) == image.whole.area:
            labels = fit.partition.labels.astype(np.uint8).reshape(image.shape) + np.uint8(1)
            return labels, fit.partition.membership.T.reshape(-1, *image.shape), fit
        spare_glass = not image.in_memory and plane.is_picture and plane.shape == image.shape
        maps = cluster_maps(plane, fit.partition, area, find_tissue(plane) if spare_glass else None)
        if not image.in_memory:
            return *maps, fit
        return (
            computed(maps[0], "Labelling", report),
            computed(maps[1], "Labelling", report, 1),
            fit,
        )

    each = map(of_plane, image.planes, in_turns(progress, stack.size), strict=False)
    labels, memberships, fits = zip(*each, strict=True)
    return Segmentation(stacked(stack.shape, labels), stacked(stack.shape, memberships, 1), [*fits])


def clusterer(
    method: Method, preset: Preset, n_clusters: int, m: float, centers: ArrayLike | None, rng: Seed
) -> Callable[[Colours, Progress], Partition]:
    """Check the settings of `segment`, and return the function that clusters pixels by them."""
    if (preset, method) not in _CLUSTERERS:
        raise InputError(
            "The method must be 'fcm' or 'fcmgwo' and the preset 'default' or 'published', "
            f"not {method!r} and {preset!r}."
        )
    count = n_clusters if centers is None else len(np.asarray(centers))
    if count > MAX_CLUSTERS:
        raise InputError(f"At most {MAX_CLUSTERS} clusters can be drawn, not {count}.")
    if centers is not None:
        return lambda pixels, _: assign_samples(pixels, centers, m=m)
    fit = partial(_CLUSTERERS[preset, method], n_clusters=count, m=m, rng=rng)
    return lambda pixels, progress: fit(pixels, progress=progress)
