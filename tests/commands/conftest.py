import shlex

import pytest

from plait.__main__ import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a `plait` command in `tmp_path`, checks its status and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        result = main(shlex.split(line))
        output = capsys.readouterr()
        assert result == status, output.err
        return output.out + output.err

    return run
