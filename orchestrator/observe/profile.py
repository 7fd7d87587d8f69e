"""Which attempts of a build waited for which, and on what places. Its events lack that."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.errors import ClusterError
from orchestrator.schedule.protocol import Need, Nodes, Place

_FORMAT = 1


class Vertex(NamedTuple):
    needs: list[int]
    attempts: list[str]  # none for a step that only joins others
    need: str = ""  # a Need's name
    slots: int = 1
    pool: str = ""


class Pass(NamedTuple):
    parent: str  # the attempt that waited for it, if one did
    pools: dict[str, int]
    vertices: list[Vertex]


@dataclass
class Profile:
    prefix: str = ""  # of its attempts' ids
    passes: list[Pass] = field(default_factory=list)
    places: dict[str, Place] = field(default_factory=dict)

    def add(
        self, nodes: Nodes, pools: Mapping[str, int], ran: Mapping[int, Vertex], parent: int | None
    ) -> None:
        """Keeps the steps that ran, and those between two such: a small rebuild has a small profile."""
        kept, pending = dict.fromkeys(ran), list(ran)
        while pending:
            fresh = [need for need in nodes[pending.pop()].needs if need not in kept]
            kept.update(dict.fromkeys(fresh))
            pending += fresh
        followers: dict[int, list[int]] = {step: [] for step in kept}
        for step in kept:
            for need in nodes[step].needs:
                followers[need].append(step)
        number, pending = {step: position for position, step in enumerate(ran)}, list(ran)
        while pending:
            for follower in followers[pending.pop()]:
                if follower not in number:
                    number[follower] = len(number)
                    pending.append(follower)
        vertices = [
            ran.get(step, Vertex([], []))._replace(
                needs=[number[need] for need in nodes[step].needs if need in number]
            )
            for step in number
        ]
        if vertices:
            self.passes.append(
                Pass("" if parent is None else f"{self.prefix}{parent}", dict(pools), vertices)
            )

    def encode(self) -> bytes:
        places = [
            {**vars(place), "serves": [need.name for need in place.serves]} for place in self.places.values()
        ]
        return zlib.compress(
            json.dumps({"format": _FORMAT, "passes": self.passes, "places": places}).encode(), 1
        )

    @classmethod
    def decode(cls, data: bytes) -> "Profile":
        stored = json.loads(zlib.decompress(data))
        if stored["format"] > _FORMAT:
            raise ClusterError("a newer Orch recorded this build", "Upgrade Orch.")
        passes = [
            Pass(parent, pools, [Vertex(*row) for row in rows]) for parent, pools, rows in stored["passes"]
        ]
        places = (
            Place(**{**row, "serves": frozenset(map(Need.__getitem__, row["serves"]))})
            for row in stored["places"]
        )
        return cls("", passes, {place.name: place for place in places})
