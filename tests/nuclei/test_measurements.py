import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import regionprops_table

from napari_fuzzy_pathology.errors import InputError
from napari_fuzzy_pathology.nuclei.measurements import measure_nuclei

SKIMAGE_NAMES = {
    "label": "label",
    "y": "centroid-0",
    "x": "centroid-1",
    "area_px2": "area",
    "perimeter_px": "perimeter",
    "major_axis_px": "axis_major_length",
    "minor_axis_px": "axis_minor_length",
    "eccentricity": "eccentricity",
    "solidity": "solidity",
}
GREY = np.full((60, 80), 128, np.uint8)


def build_box(label=1, dtype=np.int32):
    labels = np.zeros(GREY.shape, dtype)
    labels[10:20, 30:60] = label
    return labels


@pytest.mark.parametrize("smoothing", [0.5, 2, 4])
def test_shapes_agree_with_scikit_image(smoothing):
    noise = np.random.default_rng(0).normal(size=GREY.shape)
    labels = 3 * ndimage.label(ndimage.gaussian_filter(noise, smoothing) > 0.02)[0]
    labels[:, 40] = 0  # Cuts some labels in two.
    table = measure_nuclei(labels, GREY)
    expected = regionprops_table(
        labels, properties={n.split("-")[0] for n in SKIMAGE_NAMES.values()}
    )
    for column, reference in SKIMAGE_NAMES.items():
        np.testing.assert_allclose(table[column], expected[reference], atol=1e-5, err_msg=column)
    assert table["circularity"].between(0, 1).all()


def test_stain_membership_and_edge():
    labels, image = build_box(), GREY.copy()
    labels[55:, :5] = 2
    image[10:15], image[15:20] = 255, 51
    table = measure_nuclei(labels, image, membership=labels / 4)
    assert table["stain_mean_od"][0] == pytest.approx(np.log10(5) / 2)
    assert table["stain_std_od"].tolist() == pytest.approx([np.log10(5) / 2, 0], abs=1e-6)
    assert table["mean_brightness"].tolist() == pytest.approx([153, 128])
    assert table["mean_membership"].tolist() == [0.25, 0.5]
    assert table["touches_edge"].tolist() == [False, True]


@pytest.mark.parametrize(("pixel_size", "height", "width"), [(0.5, 5, 15), ((2, 0.25), 20, 7.5)])
def test_a_pixel_size_gives_micrometres(pixel_size, height, width):
    row = measure_nuclei(build_box(), GREY, pixel_size=pixel_size).iloc[0]
    assert (row["y"], row["x"]) == (14.5, 44.5)
    assert row["area_um2"] == height * width
    assert row["perimeter_um"] == pytest.approx(2 * (height + width), rel=0.06)
    assert row["major_axis_um"] == pytest.approx(max(height, width) * 2 / np.sqrt(3), rel=0.01)
    assert not any("px" in name for name in row.index)


def test_no_nuclei_give_the_same_columns():
    empty, full = measure_nuclei(build_box(0), GREY), measure_nuclei(build_box(), GREY)
    assert empty.empty
    assert empty.dtypes.equals(full.dtypes)


def test_64_bit_ids_are_retained():
    assert measure_nuclei(build_box(2**40, np.uint64), GREY)["label"].tolist() == [2**40]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (build_box()[1:], {}, "shape"),
        (build_box(-1), {}, "whole numbers"),
        (build_box(1.5, float), {}, "whole numbers"),
        (build_box(), {"pixel_size": 0}, "pixel size"),
        (build_box(), {"membership": np.zeros(3)}, "shape"),
    ],
)
def test_invalid_input_names_its_cause(labels, options, message):
    with pytest.raises(InputError, match=message):
        measure_nuclei(labels, GREY, **options)
