import re
import socket
import subprocess
from dataclasses import replace

import grpc
import psutil
import pytest
import redis

from orchestrator.client.api import Api
from orchestrator.client.link import Link
from orchestrator.errors import ClusterError
from orchestrator.wire import trust
from orchestrator.wire.channel import connect
from orchestrator.wire.codec import encode
from orchestrator.wire.jobs import PROTOCOL
from orchestrator.wire.messages import Worker
from orchestrator.wire.v1 import orch_pb2, work_pb2, work_pb2_grpc
from tests.support.machines import wait_until
from tests.support.project import prints, run

Code = grpc.StatusCode
SERVICES = [*orch_pb2.DESCRIPTOR.services_by_name.values(), *work_pb2.DESCRIPTOR.services_by_name.values()]
METHODS = [f"/{service.full_name}/{method.name}" for service in SERVICES for method in service.methods]
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
LOOKING = "Get|List|Watch|Artifacts|Explain|Headers|Workers|CacheStats"
FOR_ALL = "ServerReflectionInfo|Builds/Diagnose|Blobs/Get"
ALLOWED = {
    "admin": r"orch.v1.(Builds|Blobs|Tokens)/\w+|ServerReflectionInfo",
    "build": rf"{FOR_ALL}|Builds/({LOOKING}|Submit|Import|Cancel|Files|Shell)|Blobs/\w+",
    "view": rf"{FOR_ALL}|Builds/({LOOKING})",
    "worker": rf"{FOR_ALL}|Work/\w+|Blobs/(FindMissing|Put)",
}


def outcome(channel, method, token):
    metadata = [("authorization", f"Bearer {token}")] if token is not None else []
    call = channel.stream_stream(method)(iter([b""]), metadata=metadata, timeout=60)
    try:
        list(call)
    except grpc.RpcError as error:
        return error.code()
    return Code.OK


@pytest.fixture
def certificate(tmp_path):
    """The operator's own, for 127.0.0.1."""
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=ours -addext subjectAltName=IP:127.0.0.1"
    run(*request.split(), "-keyout", tmp_path / "key.pem", "-out", tmp_path / "cert.pem")
    return str(tmp_path / "cert.pem"), str(tmp_path / "key.pem")


def test_every_method_refuses_no_token_a_wrong_or_revoked_one_and_the_wrong_role(network):
    network.coordinator()
    client, worker = network.tokens["client"], network.tokens["worker"]
    credentials, name = trust.credentials(network.address, client)
    channel = grpc.secure_channel(network.address, credentials, [("grpc.ssl_target_name_override", name)])
    made = {
        role: network.client.run("token", "create", f"one-{role}", "--role", role).stdout.strip()
        for role in ALLOWED
    }
    revoked = network.client.run("token", "create", "gone", "--role", "admin").stdout.strip()
    assert network.client.run("token", "revoke", "gone").status == 0
    assert len(METHODS) >= 23
    for method in [*METHODS, REFLECTION]:
        for token in (None, "", "wrong", revoked, client.partition(".")[0][:-1], client.partition(".")[2]):
            assert outcome(channel, method, token) is Code.UNAUTHENTICATED, method
        for role, token in (("admin", client), ("worker", worker), *made.items()):
            code = outcome(channel, method, token)
            assert code is not Code.UNAUTHENTICATED
            is_allowed = bool(re.search(f"({ALLOWED[role]})$", method))
            assert (code is not Code.PERMISSION_DENIED) == is_allowed, (method, role)
    assert outcome(channel, "/grpc.health.v1.Health/Check", None) is Code.OK
    assert (
        outcome(grpc.insecure_channel(network.address), "/grpc.health.v1.Health/Check", None)
        is Code.UNAVAILABLE
    )


def test_the_command_line_says_what_is_wrong_with_a_token(network):
    network.coordinator()
    client, worker = network.tokens["client"], network.tokens["worker"]
    secret, _, pin = client.partition(".")
    for command, token, words in (
        ("builds", "", "needs a token"),
        ("builds", secret, "cut short"),
        ("builds", client[:-3], "cut short"),
        ("builds", "made-up", "does not match the token"),
        ("builds", f"{secret}.{'0' * 40}", "does not match the token"),
        ("builds", f"orch_c_{'0' * 32}.{pin}", "missing or wrong"),
        ("builds", worker, "the role worker cannot do this"),
        ("worker", client, "the role admin cannot do this"),
    ):
        result = network.client.run(command, ORCH_TOKEN=token)
        assert (result.status, words in result.stderr) == (3, True), result.stderr
        assert secret not in result.stderr


def test_the_operators_token_serves_both_roles_over_tls_and_is_never_printed(network, far_project):
    coordinator = network.coordinator(ORCH_TOKEN="a long token of our own")
    worker = network.worker("one")
    far_project.program(prints("1"))
    assert far_project.built() == "1"
    assert "of our own" not in coordinator.log + worker.log
    assert "does not match" in network.client.run("builds", ORCH_TOKEN="another long token").stderr


def test_a_printed_token_left_in_the_coordinators_shell_gains_no_role(network):
    network.coordinator().stop()
    printed = dict(network.tokens)
    state = network.coordinator(ORCH_TOKEN=printed["client"]).folder / "home/coordinator"
    assert (state / "worker.token").read_text().strip() == printed["worker"]
    assert "the role admin cannot" in network.client.run("worker", ORCH_TOKEN=printed["client"]).stderr


def test_the_operators_certificate_must_verify(network, certificate):
    network.coordinator("--tls-cert", certificate[0], "--tls-key", certificate[1], isolated=False)
    assert "ORCH_CA_FILE" in network.client.run("builds").stderr
    assert network.client.run("builds", "--json", ORCH_CA_FILE=certificate[0]).json == []


def test_no_token_goes_to_a_server_without_tls_off_loopback(network, monkeypatch):
    network.coordinator(isolated=False)
    assert Api(Link(network.address, token=network.tokens["client"])).builds() == []
    monkeypatch.setattr(
        trust, "is_loopback", lambda host: False
    )  # Fault injection: pretend that it is far away.
    with pytest.raises(ClusterError, match="does not use TLS"):
        Api(Link(network.address, token=network.tokens["client"]))


def test_a_worker_of_another_protocol_or_a_taken_name_is_refused(network):
    network.coordinator()
    stub = work_pb2_grpc.WorkStub(connect(network.address, network.tokens["worker"]))
    worker = Worker("one", 1, False, protocol=PROTOCOL)
    attending = stub.Attend(encode(worker, orch_pb2.Worker))
    next(attending)
    for other, words in (
        (replace(worker, protocol=99), "speaks protocol 99"),
        (worker, "another worker is named one"),
    ):
        with pytest.raises(grpc.RpcError) as refusal:
            next(stub.Attend(encode(other, orch_pb2.Worker)))
        assert words in refusal.value.details()


def test_redis_has_a_password_and_no_port(network):
    processes = network.coordinator(isolated=False).program().children(recursive=True)
    servers = [process for process in processes if process.name() == "redis-server"]
    assert len(servers) == 2
    for server in servers:
        assert not server.net_connections("inet")
        (path,) = {connection.laddr for connection in server.net_connections("unix")} - {""}
        with pytest.raises(redis.AuthenticationError):
            redis.Redis(unix_socket_path=path, protocol=2).ping()


def test_a_given_redis_over_tls_must_verify_and_its_password_is_never_shown(
    network, far_project, certificate, tmp_path
):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    tls = ["--tls-port", str(port), "--tls-cert-file", certificate[0], "--tls-key-file", certificate[1]]
    settings = [
        "--bind",
        "127.0.0.1",
        "--port",
        "0",
        "--tls-auth-clients",
        "no",
        "--requirepass",
        "hush-hush",
    ]
    server = subprocess.Popen(["redis-server", *tls, *settings], cwd=tmp_path, stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: psutil.Process(server.pid).net_connections())
        url = f"rediss://:hush-hush@127.0.0.1:{port}"
        for broken, words in ((url, "certificate verify failed"), (f"{url}/x", "malformed")):
            refused = network.client.run("coordinator", "--listen", "127.0.0.1:0", "--broker", broken)
            assert refused.status
            assert (words in refused.stderr, "hush" in refused.stderr) == (True, False), refused.stderr
        trusted = f"?ssl_ca_certs={certificate[0]}"
        coordinator = network.coordinator(
            isolated=False, ORCH_BROKER=f"{url}/1{trusted}", ORCH_CACHE=f"{url}/2{trusted}"
        )
        worker = network.worker("one")
        far_project.program(prints("1"))
        assert far_project.built() == "1"
        assert redis.from_url(f"{url}/2{trusted}").dbsize() == 1
        assert "hush" not in coordinator.log + worker.log + network.client.run("doctor").stdout
    finally:
        server.kill()
        server.wait()


def test_a_builds_commands_see_no_token_no_password_and_no_other_workspace(network, far_project):
    project, coordinator = far_project, network.coordinator()
    worker, state = network.worker("one"), coordinator.folder / "home/coordinator"
    (coordinator.folder / "link").symlink_to(state)
    places = f"{coordinator.folder} {worker.folder} /tmp /run /orch/home"
    look = "env; cat /proc/*/environ /proc/*/cmdline; "
    look += f"find -L {places} -name '*.json' -o -name '*.conf' -o -name 'ledger*'"
    project.write(
        "look", f'#!/bin/sh\necho looking; ({look}) 2>/dev/null | tr "\\0" " "; exec "$@"\n', executable=True
    )
    project.program(
        prints("1"),
        """
        set_target_properties(app PROPERTIES C_COMPILER_LAUNCHER ${CMAKE_SOURCE_DIR}/look)
        add_custom_target(look_here ALL COMMAND ${CMAKE_SOURCE_DIR}/look true)
        """,
    )
    mounts = [
        str(path) for path in (coordinator.folder, state, coordinator.folder / "link", state / "workspaces")
    ]
    project.write("orch.toml", f"[config.cpu-linux]\nmounts = {mounts}\ncluster-paths = {mounts}")
    printed = project.submit().stderr
    assert printed.count("looking\n") == 2
    assert not [
        word
        for word in ("orch_c_", "orch_w_", "identity.json", "broker.conf", "ledger.sqlite")
        if word in printed.replace("ledger*", "")
    ]

    project.program(prints("1", "identity.json"), f"target_include_directories(app PRIVATE {state})")
    assert "identity.json: No such file" in project.fail().stderr
    project.program(prints("1"), f"target_compile_options(app PRIVATE @{state}/identity.json)")
    assert "orch_" not in project.fail().stderr.replace(str(state), "")
    for mount in ("/proc", "/", "/tmp"):
        project.write("orch.toml", f'[config.cpu-linux]\nmounts = ["{mount}"]')
        assert "does not mount it" in project.fail(status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["worker"], 2, "needs --coordinator"),
        (["worker", "--coordinator", "127.0.0.1:1", "--name", "../x"], 2, "cannot name a worker"),
        (["worker", "--coordinator", "127.0.0.1:1", "--memory", "lots"], 2, "such as 512M"),
        (["submit", "--git", ".", "--coordinator", "127.0.0.1:1"], 2, "relative path"),
        (["coordinator", "--listen", "7420"], 2, "HOST:PORT"),
        (["coordinator", "--listen", "127.0.0.1:0", "--tls-cert", "x"], 2, "go together"),
        (["coordinator", "--listen", "127.0.0.1:0", "--tls-cert", "x", "--tls-key", "y"], 2, "PEM"),
    ],
)
def test_bad_flags_get_a_message(network, arguments, status, words):
    result = network.client.run(*arguments, ORCH_TOKEN="token")
    assert (result.status, words in result.stderr) == (status, True), result.stderr
