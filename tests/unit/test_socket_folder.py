from orchestrator.host.socket_folder import socket_folder


def test_only_what_a_killed_holder_of_the_same_state_left_is_removed(tmp_path):
    (other := tmp_path / "other").mkdir()
    never_closed = [socket_folder(state, str(tmp_path)) for state in (tmp_path, other)]
    left, foreign = (each.__enter__() for each in never_closed)
    with socket_folder(tmp_path, str(tmp_path)) as folder:
        assert (folder.exists(), left.exists(), foreign.exists()) == (True, False, True)
    assert not folder.exists()
