"""The area that an image's densities refer to."""

import math

from ..image.image import Image
from ..image.region import Region
from ..image.tissue import find_tissue
from .magnification import USUAL_PIXEL_SIZE, believable
from .specimen import look_at_specimen


def tissue_area(image: Image) -> float:
    """Return the area of the tissue mask, in µm² or else in pixels.

    A field of a smear counts whole. The mask would fill the glass between its cells in one field,
    and leave it out in the next.
    """
    masks = [find_tissue(plane) for plane in image.planes]
    if image.is_small and not all(each.mask.all() for each in masks) and _is_smear(image):
        return float(len(masks) * math.prod(image.shape + (image.pixel_size or ())))
    return sum(each.area for each in masks)


def _is_smear(image: Image) -> bool:
    size = believable(image.pixel_size) or (USUAL_PIXEL_SIZE, USUAL_PIXEL_SIZE)
    return look_at_specimen(image, Region.of(None, image.shape), size, "cpu") == "smear"
