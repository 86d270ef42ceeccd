"""The kit's script, with an empty wheel, so that it runs this build of Plait."""

import shutil
import sys
import zipfile

import pytest

from support import processes
from support.paths import ROOT

SCRIPT = ROOT / "packaging/gpu_kit/run.sh"


@pytest.mark.skipif(not SCRIPT.exists(), reason="the kit's sources are not beside these tests")
def test_a_command_can_use_the_simulated_accelerator(tmp_path):
    script = shutil.copy(SCRIPT, tmp_path)
    (tmp_path / "wheels").mkdir()
    tag = f"cp{sys.version_info.major}{sys.version_info.minor}"
    zipfile.ZipFile(tmp_path / f"wheels/plait-0-{tag}-{tag}-any.whl", "w").close()
    options = ["--python", sys.executable, "--device", "sim:0"]
    code = "import plait; print(plait.ones(1, device='sim:0').device)"
    outcome = processes.run(
        script, *options, "exec", sys.executable, "-c", code, PLAIT_TESTING=None
    )
    assert outcome.stdout == "sim:0\n", outcome
