import random
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import plait
from plait.text import Settings, Tokenizer, _memory, finetune, read_records
from support import processes
from support.devices import ACCELERATOR
from support.small_language_model import chat, write_lines, write_model

pytest.importorskip("tokenizers")
pytest.importorskip("jinja2")

COLOURS = {"sky": "blue", "grass": "green", "blood": "red", "a lemon, when ripe": "yellow"}
ADAPTER = "adapter_model.safetensors"
USUAL = "finetune base chats.jsonl --rank 4 --lr 0.01"
PLAIT = [sys.executable, "-m", "plait"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "base")
    rows = [{"messages": chat(thing, colour)} for thing, colour in COLOURS.items()]
    write_lines(tmp_path / "four.jsonl", rows)
    write_lines(tmp_path / "chats.jsonl", rows * 6)


def run_plait(line):
    result = processes.run(*PLAIT, *line.split(), timeout=60)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_adapters_close(first, second):
    ours, theirs = (plait.load(Path(each, ADAPTER)) for each in (first, second))
    assert ours.keys() == theirs.keys()
    for key in ours:
        np.testing.assert_allclose(ours[key].numpy(), theirs[key].numpy(), atol=2e-4)
        assert ours[key].abs().max().item() > 1e-3


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_the_tuned_model_gives_the_answers(command, dtype, monkeypatch):
    shown = command(f"{USUAL} --output tuned --rank 16 --epochs 20 --dtype {dtype} --merge")
    assert "23 samples to train on and 1 to validate" in shown
    assert shown.index("Memory: ") < shown.index("Before training") < shown.index("Epoch 20")
    monkeypatch.chdir("tuned")
    for thing, colour in COLOURS.items():
        assert command(f"generate . --prompt '{thing}' --dtype {dtype}") == f"{colour}\n"
    assert command("generate merged --prompt sky --max-new-tokens 2") == "bl\n"


def test_the_validation_loss_is_that_of_the_answers_one_by_one():
    settings = Settings(epochs=1, lr=0.01, validation="four.jsonl", dtype="float32")
    history = finetune("base", "chats.jsonl", "tuned", settings, quiet=True)
    for folder, reported in zip(("base", "tuned"), history.validation_losses, strict=True):
        model, tokenizer, losses = plait.models.load(folder), Tokenizer(folder), []
        for thing, colour in COLOURS.items():
            answer = [*colour.encode(), *tokenizer.stop_tokens]
            ids = tokenizer.encode_prompt(chat(thing)) + answer
            logits = model(plait.asarray([ids])).detach().numpy()[0, -len(answer) - 1 : -1]
            logits = logits.astype(np.float64)
            losses += list(np.log(np.exp(logits).sum(1)) - logits[range(len(answer)), answer])
        assert reported == pytest.approx(np.mean(losses), rel=1e-5)
    records = read_records("chats.jsonl")
    assert history.tokens == sum(len(tokenizer.samples(each)[0]) for each in records)


def test_two_ranks_train_as_one_does(command):
    # Three rows divide unevenly, and an epoch's last step leaves a rank with none.
    line = f"{USUAL} --epochs 2 --dtype float32 --batch-size 3 --validation 0.1 --output"
    assert "fill 7 rows" in (alone := command(f"{line} one"))
    together = run_plait(f"launch -n 2 -m plait {line} two")
    assert_adapters_close("one", "two")
    assert re.findall("Epoch.*", together) == re.findall("Epoch.*", alone)


def test_an_accelerator_takes_a_batch_in_one_pass_with_the_same_result(command):
    line = f"{USUAL} --epochs 1 --dtype float32 --batch-size 3 --output"
    command(f"{line} here")
    command(f"{line} there --device {ACCELERATOR}")
    assert_adapters_close("here", "there")


def test_a_run_that_is_killed_ten_times_ends_with_the_same_bits():
    write_model(Path("base"), attention_dropout=0.1)
    line = f"{USUAL} --epochs 40 --batch-size 2 --checkpoint-seconds 0 --output"
    checkpoint, moments = Path("killed/training.ckpt"), random.Random(0)

    def last_save():
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else 0

    run_plait(f"{line} unbroken")
    for attempt in range(10):
        before = last_save()
        with processes.start(*PLAIT, *line.split(), "killed") as process:
            try:
                # Some die as they load or resume, and the others once they are training.
                assert process.stdout.readline().startswith("Data")
                while attempt % 3 and last_save() == before and process.poll() is None:
                    time.sleep(0.001)
                time.sleep(moments.uniform(0, 0.02))
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL
    assert re.search("resuming after step [1-9]", run_plait(f"{line} killed"))
    assert Path("killed", ADAPTER).read_bytes() == Path("unbroken", ADAPTER).read_bytes()


def test_it_recomputes_to_fit_its_memory_and_changes_no_bit(command):
    write_model(Path("base"), num_hidden_layers=8)
    line = f"{USUAL} --epochs 1 --output"
    needed = float(re.search(r"Memory: (\S+) MiB", command(f"{line} free"))[1])
    limit = int(0.75 * needed * 2**20)
    fitted = float(re.search(r"Memory: (\S+) MiB", command(f"{line} tight --memory {limit}"))[1])
    assert fitted <= 0.8 * needed
    assert Path("tight", ADAPTER).read_bytes() == Path("free", ADAPTER).read_bytes()
    assert "smallest memory_limit" in command(f"{line} none --memory 100K", 1)
    assert not Path("none").exists()


def test_free_memory_respects_a_container(tmp_path):
    for name, content in {
        "proc/meminfo": "MemFree: 1 kB\nMemAvailable: 1000 kB\n",
        "proc/self/cgroup": "0::/pod/job\n",
        "sys/fs/cgroup/pod/job/memory.max": "max\n",
        "sys/fs/cgroup/pod/memory.max": "9000\n",
        "sys/fs/cgroup/pod/memory.current": "5000\n",
        "sys/fs/cgroup/pod/memory.stat": "active_file 7\ninactive_file 2000\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert _memory.free_on_host(tmp_path) == 6000
    (tmp_path / "proc/self/cgroup").write_text("0::/\n")
    assert _memory.free_on_host(tmp_path) == 1024000


def test_long_text_is_split_and_long_chats_are_cut(command):
    Path("book.txt").write_text("a" * 1000)
    shown = command("finetune base book.txt --output a --epochs 1 --length 101 --validation 0")
    assert "10 samples to train on and 0 to validate; 1,010 tokens" in shown
    shown = command(f"{USUAL} --output b --epochs 1 --length 32")
    assert "6 samples of 'chats.jsonl', the first on line 4. 6 have no answer left" in shown


def test_mistakes_are_reported_before_training(command):
    write_lines(Path("bad.jsonl"), [{"text": "a"}, {"txt": "b"}])
    assert "'bad.jsonl', line 2" in command("finetune base bad.jsonl --output new", 1)
    assert "at most 128 tokens" in command(f"{USUAL} --output new --length 256", 1)
    assert "epochs must be above 0" in command(f"{USUAL} --output new --epochs 0", 1)
    assert "q_proj" in command(f"{USUAL} --output new --targets query", 1)
    assert "holds a model" in command(f"{USUAL} --output base", 1)
    assert not Path("new").exists()


def test_a_folder_belongs_to_one_run(command):
    command(line := f"{USUAL} --output tuned --epochs 1")
    weights = Path("tuned", ADAPTER).read_bytes()
    assert "resuming after step" in command(line)
    assert "lr 0.01, not 0.02" in command(f"{line} --lr 0.02", 1)
    assert "other data" in command(line.replace("chats", "four"), 1)
    assert "is an adapter" in command("finetune tuned chats.jsonl --output new", 1)
    assert Path("tuned", ADAPTER).read_bytes() == weights


def test_a_run_does_not_resume_on_other_weights_of_the_same_name(command):
    command(line := f"{USUAL} --output tuned --epochs 1")
    model = plait.models.load("base")
    model.lm_head.weight.detach()[3, 3] = 7
    model.save("base")
    assert "other weights" in command(line, 1)


@pytest.mark.parametrize("name", ["merged/model.safetensors", "vocab.json", "chat_template.jinja"])
def test_a_new_run_replaces_no_file(command, name):
    (path := Path("out", name)).parent.mkdir(parents=True)
    path.write_text("mine")
    assert name in command(f"{USUAL} --output out --merge", 1)
    assert path.read_text() == "mine"


def test_an_adapter_without_a_tokenizer_uses_that_of_its_base(command):
    plait.nn.save_lora(plait.nn.add_lora(plait.models.load("base"), 2), "adapter")
    options = "--prompt sky --max-new-tokens 8 --dtype float32"
    assert command(f"generate adapter {options}") == command(f"generate base {options}")
    Path("base").rename("moved")
    assert "base of the adapter 'adapter' is missing" in command(f"generate adapter {options}", 1)
