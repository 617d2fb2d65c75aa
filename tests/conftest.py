import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest
import skimage.data
import tifffile

import napari_fuzzy_pathology as fp
from napari_fuzzy_pathology.storage import CACHE_VARIABLE

# pytest-qt would stop the whole run on a machine that lacks Qt or its system libraries.
with suppress(ImportError):
    import qtpy.QtWidgets  # noqa: F401

    pytest_plugins = ["pytestqt.plugin"]

# Every run has a new cache, except for the kernels, which take long to compile.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/kernels"))

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the development data are not beside the repository")
    return SHARED_DATA


@pytest.fixture(scope="session")
def tissue():
    """A real stained section, 512 pixels a side, that needs no download."""
    image = skimage.data.immunohistochemistry()
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def in_float32():
    """The shipped nucleus network without its name, so that a CPU runs it in float32."""
    from napari_fuzzy_pathology.models.nucleus_network import NucleusNetwork, load_shipped_network

    return NucleusNetwork(load_shipped_network().tensors)


@pytest.fixture(scope="session")
def real_datasets(shared_data):
    """The nucleus networks' datasets, except the large ones that must be unpacked."""
    from napari_fuzzy_pathology.training.config import read_config
    from napari_fuzzy_pathology.training.datasets import find_datasets

    configs = read_config(Path(__file__).parents[1] / "tools/nucleus-recipe.toml").datasets
    return find_datasets(configs, [shared_data], missing_ok=True)


@pytest.fixture(scope="session")
def real_examples(real_datasets):
    """From a dataset's name and a split to its examples."""
    from napari_fuzzy_pathology.training.datasets import select_split

    @cache
    def read_examples(name, split):
        (dataset,) = (dataset for dataset in real_datasets if dataset.name == name)
        return [*map(dataset.read_example, select_split(real_datasets, split)[dataset])]

    return read_examples


@pytest.fixture(scope="session")
def weights_file():
    """The backbone's weights. Offline the test skips, except in CI, where nothing may."""
    from napari_fuzzy_pathology.models.backbones.hub import find_weights

    try:
        return find_weights()
    except fp.InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(CACHE_VARIABLE, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def smear():
    image = fp.samples.synthetic_smear(shape=(300, 400))
    image.flags.writeable = False
    return image


class Scene:
    """A picture under construction, with the labels of the nuclei drawn on it."""

    NUCLEUS = (107, 76, 119)

    def __init__(self, ground=(238, 232, 236), shape=(320, 320), seed=0):
        self.rng = np.random.default_rng(seed)
        self.colours = np.full((*shape, 3), ground, np.float32)
        self.truth = np.zeros(shape, np.int32)

    def spots(self, spacing):
        """Return the points of a jittered grid, as (y, x)."""
        rows, columns = (np.arange(spacing / 2, n - spacing / 3, spacing) for n in self.truth.shape)
        grid = np.stack(np.meshgrid(rows, columns, indexing="ij"), axis=-1).reshape(-1, 2)
        return grid + self.rng.uniform(-0.08, 0.08, grid.shape) * spacing

    def disc(self, centre, diameter):
        y, x = np.ogrid[: self.truth.shape[0], : self.truth.shape[1]]
        return (y - centre[0]) ** 2 + (x - centre[1]) ** 2 <= (diameter / 2) ** 2

    def paint(self, mask, colour):
        self.colours[mask] = np.add(colour, self.rng.normal(0, 4, 3))

    def add_nucleus(self, mask, colour=NUCLEUS):
        self.paint(mask, colour)
        self.truth[mask] = self.truth.max() + 1

    def scatter_nuclei(self, diameter, colours=(NUCLEUS,), spacing=2.5):
        for index, spot in enumerate(self.spots(spacing * diameter)):
            mask = self.disc(spot, diameter * self.rng.uniform(0.85, 1.15))
            self.add_nucleus(mask, colours[index % len(colours)])
        return self

    def photograph(self, noise=3.0, vignette=0.0, jpeg=None):
        """Return the scene as a camera would give it."""
        y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in self.truth.shape), indexing="ij")
        light = 1 - vignette * (y**2 + x**2)[..., None] / 2
        picture = cv2.GaussianBlur(self.colours, (0, 0), 0.8) * light
        picture = np.clip(picture + self.rng.normal(0, noise, picture.shape), 0, 255).astype("u1")
        if jpeg is None:
            return picture
        saved = cv2.imencode(".jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, jpeg])[1]
        return cv2.imdecode(saved, cv2.IMREAD_COLOR)[..., ::-1]


@pytest.fixture
def new_scene():
    return Scene


class SavedForm(NamedTuple):
    path: Path
    clean: np.ndarray
    lossless: bool


@pytest.fixture(scope="session")
def saved_forms(tmp_path_factory, smear):
    """The smear as cameras, scanners and editors save it, each with the pixels that it shows."""
    folder, forms = tmp_path_factory.mktemp("forms"), []
    picture, planes = PIL.Image.fromarray(smear), np.moveaxis(smear, 2, 0)

    def form(name, clean=smear, lossless=True):
        forms.append(SavedForm(folder / name, clean, lossless))
        return folder / name

    def tiff(name, pixels=smear, lossless=True, **options):
        tifffile.imwrite(form(name, smear, lossless), pixels, **{"photometric": "rgb"} | options)

    picture.save(form("plain.PNG"))
    picture.save(form("plain.BMP"))
    picture.convert("CMYK").save(form("cmyk.tif"))
    picture.convert("CMYK").save(form("cmyk.jpg", lossless=False), quality=95)
    picture.convert("YCbCr").save(form("ycbcr.tif", lossless=False))
    for suffix in ("png", "tif"):
        picture.quantize().save(form(f"palette.{suffix}", lossless=False))
    turned = PIL.Image.Exif()
    turned[PIL.ExifTags.Base.Orientation] = 6
    picture.save(form("exif.jpg", lossless=False), exif=turned, quality=95)
    picture.save(form("exif.tif"), exif=turned)
    cut, on_glass = np.array(picture.convert("RGBA")), smear.copy()
    cut[:40], on_glass[:40] = 0, 255
    PIL.Image.fromarray(cut).save(form("alpha.png", on_glass))
    cv2.imwrite(form("16-bit.png"), smear[..., ::-1].astype(np.uint16) * 257)
    grey = smear[..., [1, 1, 1]]
    tifffile.imwrite(form("inverted.tif", grey), ~grey[..., 0], photometric="miniswhite")
    tiff("lzw.TIFF", compression="lzw")
    tiff("jpeg.tif", lossless=False, compression="jpeg")
    tiff("tiled.tif", tile=(64, 64))
    tiff("tiled-jpeg.tif", lossless=False, compression="jpeg", tile=(64, 64))
    tiff("12-bit.tif", np.rint(smear / 255 * 4095).astype(np.uint16))
    tiff("big-endian.tif", smear.astype(np.uint16) * 257, byteorder=">")
    tiff("32-bit.tif", smear.astype(np.uint32) * 0x01010101)
    tiff("float-to-1.tif", (smear / 255).astype(np.float32))
    tiff("float-to-255.tif", smear.astype(np.float32))
    tiff("planar.tif", planes, planarconfig="separate")
    tiff("planar-alpha.tif", [*planes, 255 | planes[0]], planarconfig="separate")
    tiff("channels-first.tif", planes, photometric="minisblack")
    tiff("é 图.ome.tif")
    return forms


@pytest.fixture(scope="session")
def two_tissues(tissue, smear):
    """192 × 320 pixels: the section on the left, the smear in the middle, and glass from 256."""
    image = np.full((192, 320, 3), 240, np.uint8)
    image[:, :128], image[:, 128:256] = tissue[:192, :128], smear[:192, :128]
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def tiles(two_tissues):
    """Three rows of five tiles; the last column is glass."""
    return fp.embed_tiles(two_tissues, tile_size=64)


@pytest.fixture(scope="session")
def write_slide():
    def write(path, image, *, levels=3, micrometres=0.5, compression="zlib"):
        with tifffile.TiffWriter(path) as writer:
            for level in range(levels):
                shrink = 4**level
                writer.write(
                    cv2.resize(
                        image, None, fx=1 / shrink, fy=1 / shrink, interpolation=cv2.INTER_AREA
                    ),
                    tile=(256, 256),
                    compression=compression,
                    subfiletype=int(level > 0),
                    resolution=(1e4 / micrometres / shrink,) * 2,
                    resolutionunit="CENTIMETER",
                    metadata=None,
                )
        return path

    return write


@pytest.fixture(scope="session")
def island_slide(tmp_path_factory, write_slide):
    """A slide too large for one piece, with a smear from (1200, 2800) to (1900, 3700)."""
    image = np.full((4200, 4400, 3), (243, 226, 173), np.uint8)
    image[1200:1900, 2800:3700] = fp.samples.synthetic_smear(shape=(700, 900))
    return write_slide(tmp_path_factory.mktemp("slide") / "island.tif", image)


@pytest.fixture(scope="session")
def labelled(tmp_path_factory, tissue, weights_file):
    """A folder per class, and index.csv with two images of each of five patients."""
    folder, rows = tmp_path_factory.mktemp("labelled"), ["path,label,patient"]
    smear = fp.samples.synthetic_smear()
    for index in range(10):
        label, source = ("colon", tissue) if index < 6 else ("smear", smear)
        (folder / label).mkdir(exist_ok=True)
        cv2.imwrite(
            folder / label / f"{index}.png", source[20 * index :, 30 * index :, ::-1][:96, :96]
        )
        rows.append(f"{label}/{index}.png,{label},p{index // 2}")
    (folder / "index.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture
def run_examples(tmp_path, monkeypatch):
    """Run a page's Python blocks in an empty folder, and return the names that they define."""

    def run(page):
        text, names = (Path(__file__).parents[1] / page).read_text("utf-8"), {}
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
        return names

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture(scope="session")
def spots():
    """Draw glowing discs from 0 to 1, in rows of three, 48 pixels apart."""

    def draw(radius, rows=3):
        plane = np.zeros((144, 144), np.float32)
        for y, x in np.ndindex(rows, 3):
            cv2.circle(plane, (24 + 48 * x, 24 + 48 * y), radius, 1, -1)
        return cv2.GaussianBlur(plane, (0, 0), 1)

    return draw
