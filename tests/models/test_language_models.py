import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait
from plait import models, nn
from plait.nn import functional as F
from support.devices import DEVICES
from support.language_models import CONFIGS, randomize_adapters, small_model

IDS = np.random.default_rng(0).integers(0, 40, (2, 9))


def decoder_in_numpy(model, ids):
    """One text through the Llama family, with rotations as products of complex numbers."""
    config = model.config
    state = {key: x.numpy().astype(np.float64) for key, x in model.state_dict().items()}

    def linear(name, x):
        return x @ state[f"{name}.weight"].T + state.get(f"{name}.bias", 0)

    def norm(name, x):
        if f"{name}.weight" not in state:
            return x
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * state[f"{name}.weight"]

    def rotated(x):
        half = x.shape[-1] // 2
        angles = np.outer(positions, config.get("rope_theta", 1e4) ** -(np.arange(half) / half))
        return (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)[:, None]

    positions = np.arange(len(ids))
    behind = positions[:, None] - positions
    visible = (behind >= 0) & (behind < config.get("sliding_window", len(ids)))
    x = state["model.embed_tokens.weight"][ids]
    for block in "model.layers.0", "model.layers.1":
        normed, layer = norm(f"{block}.input_layernorm", x), f"{block}.self_attn"
        q = norm(f"{layer}.q_norm", linear(f"{layer}.q_proj", normed).reshape(len(ids), 4, -1))
        k = norm(f"{layer}.k_norm", linear(f"{layer}.k_proj", normed).reshape(len(ids), 2, -1))
        v = linear(f"{layer}.v_proj", normed).reshape(k.shape).repeat(2, 1)
        scores = np.einsum("qhe,khe->hqk", rotated(q), rotated(k).repeat(2, 1).conj()).real
        weights = np.exp(scores / np.sqrt(q.shape[-1])) * visible
        attended = np.einsum("hqk,khe->qhe", weights / weights.sum(-1, keepdims=True), v)
        x = x + linear(f"{layer}.o_proj", attended.reshape(len(ids), -1))
        normed = norm(f"{block}.post_attention_layernorm", x)
        gate, up = (linear(f"{block}.mlp.{name}_proj", normed) for name in ("gate", "up"))
        x = x + linear(f"{block}.mlp.down_proj", gate / (1 + np.exp(-gate)) * up)
    return linear("lm_head", norm("model.norm", x))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "mistral", "qwen2", "qwen3"])
def test_logits_match_numpy(family, device):
    model = small_model(family, device=device)
    expected = [decoder_in_numpy(model, row) for row in IDS]
    assert_allclose(model(plait.asarray(IDS, device=device)).detach(), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["llama", "mistral", "gpt2"])
@pytest.mark.parametrize("compiles", [False, True])
def test_packed_rows_give_the_gradients_of_padded_ones(family, compiles):
    model, lengths = small_model(family), [5, 9]
    padded = plait.asarray(IDS)
    labels = plait.where(plait.arange(9) < plait.asarray(lengths)[:, None], padded, -100)
    expected = F.cross_entropy(model(padded)[:, :-1].reshape((-1, 40)), labels[:, 1:].reshape(-1))
    packed = plait.concat([padded[0, :5], padded[1]])[None]
    positions = plait.concat([plait.arange(length) for length in lengths])[None]
    loss_of = plait.compile(model.loss) if compiles else model.loss
    parameters = list(model.parameters())
    wanted = plait.grad(expected, parameters)
    for loss in loss_of(padded, labels), loss_of(packed, packed, positions):
        assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
        for found, gradient in zip(plait.grad(loss, parameters), wanted, strict=True):
            assert_allclose(found, gradient, atol=1e-5)
    total = model.loss(packed, packed, positions, reduction="sum")
    assert total.item() == pytest.approx(12 * expected.item(), rel=1e-5)


def test_far_positions_keep_their_precision_in_bfloat16():
    model, ids = small_model().to(plait.bfloat16), plait.asarray(IDS)
    far = model(ids, 30_001 + plait.broadcast_to(plait.arange(9), (2, 9)))
    assert far.dtype == plait.bfloat16
    assert (far - model(ids)).float().abs().mean().item() < 0.02


@pytest.mark.parametrize("family", CONFIGS)
def test_a_saved_model_loads(family, tmp_path):
    model, ids = small_model(family), plait.asarray(IDS)
    model.save(tmp_path / "first")
    (tmp_path / "first/tokenizer.json").write_text("{}")
    (tmp_path / "first/generation_config.json").write_text('{"eos_token_id": [3, 4]}')
    models.load(tmp_path / "first").save(tmp_path / "second")
    loaded = models.load(tmp_path / "second")
    assert loaded(ids).tolist() == model(ids).tolist()
    assert (loaded.training, loaded.stop_tokens) == (False, (3, 4))
    assert (loaded.lm_head.weight is loaded.embedding.weight) == (family in ("llama", "gpt2"))
    assert (tmp_path / "second/tokenizer.json").read_text() == "{}"


def test_gpt2_reads_its_original_files(tmp_path):
    model, ids = small_model("gpt2"), plait.asarray(IDS)
    model.save(tmp_path)
    state = {key.removeprefix("transformer."): x for key, x in plait.load(tmp_path).items()}
    assert state["h.0.attn.c_attn.weight"].shape == (16, 48)
    plait.save(
        state | {"h.0.attn.bias": plait.ones((1, 1, 32, 32))}, tmp_path / "model.safetensors"
    )
    assert models.load(tmp_path)(ids).tolist() == model(ids).tolist()


@pytest.mark.parametrize("is_int8", [False, True])
def test_an_adapter_loads_with_its_base_and_saves_merged(tmp_path, is_int8):
    small_model().save(tmp_path / "base")
    model, ids = models.load(tmp_path / "base"), plait.asarray(IDS)
    if is_int8:
        nn.quantize(model)
    randomize_adapters(nn.add_lora(model, 2, targets=["q_proj", "lm_head"]))
    logits = model(ids).detach()
    expected = F.cross_entropy(logits[:, :-1].reshape((-1, 40)), ids[:, 1:].reshape(-1))
    assert model.loss(ids, ids).item() == pytest.approx(expected.item(), rel=1e-2)
    nn.save_lora(model, tmp_path / "adapter")
    model.save(tmp_path / "merged")
    for name in "adapter", "merged":
        found = models.load(tmp_path / name)(ids).detach()
        assert_allclose(found, logits, atol=0.3 if is_int8 else 1e-4)
    with pytest.raises(ValueError, match="holds an adapter"):
        model.save(tmp_path / "adapter")


def test_an_adapter_on_merged_weights_does_not_name_the_original_base(tmp_path):
    small_model().save(tmp_path / "base")
    model, ids = models.load(tmp_path / "base"), plait.asarray(IDS)
    nn.merge_lora(randomize_adapters(nn.add_lora(model, 2)))
    nn.save_lora(nn.add_lora(model, 2), tmp_path / "orphan")
    with pytest.raises(ValueError, match="names no base model"):
        models.load(tmp_path / "orphan")
    nn.merge_lora(model).save(tmp_path / "merged")
    nn.save_lora(randomize_adapters(nn.add_lora(model, 2)), tmp_path / "second")
    assert_allclose(models.load(tmp_path / "second")(ids).detach(), model(ids).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("family", "changes", "named"),
    [
        ("llama", {"model_type": "gemma"}, "gemma"),
        ("llama", {"hidden_act": "mish"}, "hidden_act"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ("llama", {"rope_scaling": {"rope_type": "linear"}}, "factor"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"rope_interleaved": True}, "rope_interleaved"),
        ("llama", {"sliding_window": 4}, "sliding_window"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"num_key_value_heads": 3}, "num_key_value_heads"),
        ("llama", {"hidden_size": "16"}, "hidden_size"),
        ("qwen2", {"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
    ],
)
def test_a_setting_that_is_not_honoured_is_refused(family, changes, named):
    with pytest.raises(ValueError, match=named):
        small_model(family, **changes)


def test_bad_folders_and_arguments_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="not a folder"):
        models.load(tmp_path / "absent")
    model, ids = small_model(), plait.asarray(IDS)
    model.save(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(model.config | {"num_hidden_layers": 1}))
    with pytest.raises(ValueError, match=r"do not fit its config\.json"):
        models.load(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ValueError, match=r"config\.json' is not JSON"):
        models.load(tmp_path)
    with pytest.raises(ValueError, match="batch, length"):
        model(ids[0])
    with pytest.raises(ValueError, match="labels must have the shape"):
        model.loss(ids, ids[:, 1:])
    with pytest.raises(TypeError, match="integers"):
        model(ids.float())
