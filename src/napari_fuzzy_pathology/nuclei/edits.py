"""What a brush, a split, a merge or a second search does to found nuclei."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..image.footprints import disc
from ..image.image import Image
from ..image.region import Region
from ..image.window import Window
from .arrays import Labels, Mask
from .corrections import measure_runs
from .measurements import create_empty_rows
from .result import Nuclei, planes_of
from .runs import bounds, runs_in
from .store import NucleusStore, Part

# In diameters. Pieces nearer than this may be the lobes of one nucleus.
_WIDEST_GAP = 0.3
_SAME_PLACE = 0.25
_CRUMB = 0.05  # Of a nucleus's area. An eraser leaves such pieces by mistake.


class Edit(NamedTuple):
    """Which rows of a table go, and the nuclei that come instead, each part with its plane."""

    gone: Mask
    added: list[tuple[int, Part]]


def painting(nuclei: Nuclei, image: Image, plane: int, window: Window, labels: ArrayLike) -> Edit:
    """Return the edit that gives a window these labels.

    A nucleus that is cut apart becomes several. A brush keeps its number from one nucleus to the
    next, so a piece that is painted far from the rest of its number gets a new one.
    """
    table, given, old = nuclei.table, np.asarray(labels), nuclei.labels_in(plane, window)
    touched = np.setdiff1d([old[old != given], given[old != given]], [0])
    gone = (planes_of(table) == plane) & np.isin(table["label"], touched[np.isin(touched, old)])
    wide = window.grown(2 * nuclei.reach(gone)) & image.whole
    before = nuclei.labels_in(plane, wide)
    after = before.astype(np.int32)
    after[window.within(wide)] = given
    free = itertools.count(max(table["label"].to_numpy().max(initial=0), given.max()) + 1)
    elsewhere = set(table["label"][table["label"].isin(touched)]) - set(table["label"][gone])
    runs, drawn = runs_in(after, Window.of(wide.shape), touched), np.zeros_like(after)
    for number in np.unique(runs[:, 3]):
        near = bounds(runs[runs[:, 3] == number]).slices
        own = after[near] == number
        was = before[near] == number
        if number in elsewhere:
            own, was = own & ~was, np.zeros_like(was)
        for rank, piece in enumerate(_pieces(own, was, nuclei.model.diameter)):
            drawn[near][piece] = next(free) if rank or number in elsewhere else number
    runs = runs_in(drawn, wide, np.unique(drawn[drawn > 0]))
    if not len(runs):
        return Edit(gone, [])
    rows = measure_runs(nuclei, image, plane, runs).assign(reviewed=True)
    return Edit(gone, [(plane, Part(rows, runs))])


def splitting(nuclei: Nuclei, image: Image, row: int) -> Edit:
    """Cut a nucleus across its length, where it is narrowest near the middle."""
    plane, window, labels, number = _surroundings(nuclei, image, row)
    pixels = np.argwhere(labels == number)
    centred = pixels - pixels.mean(axis=0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    if np.ptp(along) < 3:
        raise InputError("This nucleus is too small to split: delete it or keep it.")
    cuts = np.quantile(along, np.linspace(0.2, 0.8, 25))
    widths = np.exp(-np.square(along - cuts[:, None]) / 2).sum(axis=1)
    cut = cuts[np.argmin(widths * (1 + 0.5 * np.abs(cuts) / along.max()))]
    labels[*pixels[along > cut].T] = nuclei.table["label"].max() + 1
    return painting(nuclei, image, plane, window, labels)


def merging(nuclei: Nuclei, image: Image, row: int) -> Edit:
    """Join a nucleus with the neighbour that lies along most of its outline."""
    plane, window, labels, number = _surroundings(nuclei, image, row)
    gap = disc(max(_WIDEST_GAP * nuclei.model.diameter, 1.5))
    beside = labels[cv2.dilate((labels == number).view(np.uint8), gap) > 0]
    numbers, counts = np.unique(beside[(beside != 0) & (beside != number)], return_counts=True)
    if not len(numbers):
        raise InputError("No other nucleus lies beside this one: join them with the brush.")
    other = numbers[counts.argmax()]
    window = window.grown(2 * nuclei.reach(nuclei.table["label"] == other)) & image.whole
    labels = nuclei.labels_in(plane, window).copy()
    both = np.isin(labels, [number, other])
    closed = cv2.morphologyEx(both.view(np.uint8), cv2.MORPH_CLOSE, gap) > 0
    labels[both | (closed & (labels == 0))] = number
    return painting(nuclei, image, plane, window, labels)


def searching_again(nuclei: Nuclei, found: Nuclei, area: Region, plane: int | None = None) -> Edit:
    """Put what was ``found`` in an area in place of the nuclei there: of one plane, or of all."""
    from scipy.spatial import KDTree

    def places(table: Any, planes: Any) -> Any:
        return np.column_stack([table[["y", "x"]], 1e9 * np.broadcast_to(planes, len(table))])

    table, planes = nuclei.table, planes_of(nuclei.table)
    gone = area.contains(table[["y", "x"]]) & (plane is None or planes == plane)
    staying, highest = (
        KDTree(places(table, planes)[~gone]),
        table["label"].to_numpy().max(initial=0),
    )
    added = []
    for rows, runs in found.parts():
        own = planes_of(rows)[:1].sum() if plane is None else plane
        # Two searches may put one nucleus's centre on either side of the area's edge.
        rows = rows[staying.query(places(rows, own))[0] > _SAME_PLACE * found.model.diameter]
        moved = runs[np.isin(runs[:, 3], rows["label"])]
        moved[:, 3] += highest
        rows = nuclei.stack.placed(rows.assign(label=rows["label"] + highest), own)
        added += [(int(own), Part(rows, moved))] * bool(len(rows))
    return Edit(gone, added)


def no_nuclei(image: Image, like: Nuclei) -> Nuclei:
    """Return an empty result on a whole stack, to put one plane's nuclei into."""
    columns = create_empty_rows(image, like.channel)
    store = NucleusStore(image.shape, image.stack, columns)
    empty = replace(like, labels=store.labels(), rows=store, membership=None, stack=image.stack)
    if image.in_memory:
        return replace(empty, labels=np.asarray(empty.labels), rows=empty.table)
    return empty


def _surroundings(nuclei: Nuclei, image: Image, row: int) -> tuple[int, Window, Labels, int]:
    """Return a nucleus's plane, a window round it, a copy of the labels there, and its number."""
    table = nuclei.table
    plane, (y, x) = int(planes_of(table)[row]), (round(table[axis].iloc[row]) for axis in "yx")
    margin = nuclei.reach([row]) + math.ceil(nuclei.model.diameter)
    window = Window(y, x, y + 1, x + 1).grown(margin) & image.whole
    return plane, window, nuclei.labels_in(plane, window).copy(), int(table["label"].iloc[row])


def _pieces(own: Mask, was: Mask, diameter: float) -> Iterator[Mask]:
    """Yield each nucleus that one number's pixels make, the one most like the old one first."""

    def apart(mask: Any) -> Any:
        return cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]

    if apart(own & was).max() > apart(was).max():
        groups, least = apart(own), _CRUMB * int(was.sum())
    else:
        groups, least = apart(cv2.dilate(own.view(np.uint8), disc(_WIDEST_GAP * diameter / 2))), 0
    pieces = [own & (groups == number) for number in np.unique(groups[own])]
    pieces.sort(key=lambda piece: -np.count_nonzero(piece & was))
    return (each for rank, each in enumerate(pieces) if not rank or each.sum() >= least)
