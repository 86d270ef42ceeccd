import pytest

import plait
from plait import nn
from support import processes
from support.language_models import randomize_adapters, small_model
from support.paths import BUILD

PROGRAM = BUILD / "example/generate"

pytestmark = pytest.mark.skipif(
    not PROGRAM.exists(), reason="needs the C++ example, which `make build` makes"
)


@pytest.mark.parametrize(
    "make",
    [
        lambda: small_model("gpt2"),
        lambda: small_model("mistral", plait.bfloat16),
        lambda: nn.quantize(randomize_adapters(nn.add_lora(small_model("qwen3"), 2))),
    ],
)
def test_cpp_generates_what_python_does(make, tmp_path):
    model, path = make(), tmp_path / "model.plait"
    model.decoding_graph(16).save(path)
    result = processes.run(PROGRAM, path, 12, 5, 9, 1)
    assert result.returncode == 0, result.stderr
    assert [list(map(int, result.stdout.split()))] == model.generate([[5, 9, 1]], 12)
    assert "cache of 16" in processes.run(PROGRAM, path, 14, 5, 9, 1).stderr
    assert "not a whole number" in processes.run(PROGRAM, path, 2, "five").stderr
