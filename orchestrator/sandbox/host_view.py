"""Bubblewrap's options for the part of this machine that a command sees."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix", "/sys")
TEMPORARY = ("/tmp", "/var/tmp")
ADDED = ("/usr/local", "/opt")  # Other machines with the same distribution lack what lies here.


def within(path: str, folders: Sequence[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


def is_visible(path: str, mounts: Sequence[str]) -> bool:
    return within(path, (*SYSTEM, *mounts))


def options(
    mounts: Sequence[str],
    shipped: Mapping[str, Path],
    hidden: Sequence[str],
    system_only: bool = False,
) -> list[str]:
    """`shipped` folders appear at paths that this machine may lack. Nothing in `hidden` shows, by any way.

    With `system_only`, it lacks what its owner has added.
    """
    mounted, words = list(SYSTEM), _system_options()
    veiled = [folder for folder in ADDED if system_only and os.path.isdir(folder)]
    words += (word for folder in veiled for word in ("--tmpfs", os.path.realpath(folder)))
    for mount in sorted(mounts):
        is_shown = within(mount, mounted[len(SYSTEM) :] if within(mount, veiled) else mounted)
        if not is_shown and not within(os.path.realpath(mount), hidden):
            words += ["--ro-bind-try", mount, mount]
            mounted.append(mount)
    targets = {os.path.realpath(path) if within(path, mounted) else path: shipped[path] for path in shipped}
    for parent in sorted(
        {_existing(path) for path in targets if within(path, mounted) and not os.path.isdir(path)}
    ):
        words += _reopened(parent)
    for path, folder in sorted(targets.items()):
        words += ["--ro-bind", str(folder), path]
    for mount, real in zip(mounted, map(os.path.realpath, mounted), strict=True):
        for secret in hidden:
            if within(secret, [real]) and os.path.exists(secret):
                place = secret if mount in SYSTEM else mount + secret[len(real) :]
                words += ["--tmpfs", place] if os.path.isdir(secret) else ["--ro-bind", "/dev/null", place]
    return words


def _system_options() -> list[str]:
    words = ["--proc", "/proc", "--dev", "/dev"]
    for folder in SYSTEM:
        if os.path.islink(folder):
            words += ["--symlink", os.readlink(folder), folder]
        elif os.path.isdir(folder):
            words += ["--ro-bind", folder, folder]
    resolver = os.path.realpath("/etc/resolv.conf")
    return words if within(resolver, SYSTEM) else [*words, "--ro-bind-try", resolver, resolver]


def _existing(path: str) -> str:
    return path if os.path.isdir(path) else _existing(os.path.dirname(path))


def _reopened(folder: str) -> list[str]:
    """A mount point cannot be made in a read-only folder, so this puts one together from its entries."""
    words = ["--tmpfs", folder]
    for item in os.scandir(folder):
        source = ("--symlink", os.readlink(item.path)) if item.is_symlink() else ("--ro-bind-try", item.path)
        words += [*source, item.path]
    return words
