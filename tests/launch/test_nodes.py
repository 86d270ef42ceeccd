"""A launcher on each node, all of them on loopback."""

import contextlib
import signal
import socket

import pytest

from support.relay import Relay, connect

QUICK = "--grace=0.3"


def test_nodes_of_any_size_start_in_any_order(jobs, port):
    script = "echo $PLAIT_LOCAL_RANK $PLAIT_WORLD_SIZE $PLAIT_COORDINATOR $PLAIT_TOKEN"
    from_slurm = {"JOB_COMPLETION_INDEX": "", "SLURM_NODEID": "2"}
    last = jobs.start_node(2, 3, port, "sh", "-c", script, **from_slurm)
    middle = jobs.start_node(0, 3, port, "--node-rank=1", "-n", "2", "sh", "-c", script)
    first = jobs.start_node(0, 3, port, "sh", "-c", script)
    assert [node.wait() for node in (first, middle, last)] == [0, 0, 0]
    shared = f"4 127.0.0.1:{port} {jobs.token}"
    assert first.lines == [f"[0] 0 {shared}"]
    assert middle.lines == [f"[1] 0 {shared}", f"[2] 1 {shared}"]
    assert last.lines == [f"[3] 0 {shared}"]


def test_a_failure_anywhere_restarts_and_then_ends_every_node(jobs, port):
    script = "echo $PLAIT_RESTART_COUNT; . ./meet.sh; [ $PLAIT_RANK = 2 ] && exit 6; exec sleep 600"
    nodes = [jobs.start_node(n, 3, port, "--max-restarts=1", "sh", "-c", script) for n in range(3)]
    cause = f"plait launch: rank 2 on {socket.gethostname()} exited with status 6"
    for rank, node in enumerate(nodes):
        assert node.wait() == 6
        assert node.lines == [f"[{rank}] 0", f"[{rank}] 1"]
        assert node.errors.splitlines() == [f"{cause}; restart 1 of 1", cause]


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize(("name", "text"), [("SIGTERM", "ended by SIGTERM"), ("SIGKILL", "lost")])
def test_the_end_of_one_launcher_ends_them_all(jobs, port, victim, name, text):
    nodes = [jobs.start_node(n, 2, port, QUICK, "sh", "family.sh") for n in range(2)]
    jobs.wait_for_families(2)
    nodes[victim].process.send_signal(signal.Signals[name])
    jobs.assert_none_left()
    assert 0 not in [node.wait() for node in nodes]
    assert text in nodes[1 - victim].errors


def test_strangers_are_turned_away_and_do_no_harm(jobs, port):
    first = jobs.start_node(0, 2, port, "true")
    other_job = jobs.start_node(1, 2, port, "touch", "ran", PLAIT_TOKEN="the secret of another job")
    other_size = jobs.start_node(1, 3, port, "touch", "ran")
    assert other_job.wait() == other_size.wait() == 1
    assert "PLAIT_TOKEN is not the same" in other_job.errors
    assert "--nodes is 3 here, but 2 on node 0" in other_size.errors
    assert not (jobs.folder / "ran").exists()

    for nonsense in b"x" * 200_000, b'plait-launch-1 ["Join", {"proof": 1}]\n':
        with (
            socket.create_connection(("127.0.0.1", port), timeout=8) as stranger,
            contextlib.suppress(ConnectionError),
        ):
            stranger.sendall(nonsense)
            assert jobs.token.encode() not in b"".join(iter(lambda s=stranger: s.recv(999), b""))
    with socket.create_connection(("127.0.0.1", port)):
        assert jobs.start_node(1, 2, port, "true").wait() == first.wait() == 0


def test_launchers_never_send_the_token_and_refuse_a_replayed_handshake(jobs, port):
    first = jobs.start_node(0, 2, port, "true")
    connect(port).close()
    with Relay(port) as relay:
        assert jobs.start_node(1, 2, relay.port, "true").wait() == first.wait() == 0
    [(sent, received)] = relay.records
    assert b"Join" in sent and b"Welcome" in received
    assert jobs.token.encode() not in sent + received

    first = jobs.start_node(0, 2, port, "true")
    with connect(port) as connection, connection.makefile("rb") as answers:
        connection.sendall(next(line for line in sent.splitlines(True) if b"Join" in line))
        assert b"PLAIT_TOKEN is not the same" in answers.read()
    assert jobs.start_node(1, 2, port, "true").wait() == first.wait() == 0

    with socket.create_server(("127.0.0.1", 0)) as listener:
        second = jobs.start_node(1, 2, listener.getsockname()[1], "touch", "ran")
        listener.settimeout(60)
        with listener.accept()[0] as connection:
            connection.sendall(received)
            assert second.wait() == 1
    assert "PLAIT_TOKEN is not the same" in second.errors
    assert not (jobs.folder / "ran").exists()


@pytest.mark.parametrize(
    ("index", "text"), [(0, "nodes [1] have not come"), (1, "not reach node 0")]
)
def test_a_node_that_stays_alone_gives_up(jobs, port, index, text):
    node = jobs.start_node(index, 2, port, "true", PLAIT_TIMEOUT="0.2")
    assert node.wait() == 1
    assert text in node.errors
