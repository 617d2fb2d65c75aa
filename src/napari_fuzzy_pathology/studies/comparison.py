"""The cytology paper's study, FCM against FCMGWO, on any images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from .. import defaults
from ..clustering.partition import INDEX_NAMES
from ..colours.pixel_clusters import segment
from ..errors import InputError
from ..image.image import Image
from ..image.readers.opening import read_picture
from ..image.rgb import RGB
from ..nuclei.scores import dice
from ..palette import class_colour
from ..pipeline.inputs import find_inputs
from ..pipeline.store import archive_files
from ..progress import Progress, silent
from ..results.figures import create_figure, draw_image
from ..results.overlays import create_thumbnail, render_clusters
from ..results.tables import write_table
from ..storage import PathLike

_METHODS: tuple[defaults.Method, ...] = ("fcm", "fcmgwo")
_MEASURES = {key: INDEX_NAMES[key] for key in ("pc", "pe", "db", "ch")} | {
    "dice": ("Dice", "higher")
}
_EXAMPLES = 4
_FILES = ("indices.csv", "tests.csv", "side-by-side.png", "indices.png")
# FCM stops within about this of its optimum, so smaller differences are only where it stopped.
_NEGLIGIBLE = 1e-4


@dataclass(frozen=True, eq=False)
class Comparison:
    """Each image's indices by both methods, a few pictures, and the inputs that failed."""

    indices: pd.DataFrame
    examples: dict[str, list[RGB]]
    failed: dict[str, str]

    @property
    def tests(self) -> pd.DataFrame:
        """For each measure, the means, Shapiro-Wilk on the differences, and the paired t-test."""
        rows = []
        for key, pairs in self._pairs().items():
            differences = pairs["fcmgwo"] - pairs["fcm"]
            changed = differences.abs() > _NEGLIGIBLE * pairs["fcm"].abs()
            testable = len(pairs) >= 3 and changed.any() and differences.std() > 0
            rows.append(
                {
                    "measure": key,
                    "better": _MEASURES[key][1],
                    **pairs.mean(),
                    "images_changed": int(changed.sum()),
                    "shapiro_p": stats.shapiro(differences).pvalue if testable else np.nan,
                    "t_test_p": stats.ttest_1samp(differences, 0).pvalue if testable else np.nan,
                }
            )
        return pd.DataFrame(rows)

    def write(self, out: PathLike) -> None:
        """Write the tables, pictures and plots into a folder. Earlier ones are set aside."""
        out = Path(out)
        archive_files(out, "", "compare", _FILES)
        write_table(out / "indices.csv", self.indices)
        write_table(out / "tests.csv", self.tests)
        with create_figure(out / "side-by-side.png", len(self.examples), 3) as panels:
            for row, (name, pictures) in enumerate(self.examples.items()):
                titled = zip(pictures, (name, "FCM", "FCMGWO"), strict=True)
                for column, (picture, title) in enumerate(titled):
                    draw_image(panels[3 * row + column], picture, title)
        measured = self._pairs()
        with create_figure(out / "indices.png", len(measured), 1, (8, 2)) as panels:
            for axes, (key, pairs) in zip(panels, measured.items(), strict=True):
                numbers = np.arange(1, len(pairs) + 1)
                for index, (method, marker) in enumerate(zip(_METHODS, "ox", strict=True)):
                    axes.plot(
                        numbers,
                        pairs[method],
                        marker,
                        color=class_colour(index),
                        label=method.upper(),
                        markersize=4,
                    )
                axes.set_title("{}: {} is better".format(*_MEASURES[key]), fontsize=10)
                axes.xaxis.get_major_locator().set_params(integer=True)
            panels[0].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
            panels[-1].set_xlabel("image")

    def _pairs(self) -> dict[str, pd.DataFrame]:
        return {
            key: self.indices.pivot(index="image", columns="method", values=key).dropna()
            for key in _MEASURES
            if key in self.indices
        }


def compare(
    inputs: Sequence[PathLike],
    *,
    masks: PathLike | None = None,
    preset: defaults.Preset = defaults.PRESET,
    n_clusters: int = defaults.N_CLUSTERS,
    rng: int = defaults.SEED,
    progress: Progress = silent,
) -> Comparison:
    """Run FCM and FCMGWO from the same start on each image, and compare them.

    Parameters
    ----------
    inputs : list of paths
        Images, or folders of them.
    masks : path, optional
        A folder of nucleus masks with the images' names. The darkest cluster is scored on them.
    preset, n_clusters, rng, progress
        As for `segment`.
    """
    files = find_inputs([Path(each) for each in inputs])
    mask_files = (
        {} if masks is None else {_stem(n): f for n, f in find_inputs([Path(masks)]).items()}
    )
    if masks is not None and not any(_stem(name) in mask_files for name in files):
        raise InputError(f"No mask in {masks} is named as an image is: give them the same names.")
    shown = set(np.linspace(0, len(files) - 1, _EXAMPLES).astype(int))
    rows, failed = [], {}
    examples: dict[str, list[RGB]] = {}
    for done, (name, path) in enumerate(files.items()):
        progress(name, done / len(files))
        try:
            image = read_picture(path)
            truth = _read_mask(mask_files.get(_stem(name)), image)
            results = [
                segment(image, m, n_clusters=n_clusters, preset=preset, rng=rng) for m in _METHODS
            ]
        except InputError as error:
            failed[name] = str(error)
            continue
        for method, result in zip(_METHODS, results, strict=True):
            row = {
                "image": name,
                "method": method,
                **result.validity,
                "objective": result.partition.objective,
            }
            rows.append(
                row
                if truth is None
                else row | {"dice": dice(np.asarray(result.labels) == 1, truth)}
            )
        if done in shown or not examples:
            examples[name] = [
                create_thumbnail(image),
                *(render_clusters(result) for result in results),
            ]
    if not rows:
        raise InputError(f"No image could be compared. {next(iter(failed.values()))}")
    return Comparison(pd.DataFrame(rows), examples, failed)


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _read_mask(path: Path | None, image: Image) -> NDArray[Any] | None:
    if path is None:
        return None
    mask = read_picture(path)
    if mask.shape != image.shape:
        raise InputError(f"Its mask is {mask.shape} pixels, but the image is {image.shape}.")
    # As stored, because scaling to 8 bits would round low label numbers to nothing.
    return np.asarray(mask.values()[..., : len(mask.channels)].any(axis=2))
