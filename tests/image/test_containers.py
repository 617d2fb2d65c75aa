"""The same pixels give the same answer, whatever their axes, depth, channel order or container."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_fuzzy_pathology as fp


def random_axes(rng):
    return "".join(rng.permutation([*"TZC"])) + "YX"


@pytest.mark.parametrize("seed", range(4))
def test_fluorescence_keeps_its_planes_channels_and_values(save, spots, seed, tmp_path):
    rng = np.random.default_rng(seed)
    times, depths, count = (int(n) for n in (rng.integers(1, 3), rng.integers(1, 4), seed + 2))
    dtype, peak = [("u1", 200), ("u2", 3000), ("u2", 60_000), ("f4", 0.8)][seed]
    nuclear = int(rng.integers(count))
    names = [f"CD{k}" for k in range(count)]
    names[nuclear] = str(rng.choice(["DAPI", "Hoechst 33342", "dapi-405", "DRAQ5"]))
    values = rng.uniform(0.3, 1, (times, depths, count, 1, 1)) * peak * spots(19)
    values[:, :, nuclear] = [
        [peak * spots(8, 1 + (t + z) % 3) for z in range(depths)] for t in range(times)
    ]
    values = values.astype(dtype)
    path = save(values, random_axes(rng), names)

    image = fp.read_image(path)
    assert (image.channels, image.modality) == (tuple(names), "fluorescence")
    assert (image.pixel_size, image.z_step) == ((0.5, 0.5), 2)
    assert not fp.run_cohort(fp.SegmentJob(), [path], tmp_path / "out").failed
    folder = tmp_path / "out" / path.name
    table = pd.read_csv(folder / "nuclei.csv")
    where = table.reindex(columns=["t", "z"], fill_value=0)
    counts = {(t, z): 3 * (1 + (t + z) % 3) for t, z in np.ndindex(times, depths)}
    assert where.value_counts().to_dict() == counts
    assert table["area_um2"].to_numpy() == pytest.approx(np.pi * 4**2, rel=0.25)

    with tifffile.TiffFile(folder / "nuclei.tif") as file:
        series = file.series(squeeze=False)[0]
        order = [series.axes.index(axis) for axis in "TZCYXS"]
        labels = series.asarray().reshape(series.shape).transpose(order)[:, :, 0, ..., 0]
    features = json.loads((folder / "nuclei.geojson").read_text())["features"]
    for (t, z), (_, row), feature in zip(where.to_numpy(), table.iterrows(), features, strict=True):
        means = values[t, z][:, labels[t, z] == row["label"]].mean(axis=1, dtype=float)
        assert [row[f"{name}_mean"] for name in names] == pytest.approx(means, abs=1e-4)
        plane = feature["geometry"].get("plane", {"t": 0, "z": 0})
        assert (plane["t"], plane["z"]) == (t, z)


@pytest.mark.parametrize("seed", range(4))
def test_colours_stored_as_channels_are_one_picture(save, tissue, seed):
    rng, depths = np.random.default_rng(seed), 1 + seed // 2
    order = rng.permutation(3) if seed % 2 else np.arange(3)
    names = [["Red", "Green", "Blue"][k] if seed % 2 else f"Channel:0:{k}" for k in order]
    planes = np.stack([tissue[100 * z :][:96, :128] for z in range(depths)])
    values = np.moveaxis(planes[..., order], 3, 1)[None].astype("u2") * rng.choice([1, 257])
    image = fp.read_image(save(values.astype("u2"), random_axes(rng), names))
    assert (image.channels, image.modality) == (("red", "green", "blue"), "brightfield")
    np.testing.assert_array_equal([plane.read() for plane in image.planes], planes)


def test_an_unclear_nuclear_channel_is_asked_for(save, spots, tmp_path):
    values = (3000 * np.stack([spots(19), spots(8, 2), spots(14), spots(5)])).astype("u2")
    path = save(values[None, None], "TZCYX", ["488", "405", "555", "647"])
    with pytest.raises(fp.InputError, match=r"488 \(0\), 405 \(1\).*channel="):
        fp.find_nuclei(fp.read_image(path))
    assert "--channel" in fp.run_cohort(fp.SegmentJob(), [path], tmp_path / "o").failed[path.name]
    for channel in ("405", 1, "1"):
        nuclei = fp.find_nuclei(fp.read_image(path), channel=channel)
        assert (len(nuclei.table), nuclei.channel) == (6, "405")
    with pytest.raises(fp.InputError, match="no channel 'DAPI'"):
        fp.find_nuclei(fp.read_image(path), channel="DAPI")
