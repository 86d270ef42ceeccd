import json

import numpy as np
import pytest

import plait
from plait import mxnet, optim
from support.devices import DEVICES
from support.mxnet_files import Checkpoint, small_resnet
from support.processes import run_python
from support.references import softmax

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(4, 3, 8, 8)).astype(np.float32)
ROWS = RANDOM.normal(size=(4, 5)).astype(np.float32)


def assert_close(x, expected):
    np.testing.assert_allclose(x.numpy(), expected, rtol=1e-4, atol=1e-5)


def classifier(**attributes):
    net = Checkpoint()
    x = net.batch_norm("bn", net.dense("fc", net.var("data"), 5, 3), 3)
    net.op("SoftmaxOutput", "softmax", x, net.var("softmax_label"), **attributes)
    w = net.weights
    hidden = ROWS @ w["fc_weight"].T + w["fc_bias"]
    # By default gamma counts as 1, and eps is 0.001.
    logits = (hidden - w["bn_moving_mean"]) / np.sqrt(w["bn_moving_var"] + 1e-3) + w["bn_beta"]
    return net, softmax(logits, 1)


def test_importing_plait_does_not_import_it():
    result = run_python("import plait, sys; print('plait.mxnet' in sys.modules, plait.mxnet.load)")
    assert result.stdout.startswith("False <function load"), result.stderr


def test_inference_needs_no_label_and_no_shapes(tmp_path):
    net, expected = classifier()
    graph = mxnet.load(*net.write(tmp_path))
    assert (graph.input_names, graph.output_names) == (("data",), ("softmax_output",))
    assert graph.state_dict().keys() == net.weights.keys()
    assert [name for name, _ in graph.named_buffers()] == ["bn_moving_mean", "bn_moving_var"]
    assert_close(graph(ROWS), expected)
    assert_close(graph(data=ROWS[:1]), expected[:1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["param", "attr"])
def test_older_spellings(tmp_path, key, encoding):
    net, expected = classifier()
    symbol, params = net.write(tmp_path)
    nodes = [node for node in net.nodes if "moving" not in node["name"]]
    places = {net.nodes.index(node): i for i, node in enumerate(nodes)}
    old = [
        {
            "op": node["op"].replace("SoftmaxOutput", "Softmax"),
            "name": node["name"],
            key: {k: f"{v}L" for k, v in node["attrs"].items()} | {"ctx_group": "stage1"},
            "inputs": [[places[i], 0] for i, *_ in node["inputs"] if i in places],
            "backward_source_id": -1,
        }
        for node in nodes
    ]
    symbol.write_text(json.dumps({"nodes": old, "heads": [[len(old) - 1, 0]]}), encoding=encoding)
    assert_close(mxnet.load(symbol, params)(ROWS), expected)


@pytest.mark.parametrize("stride", ["(2,2)", "[2, 2]", "(2L, 2L)", " ( 2 , 2 , ) "])
@pytest.mark.parametrize("truth", ["True", "true", "1"])
def test_spellings_of_values(tmp_path, stride, truth):
    net = Checkpoint()
    net.conv("conv", net.var("data"), 3, 2, stride=stride, dilate="()", no_bias=truth, layout=None)
    weight = plait.asarray(net.weights["conv_weight"])
    expected = plait.nn.functional.conv2d(plait.asarray(IMAGES), weight, stride=2, padding=1)
    assert_close(mxnet.load(*net.write(tmp_path))(IMAGES), expected.numpy())


def test_one_error_lists_all_that_is_wrong(tmp_path):
    net = Checkpoint()
    data = net.var("data")
    x = net.op("Correlation", "first", net.dense("fc", data, 5, 3, colour="red"))
    x = net.op("Activation", "act", net.op("Custom", "second", x), act_type="swish")
    x = net.op("Correlation", "third", net.batch_norm("bn", x, 3))
    other = net.dense("side", data, 5, 2)
    del net.weights["bn_beta"], net.weights["bn_moving_var"]
    net.weights |= {"side_bias": np.zeros(7, np.float32), "bn_running_var": np.ones(3, np.float32)}
    with pytest.raises(ValueError, match=r"net-symbol\.json") as error:
        mxnet.load(*net.write(tmp_path, x, other))
    for part in [
        "unsupported operator Correlation (at 'first', 'third')",
        "unsupported operator Custom (at 'second')",
        "unsupported attribute 'colour' of FullyConnected (at 'fc')",
        "unsupported value act_type='swish' of Activation",
        "missing weight 'bn_beta'",
        "missing weight 'bn_moving_var'",
        "'side_bias' has the shape (7,), and needs (2,)",
        "no use for the weights ['bn_running_var']",
    ]:
        assert part in str(error.value)


def test_surplus_weights_are_reported(tmp_path):
    net, _ = classifier()
    net.weights["old_head"] = ROWS
    with pytest.warns(UserWarning, match="old_head"):
        mxnet.load(*net.write(tmp_path))


def test_outputs_leave_out_what_is_not_supported(tmp_path):
    net = Checkpoint()
    net.op("Custom", "head", net.dense("fc", net.var("data"), 5, 3), net.weight("anchors", 2))
    graph = mxnet.load(*net.write(tmp_path), outputs=["fc_output"])
    assert_close(graph(ROWS), ROWS @ net.weights["fc_weight"].T + net.weights["fc_bias"])
    with pytest.raises(ValueError, match=r"no value is named 'fc'.*fc_output"):
        mxnet.load(*net.write(tmp_path), outputs=["fc"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"nodes": [{"op": "null", "na', "cut short"),
        ("[" * 100_000, "not JSON"),
        ("[1]", "must be a JSON object"),
        ('{"nodes": []}', "no 'heads'"),
        ('{"nodes": [{"op": "exp", "name": "a", "inputs": [[0, 0]]}]}', "earlier node"),
        ('{"nodes": [{"op": "null", "name": "a"}], "heads": [[-1, 0]]}', "earlier node"),
        (" " * (33 << 20), "over 32 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_files_that_are_not_symbols(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(ValueError, match=rf"a\.json.*{message}"):
        mxnet.load(tmp_path / "a.json", None)


def test_a_size_that_only_a_dense_layer_fixes_is_checked_in_each_call(tmp_path):
    net = Checkpoint()
    net.dense("fc", net.conv("conv", net.var("data"), 3, 2, stride=(2, 2)), 32, 3)
    graph = mxnet.load(*net.write(tmp_path))
    fixed = mxnet.load(*net.write(tmp_path), shapes={"data": ("batch", 3, 8, 8)})
    assert_close(graph(IMAGES), fixed(IMAGES).numpy())
    for size in 6, 10:
        with pytest.raises(ValueError, match="built for lengths"):
            graph(plait.ones((4, 3, size, size)))
    with pytest.raises(
        ValueError, match=r"'fc_weight' has the shape \(3, 32\), and needs \(3, 50\)"
    ):
        mxnet.load(*net.write(tmp_path), shapes={"data": ("batch", 3, 10, 10)})


def test_gluon_inputs_go_by_number_and_share_lengths(tmp_path):
    net = Checkpoint()
    second, first = net.var("data1"), net.var("data0")
    net.op("elemwise_sub", "minus", net.dense("features.0", first, 5, 3), second)
    graph = mxnet.load(*net.write(tmp_path))
    assert str(graph.infer_shapes()["data1"]) == "(batch, 3)"
    assert_close(graph(0 * ROWS, ROWS[:, :3]), net.weights["features.0_bias"] - ROWS[:, :3])


def test_new_weights_take_their_shapes_from_the_inputs(tmp_path):
    net = small_resnet()
    symbol, _ = net.write(tmp_path)
    with pytest.raises(ValueError, match=r"(?s)'stem_weight' is not known.*shapes="):
        mxnet.load(symbol, None)
    graph = mxnet.load(symbol, None, shapes={"data": ("batch", 3, 8, 8)})
    graph.load_state_dict(mxnet.load_params(tmp_path / "net-0000.params"))
    assert_close(graph(IMAGES), mxnet.load(symbol, net.weights)(IMAGES).numpy())


def test_a_symbol_alone_cannot_ask_for_huge_weights(tmp_path):
    net = Checkpoint()
    net.op("Embedding", "e", net.var("data"), net.var("table"), input_dim=10**9, output_dim=50)
    with pytest.raises(ValueError, match="needs 50000000000 new values"):
        mxnet.load(net.write(tmp_path)[0], None)


def test_inputs_follow_weights_of_half_precision(tmp_path):
    net = small_resnet()
    symbol, params = net.write(tmp_path)
    # Gluon keeps batch norm in float32.
    halves = {k: x if "bn" in k else x.astype(np.float16) for k, x in net.weights.items()}
    result = mxnet.load(symbol, halves)(IMAGES.astype(np.float16))
    assert result.dtype == plait.float16
    np.testing.assert_allclose(
        result.numpy(), mxnet.load(symbol, params)(IMAGES).numpy(), atol=5e-3
    )


def test_the_loss_has_mxnets_gradient(tmp_path):
    net, expected = classifier(use_ignore=True, normalization="valid", grad_scale=2)
    graph = mxnet.load(*net.write(tmp_path), loss=True)
    assert graph.input_names == ("data", "softmax_label")
    output, loss = graph(ROWS, np.float32([2, -1, 0, 0]))
    loss.backward()
    assert_close(output, expected)
    assert_close(graph.bn_beta.grad, (expected[[0, 2, 3]] - np.eye(3)[[2, 0, 0]]).sum(0) * 2 / 3)
    assert graph.bn_gamma.grad is None


def test_multipliers_reach_the_optimizer_through_a_cut(tmp_path):
    net = Checkpoint()
    x = net.dense("fc", net.var("data"), 5, 3, weight_lr_mult=0.5)
    x = net.op("broadcast_mul", "scaled", x, net.weight("scale", 3, __wd_mult__=0))
    net.op("broadcast_add", "moved", x, net.weight("shift", 3, lr_mult=0))
    graph = mxnet.load(*net.write(tmp_path))
    groups = optim.SGD(mxnet.param_groups(graph.cut("scaled_output"), 0.5, 0.25)).param_groups
    assert [(g["lr"], g["weight_decay"]) for g in groups] == [(0.25, 0.25), (0.5, 0.25), (0.5, 0)]
    assert not graph.shift.requires_grad
    graph.save(tmp_path / "net.plait")
    loaded = mxnet.param_groups(plait.Graph.load(tmp_path / "net.plait"), 0.5, 0.25)
    settings = [(g["lr"], g["weight_decay"]) for g in loaded]
    assert settings == [(0.25, 0.25), (0.5, 0.25), (0.5, 0), (0, 0.25)]


@pytest.mark.parametrize("device", DEVICES)
def test_it_saves_moves_compiles_and_trains(tmp_path, device):
    net = small_resnet()
    mxnet.load(*net.write(tmp_path), loss=True).save(tmp_path / "net.plait")
    graph = plait.Graph.load(tmp_path / "net.plait", device).train()
    optimizer = optim.Adam(graph.parameters(), lr=0.05)

    @plait.compile
    def step(images, labels):
        optimizer.zero_grad()
        _, loss = graph(images, labels)
        loss.backward()
        optimizer.step()
        return loss

    batch = plait.asarray(IMAGES, device=device), plait.asarray([0.0, 1, 2, 3], device=device)
    losses = [step(*batch).item() for _ in range(20)]
    assert losses[-1] < losses[0] / 3
    assert not np.allclose(graph.bn_moving_mean.numpy(), net.weights["bn_moving_mean"])


def test_a_missing_weight_does_not_pass_for_an_input(tmp_path):
    net = Checkpoint()
    net.op("broadcast_mul", "y", net.dense("fc", net.var("data"), 5, 3), net.var("scale_weight"))
    with pytest.raises(ValueError, match="scale_weight"):
        mxnet.load(*net.write(tmp_path))
    graph = mxnet.load(*net.write(tmp_path), shapes={"scale_weight": (1, 3)})
    assert graph.input_names == ("data", "scale_weight")


def test_new_weights_follow_constant_initializers(tmp_path):
    def load(initializer):
        net = Checkpoint()
        scale = net.var("scale", __shape__="(3,)", __init__=initializer)
        net.op("broadcast_mul", "scaled", net.var("data"), scale)
        return mxnet.load(net.write(tmp_path)[0], None, shapes={"data": (2, 3)})

    assert load('["constant", {"value": 20}]').scale.tolist() == [20] * 3
    assert load("ones").scale.tolist() == [1] * 3
    with pytest.raises(ValueError, match="'scale' has the initialiser bilinear"):
        load('["bilinear", {}]')


def test_a_model_may_have_an_input_for_each_of_many_features(tmp_path):
    net = Checkpoint()
    parts = [net.dense(f"dense{i}", net.var(f"x{i}"), 5, 1) for i in range(300)]
    net.op("Concat", "all", *parts, dim=1, num_args=len(parts))
    weights, biases = (
        np.concatenate([net.weights[f"dense{i}_{name}"] for i in range(300)])
        for name in ("weight", "bias")
    )
    assert_close(mxnet.load(*net.write(tmp_path))(*[ROWS] * 300), ROWS @ weights.T + biases)
