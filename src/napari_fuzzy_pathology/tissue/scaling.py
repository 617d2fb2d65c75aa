"""Bring the backbone's features to a common scale, and tell which are unlike a head's training."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..models.backbones.layout import (
    COLUMNS,
    HISTOLOGY,
    HISTOLOGY_STAGES,
    RESNET50,
    RESNET_STAGES,
    Features,
    Identity,
)

Rows = NDArray[np.floating[Any]]

# ResNet50's last stage knows ImageNet's objects; these know texture, and suit other stains.
_TEXTURE_STAGES = {RESNET50.identity: ("layer2", "layer3"), HISTOLOGY.identity: ("texture",)}
_FAMILIARITY_STAGES = _TEXTURE_STAGES | {RESNET50.identity: ("layer3",)}
# How much of the whole each of the shipped backbone's stages should weigh.
_HISTOLOGY_SHARES = {"tissue": 0.3, "cell_type": 0.05, "texture": 0.5, "colour": 0.15}
_ROWS_AT_ONCE = 1024
_MOST_ROWS_FITTED = 4096


def unit_length(rows: Rows) -> Features:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.asarray(rows / np.maximum(lengths, 1e-12), np.float32)


def in_parts(rows: NDArray[Any]) -> list[NDArray[Any]]:
    """Split rows into parts that stay in the cache. No rows give one empty part."""
    return [
        rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows) or 1, _ROWS_AT_ONCE)
    ]


def thinned(rows: NDArray[Any]) -> NDArray[Any]:
    """Return enough rows to fit to. The steps are uneven, or they might follow a grid's column."""
    if len(rows) <= _MOST_ROWS_FITTED:
        return rows
    chosen = np.random.default_rng(0).choice(len(rows), _MOST_ROWS_FITTED, replace=False)
    return rows[np.sort(chosen)]


@dataclass(frozen=True, eq=False)
class Scaling:
    """Picks some stages' features and gives ``(features ** power − mean) × gain``."""

    stages: tuple[str, ...]
    power: float
    mean: Features
    gain: Features

    @classmethod
    def standardising(cls, features: Rows, stages: tuple[str, ...]) -> Scaling:
        """Fit to z-scores. ResNet50's are of square roots, which evens out their long tails."""
        power = 0.5 if stages[0] in RESNET_STAGES else 1.0
        values = _pick(thinned(features), stages) ** power
        spread = values.std(axis=0)
        # The floor keeps almost constant features, and their rounding errors, from being blown up.
        return cls(
            stages, power, values.mean(axis=0), 1 / (spread + 0.1 * np.median(spread) + 1e-6)
        )

    @classmethod
    def of_appearance(cls, features: Rows, backbone: Identity) -> Scaling:
        """Fit to the features that tell how tissue looks."""
        if backbone == HISTOLOGY.identity:
            return cls.by_stage(features, _HISTOLOGY_SHARES)
        return cls.standardising(features, _TEXTURE_STAGES.get(backbone, ("all",)))

    @classmethod
    def by_stage(cls, features: Rows, shares: dict[str, float]) -> Scaling:
        """Fit so that each stage has its share of the variance."""
        means, gains = [], []
        for stage, share in shares.items():
            values = _pick(thinned(features), (stage,))
            means.append(values.mean(axis=0))
            # One gain for a stage, because its features' own spreads say how much each matters.
            gain = np.sqrt(share / (values.var(axis=0).sum() + 0.02))
            gains.append(np.full(values.shape[1], gain, np.float32))
        return cls(tuple(shares), 1.0, np.hstack(means), np.hstack(gains))

    @classmethod
    def none(cls, features: Rows, stages: tuple[str, ...]) -> Scaling:
        width = _pick(features[:1], stages).shape[1]
        return cls(stages, 1.0, np.zeros(width, np.float32), np.ones(width, np.float32))

    def scores(self, features: Rows) -> Features:
        return (_pick(features, self.stages) ** self.power - self.mean) * self.gain

    def rows(self, features: Rows) -> Features:
        """Return what a head's layer takes.

        An ordinary backbone's scores are brought to unit length, so that a strong stain shouts no
        louder than a weak. The shipped one has learned that already.
        """
        scores = self.scores(features)
        return scores if self.stages[0] in HISTOLOGY_STAGES else unit_length(scores)


@dataclass(frozen=True, eq=False)
class Familiarity:
    """Tiles whose mean absolute z-score is above ``limit`` are unlike the training data."""

    scaling: Scaling
    limit: float

    @classmethod
    def fit(cls, features: Rows, backbone: Identity, share: float, slack: float = 1) -> Familiarity:
        """Set the limit to take in a share of these features, and then ``slack`` times as far."""
        scaling = Scaling.standardising(features, _FAMILIARITY_STAGES.get(backbone, ("all",)))
        return cls(
            scaling, slack * float(np.quantile(cls(scaling, 0).strangeness(features), share))
        )

    def strangeness(self, features: Rows) -> Features:
        return np.concatenate(
            [np.abs(self.scaling.scores(p)).mean(axis=1) for p in in_parts(features)]
        )


def _pick(features: Rows, stages: tuple[str, ...]) -> Features:
    return np.hstack([features[:, COLUMNS[stage]] for stage in stages], dtype=np.float32)
