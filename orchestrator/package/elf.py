"""What the loader reads from an ELF file."""

import os
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeGuard

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection
from elftools.elf.hash import ELFHashSection, GNUHashSection
from elftools.elf.segments import InterpSegment, Segment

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
    loader: str  # empty for a library, and for a static program
    versions: tuple[tuple[str, str], ...]  # that it needs of its libraries, such as libc.so.6 and GLIBC_2.34


def of_file(path: str) -> Elf | None:
    with open(path, "rb") as file:
        return _parse(file, posixpath.basename(path))


def survey(blobs: BlobStore, files: Mapping[str, Entry]) -> dict[str, Elf]:
    """The programs and shared libraries among the files."""
    found = {}
    for name, entry in files.items():
        try:
            if entry.is_file and (elf := blobs.derived(_read, entry.content, posixpath.basename(name))):
                found[name] = elf
        except ELFError as error:
            raise OrchError(
                f"{name} is a damaged ELF file: {error}", "Mend the step that writes it."
            ) from None
    return found


def _read(path: Path, name: str) -> Elf | None:
    with path.open("rb") as file:
        return _parse(file, name)


def _parse(file: BinaryIO, name: str) -> Elf | None:
    if file.read(4) != b"\x7fELF":
        return None
    elf = ELFFile(file)
    if elf["e_type"] not in ("ET_EXEC", "ET_DYN") or elf["e_machine"] not in _MACHINES:
        return None
    segments = (each for each in elf.iter_segments() if isinstance(each, DynamicSegment) and each["p_filesz"])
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
        next((each.get_interp_name() for each in elf.iter_segments() if _names_loader(each)), ""),
        tuple(
            (library.name or "", version.name)
            for section in elf.iter_sections()
            if isinstance(section, GNUVerNeedSection)
            for library, versions in section.iter_versions()
            for version in versions
        ),
    )


def _names_loader(segment: Segment) -> TypeGuard[InterpSegment]:
    return isinstance(segment, InterpSegment) and bool(segment["p_filesz"])


def split_units(path: Path) -> list[tuple[str, str]]:
    """The .dwo files that its debug information refers to: each one's folder of compilation, and its name."""
    with path.open("rb") as file:
        units = ELFFile(file).get_dwarf_info(follow_links=False).iter_CUs()
        rows = [{name: each.value for name, each in unit.get_top_DIE().attributes.items()} for unit in units]
    return [
        (os.fsdecode(row.get("DW_AT_comp_dir", b"")), os.fsdecode(name))
        for row in rows
        if (name := row.get("DW_AT_dwo_name") or row.get("DW_AT_GNU_dwo_name"))
    ]
