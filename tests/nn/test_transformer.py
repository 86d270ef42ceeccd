import numpy as np
import pytest

import plait
from plait import nn, optim
from plait.nn import functional as F
from support.devices import DEVICES
from support.optimizers import wide
from support.twins import assert_compiled_as_eager


def assert_close(actual, expected):
    np.testing.assert_allclose(wide(actual), wide(expected), atol=3e-6, strict=True)


def shapes_of(module):
    return {name: p.shape for name, p in module.named_parameters()}


def test_attention_has_pytorchs_parameters():
    out = {"out_proj.weight": (8, 8), "out_proj.bias": (8,)}
    packed = nn.MultiheadAttention(8, 4)
    assert shapes_of(packed) == {"in_proj_weight": (24, 8), "in_proj_bias": (24,), **out}
    assert 0.4 < plait.abs(packed.in_proj_weight).max().item() <= (6 / 32) ** 0.5
    assert not (packed.in_proj_bias != 0).any() and not (packed.out_proj.bias != 0).any()
    assert shapes_of(nn.MultiheadAttention(8, 4, add_bias_kv=True, kdim=3, num_kv_heads=2)) == {
        "q_proj_weight": (8, 8),
        "k_proj_weight": (4, 3),
        "v_proj_weight": (4, 8),
        "in_proj_bias": (16,),
        "bias_k": (1, 1, 4),
        "bias_v": (1, 1, 4),
        **out,
    }


def test_separate_projections_with_time_first():
    layer = nn.MultiheadAttention(8, 2, kdim=3, vdim=5)
    nn.init.normal_(layer.in_proj_bias)
    inputs = [plait.randn(shape) for shape in [(4, 3, 8), (6, 3, 3), (6, 3, 5)]]
    weights = [layer.q_proj_weight, layer.k_proj_weight, layer.v_proj_weight]
    q, k, v = (
        plait.permute_dims(F.linear(x, w, b).reshape((-1, 3, 2, 4)), (1, 2, 0, 3))
        for x, w, b in zip(inputs, weights, layer.in_proj_bias.reshape((3, 8)), strict=True)
    )
    attention = F.softmax(q @ k.mT / 2, -1)
    output, mean_attention = layer(*inputs)
    assert_close(mean_attention, attention.mean(1))
    mixed = plait.permute_dims(attention @ v, (2, 0, 1, 3)).reshape((4, 3, 8))
    assert_close(output, layer.out_proj(mixed))


def test_a_fused_projection_and_an_unbatched_input_change_no_result():
    layer, x = nn.MultiheadAttention(8, 4, num_kv_heads=2), plait.randn((5, 2, 8))
    padding = plait.asarray([[False] * 5, [False, True, False, False, True]])
    output, weights = layer(x, x.copy(), x.copy(), padding)
    alone = x[:, 1]
    own_output, own_weights = layer(alone, alone, alone, padding[1])
    assert_close(own_output, output[:, 1])
    assert_close(own_weights, weights[1])


@pytest.mark.parametrize("need_weights", [False, True])
def test_a_sequence_of_nothing_but_padding_spoils_no_gradient(need_weights):
    layer, x = nn.MultiheadAttention(8, 2, batch_first=True), plait.randn((2, 3, 8))
    output, _ = layer(x, x, x, plait.asarray([[False] * 3, [True] * 3]), need_weights)
    assert not (output[1] != 0).any()
    first = x[:1]
    grads, expected = (
        plait.grad(each[0].sum(), list(layer.parameters()))
        for each in (output, layer(first, first, first)[0])
    )
    for grad, other in zip(grads, expected, strict=True):
        assert_close(grad, other)


def test_dropout_is_the_same_with_the_weights_and_without():
    layer, x = nn.MultiheadAttention(8, 2, dropout=0.5), plait.randn((6, 2, 8))
    results = []
    for need_weights in (False, True):
        plait.manual_seed(1)
        results.append(layer(x, x, x, need_weights=need_weights, average_attn_weights=False))
    assert_close(results[0][0], results[1][0])
    assert results[0][1] is None
    assert 0.3 < (results[1][1] == 0).mean().item() < 0.7
    assert (layer.eval()(x, x, x, average_attn_weights=False)[1] > 0).all()


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_decoder_layer_is_three_residual_branches(norm_first):
    layer = nn.TransformerDecoderLayer(8, 2, 16, 0.5, "gelu", norm_first=norm_first).eval()
    for parameter in layer.parameters():
        nn.init.normal_(parameter, std=0.3)
    x, memory = plait.randn((4, 2, 8)), plait.randn((5, 2, 8))
    masks = [plait.randn(shape) for shape in [(4, 4), (4, 5), (2, 4), (2, 5)]]
    output = layer(x, memory, *masks)
    for norm, branch in [
        (layer.norm1, lambda y: layer.self_attn(y, y, y, masks[2], attn_mask=masks[0])[0]),
        (
            layer.norm2,
            lambda y: layer.multihead_attn(y, memory, memory, masks[3], attn_mask=masks[1])[0],
        ),
        (layer.norm3, lambda y: layer.linear2(F.gelu(layer.linear1(y)))),
    ]:
        x = x + branch(norm(x)) if norm_first else norm(x + branch(x))
    assert_close(output, x)


def test_an_encoder_sees_no_padding_and_no_future():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8)), plait.randn((1, 5, 8))
    assert len(list(encoder.parameters())) == 2 * len(list(layer.parameters())) + 2
    assert_close(encoder(x), encoder.norm(layer(layer(x))))
    padding = plait.arange(5)[None] >= 3
    assert_close(encoder(x, src_key_padding_mask=padding)[:, :3], encoder(x[:, :3]))
    future = plait.triu(plait.ones((3, 3)), k=1) > 0
    assert_close(encoder(x, is_causal=True)[:, :3], encoder(x[:, :3], future))


def test_a_transformers_target_sees_no_later_step():
    model = nn.Transformer(8, 2, 1, 2, 16, 0.0, batch_first=True)
    source, target = plait.randn((2, 5, 8)), plait.randn((2, 4, 8))
    output = model(source, target, tgt_mask=nn.Transformer.generate_square_subsequent_mask(4))
    assert plait.allclose(
        output[:, :2], model(source, target[:, :2], tgt_is_causal=True), atol=1e-5
    )
    first, second = (layer.linear1.weight for layer in model.decoder.layers)
    assert not plait.allclose(first, second)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [None, plait.bfloat16])
def test_a_compiled_step_trains_both_stacks(device, dtype):
    def scenario(wrap):
        encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, device=device), 2)
        layer = nn.TransformerDecoderLayer(8, 4, 16, 0, device=device, num_kv_heads=2)
        decoder = nn.TransformerDecoder(layer, 1)
        optimizer = optim.SGD([*encoder.parameters(), *decoder.parameters()], 0.1)

        @wrap
        def step(source, target, padding):
            optimizer.zero_grad()
            with plait.autocast(dtype or plait.bfloat16, enabled=dtype is not None):
                memory = encoder(source, src_key_padding_mask=padding)
                output = decoder(
                    target, memory, memory_key_padding_mask=padding, tgt_is_causal=True
                )
            loss = (output * target).mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        shapes = [(5, 2, 8), (3, 2, 8), (2, 5)]
        batches = [[plait.randn(shape, device=device) for shape in shapes] for _ in range(3)]
        return [step(x, y, noise > 0) for x, y, noise in batches], encoder.state_dict()

    [step] = assert_compiled_as_eager(scenario, 1e-2 if dtype else 1e-5)
    assert step.compile_count == 1


def test_a_graph_of_an_encoder_takes_any_length():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2).eval()
    graph = plait.trace(encoder, plait.randn((4, 2, 8)), free_dims=[{0: "length", 1: "batch"}])
    x = plait.randn((7, 3, 8))
    assert_close(graph(x), encoder(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a, x: nn.MultiheadAttention(8, 3), ValueError, "multiple of num_heads"),
        (lambda a, x: nn.MultiheadAttention(8, 0), ValueError, "multiple of num_heads"),
        (lambda a, x: nn.MultiheadAttention(8, 4, num_kv_heads=3), ValueError, "num_kv_heads"),
        (lambda a, x: nn.MultiheadAttention(8, 4, dropout=-1), ValueError, "Dropout"),
        (lambda a, x: a(x, x[0], x[0]), ValueError, "all have 2 axes"),
        (lambda a, x: a(x, x[:, :1], x[:, :1]), ValueError, "one batch size"),
        (lambda a, x: a(x, x, x[:2]), ValueError, "one length"),
        (lambda a, x: a(x[..., :7], x, x), ValueError, "MultiheadAttention: linear"),
        (lambda a, x: a(x, x, x, x[..., 0]), ValueError, r"key_padding_mask .* \(2, 3\)"),
        (lambda a, x: a(x, x, x, attn_mask=x), ValueError, r"\(3, 3\) or \(4, 3, 3\)"),
        (lambda a, x: a(x, x, x, plait.zeros((2, 3), dtype="uint8")), TypeError, "bool or float"),
        (lambda a, x: nn.TransformerEncoderLayer(8, 2, activation="tanh"), ValueError, "'tanh'"),
        (lambda a, x: nn.TransformerEncoder(a, 0), ValueError, "num_layers"),
    ],
)
def test_bad_input_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.MultiheadAttention(8, 2), plait.zeros((3, 2, 8)))
