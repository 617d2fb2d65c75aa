"""The nuclei in an embedding, at the network's scale, with their confidence features."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..compiled import kernel
from ..models.nucleus_io import UNIT_DIAMETER, Maps, Output
from .arrays import Indices, Labels, Mask, Plane, Values
from .votes import Votes, cluster_votes, sigmoid

# A detached piece with a smaller fraction of its nucleus is a fragment. A larger one is a lobe.
_MIN_LOBE_FRACTION = 0.15


class ConfidenceFeatures(NamedTuple):
    """What tells a right nucleus from a wrong one. The calibration has a coefficient for each."""

    constant: Values
    foreground: Values
    offset_confidence: Values
    vote_membership: Values
    """These three are the logits of means over the nucleus."""
    depth: Values
    relayed: Values
    """How far its votes moved in being passed on, in diameters."""
    size: Values
    """The logarithm of its diameter over `UNIT_DIAMETER`."""
    size_squared: Values
    shortfall: Values
    excess: Values
    """The logarithms of how much smaller, or larger, it is than its pixels predicted."""
    cut_shortfall: Values
    """The shortfall again if the image's edge cuts it, which is an excuse."""
    steepness: Values
    """How fast the foreground's logit falls across its outline."""


@dataclass(frozen=True, eq=False)
class Instances:
    """Label ``k`` is described by row ``k`` of the arrays; row 0 and unused rows have no area."""

    labels: Labels
    logits: Plane
    """Of the foreground."""
    vote_membership: Plane
    """Each pixel's membership of its own nucleus, by fuzzy c-means."""
    areas: Indices
    predicted_diameters: Values
    """Of the whole nuclei, even where the image shows only a part."""
    confidence_features: Values
    """The fields of `ConfidenceFeatures`, as columns."""

    @classmethod
    def from_maps(cls, maps: Maps) -> Instances:
        votes, shape = Votes.from_maps(maps), maps.shape[1:]
        logits = np.ascontiguousarray(maps[Output.FOREGROUND])
        clusters, memberships = cluster_votes(votes, shape)
        indices, count = votes.pixels @ np.array([shape[1], 1]), int(clusters.max(initial=0)) + 1
        labels, vote_membership = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        labels.ravel()[indices], vote_membership.ravel()[indices] = clusters, memberships
        min_areas = np.bincount(clusters, minlength=count) * np.float64(_MIN_LOBE_FRACTION)
        _reassign_fragments(labels, votes.pixels, min_areas, np.zeros(shape, bool))
        clusters = labels.ravel()[indices].astype(np.intp)

        areas = np.bincount(clusters, minlength=count) * (np.arange(count) > 0)

        def average(values: Plane) -> Values:
            return np.bincount(clusters, values, count) / areas.clip(1)

        diameters, predicted = (
            2 * np.sqrt(areas.clip(1) / np.pi),
            (2 * average(votes.radius)).clip(1),
        )
        size, excess = np.log(diameters / UNIT_DIAMETER), np.log(diameters / predicted)
        _sum_outlines(labels, logits, votes.pixels, outlines := np.zeros((count, 3)))
        on_frame, on_ground, falls = outlines.T
        confidence_features = ConfidenceFeatures(
            constant=np.ones(count),
            foreground=_to_logit(average(votes.foreground)),
            offset_confidence=_to_logit(average(votes.offset_confidence)),
            vote_membership=_to_logit(average(memberships)),
            depth=average(votes.depth),
            relayed=average(votes.relayed) / diameters,
            size=size,
            size_squared=size**2,
            shortfall=(-excess).clip(0),
            excess=excess.clip(0),
            cut_shortfall=(-excess).clip(0) * (on_frame > 0),
            steepness=np.log1p(falls.clip(0) / on_ground.clip(1)),
        )
        return cls(
            labels, logits, vote_membership, areas, predicted, np.column_stack(confidence_features)
        )

    @property
    def visible_fractions(self) -> Values:
        """Of each nucleus's predicted area."""
        return np.minimum(self.areas / (np.pi / 4 * self.predicted_diameters**2), 1)

    def compute_confidences(self, calibration: Plane) -> Values:
        """Return the probability that each nucleus is a true one, rightly outlined."""
        # Not by `@`: BLAS's threads would spin on, on the cores that the network needs.
        return (self.areas > 0) * sigmoid((self.confidence_features * calibration).sum(axis=1))


def _to_logit(fractions: Values) -> Values:
    fractions = fractions.clip(0.005, 0.995)
    return np.log(fractions / (1 - fractions))


@kernel
def _reassign_fragments(labels: Labels, pixels: Indices, min_areas: Values, visited: Mask) -> None:
    """Give each small detached piece to the nucleus beside it or, with none there, drop it."""
    height, width = labels.shape
    piece = np.empty((len(pixels), 2), np.int32)
    for i in range(len(pixels)):
        y, x = pixels[i, 0], pixels[i, 1]
        label = labels[y, x]
        if visited[y, x] or label == 0:
            continue
        piece[0, 0], piece[0, 1], visited[y, x] = y, x, True
        done, size, neighbour = 0, 1, 0
        while done < size:
            y, x = np.int64(piece[done, 0]), np.int64(piece[done, 1])
            done += 1
            for row, column in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
                if not (0 <= row < height and 0 <= column < width):
                    continue
                if labels[row, column] != label:
                    neighbour = neighbour or labels[row, column]
                elif not visited[row, column]:
                    piece[size, 0], piece[size, 1], visited[row, column] = row, column, True
                    size += 1
        if size < min_areas[label]:
            for j in range(size):
                labels[piece[j, 0], piece[j, 1]] = neighbour


@kernel
def _sum_outlines(labels: Labels, logits: Plane, pixels: Indices, sums: Values) -> None:
    """Count each outline's pixel sides on the frame, and on the background.

    A third column sums the fall of the logit across the latter.
    """
    height, width = labels.shape
    for i in range(len(pixels)):
        y, x = np.int64(pixels[i, 0]), np.int64(pixels[i, 1])
        label = labels[y, x]
        for row, column in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
            if not (0 <= row < height and 0 <= column < width):
                sums[label, 0] += 1
            elif labels[row, column] == 0:
                sums[label, 1] += 1
                sums[label, 2] += logits[y, x] - logits[row, column]
