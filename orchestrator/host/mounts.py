"""Works out which folders outside the checkout a build needs to see."""

import os
import re
from contextlib import suppress

# Too broad to show to a build, or the sandbox's own.
_NEVER = ("/", "/home", "/tmp", "/var", "/var/tmp", "/run")
_NEVER_BELOW = ("/proc/", "/dev/", "/orch/")
_SYSTEM_PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_PREFIX_FOLDERS = ("bin", "sbin", "shims", "lib", "lib64")
_ABSOLUTE = re.compile(r"""(?:^|[\s;:,="']|-[ILB]|-isystem)(/[^\s;:,"']+)""")


class Mounts:
    def __init__(self) -> None:
        self.paths: set[str] = set()

    def add(self, path: str) -> bool:
        """False if the path may not be mounted."""
        path = "/" + os.path.normpath(path).lstrip("/")
        for each in (path, os.path.realpath(path)):
            if each in (*_NEVER, os.path.expanduser("~")) or f"{each}/".startswith(_NEVER_BELOW):
                return False
        self.paths.add(path)
        return True

    def add_installed(self, path: str) -> None:
        """A program or library needs the rest of its prefix, and any other file its neighbours."""
        for each in {path, os.path.realpath(path)}:
            folder = each if os.path.isdir(each) else os.path.dirname(each)
            parent, name = os.path.split(folder.rstrip("/"))
            if not (name in _PREFIX_FOLDERS and self.add(parent)) and not self.add(folder):
                self.add(each)

    def add_search_path(self, path: str) -> None:
        for folder in path.split(os.pathsep):
            if os.path.isabs(folder) and folder not in _SYSTEM_PROGRAMS:
                with suppress(OSError), os.scandir(folder) as listing:
                    self.add_installed(folder)
                    for item in listing:
                        if item.is_symlink() and "/" in os.readlink(item.path) and os.path.isfile(item.path):
                            self.add_installed(item.path)

    def add_named_in(self, value: str) -> None:
        """The paths in an option's or a variable's value."""
        for path in {*value.split(";"), *_ABSOLUTE.findall(value)}:
            if os.path.isabs(path) and os.path.exists(path):
                self.add_installed(path)
