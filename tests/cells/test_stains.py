import numpy as np
import pytest
from scipy import ndimage
from skimage import color

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.cells import blocks


def test_deconvolution_is_scikit_images(tissue):
    nuclei = fp.find_nuclei(tissue)
    # Its unit is six decades, and its vectors are not quite of unit length.
    expected = 6 * color.rgb2hed(tissue) * np.linalg.norm(color.rgb_from_hed, axis=1)
    for number, stain in enumerate(("haematoxylin", "eosin", "dab")):
        means = ndimage.mean(expected[..., number], nuclei.labels, nuclei.table["label"])
        np.testing.assert_allclose(nuclei.table[f"{stain}_mean_od"], means, atol=1e-4)


def test_a_ring_stops_half_way_to_the_neighbour():
    labels, image = np.zeros((40, 40), np.int32), np.zeros((2, 40, 40), np.uint16)
    labels[10:30, 10:18], labels[10:30, 22:30] = 7, 2_000_000_000
    image[1, :, :20], image[1, :, 20:] = 1000, 3000
    image[1, labels > 0] = 50_000
    image = fp.Image.of(image, channels=["DAPI", "CD8"])
    table = fp.measure_stains(fp.Nuclei.from_labels(labels, image), image, ring=6).table
    assert table[["CD8_mean", "cytoplasm_CD8_mean"]].to_numpy().tolist() == [
        [50_000, 1000],
        [50_000, 3000],
    ]


def test_blocks_give_what_one_piece_gives(tissue, monkeypatch):
    nuclei = fp.find_nuclei(tissue)
    whole = fp.measure_stains(nuclei, tissue).table
    monkeypatch.setattr(blocks, "BLOCK_SIDE", 100)
    assert fp.measure_stains(nuclei, tissue).table.equals(whole)
    np.testing.assert_allclose(whole["dab_mean_od"], nuclei.table["dab_mean_od"])


@pytest.mark.parametrize(
    ("name", "second"), [("eosin", (0.2, 0.9, 0.39)), ("dab", (0.4, 0.6, 0.69))]
)
def test_estimated_vectors_are_those_that_made_the_picture(name, second, tmp_path):
    rng, blue = np.random.default_rng(0), (0.72, 0.62, 0.31)
    amounts = rng.uniform(0.1, 0.7, (200, 200, 2)) * (rng.random((200, 200, 2)) < 0.6)
    image = np.rint((235, 225, 240) * 10 ** -(amounts @ [blue, second])).astype(np.uint8)
    stains = fp.estimate_stains(fp.Image.of(image, modality="brightfield"))
    assert (stains.names, stains.white) == (["haematoxylin", name], (235, 225, 240))
    np.testing.assert_allclose(
        [stains.haematoxylin, getattr(stains, name)], [blue, second], atol=0.02
    )
    np.testing.assert_allclose(stains.amounts(image), amounts, atol=0.04)
    stains.save(tmp_path / "stains.json")
    assert fp.load_stains(tmp_path / "stains.json") == stains


@pytest.mark.parametrize(
    "given",
    [
        {"eosin": None, "dab": None},
        {"dab": (0.65, 0.7, 0.29)},
        {"eosin": (1, 2)},
        {"white": (0, 1, 1)},
    ],
)
def test_vectors_that_cannot_unmix_are_refused(given):
    with pytest.raises(fp.InputError):
        fp.StainVectors(**given)
