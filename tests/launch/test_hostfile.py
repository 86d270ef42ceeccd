"""The hostfile's reader, and jobs through a stand-in for ssh."""

import json
import os
import signal
import time

import pytest

from plait._launch import hostfile
from plait._launch.errors import LaunchError

QUICK = "--grace=0.3"


@pytest.fixture
def read(tmp_path):
    def read(content, ranks_per_host=None):
        (tmp_path / "hosts").write_bytes(content)
        return list(hostfile.read(tmp_path / "hosts", ranks_per_host).items())

    return read


@pytest.mark.parametrize(
    "content",
    [
        b"b slots=2\nme@a.example\n",
        b"\xef\xbb\xbfb slots=2\r\nme@a.example",
        b"# Caf\xc3\xa9\r\r  b\tSlots = 2 max_slots=8  # big\r\r#c\rme@a.example \r",
        b"b\nme@a.example\nb\n",
    ],
)
def test_lines_as_people_type_them(read, content):
    assert read(content) == [("b", 2), ("me@a.example", 1)]


def test_addresses(read):
    hosts = read(b"10.0.0.1\nfd00::1\nme@[fd00::2]\n")
    assert [host for host, _ in hosts] == ["10.0.0.1", "fd00::1", "me@fd00::2"]


def test_the_number_asked_for_holds_on_every_host_that_has_room(read):
    assert read(b"a slots=8\nb\n", 2) == [("a", 2), ("b", 2)]
    with pytest.raises(LaunchError, match=r"-n is 9, but .* gives a slots=8"):
        read(b"a slots=8\n", 9)


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (b"-oUser=x", "neither HOST"),
        (b"me@-v", "neither HOST"),
        (b"-v@host", "neither HOST"),
        (b"a;b", "neither HOST"),
        (b"a,b", "neither HOST"),
        (b"a b", "not 'b'"),
        (b"a:2", "write 'a slots=2'"),
        (b"a slots=0", "positive"),
        (b"a slots=2 slots=3", "twice"),
    ],
)
def test_a_bad_line_is_named(read, line, text):
    with pytest.raises(LaunchError, match=f"hosts, line 2: .*{text}"):
        read(b"good\n" + line)


def test_a_file_that_cannot_serve(read, tmp_path):
    with pytest.raises(LaunchError, match="names no host"):
        read(b"# a\n")
    with pytest.raises(LaunchError, match="not in UTF-8"):
        read("a\n".encode("utf-16"))
    with pytest.raises(LaunchError, match="No such file"):
        hostfile.read(tmp_path / "missing")


def test_the_job_travels_as_data(jobs):
    report = "import json, os, sys; print(json.dumps([os.getcwd(), sys.argv[1:], {**os.environ}]))"
    (jobs.folder / "train.py").write_text(report)
    text = f"'\"; $(touch {jobs.folder}/ran) `id` \\\n" + os.fsdecode(b"\xff")
    hosts = jobs.over_ssh("a slots=2\nme@b\nlocalhost\n")
    given = {"PLAIT_TIMEOUT": "77", "ASKED": text, "PRIVATE": "1"}
    launch = jobs.run(*hosts, "--env", "ASKED", "train.py", text, "", variables=given)

    reports = [json.loads(line.partition(" ")[2]) for line in launch.lines]
    assert [report[:2] for report in reports] == 4 * [[str(jobs.folder), [text, ""]]]

    def column(name):
        return [variables.get(name) for _, _, variables in reports]

    assert column("STAND_IN_HOST") == ["a", "a", "me@b", None]
    assert column("PLAIT_RANK") == ["0", "1", "2", "3"]
    assert column("PLAIT_LOCAL_RANK") == ["0", "1", "0", "0"]
    assert column("PLAIT_LOCAL_WORLD_SIZE") == ["2", "2", "1", "1"]
    assert column("PRIVATE") == [None, None, None, "1"]
    for name, value in ("PLAIT_WORLD_SIZE", "4"), ("PLAIT_TIMEOUT", "77"), ("ASKED", text):
        assert column(name) == 4 * [value]
    [coordinator], [token] = set(column("PLAIT_COORDINATOR")), set(column("PLAIT_TOKEN"))
    assert coordinator.startswith("127.0.0.1:")

    arguments = jobs.ssh_to("a")["arguments"]
    assert arguments[-3:-1] == ["--", "a"]
    assert not any(word in " ".join(arguments) for word in (token, "touch", "train.py"))
    assert not (jobs.folder / "ran").exists()


def test_all_hosts_restart_together(jobs):
    script = """
        echo $PLAIT_RESTART_COUNT
        . ./meet.sh
        [ $PLAIT_RESTART_COUNT = 1 ] && exit
        [ $PLAIT_RANK = 1 ] && exit 3
        exec sh family.sh
    """
    launch = jobs.run(*jobs.over_ssh("a\nb\n"), QUICK, "--max-restarts=1", "sh", "-c", script)
    assert launch.lines == ["[0] 0", "[0] 1", "[1] 0", "[1] 1"]
    assert launch.errors == "plait launch: rank 1 on b exited with status 3; restart 1 of 1\n"
    assert not jobs.survivors()


def test_no_rank_starts_unless_every_host_can(jobs):
    launch = jobs.run(*jobs.over_ssh("a\nunreachable\n"), "touch", "started", status=1)
    assert "[unreachable] ssh: connect to host" in launch.errors
    assert "could not start on unreachable" in launch.errors
    assert not (jobs.folder / "started").exists()


@pytest.mark.parametrize(
    ("victim", "name", "text"),
    [
        ("launcher", "SIGINT", "ended by SIGINT"),
        ("launcher", "SIGKILL", ""),
        ("ssh", "SIGKILL", "lost b: the connection closed"),
        ("ssh", "SIGSTOP", "lost b: nothing was heard for 2 s"),
    ],
)
def test_nothing_is_left_on_any_host(jobs, victim, name, text):
    launch = jobs.start(*jobs.over_ssh("a\nb\n"), QUICK, "--silence=2", "sh", "family.sh")
    jobs.wait_for_families(2)
    for host in "ab":
        (jobs.folder / f"ssh-{host}.pid").write_text(f"{jobs.ssh_to(host)['pid']}\n")
    os.kill(jobs.pid("ssh-b") if victim == "ssh" else launch.process.pid, signal.Signals[name])
    jobs.assert_none_left()
    assert launch.wait() != 0
    assert text in launch.errors


def test_a_suspended_launcher_is_not_a_lost_one(jobs):
    script = "echo $$ > rank.pid; until [ -e end ]; do sleep 0.1; done"
    launch = jobs.start(*jobs.over_ssh("a\n"), "--silence=2", "sh", "-c", script)
    jobs.pid("rank")
    launch.process.send_signal(signal.SIGTSTP)
    time.sleep(3)
    (jobs.folder / "end").touch()
    launch.process.send_signal(signal.SIGCONT)
    assert launch.wait() == 0, launch.errors


@pytest.mark.timeout(20)
def test_a_long_run_of_spaces_is_read_in_linear_time(read):
    assert read(b"a" + b" " * 10**6 + b"slots = 2\n") == [("a", 2)]
