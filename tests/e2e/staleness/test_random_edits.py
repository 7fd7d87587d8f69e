"""The quick share of `make soak`."""

import pytest

from orchestrator.client.api import Api
from orchestrator.client.link import Link
from orchestrator.launch.embedded.home import Home
from tests.soak.random_edits import BUILDS_PER_SEQUENCE, run_sequence


@pytest.mark.parametrize("seed", range(6))
def test_after_random_edits_every_file_equals_a_clean_ninja_builds(either_project, tmp_path, seed):
    project = either_project
    project.orch("workers")
    api = Api(Link(project.orch("cluster", "--json").json["address"]))
    tally = run_sequence(seed, api, Home(project.cluster.home), tmp_path)
    assert tally["builds"] == BUILDS_PER_SEQUENCE + 1
    assert tally["current"] > 0
