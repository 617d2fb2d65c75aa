"""Writers of the containers that microscopes use, each from an array with named axes."""

import numpy as np
import pytest
import tifffile
import zarr


def in_order(values, axes, wanted):
    values = values.reshape((1,) * (len(wanted) - len(axes)) + values.shape)
    axes = "".join(axis for axis in wanted if axis not in axes) + axes
    return values.transpose([axes.index(axis) for axis in wanted])


def ome_tiff(folder, values, axes, names, **options):
    sizes = {"PhysicalSizeX": 500, "PhysicalSizeY": 500, "PhysicalSizeZ": 2}
    units = {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    metadata = {"axes": axes, "Channel": {"Name": names}, **sizes, **units}
    path = folder / "a.ome.tif"
    tifffile.imwrite(path, values, photometric="minisblack", metadata=metadata, **options)
    return path


def tiled_ome_tiff(folder, values, axes, names):
    return ome_tiff(folder, values, axes, names, tile=(32, 32), compression="lzw", byteorder=">")


def imagej_tiff(folder, values, axes, names):
    values = in_order(values, axes, "TZCYX")
    labels = names * (len(values) * values.shape[1])
    metadata = {"axes": "TZCYX", "unit": "micron", "spacing": 2, "Labels": labels}
    tifffile.imwrite(folder / "a.tif", values, imagej=True, resolution=(2, 2), metadata=metadata)
    return folder / "a.tif"


def ome_zarr(folder, values, axes, names, zarr_format=2):
    group = zarr.open_group(folder / "a.ome.zarr", mode="w", zarr_format=zarr_format)
    group.create_array("0", data=np.ascontiguousarray(values))
    kinds = {"C": {"type": "channel"}, "T": {"type": "time"}}
    space = {"type": "space", "unit": "micrometer"}
    scale = [{"Z": 2, "Y": 0.5, "X": 0.5}.get(axis, 1) for axis in axes]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
    described = [{"name": axis.lower(), **kinds.get(axis, space)} for axis in axes]
    attributes = {
        "multiscales": [{"axes": described, "datasets": [level]}],
        "omero": {"channels": [{"label": name} for name in names]},
    }
    group.attrs.update(attributes if zarr_format == 2 else {"ome": attributes})
    return folder / "a.ome.zarr"


def ome_zarr_3(folder, values, axes, names):
    return ome_zarr(folder, values, axes, names, zarr_format=3)


def czi(folder, values, axes, names):
    values = in_order(values, axes, "TZCYX")
    with pytest.importorskip("pylibCZIrw.czi").create_czi(str(folder / "a.czi")) as file:
        for index in np.ndindex(values.shape[:3]):
            file.write(values[index][..., None].copy(), plane=dict(zip("TZC", index, strict=True)))
        sizes = {"scale_x": 5e-7, "scale_y": 5e-7, "scale_z": 2e-6}
        file.write_metadata(channel_names=dict(enumerate(names)), **sizes)
    return folder / "a.czi"


@pytest.fixture(params=[ome_tiff, tiled_ome_tiff, imagej_tiff, ome_zarr, ome_zarr_3, czi])
def save(request, tmp_path):
    """Write TZCYX values with their axes in another order, at 0.5 µm and 2 µm deep."""
    return lambda values, axes, names: request.param(
        tmp_path, in_order(values, "TZCYX", axes), axes, names
    )
