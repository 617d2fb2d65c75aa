"""Synthetic smears and cultures, for cases that the labelled datasets lack.

These are fields of red cells, platelets, touching and overlapping nuclei, lobes, spindles, very
unequal sizes and empty background.
"""

import colorsys

import cv2
import numpy as np

from ..nuclei.arrays import Plane
from .augmentation.camera import compress_jpeg
from .augmentation.random_fields import Random, blur, sample_log_uniform, sample_noise
from .examples import ANY_TYPE, UNTYPED, Example

# Ranges of hue in degrees, saturation and value. A range is listed twice to double its frequency.
Palette = tuple[tuple[tuple[float, float], tuple[float, float], tuple[float, float]], ...]
_BACKGROUNDS: Palette = (
    *3 * [((0, 360), (0, 0.05), (0.88, 0.98))],
    *2 * [((0, 360), (0, 0.08), (0.55, 0.88))],
    *2 * [((35, 62), (0.12, 0.45), (0.82, 0.98))],
    ((290, 360), (0.05, 0.22), (0.8, 0.95)),
)
_RED_CELLS: Palette = (
    *3 * [((-14, 12), (0.45, 0.76), (0.7, 0.92))],
    ((-25, 20), (0.2, 0.45), (0.72, 0.92)),
    *2 * [((45, 185), (0.1, 0.5), (0.55, 0.85))],
)
_CYTOPLASMS: Palette = (((180, 360), (0.06, 0.3), (0.75, 0.92)),)
_BLUE_NUCLEI: Palette = (
    *3 * [((235, 300), (0.3, 0.68), (0.3, 0.56))],
    ((215, 280), (0.22, 0.45), (0.55, 0.8)),
    ((230, 290), (0.1, 0.22), (0.78, 0.89)),
)
_BROWN_NUCLEI: Palette = (((19, 36), (0.45, 0.7), (0.3, 0.68)),)

_SIZE = 256
_LAYOUTS = {
    "empty": 0.3,
    "scattered": 0.17,
    "pairs": 0.08,
    "sheets": 0.05,
    "balls": 0.1,
    "lobed": 0.26,
    "spindles": 0.04,
}

Shape = tuple[tuple[slice, slice], Plane]
"""A bounding box, and each pixel's distance from the centre, which is 1 on the outline."""


def synthesize_examples(count: int, seed: int) -> list[Example]:
    """Return ``count`` synthetic fields with their labels."""
    return [_synthesize_example(np.random.default_rng([seed, index])) for index in range(count)]


def _synthesize_example(rng: Random) -> Example:
    layout = rng.choice(list(_LAYOUTS), p=list(_LAYOUTS.values()))
    canvas = _Canvas(rng, is_fluorescent=layout not in ("lobed", "balls") and rng.random() < 0.25)
    if rng.random() < 0.4 and not canvas.is_fluorescent:
        canvas.add_blood()
    if layout == "empty":  # An image without nuclei may be searched at any scale.
        canvas.diameter = sample_log_uniform(rng, 5, 200) if rng.random() < 0.6 else canvas.diameter
    elif layout == "balls":
        canvas.add_balls()
    elif layout == "spindles":
        canvas.add_spindles()
    elif layout in ("pairs", "sheets"):
        canvas.add_clumps(are_pairs=layout == "pairs")
    else:
        canvas.add_scattered_cells(float(rng.choice([0.4, 1, 1])) if layout == "lobed" else 0)
    return canvas.to_example(ANY_TYPE if layout == "spindles" else UNTYPED)


def _sample_colour(palette: Palette, rng: Random) -> np.ndarray:
    hue, saturation, value = (rng.uniform(*limits) for limits in rng.choice(palette))
    return 255 * np.array(colorsys.hsv_to_rgb(hue / 360 % 1, saturation, value))


def _select_separated(centres: np.ndarray, diameters: np.ndarray, min_distance: float) -> list[int]:
    """Return the indices of discs whose centres are at least ``min_distance`` diameters apart."""
    indices = [0]
    for index in range(1, len(centres)):
        distances = np.hypot(*(centres[indices] - centres[index]).T)
        if (distances > min_distance * (diameters[indices] + diameters[index]) / 2).all():
            indices.append(index)
    return indices


class _Canvas:
    def __init__(self, rng: Random, *, is_fluorescent: bool) -> None:
        self.rng, self.is_fluorescent, self.diameter = rng, is_fluorescent, rng.uniform(16, 28)
        self.background = _sample_colour(_BACKGROUNDS, rng)
        self.colours = [_sample_colour(_BLUE_NUCLEI, rng)]
        if rng.random() < 0.2:
            palettes = _BROWN_NUCLEI, _BLUE_NUCLEI + 2 * _BROWN_NUCLEI
            self.colours = [_sample_colour(palette, rng) for palette in palettes]
        # Nuclei are darker than their cytoplasm and the background.
        max_level = 0.9 * self.background.mean()
        self.colours = [colour * min(max_level / colour.mean(), 1) for colour in self.colours]
        cytoplasm = _sample_colour(_CYTOPLASMS, rng)
        self.cytoplasm = cytoplasm + max(self.colours[0].mean() + 35 - cytoplasm.mean(), 0)
        if is_fluorescent:
            self.background = np.full(3, rng.uniform(0, 15))
            self.colours = [np.full(3, rng.uniform(90, 200))]
            self.cytoplasm = self.colours[0] * rng.uniform(0.1, 0.3)
        self.image = np.full((_SIZE, _SIZE, 3), self.background, np.float32)
        self.labels = np.zeros((_SIZE, _SIZE), np.int32)
        self.label_count = 0
        self.label_distances = np.ones((_SIZE, _SIZE), np.float32)
        self.irregularity = float(rng.choice([0, 0.4, 1]))
        self.hollow_fraction = rng.choice([0, 0, 0, 0, 0.5, 1])
        self.opacity = float(rng.choice([1, 1, 0.85]))
        self.texture = sample_noise(rng, self.labels.shape, rng.uniform(1.5, 5))
        self.chromatin = 1 + rng.choice([0, 0.08, 0.2]) * self.texture[..., None]

    def add_blood(self) -> None:
        """Add red cells, with or without a central pallor, and sometimes platelets."""
        rng, colour = self.rng, _sample_colour(_RED_CELLS, self.rng)
        diameter, pallor = self.diameter * rng.uniform(0.55, 1.1), rng.choice([0, 0, 0.3, 0.6])
        count = 1500 if rng.random() < 0.25 else int(sample_log_uniform(rng, 15, 2500))
        colours = rng.normal(colour * rng.uniform(0.9, 1.05, (count, 1)), rng.uniform(0, 6))
        axes = diameter * rng.lognormal(0, 0.06 * self.irregularity, (count, 2))
        for centre, size, fill in zip(
            rng.uniform(0, _SIZE, (count, 2)), axes, colours, strict=True
        ):
            cv2.ellipse(self.image, (tuple(centre), tuple(size), 0), fill.tolist(), -1)
            pale = fill + pallor * (self.background - fill)
            cv2.ellipse(self.image, (tuple(centre), tuple(0.4 * size), 0), pale.tolist(), -1)
        platelet = _sample_colour(_BLUE_NUCLEI, rng)
        for centre in rng.uniform(0, _SIZE, (rng.choice([0, 6, 20]), 2)):
            shape = self._sample_shape(centre, diameter * rng.uniform(0.18, 0.4), 3)
            self._paint(shape, platelet, 0.8, textured=True)

    def add_scattered_cells(self, lobed_fraction: float) -> None:
        """Add cells that are scattered or loosely grouped, of similar or very unequal sizes."""
        rng = self.rng
        count = int(sample_log_uniform(rng, 8 if lobed_fraction else 2, 250))
        diameters = self.diameter * rng.lognormal(0, rng.uniform(0.03, 0.2), count)
        if rng.random() < 0.3 and not lobed_fraction:
            diameters[: 1 + count // 30] *= sample_log_uniform(rng, 1.8, 8)
        centres = rng.uniform(0, _SIZE, (count, 2))
        if rng.random() < 0.5 and not lobed_fraction:
            group_centres = centres[rng.integers(rng.integers(1, min(count, 12) + 1), size=count)]
            centres = rng.normal(group_centres, self.diameter * rng.uniform(0.6, 2))
        # White cells lie side by side, each in its own cytoplasm.
        distance = rng.uniform(1.7, 2.8) if lobed_fraction else rng.choice([0.7, 0.85, 1.0, 1.6])
        indices = _select_separated(centres, diameters, float(distance))
        is_lobed = rng.random(count) < lobed_fraction
        cell_ratio = rng.choice([0, rng.uniform(1.3, 3.2)])
        for index in indices:
            if ratio := rng.uniform(1.6, 2.2) if is_lobed[index] else cell_ratio:
                self._paint_cytoplasm(centres[index], ratio * diameters[index])
        for index in indices:
            add_nucleus = self._add_lobed_nucleus if is_lobed[index] else self._add_round_nucleus
            add_nucleus(centres[index], diameters[index])

    def add_clumps(self, *, are_pairs: bool) -> None:
        """Add groups of two to four, or sheets. Otherwise any group would pass for lobes."""
        rng = self.rng
        rows, columns = np.indices((9, 9)).reshape(2, -1) - 4
        lattice = columns + rows % 2 / 2 + 0.87j * rows
        pitch = self.diameter * (rng.uniform(0.68, 1) if are_pairs else rng.uniform(0.9, 1.25))
        spacing = int(self.diameter * (rng.uniform(3.1, 4) if are_pairs else 7))
        counts = [[2], [2], [1, 2, 3, 4]][rng.integers(3)]
        for position in np.ndindex(2 * (max(2, _SIZE // spacing),)):
            count = rng.choice(counts) if are_pairs else int(sample_log_uniform(rng, 6, 30))
            nearest = np.argsort(abs(lattice) * rng.uniform(1, 1.4, len(lattice)))[:count]
            offsets = pitch * lattice[nearest] * np.exp(1j * rng.uniform(0, 2 * np.pi))
            centres = np.column_stack([offsets.imag, offsets.real])
            centres += spacing * (position + rng.uniform(0.4, 0.6, 2))
            centres += rng.normal(0, rng.uniform(0.01, 0.08) * pitch, (count, 2))
            if not are_pairs:
                extent = np.ptp(centres, axis=0).max() + self.diameter
                self._paint_cytoplasm(centres.mean(axis=0), extent * rng.uniform(1.1, 1.6))
            for centre in centres:
                self._add_round_nucleus(centre, self.diameter * rng.lognormal(0, 0.05))

    def add_balls(self) -> None:
        """Add three-dimensional clusters, whose nuclei overlap and add up in optical density."""
        rng, diameter = self.rng, self.diameter * self.rng.uniform(0.65, 1)
        nuclear, cytoplasm, defocused = np.zeros((3, _SIZE, _SIZE), np.float32)
        self.irregularity = max(self.irregularity, 0.4)
        ball_centres = rng.uniform(0.2, 0.8, (3, 2)) * _SIZE
        ball_diameters = diameter * np.exp(rng.uniform(np.log(3), np.log(11), 3))
        for ball in _select_separated(ball_centres, ball_diameters, 1.1):
            ball_centre, ball_diameter = ball_centres[ball], ball_diameters[ball]
            box, distance = self._sample_shape(ball_centre, ball_diameter + diameter)
            self.image[box][distance < 0.95] = self.background
            cytoplasm[box] += np.sqrt(np.maximum(1 - distance**2, 0)) ** rng.uniform(0.3, 1)
            count = int((ball_diameter / diameter) ** 2 * rng.uniform(2, 9))
            offsets = np.sqrt(rng.random(count)) * np.exp(2j * np.pi * rng.random(count))
            centres = (
                ball_centre + np.column_stack([offsets.imag, offsets.real]) * ball_diameter / 2
            )
            diameters = diameter * rng.lognormal(0, rng.uniform(0.04, 0.16), count)
            for index in _select_separated(centres, diameters, rng.uniform(0.62, 0.92)):
                box, distance = shape = self._sample_shape(centres[index], diameters[index])
                envelope = rng.uniform(0, 0.5) * distance**6
                nuclear[box] += (distance < 1) * (1 + envelope) * rng.uniform(0.7, 1.2)
                self._add_label([shape])
            for centre in centres[: count // 8]:
                box, distance = self._sample_shape(centre, diameter)
                defocused[box] += distance < 1
        nuclear = nuclear ** rng.uniform(0.3, 1) * (1 + rng.uniform(0, 0.25) * self.texture)
        nuclear += rng.uniform(0, 0.5) * blur(defocused, 0.25 * diameter)
        density = nuclear[..., None] * -np.log(self.colours[0] / 255) * rng.uniform(0.5, 1)
        tint = -np.log(_sample_colour(_CYTOPLASMS + _BLUE_NUCLEI[-2:], rng) / 255)
        self.image *= np.exp(-density - cytoplasm[..., None] * tint * rng.uniform(0.5, 2))

    def add_spindles(self) -> None:
        """Add elongated nuclei in a common direction, among round ones."""
        rng, direction = self.rng, self.rng.uniform(0, np.pi)
        round_fraction, max_aspect = rng.choice([0, 0.3, 0.7]), rng.uniform(4, 10)
        self.diameter *= 0.8
        for centre in rng.uniform(0, _SIZE, (int(sample_log_uniform(rng, 15, 120)), 2)):
            aspect = 1 if rng.random() < round_fraction else rng.uniform(2.5, max_aspect)
            diameter, angle = self.diameter * rng.lognormal(0, 0.15), rng.normal(direction, 0.25)
            box, distance = shape = self._sample_shape(centre, diameter, 1, aspect, angle)
            if not self.labels[box][distance < 1.25].any():
                self._paint_nucleus([shape], self.opacity)

    def to_example(self, types: int) -> Example:
        rng = self.rng
        image = blur(self.image, rng.uniform(0.4, 1.4))
        y, x = np.indices(self.labels.shape) / (_SIZE / 2) - 1
        image *= 1 - rng.choice([0, 0.1, 0.3, 0.55]) * (y**2 + x**2)[..., None] / 2
        noise = rng.choice([0, 2, 4, 8, 16]) * rng.standard_normal(image.shape, np.float32)
        pixels = np.clip(image + noise, 0, 255).astype(np.uint8)
        probability, qualities = (0.35, (50, 90)) if self.label_count else (0.6, (6, 70))
        if rng.random() < probability:
            pixels = compress_jpeg(pixels, int(sample_log_uniform(rng, *qualities)))
        if self.is_fluorescent:
            return Example(pixels, self.labels, "fluorescence", types, self.diameter)
        # Without texture, only its hue distinguishes a red cell from a nucleus.
        return Example(pixels, self.labels, "immunostain", types, self.diameter)

    def _add_round_nucleus(self, centre: np.ndarray, diameter: float) -> None:
        rng, surroundings = self.rng, self.image[*centre.astype(int) % _SIZE].copy()
        self._paint_nucleus([self._sample_shape(centre, diameter)], self.opacity)
        if rng.random() < self.hollow_fraction:
            hollow = self._sample_shape(centre, diameter * rng.uniform(0.4, 0.72), 0.2)
            self._paint(hollow, surroundings, rng.uniform(0.4, 0.7 if self.is_fluorescent else 1))

    def _add_lobed_nucleus(self, centre: np.ndarray, diameter: float) -> None:
        """Add lobes along an arc: round and touching, or elongated with thin gaps."""
        rng, count = self.rng, self.rng.integers(2, 6)
        lobe_diameter = diameter / np.sqrt(count)
        aspect = rng.uniform(1, 2.2) if count < 4 and rng.random() < 0.5 else 1
        angles = rng.uniform(0, 2 * np.pi) + rng.uniform(1.0, 1.35) * aspect**0.7 * np.arange(count)
        centres = centre + 0.8 * lobe_diameter * np.column_stack([np.sin(angles), np.cos(angles)])
        lobes = [
            self._sample_shape(lobe_centre, lobe_diameter, 0.5, aspect, np.pi / 2 - angle)
            for lobe_centre, angle in zip(centres, angles, strict=True)
        ]
        self._paint_nucleus(lobes, 1)

    def _paint_cytoplasm(self, centre: np.ndarray, diameter: float) -> None:
        colour = self.cytoplasm * self.rng.uniform(0.97, 1.03)
        self._paint(self._sample_shape(centre, diameter), colour)

    def _paint_nucleus(self, shapes: list[Shape], opacity: float) -> None:
        colour = self.colours[self.rng.integers(len(self.colours))] * self.rng.uniform(0.85, 1.12)
        for shape in shapes:
            self._paint(shape, colour, opacity, textured=True)
        self._add_label(shapes)

    def _add_label(self, shapes: list[Shape]) -> None:
        """Label one nucleus. Where two overlap, a pixel belongs to the nearer."""
        self.label_count += 1
        for box, distance in shapes:
            self.labels[box][distance < self.label_distances[box]] = self.label_count
            np.minimum(self.label_distances[box], distance, out=self.label_distances[box])

    def _sample_shape(
        self,
        centre: np.ndarray,
        diameter: float,
        irregularity: float = 1,
        aspect: float = 1,
        angle: float | None = None,
    ) -> Shape:
        """Return an ellipse with the area of a disc of ``diameter``, with a perturbed outline."""
        rng, irregularity = self.rng, irregularity * self.irregularity
        stretch = np.sqrt(aspect) * (1 + irregularity * abs(rng.normal(0, 0.2)))
        radius = 0.7 * diameter * stretch + 1
        limits = np.clip([centre - radius, centre + radius], 0, _SIZE).astype(int)
        rows, columns = slice(*limits[:, 0]), slice(*limits[:, 1])
        y, x = np.ogrid[rows, columns]
        rotation = np.exp(1j * (rng.uniform(0, 2 * np.pi) if angle is None else angle))
        offsets = (x - centre[1] + 1j * (y - centre[0])) * rotation
        outline = 1 + irregularity * rng.normal(0, 0.04) * np.cos(3 * np.angle(offsets))
        distance = np.hypot(offsets.real / stretch, offsets.imag * stretch)
        return (rows, columns), (distance / (outline * diameter / 2)).astype(np.float32)

    def _paint(
        self, shape: Shape, colour: np.ndarray, opacity: float = 1, *, textured: bool = False
    ) -> None:
        box, mask = shape[0], shape[1] < 1
        if textured:
            colour = 255 * (np.clip(colour, 1, 255) / 255) ** self.chromatin[box][mask]
        self.image[box][mask] += opacity * (colour - self.image[box][mask])
