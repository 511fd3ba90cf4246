"""Packs local files for a sandbox, and unpacks what a sandbox sends."""

import os
import tarfile
import warnings
from pathlib import Path
from typing import IO

LocalPath = str | os.PathLike[str]


def pack(archive: IO[bytes], source: LocalPath, name: str | None) -> None:
    """Packs a folder's contents, or one file, which `name` renames."""
    source = Path(source)
    # The default format has a second header for each file, for its fractions of a second.
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as packing:
        if source.is_dir():
            for entry in sorted(source.iterdir()):
                packing.add(entry, entry.name)
        else:
            packing.add(source.resolve(), name or source.name)
    archive.seek(0)


def unpack(archive: IO[bytes], folder: LocalPath) -> None:
    """The sandbox chose these files, so one that leads out of `folder` is left out."""
    archive.seek(0)
    Path(folder).mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=archive) as unpacking:
        # Older Pythons' filter can be led astray by a chain of links, so nothing is written past one.
        members = sorted(unpacking, key=tarfile.TarInfo.issym)
        unpacking.extractall(folder, members, filter=_confined)


def _confined(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    try:
        above = Path(member.name).parents[:-1]
        if member.islnk() or any(Path(folder, parent).is_symlink() for parent in above):
            raise tarfile.FilterError(f"{member.name!r} is a hard link, or lies past a link")
        return tarfile.data_filter(member, folder)
    except tarfile.FilterError as why:
        warnings.warn(f"left out of the download: {why}", stacklevel=1)
        return None
