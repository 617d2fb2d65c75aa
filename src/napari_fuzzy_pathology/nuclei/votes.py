"""Turn the votes of pixels for centres into nuclei, by fuzzy c-means with a noise cluster."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..compiled import inner_kernel, kernel
from ..models.nucleus_io import UNIT_DIAMETER, Maps, Output
from .arrays import Indices, Labels, Mask, Plane, Values

EDGE_LOGIT = -0.35
"""Pixels whose foreground logit is above this lie in a nucleus."""

# A vote passes on to the centre that the pixel under it votes for. This draws together the votes
# of a long nucleus, whose ends aim short.
_RELAYS = 2
_VOTE_BLUR = 1.2
# In radii of the nucleus: the least distance between centres, and that of the noise cluster.
_SEPARATION, _NOISE_DISTANCE = 0.8, 0.8
# The votes that a starting centre needs near it, as a fraction of the area that they predict.
_MIN_SUPPORT = 0.04
_ROUNDS = 2
_BUCKET, _MAX_NEIGHBOURS = 12, 32


class Votes(NamedTuple):
    """One row for each pixel of the foreground."""

    pixels: Indices
    """Its (y, x)."""
    centres: Plane
    """The (y, x) that it votes for."""
    relayed: Plane
    """How far the vote moved by being passed on."""
    foreground: Plane
    offset_confidence: Plane
    depth: Plane
    radius: Plane

    @classmethod
    def from_maps(cls, maps: Maps) -> Votes:
        pixels, centres, relayed, predictions = _cast(np.ascontiguousarray(maps))
        foreground, offset_confidence, depth = sigmoid(
            predictions[[Output.FOREGROUND, Output.OFFSET_CONFIDENCE, Output.DEPTH]]
        )
        radius = UNIT_DIAMETER / 2 * np.exp(predictions[Output.SIZE].clip(-2, 2.5))
        return cls(pixels, centres, relayed, foreground, offset_confidence, depth, radius)


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return 1 / (1 + np.exp(-logits.clip(-30, 30)))


def cluster_votes(votes: Votes, shape: tuple[int, ...]) -> tuple[Indices, Plane]:
    """Return each vote's cluster, from 1, and its membership of it; or 0, with no centre near.

    Peaks in the density of votes start the centres. The fuzziness m is 1.5. Davé's noise cluster
    (1991) takes the votes that point to no centre, so that they neither pull one nor count as sure.
    """
    weights = votes.foreground * (0.25 + votes.offset_confidence)
    tallies = np.zeros((2, *shape), np.float32)
    _accumulate_votes(votes.centres, weights, votes.radius, tallies)
    density = np.asarray(cv2.GaussianBlur(tallies[0], (0, 0), _VOTE_BLUR), np.float32)
    peaks = np.flatnonzero((density > 0.2) & (density == cv2.dilate(density, np.ones((3, 3)))))
    peaks = peaks[np.argsort(-density.ravel()[peaks], kind="stable")]
    centres = _select_centres(peaks, tallies, np.zeros(shape, bool))
    buckets = shape[0] // _BUCKET + 1, shape[1] // _BUCKET + 1
    counts, lists = np.zeros(buckets, np.int32), np.empty((*buckets, _MAX_NEIGHBOURS), np.int32)
    _list_neighbours(centres, counts, lists)
    clusters, memberships = np.zeros(len(weights), np.int32), np.zeros(len(weights), np.float32)
    for rounds_left in range(_ROUNDS, -1, -1):
        sums = np.zeros_like(centres)
        predictions = votes.pixels, votes.centres, weights
        _assign_votes(
            *predictions, centres, counts, lists, rounds_left > 0, sums, clusters, memberships
        )
        np.divide(sums[:, :2], sums[:, 2:], out=centres[:, :2], where=sums[:, 2:] > 0)
    return clusters, memberships


@inner_kernel
def _get_vote(maps: Maps, y: int, x: int) -> tuple[float, float]:
    down, right = maps[Output.OFFSET_Y.value, y, x], maps[Output.OFFSET_X.value, y, x]
    return (
        min(max(y + UNIT_DIAMETER * down, 0.0), maps.shape[1] - 1.0),
        min(max(x + UNIT_DIAMETER * right, 0.0), maps.shape[2] - 1.0),
    )


@kernel
def _cast(maps: Maps) -> tuple[Indices, Plane, Plane, Plane]:
    """Return the first three fields of `Votes`, and a row of values for each map."""
    logits, count = maps[Output.FOREGROUND.value], 0
    for y in range(maps.shape[1]):
        for x in range(maps.shape[2]):
            count += logits[y, x] > EDGE_LOGIT
    pixels, centres = np.empty((count, 2), np.int32), np.empty((count, 2), np.float32)
    relayed, predictions = np.empty(count, np.float32), np.empty((len(maps), count), np.float32)
    i = 0
    for y in range(maps.shape[1]):
        for x in range(maps.shape[2]):
            if not logits[y, x] > EDGE_LOGIT:
                continue
            first = last = _get_vote(maps, y, x)
            for _ in range(_RELAYS):
                row, column = int(last[0] + 0.5), int(last[1] + 0.5)
                if logits[row, column] > 0:
                    last = _get_vote(maps, row, column)
            pixels[i, 0], pixels[i, 1], centres[i, 0], centres[i, 1] = y, x, last[0], last[1]
            relayed[i] = np.sqrt((last[0] - first[0]) ** 2 + (last[1] - first[1]) ** 2)
            for channel in range(len(maps)):
                predictions[channel, i] = maps[channel, y, x]
            i += 1
    return pixels, centres, relayed, predictions


@kernel
def _accumulate_votes(centres: Plane, weights: Plane, radii: Plane, tallies: Maps) -> None:
    """Add to maps of the votes' weight, and of their weight times their radius."""
    for i in range(len(centres)):
        y, x = int(centres[i, 0] + 0.5), int(centres[i, 1] + 0.5)
        tallies[0, y, x] += weights[i]
        tallies[1, y, x] += weights[i] * radii[i]


@kernel
def _select_centres(peaks: Indices, tallies: Maps, claimed: Mask) -> Values:
    """Return (y, x, radius) for the peaks, strongest first, that are apart and well supported."""
    _, height, width = tallies.shape
    centres, count = np.empty((len(peaks), 3)), 0
    for peak in peaks:
        y, x = divmod(peak, width)
        if claimed[y, x]:
            continue
        support = summed_radius = 0.0
        for row in range(max(y - 2, 0), min(y + 3, height)):
            for column in range(max(x - 2, 0), min(x + 3, width)):
                support += tallies[0, row, column]
                summed_radius += tallies[1, row, column]
        radius = summed_radius / max(support, 1e-6)
        if support <= _MIN_SUPPORT * np.pi * radius * min(radius, UNIT_DIAMETER / 2):
            continue
        centres[count, 0], centres[count, 1], centres[count, 2] = y, x, radius
        count += 1
        near = int(_SEPARATION * radius)
        for row in range(max(y - near, 0), min(y + near + 1, height)):
            for column in range(max(x - near, 0), min(x + near + 1, width)):
                claimed[row, column] |= (row - y) ** 2 + (column - x) ** 2 < (
                    _SEPARATION * radius
                ) ** 2
    return centres[:count]


@kernel
def _list_neighbours(centres: Values, counts: Labels, lists: Labels) -> None:
    """List, for each square of `_BUCKET` pixels, the centres that a vote in it can belong to."""
    rows, columns = counts.shape
    for k in range(len(centres)):
        y, x, reach = centres[k, 0], centres[k, 1], 2 * centres[k, 2]
        for row in range(
            int(max(y - reach, 0) / _BUCKET), min(int((y + reach) / _BUCKET) + 1, rows)
        ):
            for column in range(
                int(max(x - reach, 0) / _BUCKET), min(int((x + reach) / _BUCKET) + 1, columns)
            ):
                if counts[row, column] < lists.shape[2]:
                    lists[row, column, counts[row, column]] = k
                    counts[row, column] += 1


@kernel
def _assign_votes(
    pixels: Indices,
    votes: Plane,
    weights: Plane,
    centres: Values,
    counts: Labels,
    lists: Labels,
    moving: bool,
    sums: Values,
    clusters: Indices,
    memberships: Plane,
) -> None:
    """Add to the ``sums`` that move the centres or, in the last round, fill the last two arrays.

    Each vote sees only the centres within a diameter of it, which keeps the work linear.
    """
    pulls = np.empty(_MAX_NEIGHBOURS)
    for i in range(len(votes)):
        if moving and (pixels[i, 0] | pixels[i, 1]) & 1:
            continue  # A quarter of the pixels place the centres as well as all do.
        y, x = votes[i, 0], votes[i, 1]
        row, column = int(y) // _BUCKET, int(x) // _BUCKET
        total, nearest, strongest = 0.0, -1, 0.0
        for slot in range(counts[row, column]):
            k = lists[row, column, slot]
            squared = (y - centres[k, 0]) ** 2 + (x - centres[k, 1]) ** 2 + 1e-3
            pulls[slot] = (squared < 4 * centres[k, 2] ** 2) / squared**2
            total += pulls[slot]
            if pulls[slot] > strongest:
                nearest, strongest = k, pulls[slot]
        if nearest < 0:
            continue
        total += (_NOISE_DISTANCE * centres[nearest, 2]) ** -4
        if not moving:
            clusters[i], memberships[i] = nearest + 1, strongest / total
            continue
        for slot in range(counts[row, column]):
            k, membership = lists[row, column, slot], pulls[slot] / total
            weight = weights[i] * membership * np.sqrt(membership)
            sums[k, 0] += weight * y
            sums[k, 1] += weight * x
            sums[k, 2] += weight
