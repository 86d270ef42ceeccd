import json
import re
import runpy
import sys

import pytest

import plait
from support import processes
from support.devices import DEVICES
from support.images import BLUE, RED, write_tinted_images
from support.paths import ROOT

RESNET = ROOT / "example/finetune_resnet.py"
GPT2 = RESNET.with_name("finetune_gpt2.py")
LAUNCH = ["-m", "plait", "launch", "-n", 2]
WORDS = ["one", "two", "three", "four", "five", "six", "seven", "<end>"]
GPT2_CONFIG = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "vocab_size": len(WORDS),
    "eos_token_id": len(WORDS) - 1,
    "n_positions": 16,
    "n_embd": 32,
    "n_head": 2,
    "n_layer": 2,
    "layer_norm_epsilon": 1e-5,
    **dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.1),
}


def run(*arguments, status=0):
    result = processes.run(sys.executable, *arguments, HF_HUB_OFFLINE="1")
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


@pytest.fixture
def resnet_arguments(tmp_path):
    """A tiny model, and pictures that are reddish or bluish."""
    recipe = {"input_size": [3, 40, 40], "interpolation": "bicubic", "crop_pct": 0.95}
    recipe |= {"mean": [0.5] * 3, "std": [0.25] * 3}
    config = {"architecture": "resnet18", "num_features": 32, "num_classes": 7}
    (tmp_path / "config.json").write_text(json.dumps({**config, "pretrained_cfg": recipe}))
    plait.manual_seed(0)
    model = runpy.run_path(str(RESNET))["ResNet"](config)
    plait.save(model.state_dict(), tmp_path / "model.safetensors")
    write_tinted_images(tmp_path / "images", {"red": RED, "bleuté": BLUE}, 21, (44, 50), ".JPG")
    return [RESNET, tmp_path / "images", "--model", tmp_path, "--batch-size", 8, "--lr", 3e-3]


@pytest.mark.parametrize(("launch", "device"), [*(([], each) for each in DEVICES), (LAUNCH, "cpu")])
def test_resnet_learns_the_classes(resnet_arguments, launch, device):
    output = run(*launch, *resnet_arguments, "--epochs", 8, "--device", device)
    assert float(re.findall(r"Validation accuracy: (.*)%", output)[-1]) > 85


def test_resnet_ends_in_the_same_weights_with_any_number_of_workers(resnet_arguments, tmp_path):
    for workers in 0, 2:
        run(*resnet_arguments, "--workers", workers, "--save", tmp_path / str(workers))
    assert (tmp_path / "0").read_bytes() == (tmp_path / "2").read_bytes()
    assert json.loads(plait.load_metadata(tmp_path / "0")["classes"]) == ["bleuté", "red"]


def test_resnet_goes_on_from_its_checkpoint(resnet_arguments, tmp_path):
    arguments = [*resnet_arguments, "--checkpoint", tmp_path / "run.ckpt", "--save"]
    outputs = [run(*arguments, tmp_path / name) for name in ("first", "second")]
    assert [output.count("accuracy") for output in outputs] == [3, 1]
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    (tmp_path / "images/bleuté").rename(tmp_path / "images/zebra")
    assert "'red', 'zebra'" in run(*arguments, tmp_path / "third", status=1)


@pytest.fixture
def gpt2_arguments(tmp_path):
    """A tiny model, and a text that counts."""
    plait.manual_seed(0)
    plait.models.from_config(GPT2_CONFIG).save(tmp_path)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<end>"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    # 41 windows, so that the last batch leaves a second rank with none.
    (tmp_path / "text").write_text((" ".join(WORDS[:7]) + "\r\n") * 71, encoding="utf-8-sig")
    return [GPT2, tmp_path / "text", "--model", tmp_path, "--length", 12, "--tokens", 6]


@pytest.mark.parametrize(("launch", "device"), [*(([], each) for each in DEVICES), (LAUNCH, "cpu")])
def test_gpt2_learns_the_text_and_what_it_saves_loads(gpt2_arguments, tmp_path, launch, device):
    greedy = ["--prompt", "four five", "--temperature", 0, "--tokens", 6, "--device", device]
    tuned = tmp_path / "tuned"
    output = run(*launch, *gpt2_arguments, "--epochs", 4, "--lr", 1e-2, "--save", tuned, *greedy)
    assert float(re.findall(r"Training loss: (.*)", output)[-1]) < 0.5
    assert output.endswith("four five six seven one two three four\n")
    assert output.endswith(run(GPT2, "--model", tuned, *greedy))


def test_gpt2_says_what_is_wrong_before_it_trains(gpt2_arguments, tmp_path):
    assert "must fit in 16 tokens" in run(*gpt2_arguments, "--tokens", 16, status=2)
    (tmp_path / "text").write_text("one two", encoding="utf-16")
    assert "is not UTF-8" in run(*gpt2_arguments, status=2)
    (tmp_path / "text").write_text("one two")
    assert "has 2 tokens, too few" in run(*gpt2_arguments, status=1)
