from contextlib import closing

import pytest

from orchestrator.observe import history
from orchestrator.observe.history import History
from orchestrator.store.database import open_database
from orchestrator.wire.codec import encode
from orchestrator.wire.messages import Build
from orchestrator.wire.v1 import orch_pb2


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_history_opens_whole(tmp_path, version):
    builds = [
        Build(id, "cpu-linux", "/project", "/out", state, 1)
        for id, state in (("a", "succeeded"), ("b", "running"))
    ]
    with closing(open_database(tmp_path / "history", history._MIGRATIONS[:version])) as old, old:
        for build in builds:
            row = (build.id, build.checkout, build.ended, encode(build, orch_pb2.Build).SerializeToString())
            old.execute("INSERT INTO builds VALUES (?, ?, ?, ?, NULL)", row)
    with closing(History(tmp_path / "history")) as opened:
        assert opened.latest("", 5) == builds[::-1]
        assert list(opened.unended()) == [(builds[1], None)]
