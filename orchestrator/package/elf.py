"""What the loader reads from an ELF file."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashSection, GNUHashSection

from orchestrator.errors import OrchError
from orchestrator.store.blobs import BlobStore
from orchestrator.store.tree import Entry

_MACHINES = {
    "EM_X86_64": "x86_64",
    "EM_386": "i686",
    "EM_AARCH64": "aarch64",
    "EM_ARM": "armv7l",
    "EM_PPC64": "ppc64le",
    "EM_S390": "s390x",
    "EM_RISCV": "riscv64",
    "EM_LOONGARCH": "loongarch64",
}


@dataclass(frozen=True)
class Elf:
    machine: str
    needed: tuple[str, ...]
    run_paths: tuple[str, ...]
    is_module: bool  # Python can import it under its file's name
    has_debug_info: bool
    has_rpath: bool  # and not a RUNPATH, which its libraries would not inherit


def survey(blobs: BlobStore, files: Mapping[str, Entry]) -> dict[str, Elf]:
    """The programs and shared libraries among the files."""
    found = {}
    for name, entry in files.items():
        try:
            if entry.is_file and (elf := _read(blobs, entry.content, posixpath.basename(name))):
                found[name] = elf
        except ELFError as error:
            raise OrchError(
                f"{name} is a damaged ELF file: {error}", "Mend the step that writes it."
            ) from None
    return found


@lru_cache(maxsize=1 << 14)  # Packaging and verifying ask about each file several times.
def _read(blobs: BlobStore, digest: str, name: str) -> Elf | None:
    with blobs.verified_path(digest).open("rb") as file:
        if file.read(4) != b"\x7fELF":
            return None
        elf = ELFFile(file)
        if elf["e_type"] not in ("ET_EXEC", "ET_DYN") or elf["e_machine"] not in _MACHINES:
            return None
        segments = (
            each for each in elf.iter_segments() if isinstance(each, DynamicSegment) and each["p_filesz"]
        )
        tags = [vars(tag) for segment in segments for tag in segment.iter_tags()]
        paths = (tag.get("runpath") or tag.get("rpath") or "" for tag in tags)
        tables = (each for each in elf.iter_sections() if isinstance(each, GNUHashSection | ELFHashSection))
        entry_point = f"PyInit_{name.partition('.')[0]}"
        return Elf(
            _MACHINES[elf["e_machine"]],
            tuple(tag["needed"] for tag in tags if "needed" in tag),
            tuple(folder for path in paths for folder in path.split(":") if folder),
            name.endswith(".so") and any(table.get_symbol(entry_point) for table in tables),
            elf.get_section_by_name(".debug_info") is not None,
            any("rpath" in tag for tag in tags),
        )
