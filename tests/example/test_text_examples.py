import sys

import pytest

from support import processes
from support.devices import DEVICES
from support.paths import BUILD, ROOT

GPT = BUILD / "example/gpt"
LINE = "Zoë's quick brown fox jumps over a naïve dog.\n"

each_example = pytest.mark.parametrize(
    "example",
    [
        pytest.param(
            [sys.executable, ROOT / "example/char_lstm.py", "{}", "--width=48"], id="lstm"
        ),
        pytest.param(
            [GPT, "{}", *["--context", "12", "--heads", "1", "--layers", "2"]],
            id="gpt",
            marks=pytest.mark.skipif(not GPT.exists(), reason="needs `make build`"),
        ),
    ],
)


def run(example, path, options=""):
    return processes.run(*(path if part == "{}" else part for part in example), *options.split())


@each_example
@pytest.mark.parametrize("device", DEVICES)
def test_it_learns_a_line_by_heart(example, device, tmp_path):
    path = tmp_path / "line.txt"
    path.write_text(LINE * 20, encoding="utf-8")
    result = run(example, path, f"--steps 150 --sample 100 --temperature 0 --device {device}")
    assert result.returncode == 0, result.stderr
    loss, sample = result.stdout.split("\n", 1)
    assert float(loss.removeprefix("Loss: ")) < 0.5
    assert sample.startswith(LINE * 2)


@each_example
def test_it_takes_a_tiny_file_that_is_not_utf8(example, tmp_path):
    path = tmp_path / "tiny.txt"
    path.write_bytes(b"a\xff")
    result = run(example, path, "--steps 2 --sample 5")
    assert result.returncode == 0, result.stderr


@each_example
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("empty", "", "fewer than 2"), ("absent", "", "absent"), ("empty", "--steps 0", "usage:")],
)
def test_bad_input_is_explained(example, name, options, message, tmp_path):
    (tmp_path / "empty").touch()
    result = run(example, tmp_path / name, options)
    assert result.returncode > 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr
