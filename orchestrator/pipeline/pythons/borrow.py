"""A script for a new environment's Python: `FOLDERS [NAME...]` lets it import another environment's packages.

With names, it gets only those distributions and what they depend on. Either way they come after its own,
and pip takes them for installed.
"""

import importlib.metadata
import os
import re
import sys
import sysconfig


def main(folders: str, *names: str) -> None:
    lent = folders.split(os.pathsep)
    if names:
        os.mkdir(links := os.path.join(sys.prefix, "borrowed"))
        _link(lent, list(names), links)
        lent = [links]
    with open(os.path.join(sysconfig.get_path("purelib"), "borrowed.pth"), "w", encoding="ascii") as file:
        file.writelines(f"import site; site.addsitedir({folder!a})\n" for folder in lent)


def _link(folders: list[str], pending: list[str], links: str) -> None:
    seen = set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        for found in list(importlib.metadata.distributions(name=name, path=folders))[:1]:
            required = (each for each in found.requires or () if not _is_optional(each))
            for each in required:
                pending += [re.split(r"[^\w.-]", each)[0]]
            for top in {file.parts[0] for file in found.files or ()} - {"..", "__pycache__"}:
                if not os.path.lexists(link := os.path.join(links, top)):
                    os.symlink(str(found.locate_file(top)), link)


def _is_optional(requirement: str) -> bool:
    return bool(re.search(r";.*\bextra\b", requirement))


if __name__ == "__main__":
    main(*sys.argv[1:])
