"""Train a head from a few painted strokes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import defaults
from ..clustering.initialization import Seed
from ..errors import InputError
from ..models.backbones.layout import Features
from .context import SMOOTHING
from .fitting import balanced_weights, fit_few
from .grid import pixel_middles
from .head import Head
from .scaling import Familiarity, Scaling, thinned
from .tiles import Tiles

Labels = NDArray[np.int64]

_MOST_ROWS = 8000
_LEAST_PAIRS, _MOST_PAIRS = 50, 2000
_FAMILIAR_SLACK = 1.02


def train_on_painting(
    tiles: Tiles | Sequence[Tiles],
    painted: ArrayLike | Sequence[ArrayLike],
    *,
    names: Sequence[str] | Mapping[int, str] = (),
    rng: Seed = defaults.SEED,
) -> Head:
    """Fit a triplet head to the tiles that were painted, from features that are already computed.

    Parameters
    ----------
    tiles : Tiles, or a list of them
        From `embed_tiles`. To learn from several images, give a list here and of their paintings.
    painted : (H, W) integer array
        0 where unpainted, and a number per class. It has the image's size, or for a slide may be a
        smaller copy of it. A tile takes the label painted most on its cell of the heatmap. For a
        stack, give a painting per plane along the same axes, or one that holds for all.
    names : list of str, or dict from label to str, optional
        A list has one per painted label, in label order. By default "class 1" and so on.
    rng : int or numpy.random.Generator

    Returns
    -------
    Head
        Its classes are in label order. It answers every tile of the images that it was painted on.
    """
    images, paintings = _paired(tiles, painted)
    chosen, seen = zip(*map(_painted_tiles, images, paintings, strict=True), strict=True)
    labels, marks = np.unique(np.concatenate(seen)), np.concatenate(chosen)
    named = _class_names(labels, np.unique(marks[marks > 0]), names)
    classes = np.searchsorted(labels, marks[marks > 0])
    owners = np.repeat(np.arange(len(images)), [np.count_nonzero(each) for each in chosen])
    sample_weights, generator = balanced_weights(classes, owners), np.random.default_rng(rng)
    used = np.flatnonzero(generator.random(len(sample_weights)) < _MOST_ROWS * sample_weights)

    first, sample = images[0], np.concatenate([thinned(each.features) for each in images])
    scaling = Scaling.of_appearance(sample, first.backbone)
    steadiness = np.mean([_steadiness(each, scaling) for each in images], axis=0)
    scaling = replace(scaling, gain=scaling.gain * steadiness)
    places = np.concatenate([np.flatnonzero(each) for each in chosen])[used]
    features = [each.features[places[owners[used] == n]] for n, each in enumerate(images)]
    rows, sample_weights = (
        scaling.rows(np.concatenate(features)),
        balanced_weights(classes[used], owners[used]),
    )
    weight, bias, centers, m = fit_few(rows, classes[used], sample_weights, generator)
    familiarity = Familiarity.fit(sample, first.backbone, 1)
    strangest = max(familiarity.strangeness(each.features).max(initial=0) for each in images)
    return Head(
        named,
        first.scale,
        scaling,
        weight,
        bias,
        centers,
        m,
        replace(familiarity, limit=_FAMILIAR_SLACK * float(strangest)),
        {"recipe": "painted", "painted_tiles": np.bincount(classes).tolist()},
        first.backbone,
        tuple(sorted({each.specimen for each in images} - {""})),
        SMOOTHING,
    )


def _paired(tiles: Tiles | Sequence[Tiles], painted: Any) -> tuple[list[Tiles], list[ArrayLike]]:
    images, paintings = ([tiles], [painted]) if isinstance(tiles, Tiles) else ([*tiles], [*painted])
    if not images or not all(isinstance(each, Tiles) for each in images):
        raise InputError(
            "A head is trained on embedded tiles: call embed_tiles on the image first."
        )
    if len(images) != len(paintings):
        raise InputError(f"There are {len(images)} images but {len(paintings)} paintings.")
    if len({each.backbone.digest for each in images}) > 1:
        names = " and ".join(sorted({each.backbone.name for each in images}))
        raise InputError(f"The images were embedded by different backbones, {names}: use one.")
    return images, paintings


def _painted_tiles(tiles: Tiles, painted: ArrayLike) -> tuple[Labels, Labels]:
    """Return each embedded tile's label, and all labels that were painted on any tile."""
    planes, seen = zip(*(_tile_labels(tiles, p) for p in _checked(painted, tiles)), strict=True)
    chosen = np.stack(planes)[tiles.plane_numbers % len(planes), *tiles.places.T]
    return chosen, np.concatenate(seen)


def _checked(painted: ArrayLike, tiles: Tiles) -> NDArray[np.integer]:
    """Return the painting as ``(planes, rows, columns)``."""
    strokes, (height, width) = np.asarray(painted), tiles.image_shape
    if strokes.dtype.kind not in "bui" or strokes.ndim < 2 or not strokes.size:
        raise InputError("The painting must be a label image: whole numbers in rows and columns.")
    *leading, rows, columns = strokes.shape
    in_proportion = abs(rows * width - columns * height) <= height + width
    if not in_proportion or tuple(leading) not in ((), tiles.stack.shape):
        shape = tiles.stack.shape + tiles.image_shape
        raise InputError(f"The painting has shape {strokes.shape}, but the image has {shape}.")
    return strokes.reshape(-1, rows, columns)


def _tile_labels(tiles: Tiles, strokes: NDArray[np.integer]) -> tuple[Labels, Labels]:
    """Return each tile's label, and all labels that were painted on any tile."""
    grid, cells = tiles.grid, []
    for axis in (0, 1):
        middles = pixel_middles(strokes.shape[axis], tiles.image_shape[axis])
        edges = grid.spans(axis, tiles.image_shape[axis])
        cells.append(np.searchsorted(edges, middles, "right") - 1)
    ys, xs = np.divmod(np.flatnonzero(strokes > 0), strokes.shape[1])
    rows, columns = cells[0][ys], cells[1][xs]
    inside = (rows >= 0) & (rows < grid.shape[0]) & (columns >= 0) & (columns < grid.shape[1])
    seen, numbers = np.unique(strokes[ys, xs][inside].astype(np.int64), return_inverse=True)
    places = (rows * grid.shape[1] + columns)[inside]
    pairs, counts = np.unique(places * len(seen) + numbers, return_counts=True)
    places, numbers = np.divmod(pairs[np.argsort(-counts, kind="stable")], max(len(seen), 1))
    places, most = np.unique(places, return_index=True)
    labels = np.zeros(grid.shape, np.int64)
    labels.flat[places] = seen[numbers[most]]
    return labels, seen


def _class_names(
    painted: Labels,
    on_tissue: Labels,
    given: Sequence[str] | Mapping[int, str],
) -> tuple[str, ...]:
    """Name the painted labels, once it is clear that each can be learned."""
    if len(painted) and not len(on_tissue):
        raise InputError("All strokes lie on glass: paint on the tissue.")
    if len(painted) < 2:
        raise InputError(
            f"Training needs two classes or more, but {'only one' if len(painted) else 'none'} is "
            "painted on the tiles: paint some tissue of each, with a label of its own."
        )
    if isinstance(given, Mapping) or not given:
        given = [dict(given).get(label, f"class {label}") for label in painted.tolist()]  # type: ignore[arg-type]
    if not len(painted) == len(given) == len(set(given)):
        raise InputError(f"{len(painted)} classes are painted, so give as many different names.")
    for label, name in zip(painted, given, strict=True):
        if label not in on_tissue:
            raise InputError(
                f"'{name}' lies only on glass, or on tiles where another label covers more: "
                "paint more of it on the tissue."
            )
    return tuple(given)


def _steadiness(tiles: Tiles, scaling: Scaling) -> Features:
    """Return how far neighbouring tiles agree on each feature. Those that flicker are noise."""
    numbers = tiles.on_grid(np.arange(len(tiles.features)), -1)
    down, across = (-(-np.array(tiles.grid.tile) // tiles.grid.stride)).tolist()
    first = np.concatenate([numbers[..., down:, :].ravel(), numbers[..., across:].ravel()])
    second = np.concatenate([numbers[..., :-down, :].ravel(), numbers[..., :-across].ravel()])
    pairs = np.flatnonzero((first >= 0) & (second >= 0))
    if len(pairs) < _LEAST_PAIRS:
        return np.ones_like(scaling.gain)
    pairs = pairs[:: max(1, len(pairs) // _MOST_PAIRS)]
    one, other = (scaling.scores(tiles.features[side[pairs]]) for side in (first, second))
    power = (one**2 + other**2).mean(axis=0) / 2
    return np.asarray(np.maximum((one * other).mean(axis=0) / (power + 1e-9), 0.01))
