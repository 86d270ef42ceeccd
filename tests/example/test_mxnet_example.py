import sys

import numpy as np

import plait
from support.images import BLUE, RED, write_tinted_images
from support.mxnet_files import small_resnet
from support.paths import ROOT
from support.processes import run

EXAMPLE = ROOT / "example/finetune_mxnet.py"


def test_it_tunes_the_trunk_and_a_new_head(tmp_path):
    net = small_resnet()
    write_tinted_images(tmp_path / "images", {"blue": BLUE, "red": RED}, 20, (36, 40), ".png")
    arguments = [EXAMPLE, *net.write(tmp_path), "--images", tmp_path / "images", "--epochs", 4]
    arguments += ["--batch-size", 8, "--save", tmp_path / "tuned.plait"]
    result = run(sys.executable, *arguments)
    assert result.stdout.endswith("Validation accuracy: 100.00%\n"), result.stderr

    tuned = plait.Graph.load(tmp_path / "tuned.plait")
    plain = plait.broadcast_to(
        plait.asarray([[0.2, 0.2, 0.8], [0.8, 0.2, 0.2]])[..., None, None], (2, 3, 32, 32)
    )
    assert tuned(plain).argmax(1).tolist() == [0, 1]
    change = np.abs(tuned.trunk.stem_weight.numpy() - net.weights["stem_weight"]).max()
    assert 0 < change < 0.05
    assert "trunk.fc_weight" not in tuned.state_dict()
