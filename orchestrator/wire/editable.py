"""An editable package: which of its files come from the checkout, and what is installed to find them."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.store.tree import Entries, as_entries

SITE = "site"  # the local folder that it is imported from, and that part of the local files
LAYOUT = "site.json"  # beside it, for the finder
FINDER = Path(__file__).with_name("editable_finder.py")


@dataclass
class Editable:
    """Names are paths below site-packages. Sources are paths in the checkout."""

    installed: Entries = field(default_factory=dict)  # its metadata, scripts and the like, as in a wheel
    links: dict[str, str] = field(default_factory=dict)  # single files, with their sources
    # Each folder's sources, with the names that the package leaves out. All else in them belongs to it.
    folders: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    tops: list[str] = field(default_factory=list)  # its top-level modules and packages
    counters_below: str = ""  # if it is built for coverage: where the compilers saw the workspace

    def encode(self) -> bytes:
        return json.dumps(vars(self), sort_keys=True).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Editable":
        fields = json.loads(data)
        return cls(**fields | {"installed": as_entries(fields["installed"])})

    def layout(self, checkout: str, built: list[str]) -> str:
        """The text of `LAYOUT`."""
        names = ("links", "folders", "counters_below")
        return json.dumps(
            {"checkout": checkout, "built": built, **{name: getattr(self, name) for name in names}}
        )
