"""Find the files to read, and give each image and scene a unique name."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..defaults import Modality
from ..errors import InputError, printable
from ..image.image import Image
from ..image.readers.companions import files_of, main_file
from ..image.readers.folders import image_files_in
from ..image.readers.opening import read_image, scene_sizes
from ..image.readers.suffixes import SLIDE_SUFFIXES, is_zarr
from ..progress import Progress, silent
from ..sheets import normalize_spelling
from .scheduling import map_quickly
from .store import ARCHIVE

_MAX_SMALL_PIXELS = 2048**2
_MAX_SCENE_NAME_LENGTH = 60


class Input(NamedTuple):
    """An image, or one of its several scenes."""

    name: str
    file: ImageFile
    scene: int | None = None

    def open(self, modality: Modality | None) -> Image:
        return read_image(self.file.path, scene=self.scene, modality=modality)


@dataclass(frozen=True)
class ImageFile:
    """What the headers of an image state. If they cannot be read, it has no ``scenes``."""

    path: Path
    files: tuple[Path, ...]
    """All that it is read from."""
    scenes: tuple[str, ...] = ()
    is_small: bool = False
    """Whether it takes little time and memory, so that several may run at once."""

    def read_headers(self) -> ImageFile:
        try:
            sizes = scene_sizes(self.path)
        except InputError:  # Its task reports this.
            return ImageFile(self.path, self.files, is_small=True)
        is_small = all(pixels and pixels <= _MAX_SMALL_PIXELS for pixels in sizes.values())
        is_slide = self.path.suffix.lower() in SLIDE_SUFFIXES
        return ImageFile(self.path, self.files, (*sizes,), is_small and not is_slide)

    def list_inputs(self, name: str) -> list[Input]:
        """Return an input for each scene. Those of a file with several are named ``file/scene``."""
        if len(scenes := [*map(_sanitize_scene_name, self.scenes)]) < 2:
            return [Input(name, self)]
        are_distinct = all(scenes) and len({scene.casefold() for scene in scenes}) == len(scenes)
        return [
            Input(f"{name}/{scene if are_distinct else f'{scene}_{index}'}", self, index)
            for index, scene in enumerate(scenes)
        ]


def find_inputs(paths: Sequence[Path]) -> dict[str, Path]:
    """Return each image by its name: its path within a directory of ``paths``, or its file name."""
    depths = find_files(paths)
    with ThreadPoolExecutor(1) as executor:
        images = _group_files(depths, executor, silent)
    names = assign_names({image.path: depths[path] for path, image in images.items()})
    return {name: path for path, name in names.items()}


def find_files(paths: Sequence[Path]) -> dict[Path, int]:
    """Return each file once, with the number of trailing path components that name it."""
    aliases = defaultdict(list)
    for path in map(make_absolute, paths):
        for file in image_files_in(path) if path.is_dir() and not is_zarr(path) else [path]:
            aliases[resolve_parent(file)].append((file, len(file.relative_to(path).parts) or 1))
    if not aliases:
        raise InputError(f"There are no images in {', '.join(map(str, paths))}.")
    return dict(min(found, key=lambda alias: _is_linked(*alias)) for found in aliases.values())


def read_image_files(
    paths: Iterable[Path], executor: Executor, progress: Progress
) -> dict[Path, ImageFile]:
    """Return the image that each file is, or is a part of."""
    images = _group_files(paths, executor, progress)
    headers = map_quickly(executor, ImageFile.read_headers, [*{*images.values()}], progress)
    return {path: headers.get(image, image) for path, image in images.items()}


def assign_names(
    depths: Mapping[Path, int], reserved: Mapping[str, Path] | None = None
) -> dict[Path, str]:
    """Name each file by its last ``depths`` path components, or by more if others share those.

    Windows and macOS ignore case, so files that differ only in case are numbered. ``reserved`` has
    the names of other files.
    """
    depths, reserved = dict(depths), reserved or {}
    while True:
        names = {file: format_name(file, depth) for file, depth in depths.items()}
        owners = defaultdict(set)
        for name, file in (*reserved.items(), *((name, file) for file, name in names.items())):
            owners[normalize_spelling(name)].add(normalize_spelling(str(file)))
        colliding = [
            file
            for file, name in names.items()
            if len(owners[key := normalize_spelling(name)]) > 1 or key.startswith(f"{ARCHIVE}/")
            if depths[file] < len(file.parts)
        ]
        if not colliding:
            return _append_numbers(names, {*map(normalize_spelling, reserved)})
        for file in colliding:
            depths[file] += 1


def format_name(file: Path, depth: int) -> str:
    return printable("/".join(part.strip(":/\\") for part in file.parts[-depth:]).lstrip("/"))


def make_absolute(path: Path) -> Path:
    """Unlike ``resolve``, leave links and drive letters as the user knows them."""
    return Path(os.path.normpath(path.absolute()))


def resolve_parent(file: Path) -> Path:
    """Return what all paths to a file have in common. A link to a file is a separate input."""
    return file.parent.resolve() / file.name


def _group_files(
    paths: Iterable[Path], executor: Executor, progress: Progress
) -> dict[Path, ImageFile]:
    def list_files(paths: set[Path]) -> dict[Path, tuple[Path, ...]]:
        found = map_quickly(executor, files_of, sorted(paths), progress)
        return {path: found.get(path, (path,)) for path in paths}

    files = list_files({*paths})
    files |= list_files({first for first, *_ in files.values()} - files.keys())
    return {path: ImageFile(main := main_file(path, files), files[main]) for path in paths}


def _append_numbers(names: Mapping[Path, str], used: set[str]) -> dict[Path, str]:
    numbered, requested = {}, {*map(normalize_spelling, names.values())}
    for file, name in names.items():
        if normalize_spelling(name) in used:
            path = PurePosixPath(name)
            variants = (str(path.with_stem(f"{path.stem} ({n})")) for n in itertools.count(2))
            name = next(v for v in variants if normalize_spelling(v) not in used | requested)
        used.add(normalize_spelling(name))
        numbered[file] = name
    return numbered


def _is_linked(file: Path, depth: int) -> bool:
    return any(directory.is_symlink() for directory in file.parents[: depth - 1])


def _sanitize_scene_name(scene: str) -> str:
    """Leave no dot or slash, by which a file could send results elsewhere."""
    return re.sub(r"[^\w #+-]", "_", scene)[:_MAX_SCENE_NAME_LENGTH].strip()
