"""Walking and removing folders that build commands wrote, whatever modes they left on them."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

_BLOCK = 4096


def cache_folder() -> Path:
    """This user's, for what Orch installs."""
    return platformdirs.user_cache_path("orch").absolute()


def walk(
    root: str | Path, enter: Callable[[str], bool] = lambda _: True, under: str = ""
) -> Iterator[tuple[str, os.stat_result]]:
    """Everything below `root/under`, by path relative to `root`, with each folder before its content.

    The owner gets back the right to read each file and to change each folder. What vanishes is left out.
    """
    pending = [f"{under}/" if under else ""]
    while pending:
        prefix = pending.pop()
        items = []
        with suppress(FileNotFoundError), os.scandir(f"{root}/{prefix}") as listing:
            items = list(listing)
        for item in items:
            try:
                status = item.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            needed = 0o700 if is_folder else 0o400 if stat.S_ISREG(status.st_mode) else 0
            if status.st_mode & needed != needed:
                os.chmod(item.path, stat.S_IMODE(status.st_mode) | needed)
            yield prefix + item.name, status
            if is_folder and enter(prefix + item.name):
                pending.append(f"{prefix}{item.name}/")


def remove(path: str | Path) -> None:
    """Remove a file, symlink or folder, if it is there."""
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except IsADirectoryError:
        os.chmod(path, 0o700)
        for _ in walk(path):
            pass
        shutil.rmtree(path)


def empty_folder(path: Path) -> None:
    remove(path)
    path.mkdir(parents=True)


def write_private(path: Path, text: str) -> None:
    fresh = path.with_suffix(".new")
    with open(fresh, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    fresh.replace(path)


def bytes_on_disk(status: os.stat_result) -> int:
    return status.st_blocks * 512


def in_blocks(size: int) -> int:
    """About what a file of this size, or a folder, will take."""
    return max(1, -(-size // _BLOCK)) * _BLOCK


def bytes_below(folder: Path) -> int:
    """What it takes on the disk. It changes nothing, and a command may be writing there."""
    total, pending = 0, [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as listing:
            for item in listing:
                with suppress(OSError):
                    total += bytes_on_disk(item.stat(follow_symlinks=False))
                    if item.is_dir(follow_symlinks=False):
                        pending.append(item.path)
    return total
