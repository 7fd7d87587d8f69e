"""The passes of a second run, in a FAKE workspace with no files."""

import asyncio
from types import SimpleNamespace as Fake
from unittest.mock import Mock

from orchestrator.action.key import Command, Variables
from orchestrator.engine.second_run import SecondRun
from orchestrator.engine.sharing import Ran, Traced, Witness
from orchestrator.store.read_sets import pack_paths
from orchestrator.wire.messages import BuildRequest, Environment, Source
from orchestrator.workspace.effects import Effects

ROOT = Fake(
    files=None,
    request=BuildRequest("config", "client", "/checkout", Source(""), Environment()),
    workspace=Fake(index=Fake(owners={}), blobs=None, database=Mock(records={}, fact=lambda _: None)),
    sandbox=Fake(has_overlays=True, tracer=Fake(program="strace")),
)


def test_a_first_pass_that_is_repeated_does_not_stand_for_the_last():
    witnesses = {name: Witness(Effects(), pack_paths(()), runs_due=2) for name in ("early", "late")}
    step = Traced("early", "early", Command((), Variables({})), None)

    def runs_in(is_last):
        return not asyncio.run(SecondRun(ROOT, None, None, witnesses, {}, is_last).find(step))

    assert runs_in(is_last=False)
    asyncio.run(SecondRun(ROOT, None, None, witnesses, {}, False).ran(step, Ran(Effects(), ())))
    assert not runs_in(is_last=False)
    assert runs_in(is_last=True)
