"""Tell how large a picture's pixels are, for a backbone that must see tissue at one scale."""

import math

from ..image.image import Image
from ..image.region import Region
from ..image.units import PixelSize
from ..progress import Progress

USUAL_PIXEL_SIZE = 0.5
COARSEST = 2.5
"""In micrometres a pixel. Beyond it, a picture is an overview, in which no cells can be seen."""

_BELIEVABLE = 0.03, 32
# The median over the training sets' fields. Nine in ten lie within a factor of 1.5.
NUCLEUS_MICROMETRES = 6.3
_ESTIMATES = 0.12, 1.5
_PATCHES = 8


def believable(pixel_size: PixelSize | None) -> PixelSize | None:
    """Return a stated pixel size, unless no microscope has it."""
    low, high = _BELIEVABLE
    return pixel_size if pixel_size and low <= min(pixel_size) <= max(pixel_size) <= high else None


def estimate_pixel_size(image: Image, area: Region, device: str, progress: Progress) -> float:
    """Return the micrometres a pixel at which the typical nucleus has its usual width."""
    from ..models.nucleus_network import load_shipped_network
    from ..nuclei.scale import estimate_diameter, read_patches
    from ..nuclei.stains import with_channel

    progress("Judging the scale from the nuclei", 0)
    opened, channel = with_channel(image, None)
    stain = opened if channel is None else opened.channel(channel)
    patches = read_patches(stain.telling_plane, area, count=_PATCHES)
    usual = NUCLEUS_MICROMETRES / USUAL_PIXEL_SIZE
    size = NUCLEUS_MICROMETRES / estimate_diameter(patches, load_shipped_network(), device, usual)
    return round(min(max(size, _ESTIMATES[0]), _ESTIMATES[1]), 3)


def working_size(pixel_size: PixelSize) -> PixelSize:
    """Return the pixel size to resample by. Enlarging an overview further would show no more."""
    excess = max(1, math.sqrt(math.prod(pixel_size)) / COARSEST)
    return pixel_size[0] / excess, pixel_size[1] / excess
