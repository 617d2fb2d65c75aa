"""Unnamed groups of tiles, found without any labels."""

from collections.abc import Sequence

import numpy as np

from .. import defaults
from ..clustering.cmeans import fcm
from ..clustering.indices import validity
from ..clustering.initialization import Seed
from ..errors import InputError
from ..models.backbones.layout import Features
from ..palette import UNCERTAIN_BAND
from .context import SMOOTHING
from .head import Head, Layer
from .scaling import Scaling, thinned, unit_length
from .tiles import Tiles

# In more dimensions, or with more fuzziness, FCM's centres merge and all memberships become equal.
_COMPONENTS, _FUZZINESS = 5, 1.5
_POWER_STEPS = 5


def fit_groups(embedded: Sequence[Tiles], n_clusters: int, *, rng: Seed = defaults.SEED) -> Head:
    """Return a head whose classes are FCM's clusters of these tiles, the largest first.

    Its linear layer projects onto the features' main axes, and is not trained.
    """
    sample = np.concatenate([thinned(tiles.features) for tiles in embedded] or [np.empty(0)])
    if not 2 <= n_clusters <= len(sample):
        raise InputError(
            f"{n_clusters} groups cannot be made of {len(sample)} tiles of tissue: "
            "ask for at least 2 groups, and use smaller tiles if there are too few."
        )
    first = embedded[0]
    scaling = Scaling.of_appearance(sample, first.backbone)
    weight, bias, centers, m = group_layer(scaling.rows(thinned(sample)), n_clusters, rng)
    classes = tuple(f"group {number}" for number in range(1, n_clusters + 1))
    return Head(
        classes,
        first.scale,
        scaling,
        weight,
        bias,
        centers,
        m,
        None,
        {"recipe": "groups"},
        first.backbone,
        context=SMOOTHING,
    )


def group_layer(rows: Features, n_clusters: int, rng: Seed) -> Layer:
    """Return a projection on the rows' main axes, and FCM's centres in it, the largest first."""
    weight = np.pad(_main_axes(rows - rows.mean(axis=0)), ((0, 1), (0, 0)))
    # A constant last output keeps near the middle those rows that lie there.
    bias = np.eye(len(weight), dtype=np.float32)[-1] - weight @ rows.mean(axis=0)
    partition = fcm(unit_length(rows @ weight.T + bias), n_clusters, m=_FUZZINESS, rng=rng)
    order = np.argsort(-(partition.membership > UNCERTAIN_BAND[1]).sum(axis=0), kind="stable")
    return weight, bias, partition.centers[order], _FUZZINESS


def appearance(tiles: Tiles) -> Features:
    """Return the embedding in which unnamed groups are found."""
    return fit_groups([tiles], 2).embed(tiles.features)


def validity_by_count(
    embedding: Features, counts: range = range(2, 11), *, m: float = _FUZZINESS
) -> dict[int, dict[str, float]]:
    """Return the validity indices of FCM on an embedding, for each number of clusters."""
    embedding = thinned(embedding)
    return {
        count: validity(embedding, fcm(embedding, count, m=m))
        for count in counts
        if count < len(embedding)
    }


def _main_axes(rows: Features) -> Features:
    from sklearn.utils.extmath import randomized_svd

    axes = randomized_svd(rows, min(_COMPONENTS, len(rows)), n_iter=_POWER_STEPS, random_state=0)[2]
    return np.asarray(axes, np.float32)
