"""Update a store for the images that were renamed, edited, deleted or unplugged since its last run.

A name stays with its file from run to run, so that no input takes another's results.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..output_directories import WORK_FILE
from ..progress import Progress
from ..sheets import normalize_spelling
from ..storage import fingerprint, stamp
from .inputs import ImageFile, Input, assign_names, format_name, read_image_files, resolve_parent
from .records import ImageId, Location, Record
from .revisions import OrphanedRevisions
from .store import ResultStore, list_directories, write_record


class ImageTracker:
    """Maps the names in a store to image files."""

    def __init__(self, store: ResultStore, executor: Executor, progress: Progress) -> None:
        self._store, self._executor, self._progress = store, executor, progress
        self._input_names: dict[str, set[str]] = defaultdict(set)
        self._missing: dict[str, Path] = {}
        self.removed: list[str] = []
        """The inputs whose results were archived, because they no longer exist."""

    def track(self, depths: Mapping[Path, int], searched: Sequence[Path]) -> list[Input]:
        """Return the inputs of the files that `find_files` found in the ``searched`` directories.

        The store's other inputs are checked too.
        """
        paths = self._locate_images(depths)
        present = {name: path for name, path in paths.items() if path.exists()}
        absent = {name: path for name, path in paths.items() if name not in present}
        images = read_image_files({*depths, *present.values()}, self._executor, self._progress)
        old_names: dict[ImageFile, str] = {}
        for name, path in present.items():
            if (image := images[path]).path == path and image not in old_names:
                old_names[image] = name
            else:  # It has turned out to be a part of another input, or another path to it.
                self._remove_image(name)
        requested = {images[path]: depth for path, depth in depths.items()}
        unknown = {image: depth for image, depth in requested.items() if image not in old_names}
        old_names |= self._match_renamed(unknown, absent)
        for name in absent.keys() - old_names.values():
            records = self._list_records(name)
            if all(_is_deleted(absent[name], record.source, searched) for record in records):
                self._remove_image(name)
            else:
                self._missing[name] = absent[name]
        others = {name: image for image, name in old_names.items() if image not in requested}
        named = self._assign_names(requested, old_names, others, absent)
        self._move_results({old_names[i]: name for name, i in named.items() if i in old_names})
        self._check_images(named | others)
        inputs = [item for name, image in named.items() for item in image.list_inputs(name)]
        self._restore_corrections(inputs)
        return inputs

    def _locate_images(self, depths: Mapping[Path, int]) -> dict[str, Path]:
        """Return where each recorded image should be, spelt as in ``depths`` if it is there."""
        exact = {resolve_parent(path): path for path in depths}
        caseless = {normalize_spelling(str(real)): path for real, path in exact.items()}
        paths: dict[str, Path] = {}
        for name, entry in self._store.iter_entries():
            self._input_names[image := entry.get_image_name(name)].add(name)
            if image not in paths or not paths[image].exists():
                real = resolve_parent(path := entry.source.resolve(self._store.root))
                variant = caseless.get(normalize_spelling(str(real)))
                # Windows and macOS find a file however its case is typed.
                if real not in exact and variant and path.exists() and variant.samefile(path):
                    path = variant
                paths[image] = exact.setdefault(real, path)
        return dict(sorted(paths.items()))

    def _match_renamed(
        self, depths: Mapping[ImageFile, int], absent: Mapping[str, Path]
    ) -> dict[ImageFile, str]:
        """Return the old name of each new image that has the content of an absent one."""
        names_by_content, sizes = defaultdict(list), set()
        for name in absent:
            for record in self._list_records(name):
                names_by_content[record.image_id.fingerprint].append(name)
                sizes.add(record.image_id.size)
        candidates = {}
        for index, image in enumerate(depths if sizes else ()):
            self._progress("Looking for files that were moved", index / len(depths))
            with suppress(OSError, InputError):
                if sizes & {None, stamp(*image.files).size}:
                    candidates[image] = names_by_content[fingerprint(*image.files)]
        # Of several copies, each keeps its name if it can.
        default = {image: format_name(image.path, depths[image]) for image in candidates}
        matches = {default[i]: i for i, names in candidates.items() if default[i] in names}
        for image, names in candidates.items():
            free = [name for name in names if name not in matches]
            if free and matches.get(default[image]) != image:
                matches[free[0]] = image
        return {image: name for name, image in matches.items()}

    def _assign_names(
        self,
        depths: Mapping[ImageFile, int],
        old_names: Mapping[ImageFile, str],
        others: Mapping[str, ImageFile],
        absent: Mapping[str, Path],
    ) -> dict[str, ImageFile]:
        """Name the images as a first run would. A partial run retains names that are as long."""
        default = assign_names({image.path: depth for image, depth in depths.items()})
        retained = {
            image: name
            for image in (depths if others or self._missing else ())
            if (name := old_names.get(image)) and name.count("/") >= default[image.path].count("/")
            if name not in absent or name == format_name(image.path, name.count("/") + 1)
        }
        reserved = self._missing | {name: image.path for name, image in others.items()}
        reserved |= {name: image.path for image, name in retained.items()}
        unnamed = sorted(image.path for image in depths.keys() - retained)
        new = assign_names({path: default[path].count("/") + 1 for path in unnamed}, reserved)
        return {retained.get(image) or new[image.path]: image for image in depths}

    def _move_results(self, new_names: Mapping[str, str]) -> None:
        root, moves = self._store.root, {old: new for old, new in new_names.items() if old != new}
        while ready := [
            old
            for old, new in moves.items()
            if (root / old).is_dir() and not (new in moves or (root / new).exists())
        ]:
            for old in ready:
                new, names = moves.pop(old), self._input_names.pop(old)
                self._store.move_image(old, new, names)
                self._input_names[new] |= {new + name.removeprefix(old) for name in names}
        for old in moves:
            self._remove_image(old)

    def _check_images(self, images: Mapping[str, ImageFile]) -> None:
        """Record where each image is now, and whether its results are still of its content."""
        for command, run in self._store.runs.items():
            records = self._store.records[command].items()
            run.missing[:] = sorted(n for n, r in records if r.get_image_name(n) in self._missing)
            run.outdated[:] = sorted({*run.outdated} & {*run.missing})
        for index, (image_name, image) in enumerate(images.items()):
            self._progress("Checking earlier results", index / len(images))
            current_names = {item.name for item in image.list_inputs(image_name)}
            for name in sorted(self._input_names[image_name]):
                if image.scenes and name not in current_names:
                    self._remove_input(name)
                else:
                    self._check_input(name, image)

    def _check_input(self, name: str, image: ImageFile) -> None:
        root = self._store.root
        source = Location.from_path(image.path, root)
        for command, run in self._store.runs.items():
            if failure := run.failed.get(name):
                run.failed[name] = failure.model_copy(update={"source": source})
            if record := (records := self._store.records[command]).get(name):
                image_id = record.image_id.verify(image.files)
                changes = {"source": source, "image_id": image_id or record.image_id}
                records[name] = record.model_copy(update=changes)
                # The records of the first formats have no times, and are archived unchanged.
                if records[name] != record and record.image_id.times:
                    write_record(root / name, command, records[name])
                if not image_id:
                    run.outdated.append(name)

    def _restore_corrections(self, inputs: Sequence[Input]) -> None:
        """Give each new or changed input the correction that its image left under another name."""
        root, image_ids = self._store.root, dict[Path, ImageId]()
        for command, records in self._store.records.items():
            outdated = {*self._store.runs[command].outdated}
            image_ids |= {root / n: r.image_id for n, r in records.items() if n not in outdated}
        if changed := [item for item in inputs if root / item.name not in image_ids]:
            directories = [root / name for name in list_directories(root, WORK_FILE)]
            orphans = OrphanedRevisions(directories, image_ids)
            for item in changed:
                orphans.restore(root / item.name, item.file.files, item.scene)

    def _list_records(self, image_name: str) -> list[Record]:
        names, tables = self._input_names[image_name], self._store.records.values()
        return [records[name] for records in tables for name in names if name in records]

    def _remove_image(self, image_name: str) -> None:
        for name in self._input_names.pop(image_name):
            self._remove_input(name)

    def _remove_input(self, name: str) -> None:
        if self._store.remove_input(name):
            self.removed.append(name)


def _is_deleted(path: Path, source: Location, searched: Sequence[Path]) -> bool:
    """Distinguish a deleted file from an unreachable one, as on an unplugged drive."""
    mount_point = source.mount_point if source.absolute == str(path) else ""
    ancestor = next((directory for directory in path.parents if directory.is_dir()), None)
    if (mount_point and not Path(mount_point).is_mount()) or not (ancestor and path.is_absolute()):
        return False
    if (ancestor / path.relative_to(ancestor).parts[0]).is_symlink():  # A dangling one.
        return False
    if any(ancestor.resolve().is_relative_to(directory.resolve()) for directory in searched):
        return True
    return ancestor == path.parent and any(ancestor.glob("*"))
