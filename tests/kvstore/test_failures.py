"""Ranks that die, stall, disagree or do not belong. The processes and the kills are real."""

import contextlib
import os
import re
import signal
import socket
import struct
import textwrap
import time
from pathlib import Path

import pytest

import plait
from support.processes import outcome_of
from support.ranks import job_environment, printed_by_ranks, run_ranks, started

# Large enough that a rank is most likely stopped within Gloo.
REDUCING = """
    x = plait.zeros(4_000_000)
    for turn in range(10**9):
        kv.pushpull("x", x)
        x[0].item()
        if turn == 2:
            print("going", flush=True)
        if turn == 5 and os.environ.get("EXITS") == str(kv.rank):
            sys.exit(0)
"""


def last_line(outcome):
    return [line for line in outcome.stderr.splitlines() if not line.startswith("plait: ")][-1]


@pytest.mark.parametrize("victim", [0, 2])
@pytest.mark.parametrize(
    ("signal_number", "cause"),
    [(signal.SIGKILL, "has died"), (signal.SIGSTOP, "stalled"), (0, "has exited")],
)
def test_the_others_name_a_rank_that_is_lost(victim, signal_number, cause):
    """Signal 0 does nothing, and the victim then exits by itself."""
    environment = job_environment(3, EXITS="" if signal_number else str(victim))
    if signal_number == signal.SIGSTOP:
        environment["PLAIT_TIMEOUT"] = "8"
    with started(REDUCING, range(3), environment) as ranks:
        assert ranks[victim].stdout.readline() == "going\n"
        ranks[victim].send_signal(signal_number)
        for other in {0, 1, 2} - {victim}:
            outcome = outcome_of(ranks[other], timeout=60)
            assert outcome.returncode == 1
            # The call is named too if the loss is known by then, and not only when it is read.
            expected = f"RuntimeError: (pushpull 'x': )?all_reduce: rank {victim} {cause}"
            assert re.match(expected, last_line(outcome))


def test_a_forked_child_does_not_hide_a_death(tmp_path):
    script = f"""
        if kv.rank == 1 and os.fork() == 0:
            try:
                kv.barrier()
            except RuntimeError as error:
                print(error, flush=True)
            os.close(1), os.close(2)
            while os.path.exists("{tmp_path}/stay"):
                time.sleep(0.05)
            os._exit(0)
        if kv.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        kv.barrier()
    """
    (tmp_path / "stay").touch()
    try:
        first, second = run_ranks(script, 2)
    finally:
        (tmp_path / "stay").unlink()
    assert "rank 1 has died" in first.stderr
    assert second.stdout == "barrier: a child that a rank has forked cannot communicate\n"


def test_a_rank_that_never_comes_to_a_collective_is_named():
    script = "time.sleep(100) if kv.rank == 1 else kv.barrier()"
    with started(script, range(2), job_environment(2, PLAIT_TIMEOUT="8")) as (first, _):
        assert "rank 1 stalled: the others waited for 8 s" in outcome_of(first).stderr


@pytest.mark.parametrize(
    ("rank", "message"), [(0, "rank 1, rank 2 did not join"), (1, "did not reach rank 0")]
)
def test_a_rendezvous_ends_too(rank, message):
    with started("", [rank], job_environment(3, PLAIT_TIMEOUT="1")) as (process,):
        assert message in outcome_of(process).stderr


def test_an_error_on_one_rank_reaches_the_others():
    first, second = run_ranks("kv.sum(1 / (1 - kv.rank))", 2)
    assert last_line(first).endswith("rank 1 raised ZeroDivisionError: division by zero")
    assert (first.returncode, second.returncode) == (1, 1)


def test_a_loop_that_reads_nothing_still_stops():
    script = """
        weight = plait.zeros(3, requires_grad=True)
        optimizer = optim.SGD([weight], kvstore=kv)

        @plait.compile
        def step():
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()

        for _ in range([10**9, 3][kv.rank]):
            step()
    """
    first, second = run_ranks(script, 2)
    assert (first.returncode, second.returncode) == (1, 0)
    assert "rank 1 has exited" in last_line(first)


@pytest.mark.parametrize(
    ("script", "parts"),
    [
        ("kv.pushpull(0, plait.ones([4, 6][kv.rank]))", ["float32 (4,)", "float32 (6,)"]),
        (
            "[kv.pushpull(key, plait.ones(4)) for key in ['AB', 'BA'][kv.rank]]",
            ["collective 1", "all_reduce of key 'A'", "all_reduce of key 'B'"],
        ),
        ("kv.sum(1) if kv.rank else kv.barrier()", ["at barrier", "at all_reduce of a metric"]),
        (
            "optim.SGD(nn.Linear(2, 2 + kv.rank).parameters(), kvstore=kv)",
            ["the parameters, tensor 1 of 2", "(2, 2)", "(3, 2)"],
        ),
        (
            """
            w = plait.ones(1, requires_grad=True)
            optimizer = optim.SGD([w], kvstore=kv)
            for batch in plait.data.DataLoader(range(4 + kv.rank), 2, kvstore=kv):
                w.backward()
            """,
            ["over 4 samples", "over 5 samples"],
        ),
    ],
    ids=["sizes", "keys", "calls", "models", "data"],
)
def test_a_disagreement_raises_on_all_ranks_with_both_sides(script, parts):
    for outcome in run_ranks(textwrap.dedent(script) + "\nplait.synchronize()", 2):
        assert outcome.returncode == 1
        for part in ["the ranks disagree", "rank 0 is at", "rank 1 is at", *parts]:
            assert part in last_line(outcome)


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_weights_that_drift_apart_end_the_job(mode):
    script = f"""
        from support.data_parallel import MODES
        weight = plait.ones(3, requires_grad=True)
        optimizer = optim.SGD([weight], lr=0.01 * (kv.rank + 1), kvstore=kv)
        step = MODES[{mode!r}](lambda: (weight.sum().backward(), optimizer.step()))
        for _ in range(5):
            step()
        plait.synchronize()
    """
    for outcome in run_ranks(script, 2):
        assert "ranks 0 and 1 have drifted apart" in last_line(outcome)


def test_a_survivor_saves_its_weights_and_hears_that_they_missed_an_update(tmp_path):
    script = f"""
        weight = plait.ones(3, requires_grad=True)
        optimizer = optim.SGD([weight], kvstore=kv)
        if kv.rank == 1:
            time.sleep(1)
            os.kill(os.getpid(), signal.SIGKILL)
        weight.sum().backward()
        optimizer.step()
        plait.save({{"weight": weight}}, "{tmp_path}/weights")
    """
    assert "rank 1 has died" in last_line(run_ranks(script, 2)[0])
    assert plait.load(tmp_path / "weights")["weight"].tolist() == [1, 1, 1]


def test_a_job_that_ends_during_a_compiled_call_leaves_the_weights_as_they_were():
    script = """
        weight = plait.zeros(3, requires_grad=True)
        optimizer = optim.SGD([weight], 1, momentum=0.5, kvstore=kv)

        @plait.compile
        def step(then=lambda: None):
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()
            then()

        step(), step(), kv.barrier()
        if kv.rank == 1:
            time.sleep(0.3)
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            step(lambda: time.sleep(0.8))
        finally:
            print(weight.tolist())
    """
    survivor = run_ranks(script, 2)[0]
    assert "rank 1 has died" in survivor.stderr
    assert survivor.stdout == "[-2.5, -2.5, -2.5]\n"


def test_the_order_of_collectives_does_not_follow_which_is_ready_first():
    script = """
        slow = plait.ones((300, 300), device="sim:0")
        for _ in range(20):
            slow = slow @ slow / 300
        late, early = slow[0, :2].to("cpu") * (kv.rank + 1), plait.full(2, 10.0 * (kv.rank + 1))
        a, b = (late, early) if kv.rank == 0 else (early, late)
        kv.pushpull("a", a), kv.pushpull("b", b, priority=9)
        print(round(a[0].item()), round(b[0].item()))
    """
    assert printed_by_ranks(script, 2) == ["21 12"] * 2


def test_ctrl_c_interrupts_a_collective():
    script = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print("waiting", flush=True)
        time.sleep(100) if kv.rank == 1 else kv.sum(1)
    """
    with started(script, range(2), job_environment(2)) as (first, _):
        assert first.stdout.readline() == "waiting\n"
        time.sleep(0.2)
        first.send_signal(signal.SIGINT)
        assert last_line(outcome_of(first, timeout=30)) == "KeyboardInterrupt"


def test_a_rank_may_exit_as_soon_as_it_has_pushed_its_last_collective():
    script = """
        x = plait.ones(3_000_000)
        time.sleep(0.3 * (kv.rank == 1))
        kv.pushpull(0, x)
        if kv.rank == 1:
            print(x.min().item())
    """
    assert printed_by_ranks(script, 3) == ["", "3.0", ""]


def tcp_sockets_of(process):
    """The local address, port and state of each, as /proc spells them."""
    folder = Path(f"/proc/{process.pid}")
    own = {os.readlink(each) for each in (folder / "fd").iterdir()}
    tables = [folder / "net" / name for name in ("tcp", "tcp6")]
    rows = [
        row.split() for each in tables if each.exists() for row in each.read_text().splitlines()
    ]
    return [(*row[1].split(":"), row[3]) for row in rows if f"socket:[{row[9]}]" in own]


def test_a_local_job_uses_loopback_alone_and_then_takes_no_connection():
    script = 'kv.sum(1); print("connected", flush=True); time.sleep(100)'
    with started(script, range(2), job_environment(2)) as ranks:
        for rank in ranks:
            assert rank.stdout.readline() == "connected\n"
            loopback, established = "0100007F", "01"
            sockets = tcp_sockets_of(rank)
            assert {address for address, _, _ in sockets} == {loopback}
            # Newer Gloos keep a listener.
            for port in [port for _, port, state in sockets if state != established]:
                with pytest.raises(TimeoutError):
                    socket.create_connection(("127.0.0.1", int(port, 16)), timeout=0.5)


def test_strangers_are_turned_away_and_the_job_goes_on(port):
    address = "127.0.0.1", port
    environment = job_environment(2, PLAIT_COORDINATOR=f"127.0.0.1:{port}")
    with started("print(kv.sum(1))", [0], environment) as (first,):
        with started("", [1], environment | {"PLAIT_TOKEN": "another job's secret"}) as (stranger,):
            assert "turned rank 1 away: its PLAIT_TOKEN" in outcome_of(stranger).stderr
        for data in [struct.pack("<I", 2**31), b"GET / HTTP/1.1\r\n\r\n", b"\3\0\0\0\xff\xff\xff"]:
            with socket.create_connection(address, timeout=30) as connection:
                connection.recv(100)  # The challenge.
                connection.sendall(data[:7])
                with contextlib.suppress(ConnectionResetError):
                    assert connection.recv(100) == b""
        with (
            socket.create_connection(address),
            started("print(kv.sum(1))", [1], environment) as (second,),
        ):
            assert [outcome_of(each).stdout for each in (first, second)] == ["2\n"] * 2


def test_two_processes_of_one_rank_end_the_job():
    with started("", [0, 1, 1], job_environment(3)) as ranks:
        for rank in ranks:
            assert "two processes are rank 1" in outcome_of(rank).stderr
