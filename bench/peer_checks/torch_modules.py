"""Checks what `from_torch` does with whole modules: their state, modes, lengths and faults.

Arguments choose the checks whose names contain them.
"""

import copy
import math
import os
import random
import re
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from _architectures import ARCHITECTURES
from torch import nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves, tree_map

import plait


class Lambda(nn.Module):  # type: ignore[misc]
    """Calls `function(self, *inputs)`."""

    def __init__(self, function: Callable[..., Any], **members: Any) -> None:
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_buffer = type(member) is torch.Tensor
            (self.register_buffer if is_buffer else self.__setattr__)(name, member)

    def forward(self, *inputs: Any) -> Any:
        return self.function(self, *inputs)


def assert_close(ours: Any, theirs: Any) -> None:
    for a, b in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
        if a is not None or b is not None:
            np.testing.assert_allclose(
                a.detach().numpy(), b.detach().numpy(), 1e-4, 2e-5, strict=True
            )


def assert_agree(graph: plait.Graph, module: Any, *inputs: Any) -> None:
    """Compares two calls in each mode, with their gradients and the state that they leave."""
    for training in True, True, False, False:
        results = [
            model.train(training)(*tree_map(torch.clone, inputs)) for model in (graph, module)
        ]
        assert_close(*results)
        for model, result in zip((graph, module), results, strict=True):
            model.zero_grad()
            loss = sum((x**2).mean() for x in tree_leaves(result) if x is not None)
            if loss.requires_grad:  # type: ignore[union-attr]
                loss.backward()  # type: ignore[union-attr]
        assert list(graph.state_dict()) == list(module.state_dict())
        assert_close([*graph.state_dict().values()], [*module.state_dict().values()])
        assert_close([x.grad for x in graph.parameters()], [x.grad for x in module.parameters()])


def calls_in(graph: plait.Graph) -> list[str]:
    header, *rows, _ = graph.summary().splitlines()
    return [row[header.index("Operator") :].split()[0] for row in rows]


@contextmanager
def raising(*patterns: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, RuntimeError) as error:
        for pattern in patterns:
            assert re.search(pattern, str(error)), f"{pattern!r} is not in: {error}"
    else:
        raise AssertionError(f"nothing raised {patterns}")


def check_recurrent_layers() -> None:
    for layer, sweep in (
        (nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), "lstm_sweep"),
        (nn.LSTM(3, 4, bias=False), "lstm_sweep"),
        (nn.GRU(3, 4, 2), "gru_sweep"),
        (nn.RNN(3, 4, 2, "relu", bidirectional=True), "rnn_sweep"),
    ):
        graph = plait.from_torch(layer, torch.randn(2, 5, 3))
        assert sweep in calls_in(graph)
        assert_agree(graph, layer, torch.randn(4, 7, 3))
    for cell in nn.LSTMCell(3, 4), nn.GRUCell(3, 4), nn.RNNCell(3, 4):
        assert_agree(plait.from_torch(cell, torch.randn(2, 3)), cell, torch.randn(5, 3))
    lstm = nn.LSTM(3, 4)
    graph = plait.from_torch(lstm, torch.randn(5, 2, 3), (torch.ones(1, 2, 4), torch.ones(1, 2, 4)))
    assert_agree(graph, lstm, torch.randn(6, 3, 3), (torch.randn(1, 3, 4), torch.randn(1, 3, 4)))


def check_pytorchs_own_transformer() -> None:
    def forward(self: Any, source: Any, target: Any, is_padding: Any) -> Any:
        mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        return self.net(source, target, tgt_mask=mask, src_key_padding_mask=is_padding)

    def batch(count: int, length: int) -> tuple[Any, ...]:
        is_padding = torch.arange(length) > torch.randint(length, (count, 1))
        return torch.randn(count, length, 8), torch.randn(count, length - 2, 8), is_padding

    module = Lambda(forward, net=nn.Transformer(8, 2, 1, 1, 16, 0.0, batch_first=True))
    graph = plait.from_torch(module, *batch(2, 5))
    assert calls_in(graph).count("scaled_dot_product_attention") == 3
    assert_agree(graph, module, *batch(3, 9))
    module = Lambda(lambda self, x: self.heads(x, x, x), heads=nn.MultiheadAttention(8, 2))
    assert_agree(plait.from_torch(module, torch.randn(5, 3, 8)), module, torch.randn(4, 1, 8))


def check_attention_whose_weights_are_unused() -> None:
    def forward(self: Any, x: Any) -> Any:
        self.frozen.eval()
        run = torch.utils.checkpoint.checkpoint
        x = run(self.frozen, x, use_reentrant=False)
        return self.heads(x, x, x, attn_mask=torch.ones(len(x), len(x)).triu(1) > 0)[0]

    module = Lambda(forward, frozen=nn.Dropout(), heads=nn.MultiheadAttention(8, 2))
    graph = plait.from_torch(module, torch.randn(5, 3, 8))
    assert "scaled_dot_product_attention" in calls_in(graph)
    assert_agree(graph, module, torch.randn(4, 2, 8))


def check_the_manuals_sample() -> None:
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    images, labels = plait.randn(4, 3, 48, 48), plait.arange(4)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        graph = plait.from_torch(model, torch.zeros(1, 3, 32, 32))

        optimizer = plait.optim.AdamW(graph.parameters())
        plait.nn.functional.cross_entropy(graph.train()(images), labels).backward()
        optimizer.step()

        graph.save("model.plait")  # runs without PyTorch, in Python or C++
        model.load_state_dict(graph.state_dict())  # the trained weights, back in PyTorch
        plait.onnx.export(graph, None, "model.onnx")
        exported = plait.onnx.load("model.onnx")
    wanted = model.eval()(torch.tensor(images.numpy()))
    assert_close([graph.eval()(images), exported(images)], [wanted, wanted])


def check_a_compiled_graph_network() -> None:
    def forward(self: Any, x: Any, edges: Any) -> Any:
        sources, targets = edges
        return torch.zeros_like(x).index_add_(0, targets, self.linear(x)[sources])

    module = Lambda(forward, linear=torch.compile(nn.Linear(3, 3), backend="eager"))
    graph = plait.from_torch(module, torch.randn(5, 3), torch.randint(5, (2, 7)))
    assert_agree(graph, module, torch.randn(8, 3), torch.randint(8, (2, 20)))


def check_reparametrised_weights() -> None:
    utils = nn.utils
    wrappers = utils.parametrizations.weight_norm, utils.parametrizations.spectral_norm
    for wrap in *wrappers, utils.weight_norm, utils.spectral_norm:
        module = nn.Sequential(wrap(nn.Linear(4, 3)))
        assert_agree(plait.from_torch(module, torch.randn(2, 4)), module, torch.randn(5, 4))


def check_state() -> None:
    def forward(self: Any, x: Any) -> Any:
        old = self.inner.mean
        if self.training:
            self.inner.mean = 0.9 * old + 0.1 * x.mean(0)
            self.queue[1:] = self.queue[:-1].clone()
            self.queue[0] = x[0]
            self.first.weight.data *= 0.9
        x += self.steps.add_(1) / self.steps
        x = x * self.listed[0] * self.steps.clone()
        return self.second(self.norm(self.first(x))) * self.scale + self.queue.sum(0), old

    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = first.weight
    second.bias.requires_grad_(False)
    inner = Lambda(print, mean=torch.zeros(4))
    members = {"inner": inner, "norm": nn.BatchNorm1d(4), "unused": nn.Linear(1, 1)}
    module = Lambda(forward, queue=torch.zeros(3, 4), first=first, second=second, **members)
    module.register_buffer("scale", torch.tensor(2.0), persistent=False)
    module.steps, module.listed = torch.zeros(()), [first.bias]
    before = copy.deepcopy(module.state_dict())
    graph = plait.from_torch(module, torch.randn(1, 4))
    assert_close([*module.state_dict().values()], [*before.values()])
    weights = dict(graph.named_parameters(remove_duplicate=False))
    assert weights["second.weight"] is weights["first.weight"]
    assert not weights["second.bias"].requires_grad
    assert_agree(graph, module, torch.randn(5, 4))
    x = plait.zeros((1, 4))
    graph(x)
    assert x.tolist() == [[1] * 4]


def check_a_frozen_norm_stays_frozen() -> None:
    module = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3).eval())
    graph = plait.from_torch(module, torch.randn(2, 3))
    x = torch.randn(4, 3)
    assert_close(graph(x), module(x))
    assert module.training and not module[1].training
    assert graph.state_dict()["1.num_batches_tracked"].item() == 0


def check_draws() -> None:
    def forward(self: Any, x: Any) -> dict[str, Any]:
        return {
            "dropout": F.dropout(x, 0.3, self.training),
            "channels": F.dropout1d(x, 0.3, self.training),
            "alpha": F.alpha_dropout(x, 0.3, self.training),
            "path": x * x.new_empty(len(x), 1, 1).bernoulli_(0.8),
            "bernoulli": torch.bernoulli(x * 0.2),
            "normal": torch.normal(x, 2.0) + torch.randn_like(x) + x.clone().normal_(1, 3),
            "uniform": torch.rand(x.shape) + x.clone().uniform_(2, 5),
            "integers": torch.randint(3, 9, x.shape).float(),
            "gumbel": F.gumbel_softmax(x, hard=True) * torch.arange(2),
            "rrelu": F.rrelu(-x, training=self.training),
            "multinomial": torch.multinomial(x[:, 0] + torch.arange(2), 1).float(),
            "sampled": torch.distributions.Normal(x, 2 * x).rsample(),
        }

    module, x = Lambda(forward), torch.ones(20_000, 3, 2)
    graph = plait.from_torch(module, x[:2])
    for training in True, False:
        ours, theirs = graph.train(training)(x), module.train(training)(x)
        for name, wanted in theirs.items():
            found, spread = ours[name].numpy(), wanted.std().item()
            assert abs(found.mean() - wanted.mean().item()) <= 0.04 * spread + 1e-6, name
            assert abs(found.std() - spread) <= 0.04 * spread + 1e-6, name
    channels = graph.train()(x)["channels"].numpy()
    assert (channels[..., 0] == channels[..., 1]).all()


def check_spelled_out_formulas() -> None:
    def attention(x: Any, hide: Callable[[Any], Any], dim: int = -1) -> Any:
        return hide(x @ x.transpose(-1, -2) / 2).softmax(dim) @ x

    def tanh_gelu(x: Any, cubic: float) -> Any:
        return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + cubic * x.pow(3))))

    def causal(scores: Any) -> Any:
        return scores.masked_fill(torch.ones(scores.shape[1:]).triu(1) > 0, -math.inf)

    def rms(x: Any, dim: int) -> Any:
        return x * torch.rsqrt(x.pow(2).mean(dim, keepdim=True) + 1e-3)

    fused = "scaled_dot_product_attention"
    cases: list[tuple[str, bool, Callable[[Any], Any]]] = [
        ("gelu_tanh", True, lambda x: tanh_gelu(x, 0.044715)),
        ("gelu_tanh", False, lambda x: tanh_gelu(x, 0.0447)),
        ("gelu", True, lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))),
        ("silu", True, lambda x: x * x.sigmoid()),
        ("silu", False, lambda x: x * x.detach().sigmoid()),
        ("rms_norm", True, lambda x: rms(x, -1)),
        ("rms_norm", False, lambda x: rms(x, 1)),
        (fused, True, lambda x: attention(x, causal)),
        (fused, True, lambda x: attention(x, lambda s: s.add_(x[..., :1].mT))),
        (fused, False, lambda x: attention(x, lambda s: s, dim=1)),
        (fused, False, lambda x: attention(x, lambda s: s.masked_fill(s > 0, -1))),
    ]
    for name, is_fused, function in cases:
        module = Lambda(lambda self, x, f=function: f(self.linear(x)), linear=nn.Linear(4, 4))
        graph = plait.from_torch(module, torch.randn(2, 3, 4))
        assert (name in calls_in(graph)) == is_fused, (name, calls_in(graph))
        assert_agree(graph, module, torch.randn(3, 5, 4))


def check_branches_on_lengths() -> None:
    cases: list[tuple[Callable[[Any], Any], int, int]] = [
        (lambda x: x * 2 if x.shape[1] < 8 else x, 7, 8),
        (lambda x: x * 2 if x.shape[1] % 2 else x, 9, 6),
        (lambda x: x * 2 if x.shape[1] == 1 else x, 2, 1),
        (lambda x: x[:, :8], 8, 9),
        (lambda x: x + x[:, :8].shape[1], 3, 9),
        (lambda x: x * max(x.shape[1], 6), 3, 7),
        (lambda x: x.squeeze(), 2, 1),
        (lambda x: sum(x.split(4, 1)[i].sum() for i in range(2)), 8, 9),
    ]
    for place, (function, within, beyond) in enumerate(cases):
        module = Lambda(lambda _, x, f=function: f(x))
        graph = plait.from_torch(module, torch.randn(2, 5))
        assert_agree(graph, module, torch.randn(3, within))
        x = torch.randn(3, beyond)
        try:
            assert_close(graph(x), module(x))
        except ValueError as error:
            assert "built only for lengths at which" in str(error), place
    module = Lambda(lambda _, x: torch.stack([x[:, i] for i in range(x.shape[1])]))
    assert repr(plait.from_torch(module, torch.randn(2, 5))).startswith("Graph(input: (batch, 5)")
    with raising("steps cannot be free"):
        plait.from_torch(module, torch.randn(2, 5), free_dims={1: "steps"})
    # The example's batch of 1 takes a branch of its own.
    module = Lambda(lambda _, x: x * 2 if len(x) == 1 else x)
    assert_agree(plait.from_torch(module, torch.randn(1, 5)), module, torch.randn(1, 5))


def check_a_small_example_leaves_the_image_free() -> None:
    architecture = ARCHITECTURES["resnet"]
    module = architecture.make().eval()
    graph, x = plait.from_torch(module, torch.randn(1, 3, 32, 32)), torch.randn(3, 3, 70, 90)
    assert_close(graph(x), module(x))
    assert_close(graph.cut("layer4")(x), module.forward_features(x))
    assert_close(
        plait.from_torch(module.forward_features, x, free_dims={})(x), graph.cut("layer4")(x)
    )
    assert graph.state_dict()["conv1.weight"].strides == plait.nn.Conv2d(3, 64, 7).weight.strides


def check_one_error_lists_everything() -> None:
    class Reversal(torch.autograd.Function):  # type: ignore[misc]
        forward = staticmethod(lambda _, x: x.view_as(x))
        backward = staticmethod(lambda _, grad: -grad)

    apply = Reversal.apply

    def forward(self: Any, x: Any) -> Any:
        self.calls += 1
        self.last = x * random.random()
        y = torch.special.i0(apply(x)) + torch.fft.rfft(x).abs().sum() + x[x > 0].sum()
        return self.child(y.matrix_exp() if self.training else y)

    child = Lambda(lambda _, x: torch.special.zeta(x, x))
    module = Lambda(forward, calls=0, child=child)
    with raising(
        *("special_i0: the operator is not", r"special_zeta: .*\(at 'child'\)", "complex64"),
        *("index: its result's shape depends on values", "in training, matrix_exp"),
        *("Reversal.backward", "'calls', 'last'", "generator of Python"),
    ):
        plait.from_torch(module, torch.randn(3, 3))
    assert module.calls == 0 and not hasattr(module, "last")


def check_refusals() -> None:
    x, outsider = torch.randn(2, 3), nn.Parameter(torch.ones(3))
    hooked, shared = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    hooked.register_full_backward_hook(lambda *_: None)
    shared[1].weight.data = shared[0].weight.data

    def count(self: Any, x: Any) -> Any:
        self.count = self.count + 1
        return x + self.count

    counting = Lambda(count)
    counting.count = torch.zeros(())
    for module, pattern in (
        (
            Lambda(lambda _, x: x if x.sum() > 0 else -x),
            r"depends on a tensor's values.*torch_modules.py",
        ),
        (Lambda(lambda _, x: x * outsider), "not its own parameter"),
        (Lambda(lambda _, x: x.view(torch.int32)), r"\['dtype'\] are not supported"),
        (Lambda(lambda _, x: torch.distributions.Normal(x, 1, False)), "one is a Normal"),
        (
            Lambda(lambda _, x: (y := x + 1).unfold(1, 1, 1).zero_().sum() + y),
            "a write to the result of unfold",
        ),
        (counting, "changes an attribute.*'count'"),
        (hooked, "a backward hook"),
        (
            Lambda(lambda _, x: torch.autograd.grad((y := x.clone().requires_grad_()).sum(), y)),
            "computes gradients",
        ),
        (shared, "share memory"),
        (nn.BatchNorm1d(3, momentum=None), "depends on a tensor's values"),
        (nn.LSTM(3, 4, proj_size=2), "with proj_size"),
        (nn.LazyLinear(3), "no values yet"),
        (nn.Linear(4, 4), "tracing it raised RuntimeError"),
        (print, "takes a PyTorch module"),
    ):
        with raising(pattern):
            plait.from_torch(module, x)
    # The mode that the module is not in raises only when it is used.
    graph = plait.from_torch(Lambda(lambda self, x: x.i0() if self.training else -x).eval(), x)
    assert_close(graph(x), -x)
    with raising("no training mode.*i0"):
        graph.train()(x)


def check_a_language_model() -> None:
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=1,
        num_attention_heads=4, num_key_value_heads=2, tie_word_embeddings=True,
    )  # fmt: skip
    module, ids = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (3, 600))
    graph = plait.from_torch(module, input_ids=ids[:1, :4], output_hidden_states=True)
    assert calls_in(graph).count("rms_norm") == 3
    assert len([*graph.parameters()]) == len([*module.parameters()])
    for length in 1, 9:
        ours, theirs = (
            graph(input_ids=ids[:, :length]),
            module(ids[:, :length], output_hidden_states=True),
        )
        assert ours.loss is None and ours.past_key_values is None
        assert_close(
            [ours.logits, ours[0], ours.hidden_states], [theirs.logits] * 2 + [theirs.hidden_states]
        )
    with plait.autocast():
        halved = graph(ids).logits
    assert halved.dtype == plait.bfloat16
    assert (abs(halved - graph(ids).logits).max() < 0.01).item()
    with tempfile.TemporaryDirectory() as folder:
        graph.save(path := Path(folder, "model.plait"))
        script = (
            "import sys, plait; sys.modules['torch'] = None; "
            f"print(plait.Graph.load({str(path)!r})(plait.asarray([[1, 2]])).logits.sum().item())"
        )
        printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ)
    assert abs(float(printed) - module(torch.tensor([[1, 2]])).logits.sum().item()) < 1e-4


def check_half_precision_weights() -> None:
    module = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4)).bfloat16()
    graph = plait.from_torch(module, torch.ones(2, 4).bfloat16())
    with plait.no_grad():
        graph.state_dict()["0.bias"].assign(plait.ones(4))
    module.load_state_dict(graph.state_dict())
    graph.load_state_dict(module.state_dict())
    assert (
        module[0].bias.tolist() == [1] * 4
        and graph(torch.ones(3, 4).bfloat16()).dtype == plait.bfloat16
    )


def main() -> None:
    checks = {name: each for name, each in globals().items() if name.startswith("check_")}
    failures = 0
    for name in (name for name in checks if any(part in name for part in sys.argv[1:] or [""])):
        torch.manual_seed(0)
        plait.manual_seed(0)
        try:
            checks[name]()
            print(f"{name}: ok", flush=True)
        except Exception:
            failures += 1
            print(
                f"{name}: FAILED", traceback.format_exc(limit=-3, chain=False), sep="\n", flush=True
            )
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
