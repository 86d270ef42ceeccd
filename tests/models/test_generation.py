import numpy as np
import pytest
from numpy.testing import assert_allclose

import plait
from plait import nn
from plait.models._sampling import Sampler
from support.devices import DEVICES
from support.language_models import CONFIGS, randomize_adapters, small_model

PROMPTS = [[5, 9, 1, 30, 2, 7], [11], [3, 3, 8]]


@plait.no_grad()
def without_cache(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        logits = model(plait.asarray([ids], device=model.embedding.weight.device))
        ids.append(plait.argmax(logits[0, -1]).item())
    return ids[len(prompt) :]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", CONFIGS)
def test_uneven_prompts_continue_as_each_would_alone(family, device):
    model = small_model(family, device=device)
    assert model.generate(PROMPTS, 8) == [without_cache(model, row, 8) for row in PROMPTS]


def test_a_long_prompt_is_read_in_pieces():
    model = small_model()
    prompts = [np.random.default_rng(0).integers(0, 40, 600).tolist(), [4, 5]]
    assert model.generate(prompts, 2) == [without_cache(model, row, 2) for row in prompts]


def test_one_program_serves_all_positions_and_follows_the_model():
    model = small_model()
    for prompt in PROMPTS:
        model.generate([prompt], 10)
    assert model._compiled_next_logits.compile_count == 1
    nn.add_lora(model, 2)
    for change in randomize_adapters, randomize_adapters, nn.merge_lora:
        before = model.generate(PROMPTS[:1], 10)
        change(model)
        after = model.generate(PROMPTS[:1], 10)
        assert after == [without_cache(model, PROMPTS[0], 10)]
        assert (after == before) == (change is nn.merge_lora)


def test_rows_end_at_their_stop_tokens():
    model = small_model("mistral")
    prompts = plait.asarray([[5, 9], [1, 30]])
    whole = model.generate(prompts, 12).tolist()
    stops = [whole[0][1], whole[1][4]]
    rows = [row[: 1 + min(row.index(each) for each in stops if each in row)] for row in whole]
    assert len(rows[0]) != len(rows[1])
    assert model.generate(prompts.tolist(), 12, stop_tokens=stops) == rows
    padded = [row + row[-1:] * (max(map(len, rows)) - len(row)) for row in rows]
    model.stop_tokens = stops
    assert model.generate(prompts, 12).tolist() == padded
    assert plait.stack(list(model.stream(prompts, 12)), axis=1).tolist() == padded
    assert model.generate(prompts, 12, stop_tokens=[]).tolist() == whole
    assert model.generate(prompts, 0).shape == (2, 0)


def test_streaming_uses_no_dropout_and_leaves_the_callers_modes():
    model = small_model("gpt2")
    expected = model.generate(PROMPTS[:1], 6)[0]
    for step, token in zip(model.train().stream(PROMPTS[:1], 6), expected, strict=True):
        assert step.item() == token
        assert plait.is_grad_enabled() and all(each.training for each in model.modules())


@pytest.mark.parametrize("kind", ["bfloat16", "int8", "autocast"])
def test_narrow_models_decode_close_to_float32(kind):
    model = small_model("qwen3", plait.bfloat16 if kind == "bfloat16" else None)
    if kind == "int8":
        nn.quantize(model)
    ids, starts = plait.asarray(PROMPTS[:1]), plait.asarray([0])
    with plait.autocast(enabled=kind == "autocast"):
        cache = model.new_cache(1, 8)
        model.next_logits(ids[:, :5], plait.arange(5), starts, cache)
        logits = model._compiled_next_logits(ids[:, 5:], plait.asarray([5]), starts, cache)
    assert_allclose(logits, small_model("qwen3")(ids).detach()[:, -1], atol=0.15)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ((1.0, None, None), [0.1, 0.4, 0.2, 0.3]),
        ((0.5, None, None), [1, 16, 4, 9]),
        ((None, 2, None), [0, 4, 0, 3]),
        ((None, None, 0.75), [0, 4, 2, 3]),
        ((None, 3, 0.75), [0, 4, 0, 3]),
        ((1e-45, None, None), [0, 1, 0, 0]),
        ((None, None, None), [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_the_right_probabilities(options, expected):
    plait.manual_seed(0)
    logits = plait.log(plait.asarray([[0.1, 0.4, 0.2, 0.3]] * 8000))
    shares = np.bincount(Sampler(*options)(logits).numpy(), minlength=4) / 8000
    assert_allclose(shares, np.divide(expected, sum(expected)), rtol=0.2)


def test_a_nucleus_may_be_most_of_the_vocabulary():
    plait.manual_seed(0)
    drawn = Sampler(None, None, 0.75)(plait.zeros((200, 1024)))
    assert 700 < drawn.max().item() < 768


@pytest.mark.parametrize(
    ("ids", "options", "message"),
    [
        ([1, 2], {}, "a list for each prompt"),
        ([[1], []], {}, "needs a token"),
        ([[40]], {}, "id 40 is outside"),
        ([[1, 2]], {"max_new_tokens": 31}, "32 positions"),
        ([[1]], {"max_new_tokens": -1}, "max_new_tokens"),
        ([[1]], {"temperature": -1}, "temperature"),
        ([[1]], {"top_p": 0}, "top_p"),
        ([[1]], {"top_k": 0.5}, "top_k"),
    ],
)
def test_bad_arguments_raise_before_the_first_step(ids, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        small_model("gpt2").stream(ids, **options)
