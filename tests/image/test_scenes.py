"""Files with several pictures, missing tiles, odd units and colour tables."""

import sys

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
import zarr

import napari_fuzzy_pathology as fp


def write_series(path, pictures):
    with tifffile.TiffWriter(path) as file:
        for name, picture in pictures:
            file.write(picture, photometric="rgb", metadata={"Name": name})
    return path


@pytest.mark.parametrize(
    "beside", ["macro", "Label Image", "a.vsi - overview", "a.scn [thumbnail]"]
)
def test_a_run_does_each_scene_and_no_side_picture(tmp_path, smear, tissue, beside):
    scenes = {"left": smear, "right": tissue[:200, :200]}
    path = write_series(tmp_path / "a.ome.tif", [(beside, tissue), *scenes.items()])
    assert fp.read_image(path).scenes == ("left", "right")
    for wanted in (1, "right", "RIGHT"):
        np.testing.assert_array_equal(fp.read_image(path, scene=wanted).read(), scenes["right"])
    fp.run_cohort(fp.SegmentJob(), [path], tmp_path / "out")
    summary = pd.read_csv(tmp_path / "out/summary.csv", index_col="input")["nuclei"].to_dict()
    assert summary == {f"a.ome.tif/{n}": len(fp.find_nuclei(p).table) for n, p in scenes.items()}
    assert len(fp.run_cohort(fp.SegmentJob(), [path], tmp_path / "out").already_done) == 2


def test_a_page_that_is_described_as_a_label_is_no_scene(tmp_path, smear, tissue):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(tissue, description="label", metadata=None)
        file.write(smear, metadata=None)
    np.testing.assert_array_equal(fp.read_image(tmp_path / "a.tif").read(), smear)


def test_a_scenes_name_cannot_lead_out_of_its_folder(tmp_path, smear):
    names = "../../x", "A", "a", "C:\\y"
    path = write_series(tmp_path / "a.ome.tif", [(name, smear[:64, :64]) for name in names])
    assert len(fp.run_cohort(fp.SegmentJob(), [path], tmp_path / "out").done) == 4
    folders = {table.parent for table in tmp_path.rglob("nuclei.csv")}
    assert len({folder.name.casefold() for folder in folders}) == 4
    assert {folder.parent for folder in folders} == {tmp_path / "out/a.ome.tif"}


def test_czi_scenes_keep_their_colours_and_gaps_are_glass(tmp_path, tissue):
    bgr = tissue[:100, :100, ::-1].copy()
    with pytest.importorskip("pylibCZIrw.czi").create_czi(str(tmp_path / "a.czi")) as file:
        for scene, place in ((0, (0, 0)), (0, (150, 0)), (1, (900, 900))):
            file.write(bgr, location=place, scene=scene)
    first, second = (fp.read_image(tmp_path / "a.czi", scene=k).read() for k in (0, 1))
    np.testing.assert_array_equal(second, tissue[:100, :100])
    assert (first.shape, first[:, 100:150].min()) == ((100, 250, 3), 255)


@pytest.mark.parametrize("glows", [False, True])
def test_tiles_that_were_left_out_are_glass(tmp_path, tissue, spots, glows):
    tile = (3000 * spots(8)[:128, :128]).astype("u2") if glows else tissue[:128, :128].copy()
    shape = (256, 256, *tile.shape[2:])
    tiles = iter([tile, None, None, tile])
    options = {"shape": shape, "dtype": tile.dtype, "tile": (128, 128), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", tiles, **options)
    image = fp.read_image(tmp_path / "a.tif")
    assert set(image.values()[:128, 128:].ravel()) == {0 if glows else 255}
    assert not image.damaged


def test_chunks_that_were_left_out_are_glass(tmp_path, tissue):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    array = group.create_array("0", shape=(3, 512, 768), chunks=(3, 256, 256), dtype="u1")
    array[:, :, :512] = np.moveaxis(tissue, 2, 0)
    group.attrs["multiscales"] = [{"axes": [*"cyx"], "datasets": [{"path": "0"}]}]
    assert fp.read_image(tmp_path / "a.zarr").read()[:, 512:].min() == 255


@pytest.mark.parametrize(
    ("unit", "size"),
    [
        *[(unit, 0.25) for unit in ("um", "micron", "Microns", "micrometre", "\\u00B5m")],
        *[("nm", 0.00025), ("pixel", None), ("inch", None), ("9**9**9", None)],
    ],
)
def test_units_in_any_spelling(tmp_path, smear, unit, size):
    options = {"imagej": True, "resolution": (4, 4), "metadata": {"unit": unit}}
    tifffile.imwrite(tmp_path / "a.tif", smear, **options)
    assert fp.read_image(tmp_path / "a.tif").pixel_size == pytest.approx(size and (size, size))


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "packbits", "jpeg"])
@pytest.mark.parametrize("mode", ["L", "RGB", "P", "CMYK"])
def test_no_page_is_dropped(tmp_path, smear, mode, compression):
    if (mode, compression) == ("P", "jpeg"):
        compression = "tiff_adobe_deflate"
    first, *rest = (PIL.Image.fromarray(smear[40 * k :][:96, :96]).convert(mode) for k in range(5))
    first.save(tmp_path / "a.tif", save_all=True, append_images=rest, compression=compression)
    planes = [plane.read() for plane in fp.read_image(tmp_path / "a.tif").planes]
    expected = np.array([page.convert("RGB") for page in (first, *rest)], int)
    assert np.abs(planes - expected).mean() < (4 if compression == "jpeg" else 1e-9)


def test_a_colour_table_only_tints_a_stack(tmp_path, spots):
    planes = np.stack([(200 * spots(8, rows)).astype("u1") for rows in (1, 2, 3)])
    blue = np.outer([0, 0, 256], np.arange(256)).astype("u2")
    tifffile.imwrite(
        tmp_path / "a.tif", planes, imagej=True, colormap=blue, metadata={"axes": "TYX"}
    )
    table = fp.find_nuclei(fp.read_image(tmp_path / "a.tif")).table
    assert table["t"].value_counts().to_dict() == {0: 3, 1: 6, 2: 9}


@pytest.mark.parametrize("suffix", [".vsi", ".isyntax", ".nd2", ".svs", ".czi"])
def test_a_slide_that_cannot_be_read_is_named_with_advice(tmp_path, smear, suffix):
    (tmp_path / "in").mkdir()
    path = tmp_path / f"in/b{suffix}"
    if suffix == ".vsi":  # Its preview is a sound TIFF.
        tifffile.imwrite(path, smear)
    else:
        path.write_bytes(bytes(400))
    assert "export it" in fp.run_cohort(fp.SegmentJob(), [path.parent], tmp_path).failed[path.name]


@pytest.mark.parametrize(
    ("name", "channels", "modality"),
    [
        ("CMU-1-Small-Region-dicom", 3, "brightfield"),
        ("S3_1Pos_2Mosaic_T1_Z1_CH1.czi", 1, "fluorescence"),
        ("multi-channel-z-series.ome.tif", 3, "fluorescence"),
        ("small_vectra.qptiff", 3, "fluorescence"),
        ("test3-DAPI-2-(387).ndpi", 3, "fluorescence"),
    ],
)
def test_scanners_own_files(shared_data, name, channels, modality):
    if name.endswith(".czi"):
        pytest.importorskip("pylibCZIrw")
    image = fp.read_image(shared_data / "slides" / name)
    assert (len(image.channels), image.modality) == (channels, modality)
    assert image.planes[-1].read(level=len(image.levels) - 1).std() > 1


def test_without_the_czi_reader_the_message_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pylibCZIrw", None)
    (tmp_path / "a.czi").touch()
    with pytest.raises(fp.InputError, match="pip install pylibCZIrw"):
        fp.read_image(tmp_path / "a.czi")
