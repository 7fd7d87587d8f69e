import socket


def states(result):
    return {check["name"]: check["state"] for check in result.json}


def test_a_sound_machine_passes_every_check(project):
    result = project.orch("doctor", "--json")
    assert (result.status, set(states(result).values())) == (0, {"ok"})
    assert {"sccache", "sandbox", "c++", "nvcc", "coordinator", "broker", "cache", "worker local"} < states(
        result
    ).keys()


def test_a_broken_compiler_fails_with_the_way_to_mend_it(project):
    result = project.orch("doctor", CXX="false")
    assert result.status == 3
    assert "correct CXX" in result.stdout


def test_a_cluster_with_no_cuda_worker_gets_a_warning(network):
    network.coordinator()
    network.worker("one", "--no-cuda")
    result = network.client.run("doctor", "--json")
    assert (result.status, states(result)["CUDA"]) == (0, "warning")


def test_a_dead_cache_and_the_lack_of_workers_are_found(network):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert (
            states(network.client.run("doctor", "--json", "--coordinator", address))["coordinator"]
            == "failed"
        )
        network.coordinator("--cache", f"redis://{address}", isolated=False)
        found = states(network.client.run("doctor", "--json"))
    assert [found[name] for name in ("broker", "cache", "workers", "coordinator's c++")] == [
        "ok",
        "failed",
        "failed",
        "ok",
    ]
