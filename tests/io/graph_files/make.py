"""Saves a graph that calls many functions, with an input and its results: make.py versionN

Run it once for each version of the format. The files of earlier versions never change. Those in
released/ call every function of format 1.
"""

import sys
from pathlib import Path

import plait
from plait import nn
from plait.nn import functional as F

UNARY = """abs ceil cos erf exp expm1 floor isfinite isinf isnan log log10 log1p log2 logical_not
negative reciprocal round rsqrt sigmoid sign sin sqrt square tan tanh trunc ascontiguousarray
zeros_like rand_like randn_like tril triu flatten squeeze expand_dims sum prod mean max min argmax
argmin var std logsumexp"""
BINARY = """add subtract multiply divide floor_divide remainder pow maximum minimum logaddexp equal
not_equal less less_equal greater greater_equal logical_and logical_or logical_xor vecdot"""


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 2, 3, padding="same"), nn.BatchNorm2d(2)
        self.rows, self.linear = nn.Embedding(4, 4, padding_idx=0), nn.Linear(4, 3)

    def forward(self, x):
        a, b, n = x[:, 0, 0], x[:, 1, 1], x.shape[0]
        ids = (a * 4).astype("int64") % 4
        written = a.copy()
        written[:, 1:3] = 2
        written *= b
        written[0].assign(b[-1])
        calls = {
            "conv": self.norm(self.conv(x)),
            "linear": self.linear(F.layer_norm(self.rows(ids), (4,))),
            "written": written.detach(),
            "powers": a**3 + a @ b.T @ b / n,
            "parts": plait.unstack(a, 1)[1],
            "bits": (ids & 1) + (ids | 2) + (ids ^ 3) + ~ids,
            "clip": plait.clip(a, 0.3, 0.6) + plait.clip(a, 0.3, None) + plait.clip(a, None, 0.6),
            "where": plait.where(a > b, a, 1),
            "activations": F.relu(a) + F.leaky_relu(a) + F.gelu(a) + F.gelu(a, approximate="tanh"),
            "more": F.silu(a)
            + F.softplus(a)
            + F.softmax(a, 1)
            + F.log_softmax(a, 1)
            + F.dropout(a),
            "pools": F.max_pool2d(x, 2) + F.avg_pool2d(x, 2) + F.adaptive_avg_pool2d(x, 2),
            "adaptive": F.adaptive_max_pool2d(x, (2, 1)),
            "indices": F.max_pool2d(x, 2, return_indices=True)[1],
            "adaptive_indices": F.adaptive_max_pool2d(x, 2, return_indices=True)[1],
            "attention": F.scaled_dot_product_attention(x, x, x, is_causal=True),
            "classes": F.cross_entropy(a, ids[:, 0]) + F.nll_loss(a, ids[:, 0]),
            "losses": F.mse_loss(a, b) + F.l1_loss(a, b) + F.binary_cross_entropy_with_logits(a, b),
            "taken": plait.take(a, ids, 1).sum(1) + plait.take_along_axis(a, ids, 1),
            "scattered": plait.scatter(a, ids, b, 1) + plait.scatter_add(a, ids, b, 1),
            "one_hot": F.one_hot(ids, 4),
            "joined": plait.concat([plait.stack(plait.split(a, 2, 1)), plait.zeros((1, n, 2))]),
            "views": plait.broadcast_to(plait.flip(a, 1).reshape(n, 1, 4), (n, 2, 4)),
            "made": plait.arange(1, 5) + plait.linspace(0, 1, 4) + plait.eye(n, 4),
            "counted": plait.randperm(4) + plait.arange(n).sum(),
            "drawn": plait.rand((n,)) + plait.randn((n,)) + plait.randint(0, 9, (n,)),
            "grad": plait.grad((a * a).sum(), [a])[0],
        }
        calls |= {name: getattr(plait, name)(a) for name in UNARY.split()}
        return calls | {name: getattr(plait, name)(a, b) for name in BINARY.split()}


if __name__ == "__main__":
    stem = Path(__file__).with_name(sys.argv[1])
    plait.manual_seed(1)
    x = plait.rand((3, 2, 4, 4)) + 0.1
    graph = plait.trace(Everything(), x, free_dims={0: "batch"})
    graph.save(stem.with_suffix(".plait"))
    plait.manual_seed(0)
    plait.save({"x": x, **graph(x)}, stem.with_suffix(".safetensors"))
