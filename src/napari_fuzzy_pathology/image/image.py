"""One form for any image, from a small field in memory to a stack of slides on disk."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, SupportsIndex, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..defaults import Modality
from ..errors import InputError
from ..palette import channel_hues
from . import channels as kinds
from .axes import channels_last, glimpse, guess_axes
from .blocks import BLOCK_SIDE
from .channels import COLOURS
from .exposure import Exposure
from .raster import Array, moved_last, picked, scales_of
from .rgb import RGB, composite, to_rgb
from .stack import Stack
from .units import PixelSize, checked_pixel_size
from .window import Window

ImageLike = Any
"""An `Image`, an array (numpy's, dask's, zarr's), or a list of arrays from large to small."""

FIELD_PIXELS = 4096 * 4096
"""Results of planes up to this size are held in memory."""

FIELDS_HELD = 4
"""The planes of a stack share the memory of this many fields."""


@dataclass(frozen=True, eq=False)
class Image:
    """A picture or a stack, with its own values, at one or more resolutions, read on demand.

    Attributes
    ----------
    levels : list of arrays
        From full resolution down.
    pixel_size : (y, x) or None
        In micrometres, if known.
    origin : (y, x)
        Where the scanned area begins. QuPath counts its coordinates from there.
    damaged : set of Window
        Tiles of the file that could not be decoded so far, and were read as glass.
    axes : str
        A letter for each axis of a level: Y, X, C for channels, Z, T, or Q for unnamed planes.
    channels : tuple of str
        Their names. A colour picture has red, green and blue; alpha is not counted.
    z_step : float or None
        The micrometres between depths, if known.
    stated_modality : "brightfield", "fluorescence" or None
        What the file or the user says. See `modality`.
    scenes : tuple of str
        The names of all scenes in its file, for ``read_image(scene=)``.
    """

    levels: Sequence[Array]
    pixel_size: PixelSize | None = None
    origin: tuple[int, int] = (0, 0)
    damaged: set[Window] = field(default_factory=set)
    _: KW_ONLY
    axes: str = ""
    channels: tuple[str, ...] = ()
    z_step: float | None = None
    stated_modality: Modality | None = None
    scenes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        shape, dtype = tuple(self.levels[0].shape), np.dtype(self.levels[0].dtype)
        if 0 in shape:
            raise InputError(f"The image is empty: its shape is {shape}.")
        if dtype.kind not in "buif":
            raise InputError(f"An image must hold real numbers, but this one holds {dtype}.")
        if self.stated_modality not in (None, *get_args(Modality)):
            raise InputError(
                f"The modality must be 'brightfield' or 'fluorescence', not {self.stated_modality}."
            )
        axes = self.axes or guess_axes(shape)
        known = axes.replace("Q", "")
        sound = len(set(known)) == len(known) and {*"YX"} <= {*known} <= {*"TZCYX"}
        if len(axes) != len(shape) or not sound:
            raise InputError(
                f"The axes '{axes}' do not fit an array of shape {shape}: give a letter for each, "
                "out of T, Z, C, Y and X."
            )
        object.__setattr__(self, "axes", axes)
        object.__setattr__(self, "channels", self._checked_channels())

    def __deepcopy__(self, memo: object) -> Image:
        return self  # As for `Raster`.

    @classmethod
    def of(
        cls,
        image: ImageLike,
        pixel_size: float | PixelSize | None = None,
        *,
        axes: str | None = None,
        channels: Sequence[str] | None = None,
        modality: Modality | None = None,
    ) -> Image:
        """Wrap an image without reading it. Whatever is given overrides the image's own.

        Parameters
        ----------
        image : array, list of arrays from large to small, or Image
        pixel_size : float or (y, x), optional
            In micrometres.
        axes : str, optional
            Such as "ZCYX". By default they are guessed from the shape.
        channels : list of str, optional
            A name for each channel.
        modality : "brightfield" or "fluorescence", optional
        """
        if channels and not axes:
            image = cls.with_channel_axis(image)
        told: dict[str, Any] = {
            "pixel_size": checked_pixel_size(pixel_size),
            "axes": axes and axes.upper(),
            "channels": tuple(channels or ()),
            "stated_modality": modality,
        }
        told = {key: v for key, v in told.items() if v and v != getattr(image, key, None)}
        if not isinstance(image, Image):
            image = cls(_levels_of(image), **told)
        elif told:
            image = replace(image, **{"channels": ()} | told if "axes" in told else told)
        return image.with_colours_joined() if told.keys() - {"pixel_size"} else image

    @classmethod
    def with_channel_axis(cls, image: ImageLike) -> Image:
        """Wrap an image that is known to have channels, on an axis that may have no name."""
        if not isinstance(image, Image):
            levels = _levels_of(image)
            return cls(levels, axes=guess_axes(tuple(levels[0].shape), has_channels=True))
        if "C" in image.axes or "Q" not in image.axes:
            return image
        return replace(image, axes="C".join(image.axes.rsplit("Q", 1)), channels=())

    def with_colours_joined(self) -> Image:
        """Return one colour picture, if three channels or pages are its red, green and blue."""
        axis = self.axes.rfind("C" if "C" in self.axes else "Q")
        if axis < 0 or not (self.is_colour or self.levels[0].shape[axis] == 3):
            return self
        named = [*range(self._length("C"))] if self.is_colour else kinds.colour_order(self.channels)
        if not named and (self._said_to_glow or len(self.channels) == 2):
            return self
        joined = replace(
            self,
            levels=[moved_last(level, axis, named or range(3)) for level in self.levels],
            axes=self.axes[:axis] + self.axes[axis + 1 :] + "C",
            channels=self.channels if self.is_colour else COLOURS,
        )
        if named:
            return joined
        small = joined._glimpse
        grey = "C" in self.axes and not np.ptp(small, axis=2).any()
        coloured = joined.modality == "brightfield" and kinds.differ_like_colours(small)
        return joined if grey or coloured else self

    @property
    def shape(self) -> tuple[int, int]:
        """The height and width at full resolution."""
        return self.level_shape(0)

    def level_shape(self, level: int) -> tuple[int, int]:
        return self._length("Y", level), self._length("X", level)

    @property
    def whole(self) -> Window:
        return Window.of(self.shape)

    @property
    def stack(self) -> Stack:
        axes = [(a, n) for a, n in zip(self.axes, self.levels[0].shape, strict=True) if a in "TZQ"]
        return Stack("".join(a for a, _ in axes), tuple(n for _, n in axes), self.z_step)

    @cached_property
    def _planes(self) -> list[Image]:
        return [*map(self.plane, range(self.stack.size))]

    @property
    def planes(self) -> list[Image]:
        """Each depth and time as an image of its own. A single picture is its only plane."""
        return self._planes if self.stack.axes else [self]

    @property
    def is_small(self) -> bool:
        """Whether every kind of result fits in memory."""
        area = self.whole.area
        return area <= FIELD_PIXELS and area * self.stack.size <= FIELDS_HELD * FIELD_PIXELS

    @property
    def in_memory(self) -> bool:
        """Whether labels can be plain arrays: the image is small, or was given as one."""
        return self.is_small or type(self.levels[0]) is np.ndarray

    @property
    def is_colour(self) -> bool:
        return self.channels[:3] == COLOURS

    @property
    def is_picture(self) -> bool:
        """Whether it is grey or in colour, and not several stains."""
        return self.is_colour or len(self.channels) == 1

    @cached_property
    def modality(self) -> Modality:
        """Either "brightfield" or "fluorescence": as stated, or else as it looks."""
        if self.stated_modality:
            return self.stated_modality
        if self._said_to_glow or not self.is_picture:
            return "fluorescence"
        lit = not self.telling_plane.exposure.black and kinds.looks_like_brightfield(self._glimpse)
        return "brightfield" if lit else "fluorescence"

    @cached_property
    def merged_stains(self) -> list[str]:
        """In fluorescence that was saved in colour, the colours that are different stains."""
        glows = self.is_colour and self.modality == "fluorescence"
        return kinds.merged_stains(self._glimpse) if glows else []

    def channel(self, wanted: str | int) -> Image:
        """Return one channel, by its name or its number from 0, as a grey image."""
        number = kinds.index_of(wanted, self.channels, "channel")
        return self._channels_apart[number] if len(self.channels) > 1 else self

    def values(self, window: Window | None = None, level: int = 0) -> NDArray[Any]:
        """Return a part of a plane as ``(H, W, channels)``, as it is stored. Any alpha is last."""
        if self.stack.axes:
            raise InputError(f"This is a stack of {self.stack.size} planes: choose one of them.")
        parts = dict(zip("YX", (window or Window.of(self.level_shape(level))).slices, strict=True))
        key = tuple(parts.get(axis, slice(None)) for axis in self.axes)
        return channels_last(checked_values(self.levels[level][key]), self.axes)

    def read(self, window: Window | None = None, level: int = 0) -> RGB:
        """Return a part of a plane as 8-bit RGB. It is for detecting and showing, not measuring."""
        return self.rendered(self.values(window, level))

    def rendered(self, values: NDArray[Any]) -> RGB:
        """Turn `values` into what `read` gives. Several stains are shown each in its own hue."""
        if self.is_picture:
            shown = values[..., :3] if len(self.channels) > 3 else values
            return to_rgb(shown, self.exposure.span, self.exposure.black)
        greys = [each.rendered(values[..., [k]]) for k, each in enumerate(self._channels_apart)]
        return composite(greys, channel_hues(len(greys), kinds.nuclear_by_name(self.channels)))

    @cached_property
    def exposure(self) -> Exposure:
        """One range for every piece of a plane, so that no seams appear between them."""
        if self.levels[0].dtype == np.uint8:
            return Exposure(0, 255)
        areas = [math.prod(self.level_shape(level)) for level in range(len(self.levels))]
        level = min(sum(area > FIELD_PIXELS for area in areas), len(areas) - 1)
        windows = Window.of(self.level_shape(level)).blocks(BLOCK_SIDE)
        glows = self.stated_modality == "fluorescence" or not (
            self.stated_modality or self.is_colour
        )
        shown = min(len(self.channels), 3)
        return Exposure.of((self.values(w, level)[..., :shown] for w in windows), may_glow=glows)

    def _length(self, axis: str, level: int = 0) -> int:
        return self.levels[level].shape[self.axes.index(axis)] if axis in self.axes else 1

    def _checked_channels(self) -> tuple[str, ...]:
        count = self._length("C")
        if not self.channels:
            last = count in (2, 4) and self.axes[-1] == "C"
            count -= last and kinds.is_opacity(glimpse(self.levels[-1], self.axes)[..., -1])
            return COLOURS if count == 3 else kinds.named([None] * count)
        has_alpha = count in (2, 4) and self.channels in (COLOURS, self.channels[:1])
        if len(self.channels) != count and not (has_alpha and len(self.channels) == count - 1):
            raise InputError(f"The image has {count} channels, but {len(self.channels)} names.")
        return kinds.named(self.channels)

    @property
    def _said_to_glow(self) -> bool:
        dyed = kinds.nuclear_by_name(self.channels) is not None
        return self.stated_modality == "fluorescence" if self.stated_modality else dyed

    def picked(self, indices: dict[int, int], **changes: Any) -> Image:
        """Return the image with one index chosen on some axes, which are given by their places."""
        axes = "".join(axis for place, axis in enumerate(self.axes) if place not in indices)
        levels = [picked(level, indices) for level in self.levels]
        return replace(self, levels=levels, axes=axes, **changes)

    def plane(self, number: int) -> Image:
        """Return one of the `planes`, without making the others."""
        return (
            self._plane(np.unravel_index(number, self.stack.shape), self.modality)
            if self.stack.axes
            else self
        )

    @property
    def telling_plane(self) -> Image:
        """The middle plane, or the first or the last if that shows more."""
        return self._telling_of_stack if self.stack.axes else self

    @cached_property
    def _telling_of_stack(self) -> Image:
        shape = np.array(self.stack.shape)
        planes = [
            self._plane([*at], self.stated_modality) for at in (shape // 2, 0 * shape, shape - 1)
        ]
        return max(planes, key=lambda plane: glimpse(plane.levels[-1], plane.axes).std())

    def _plane(self, index: Sequence[SupportsIndex], modality: Modality | None) -> Image:
        places = [place for place, axis in enumerate(self.axes) if axis not in "CYX"]
        return self.picked(
            dict(zip(places, map(int, index), strict=True)), stated_modality=modality
        )

    @cached_property
    def _glimpse(self) -> RGB:
        plane = self.telling_plane
        return plane.rendered(glimpse(plane.levels[-1], plane.axes))

    @cached_property
    def _channels_apart(self) -> list[Image]:
        place = self.axes.index("C")
        return [
            self.picked({place: number}, channels=(name,), stated_modality=self.modality)
            for number, name in enumerate(self.channels)
        ]


def checked_values(stored: ArrayLike) -> NDArray[Any]:
    """Return pixels in this machine's byte order, unless some are not numbers."""
    values = np.asarray(stored)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise InputError(
            "The image has NaN or infinite pixels: replace them, for example with np.nan_to_num."
        )
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _levels_of(image: ImageLike) -> Sequence[Array]:
    """Return an array, or multiscale data, as a list of unread arrays from large to small."""
    if isinstance(image, Sequence) and len(image) and getattr(image[0], "ndim", 0) >= 2:
        sizes = [math.prod(level.shape) for level in image]
        if all(larger > smaller for larger, smaller in pairwise(sizes)):
            return list(image)
    return scales_of(image if hasattr(image, "shape") else np.asarray(image))
