"""Lets setuptools ask for many compiles at once. Each is a call of the compiler, which Orch then places.

It is copied into the workspace, and runs in the project's own Python. Code that a project has put in place of
setuptools' own may not be safe in threads, and so runs as it always would.
"""

import os
import re
import threading
from typing import Any

_STOCK = ("distutils.", "setuptools.")
_PLAIN_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".C")


def patch(module: Any) -> None:
    if module.__name__.endswith("distutils.ccompiler") and module.CCompiler.compile.__module__ != __name__:
        module.CCompiler.compile = _with_sources_at_once(module.CCompiler.compile)
    elif module.__name__.endswith("distutils.command.build_ext"):
        module.build_ext.build_extensions = _with_extensions_at_once(module.build_ext.build_extensions)


def _jobs() -> int:
    return int(os.environ.get("ORCH_JOBS", "1"))


_slots = threading.Semaphore(_jobs())


def _is_stock(owner: Any, *methods: str) -> bool:
    found = (getattr(owner, name) for name in methods if hasattr(owner, name))
    return all(each.__module__ == __name__ or str(each.__module__).startswith(_STOCK) for each in found)


def _with_sources_at_once(original: Any) -> Any:
    def compile(self: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        from concurrent.futures import ThreadPoolExecutor

        def one(source: Any) -> Any:
            with _slots:
                return original(self, [source], *args, **kwargs)

        stems = {os.path.splitext(source)[0] for source in sources}
        if len(stems) < len(sources) or not _is_stock(self, "_compile", "spawn"):
            return original(self, sources, *args, **kwargs)
        with ThreadPoolExecutor(_jobs()) as pool:
            return [name for objects in pool.map(one, sources) for name in objects]

    return compile


def _with_extensions_at_once(original: Any) -> Any:
    def build_extensions(self: Any) -> Any:
        is_stock = _is_stock(self, "build_extension") and _is_stock(
            self.compiler, "compile", "_compile", "link", "spawn"
        )
        if not self.parallel and is_stock and _are_independent(self.extensions):
            self.parallel = _jobs()
        return original(self)

    return build_extensions


def _are_independent(extensions: Any) -> bool:
    """Two that share a source also share its object's path, and one may link another."""
    if not all(type(each).__name__.endswith("Extension") for each in extensions):
        return False
    sources = [os.path.normpath(source) for each in extensions for source in each.sources]
    linked = " ".join(
        str(word)
        for each in extensions
        for word in (*each.libraries, *each.extra_objects, *each.extra_link_args)
    )
    names = (re.sub("^lib", "", each.name.rpartition(".")[2]) for each in extensions)
    return (
        len({os.path.splitext(source)[0] for source in sources}) == len(sources)
        and all(source.endswith(_PLAIN_SOURCES) for source in sources)
        and not any(name in linked for name in names)
    )
