"""Writes the graph files in this folder, each with inputs and the results that they gave.

It must be run with the build of commit 4742f3f, the release that wrote format 1. The files stand
for those that users hold, so never write them again with a later build.

Arguments differ from their defaults and from one another, so that a reader which swaps or drops one
gives another result. Where one call cannot show that, as with two flags, there are several.
"""

import math
import struct
import zlib
from pathlib import Path

import numpy as np

import plait
from plait import linalg, nn, sym
from plait.nn import functional as F

FOLDER = Path(__file__).parent
UNARY = """abs asinh atan ceil cos cosh erf exp expm1 floor negative reciprocal round sigmoid sign
sin sinh square tanh trunc"""
BINARY = """add subtract multiply divide floor_divide remainder maximum minimum logaddexp atan2
hypot copysign"""
ON_INTEGERS = """equal not_equal less less_equal greater greater_equal logical_and logical_or
logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"""
ACTIVATIONS = "relu gelu silu mish hardsigmoid hardswish logsigmoid softsign selu"
rng = np.random.default_rng(0)


def floats(*shape, low=-2.0, high=2.0):
    return plait.asarray(rng.uniform(low, high, shape).astype(np.float32))


def integers(*shape, low=0, high=4):
    return plait.asarray(rng.integers(low, high, shape))


class Results(dict):
    """Outputs by name. A name that comes again gets a number."""

    def add(self, name, value):
        if isinstance(value, tuple | list):
            for each in value:
                self.add(name, each)
        elif value is not None:
            count = sum(key.partition("#")[0] == name for key in self)
            self[f"{name}#{count + 1}" if count else name] = value

    def __call__(self, function, *args, **kwargs):
        self.add(function.__name__, function(*args, **kwargs))


def elementwise(a, b, unit, special, i, j):
    call = Results()
    for name in UNARY.split():
        call(getattr(plait, name), a)
    for name in ("acos", "asin", "atanh", "log", "log10", "log1p", "log2", "rsqrt", "sqrt", "tan"):
        call(getattr(plait, name), unit)
    call(plait.acosh, unit + 1.5)
    for function in (plait.isfinite, plait.isinf, plait.isnan, plait.signbit, plait.logical_not):
        call(function, special)
    for name in BINARY.split():
        call(getattr(plait, name), a, b)
    for name in ON_INTEGERS.split():
        call(getattr(plait, name), i, j)
    call(plait.bitwise_invert, i)
    call.add("numbers", [1.5 - a, a / 3, 7 // (i + 1), i * 2**40, (i > 1) ^ True])
    call.add("pow", [unit**b, 1.5**a, unit**1.7])
    call.add("cube", a**3)
    # Rounding would hide one unit in the last place, so flags show the direction.
    for target in (b, 0.25):
        moved = plait.nextafter(a, target)
        call.add("nextafter", [moved, moved > a, moved < a])
    call(plait.where, a > b, a, b)
    call(plait.where, a > b, 0.5, b)
    for low, high in [(-0.4, 0.7), (-0.4, None), (None, 0.7), (b, unit)]:
        call(plait.clip, a, low, high)
    for name in ACTIVATIONS.split():
        call(getattr(F, name), a * 2)
    call(F.gelu, a * 2, approximate="tanh")
    call(F.leaky_relu, a, 0.3)
    call(F.elu, a, 0.6)
    call(F.celu, a, 1.7)
    call(F.hardtanh, a, -0.3, 0.8)
    call(F.softplus, a, 1.6, 0.9)
    call(F.prelu, a, b[0])
    call(F.glu, a, 0)
    call(F.glu, a.reshape(2, 2, 2), 1)
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
        call.add("update", getattr(unit.copy(), f"__i{name}__")(b))
    for name in ("and", "or", "xor"):
        call.add("update", getattr(i.copy(), f"__i{name}__")(j))
    return call


def elementwise_inputs():
    special = [0.0, -0.0, -1.5, 2.0, math.inf, -math.inf, math.nan]
    return {
        "a": floats(2, 4),
        "b": floats(2, 4),
        "unit": floats(2, 4, low=0.1, high=0.9),
        "special": plait.asarray(special),
        "i": plait.asarray([0, 0, 1, 2, 3, 5, 13, 6]),
        "j": plait.asarray([0, 2, 0, 2, 1, 6, 2, 3]),
    }


def arrays(x, y, m, square, places):
    call = Results()
    for name in ("sum", "prod", "mean", "max", "min", "logsumexp", "argmax", "argmin"):
        call(getattr(plait, name), x, 1, keepdims=True)
        call(getattr(plait, name), x, None if name.startswith("arg") else (0, 2))
    call(plait.sum, x)
    for function in (plait.var, plait.std):
        call(function, x, (0, 2), keepdims=True, correction=1.5)
    for function in (plait.cumulative_sum, plait.cumulative_prod):
        call(function, x, 1, dtype="float64", include_initial=True)
        call(function, x[0, 0])
    call(plait.diff, x, axis=1, n=2, prepend=y[:, :1], append=y[:, 1:])
    call(plait.diff, m)
    call(F.softmax, x, 1)
    call(F.log_softmax, x, 0)
    call(plait.sort, x, 1, descending=True)
    call(plait.argsort, x, 1, descending=True)
    call(plait.topk, x, 2, 1, largest=False)
    call(plait.topk, m, 2)
    call(plait.searchsorted, places[0], places, "right", plait.argsort(places[0]))
    call(plait.searchsorted, plait.sort(m[0]), 0.25)

    call(plait.reshape, x, (4, -1, 2))
    call(plait.flatten, x[None], 1, 2)
    call(plait.expand_dims, m, 1)
    call(plait.squeeze, x[:1, :1], 1)
    call(plait.squeeze, x[:1, :1])
    call(plait.permute_dims, x, (2, 0, 1))
    call(plait.broadcast_to, m[0], (2, 3))
    call(plait.ascontiguousarray, m.T)
    call(plait.concat, [m, m * 2], 1)
    call(plait.stack, [m, m * 2], 2)
    call(plait.split, x, 2, 2)
    call(plait.split, x, [1, 3], 2)
    call(plait.unstack, x, 1)
    call(plait.flip, x, 1)
    call(plait.roll, x, (1, 3), (1, 2))
    call(plait.roll, m, 2)
    call(plait.pad, m, ((1, 0), (2, 3)), "constant", constant_values=1.5)
    call(plait.pad, m, ((1, 0), (2, 1)), "reflect")
    call(F.pad, m, (1, 0, 2, 3), "constant", 1.5)
    call(F.pad, x, (2, 1), "circular")
    call(plait.tril, m, -1)
    call(plait.triu, m, 1)
    call(linalg.diagonal, x, offset=1)
    call.add("astype", [(m * 3).astype("int32"), m.astype("float16"), m.astype("float64")])
    call.add("copy", m.copy())
    call.add("detach", m.detach())

    call.add("index", [x[1, :, 1:4:2], x[..., None, -1], x[:, ::-1, 3:0:-2], x[:, 1, places[0]]])
    call(plait.take, x, places[0], 2)
    call(plait.take, x, places * 5)
    call(plait.take_along_axis, m, places, 0)
    distinct = plait.argsort(m, 0)[:2]
    call(plait.scatter, m, distinct, y[0, :2, :3], 0)
    call(plait.scatter, m, distinct, 2.5, 0)
    call(plait.scatter_add, m, places, y[0, :2, :3], 0)
    call(plait.take_along_axis, x, plait.argsort(y, 1)[:, :2], 1)
    for function in (plait.scatter, plait.scatter_add):
        call(function, x, plait.argsort(y, 1)[:, :2], y[:, 1:], 1)
    call(F.one_hot, places, 5)
    written = x.copy()
    written[:, 1:3, ::2] = y[:, :2, :2]
    written[1, 0, places[0]] = 2.5
    written[written < -1.5] = -7
    written[0, 0].assign(y[1, 2])
    view = written[1, :, 1]
    view *= m[0]
    call.add("written", written)

    call(plait.full, (2, 3), 1.5, dtype="float64")
    call(plait.full, (3,), 7)
    call(plait.full_like, m, 3, dtype="int32")
    call(plait.zeros_like, m)
    call(plait.arange, 2, 13, 3, dtype="int32")
    call(plait.arange, 0.5, -1.0, -0.4)
    call(plait.linspace, -1.5, 2.5, 6, dtype="float64")
    call(plait.eye, 3, 5, 1, dtype="int32")
    call(plait.eye, 2)

    call(plait.matmul, x, m)
    call(plait.vecdot, x, y, axis=1)
    call(plait.einsum, "bij,jk->kb", x, m)
    call(F.linear, x, m.T, square[0])
    call(F.linear, square, m[:3])
    definite = square @ square.T + plait.eye(3)
    call(linalg.solve, definite, m[:3])
    call(linalg.inv, definite + plait.triu(square))
    call(linalg.cholesky, definite, upper=True)
    call(linalg.eigvalsh, definite)
    call(linalg.svdvals, m)
    # The signs of the factors' vectors are the implementation's choice.
    call.add("eigh", [abs(each) for each in linalg.eigh(definite)])
    for mode in ("reduced", "complete"):
        call.add("qr", [abs(each) for each in linalg.qr(m, mode)])
    for is_full in (False, True):
        call.add("svd", [abs(each) for each in linalg.svd(m, is_full)])
    for order in (1, -2, math.inf, "nuc"):
        call(linalg.matrix_norm, x, ord=order)
    call(linalg.vector_norm, x, axis=(0, 2), keepdims=True, ord=3)
    return call


def arrays_inputs():
    return {
        "x": floats(2, 3, 4),
        "y": floats(2, 3, 4),
        "m": floats(4, 3),
        "square": floats(3, 3),
        "places": plait.asarray([[3, 0, 2], [3, 1, 0]]),
    }


def spatial(line, image, volume, weights, bias):
    call = Results()
    for rank, x in enumerate((line, image, volume), 1):
        # They differ between the axes, too.
        kernel, stride, padding = (4, 3, 2)[:rank], (3, 2, 4)[:rank], (1, 0, 1)[:rank]
        dilation, extra, size = (2, 1, 3)[:rank], (2, 1, 0)[:rank], (3, 2, 1)[:rank]
        weight = weights[: 4 * math.prod(kernel)]
        convolve = getattr(F, f"conv{rank}d")
        call(convolve, x, weight.reshape(4, 1, *kernel), bias, stride, padding, dilation, 2)
        small = x[(..., *[slice(2)] * rank)]
        call(convolve, small, weight.reshape(2, 2, *kernel), padding="same")
        transposed = getattr(F, f"conv_transpose{rank}d")
        weight, spread = weight.reshape(2, 2, *kernel), (4, 1, 2)[:rank]
        whole = transposed(small, weight, bias, stride, padding, extra, 2, spread)
        # Sums along each axis keep the file small, and still show the shape.
        axes = range(2, 2 + rank)
        sums = [whole.sum(tuple(other for other in axes if other != axis)) for axis in axes]
        call.add(transposed.__name__, sums if rank > 1 else whole)
        for with_indices in (False, True):
            pool = getattr(F, f"max_pool{rank}d")
            call(pool, x, kernel, stride, padding, dilation, True, with_indices)
            call(pool, x, kernel, return_indices=with_indices)
            call(getattr(F, f"adaptive_max_pool{rank}d"), x, size, with_indices)
        pool = getattr(F, f"avg_pool{rank}d")
        call(pool, x, kernel, stride, padding, True, False)
        call(pool, x, kernel, stride, padding, False, True, 5)
        call(pool, x, kernel, None, padding)
        call(getattr(F, f"adaptive_avg_pool{rank}d"), x, size)
    small = image[:, :1, :3, :4]
    call(F.interpolate, small, (4, 3), mode="bilinear", align_corners=True)
    for recomputes in (False, True):
        call(F.interpolate, small, None, (1.5, 0.8), "bilinear", False, recomputes)
    call(F.interpolate, line, 5)
    call(F.pixel_shuffle, weights[:24].reshape(1, 4, 2, 3), 2)
    call(F.pixel_unshuffle, image[:, :1, :6, :3], 3)
    return call


def spatial_inputs():
    return {
        "line": floats(1, 2, 12),
        "image": floats(1, 2, 9, 6),
        "volume": floats(1, 2, 9, 4, 4),
        "weights": floats(96, low=-0.5, high=0.5),
        "bias": floats(4),
    }


def losses(a, b, c, p, q, weight, labels, signs, frames):
    call = Results()
    for reduction in ("none", "sum"):
        call(F.cross_entropy, a, labels, weight, 2, reduction, 0.2)
        call(F.nll_loss, a, labels, weight, 2, reduction)
        call(F.huber_loss, a, b, reduction, 0.7)
        call(F.smooth_l1_loss, a, b, reduction, 0.6)
        call(F.binary_cross_entropy, p, q, c * c, reduction)
    call(F.cross_entropy, a, labels)
    call(F.cross_entropy, a, p, weight, label_smoothing=0.3)
    call(F.mse_loss, a, b, "none")
    call(F.l1_loss, a, b, "none")
    call(F.binary_cross_entropy_with_logits, a, p, weight, "none", q[0])
    call(F.kl_div, a, p, "batchmean")
    call(F.kl_div, a, b, "none", True)
    call(F.cosine_similarity, a, b, 0, 2.5)
    call(F.cosine_similarity, a, b)
    call(F.pairwise_distance, a, b, 3, 0.2, True)
    call(F.cosine_embedding_loss, a, b, signs, -0.6, "none")
    call(F.margin_ranking_loss, a[:, 0], b[:, 0], signs, 0.8, "none")
    for swap in (False, True):
        call(F.triplet_margin_loss, a, b, c, 2.5, 3, 0.2, swap, "none")
    # The last target is too long for its input, so its loss is infinite.
    targets = plait.asarray([[1, 0, 3], [3, 3, 0], [0, 1, 3]])
    lengths = plait.asarray([5, 4, 2]), plait.asarray([3, 2, 3])
    for zeroes in (False, True):
        call(F.ctc_loss, F.log_softmax(frames, 2), targets, *lengths, 2, "none", zeroes)
    return call


def losses_inputs():
    return {
        **{name: floats(4, 3) for name in "abc"},
        **{name: floats(4, 3, low=0.1, high=0.9) for name in "pq"},
        "weight": floats(3, low=0.5),
        "labels": plait.asarray([1, 2, 0, 1]),
        "signs": plait.asarray([1.0, -1.0, -1.0, 1.0]),
        "frames": floats(5, 3, 4),
    }


class Layers(nn.Module):
    """What has state, draws random numbers or depends on the mode."""

    def __init__(self):
        super().__init__()
        self.batch = nn.BatchNorm1d(4, eps=0.2, momentum=0.3)
        self.instance = nn.InstanceNorm1d(4, 0.2, 0.3, affine=True, track_running_stats=True)
        self.group, self.layer = nn.GroupNorm(2, 4, eps=0.2), nn.LayerNorm((4, 3), eps=0.2)
        self.rms, self.rows = nn.RMSNorm(3, eps=0.2), nn.Embedding(4, 2, padding_idx=1)
        self.attention = nn.MultiheadAttention(4, 2, 0.25, add_bias_kv=True, batch_first=True)
        self.lstm, self.gru = nn.LSTM(3, 2, bidirectional=True), nn.GRU(3, 2, bidirectional=True)
        self.cell = nn.GRUCell(3, 2, bias=False)
        for tensor in self.state_dict().values():
            if tensor.dtype == plait.float32:
                tensor.detach().assign(floats(*tensor.shape, low=-1, high=1))
        for norm in (self.batch, self.instance):
            norm.running_var.assign(floats(4, low=0.5))

    def forward(self, x, heads, mask, ids, lengths, states):
        call = Results()
        for name in ("batch", "instance", "group", "layer", "rms"):
            call.add(name, getattr(self, name)(x))
        call(F.batch_norm, x, None, None, training=True)
        call(F.instance_norm, x)
        call(F.group_norm, x, 2)
        call(F.layer_norm, x, (3,))
        call(F.rms_norm, x, (4, 3))
        call(F.normalize, x, 3, 2, 1.6)
        call.add("rows", self.rows(ids))

        query, key, value = heads[:1], heads[1:, :2], heads[1:, 2:]
        attend, p = F.scaled_dot_product_attention, 0.25 * self.training
        call(attend, query, key, value, mask, p, False, 0.4, True)
        call(attend, query[:, :2], key, value, is_causal=True)
        query, key, value = x.mT, heads[..., 0].mT, (x * x).mT
        padding = plait.arange(3) >= lengths[:, None] - 1
        for is_causal in (False, True):
            options = {"need_weights": not is_causal, "attn_mask": mask, "is_causal": is_causal}
            call.add("attention", self.attention(query, key, value, padding, **options))

        sequences = plait.swapaxes(x, 0, 1)
        call.add("lstm", self.lstm(sequences, (states[0], states[1]), lengths=lengths))
        call.add("gru", self.gru(sequences, states[0], lengths=lengths))
        call.add("lstm", self.lstm(sequences)[0])
        call.add("cell", self.cell(x[:, 0]))

        call(F.dropout, x, 0.3, self.training)
        call(F.dropout1d, x, 0.4, self.training)
        call(F.dropout2d, heads[..., :1], 0.6, self.training)
        call(plait.rand, (2, 3), dtype="float64")
        call(plait.randn, (3, 2), dtype="float64")
        call(plait.rand_like, mask, dtype="float64")
        call(plait.randn_like, mask, dtype="float64")
        call(plait.randint, -3, 50, (2, 4), dtype="int32")
        call(plait.randperm, 7, dtype="int32")
        return dict(call)


def layers_inputs():
    return {
        "x": floats(2, 4, 3),
        "heads": floats(2, 4, 3, 2),
        "mask": floats(3, 3),
        "ids": plait.asarray([3, 1, 0, 3]),
        "lengths": plait.asarray([4, 3]),
        "states": floats(2, 2, 2, 2),
    }


class Marks(nn.Module):
    """Free dimensions, modes that calls were made in, gradients, writes and kinds of state."""

    def __init__(self):
        super().__init__()
        self.first, self.tied, self.frozen = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 2)
        self.tied.weight = self.first.weight
        self.frozen.weight.requires_grad = False
        self.table = nn.Parameter(floats(3, 8).T)
        self.register_buffer("total", floats(3))
        self.register_buffer("offset", floats(3), persistent=False)

    def forward(self, x, counter):
        call = Results()
        batch, length = x.shape[:2]
        hidden = sym.named(plait.tanh(self.first(x + self.table[:length] + self.offset)), "hidden")
        call.add("model", self.frozen(self.tied(hidden)))

        call.add("reshaped", x.reshape(batch * length, 3))
        call.add("scaled", [x.sum(1) / length, x.sum(1) * length**-0.5, x.sum(1) + batch % 2])
        call.add("sliced", [x[:, length // 2 :], x[:, length - 1], *plait.split(x, [1], 1)])
        call.add("unstacked", plait.unstack(x[0], 1))
        call(plait.arange, 2 * length + 1, dtype="int32")
        call(plait.eye, batch, length, 1)
        call(plait.full, (batch, length - 1), 2.5)
        call(plait.broadcast_to, self.offset, (batch, 3))
        call(plait.randperm, length)
        call(plait.rand, (batch, 2))

        with plait.no_grad():
            call.add("no_grad", self.first(x))
            if self.training:
                self.total += x.sum((0, 1))
        call.add("detached", self.first(x).detach())
        call.add("total", self.total * 2)
        counter += 3

        # Small whole numbers, whose products no processor rounds.
        whole = plait.round(x[0] * 2).detach()
        with plait.amp.autocast("bfloat16"):
            call.add("bfloat16", whole.T @ whole)
            with plait.amp.autocast(enabled=False):
                call.add("autocast_off", whole.T @ whole)
        with plait.amp.autocast("float16"):
            call.add("float16", whole.T @ whole)

        cubes = hidden**3
        (slope,) = plait.grad([cubes], [hidden], [x], create_graph=True)
        call.add("grad", slope)
        call(plait.grad, [(slope * slope).mean() / 4], [self.first.bias], create_graph=True)
        call(plait.grad, [plait.sin(hidden).sum(), (hidden * 2).sum()], [x, self.table])
        call(plait.grad, [(x * x).sum()], [x, self.frozen.bias], allow_unused=True)
        return dict(call)


def marks_inputs(batch, length):
    return {"x": floats(batch, length, 3), "counter": integers(2)}


def field(number, value):
    """One field of a Protobuf message."""

    def varint(n):
        return bytes([n]) if n < 128 else bytes([n % 128 + 128]) + varint(n // 128)

    if isinstance(value, float):
        return varint(number * 8 + 1) + struct.pack("<d", value)
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number * 8 + 2) + varint(len(data)) + data


# Tracing records the functions that call these, or, for `select`, only a call from C++. The release
# still reads and writes them, so their graph is spelt out from the schema. A string names an input.
INNER_CALLS = {
    "apply_dropout": ("a", "p", 1.25),
    "apply_glu": ("a", "b"),
    "apply_prelu": ("a", "b"),
    "binary_cross_entropy_term": ("p", "q"),
    "cross_entropy_term": ("a", "p"),
    "float_neighbour": ("a", "b", 0.25, 1.5, 0.125),
    "has_minus_sign": ("a",),
    "huber_term": ("a", "b", 0.7, 1.5),
    "kl_div_log_term": ("a", "b"),
    "kl_div_term": ("a", "p"),
    "scale_and_shift": ("a", "b", "p"),
    "select": ("a", 1, 3),
}


def inner_inputs():
    a = plait.asarray([[-1.9, -0.8, -0.1, 0.05], [0.3, 0.9, 1.2, 1.8]])
    return {"a": a, "b": floats(2, 4), **{name: floats(2, 4, low=0.1, high=0.9) for name in "pq"}}


def inner_graph(names):
    kind = field(2, "float32") + field(3, "2") + field(3, "4")
    message = b"".join(field(1, field(1, name) + kind) for name in names)
    body = b""
    for number, (function, arguments) in enumerate(INNER_CALLS.items(), len(names)):
        tensors = [each for each in arguments if isinstance(each, str)]
        step = field(1, function) + field(4, 1)
        for each in arguments:
            if isinstance(each, str):
                step += field(2, field(6, tensors.index(each)))
            else:
                # Protobuf stores a signed integer that is positive as its double.
                step += field(2, field(3, each) if isinstance(each, float) else field(2, 2 * each))
        step += b"".join(field(3, names.index(each)) for each in tensors)
        body += field(1, step) + field(2, number)
        message += field(3, function)
    message += field(4, 2) + field(5, body)
    header = struct.pack("<8sIIQ", b"PLAITGRF", 1, zlib.crc32(message), len(message))
    (FOLDER / "inner.plait").write_bytes(header + message + struct.pack("<I", 0))
    return plait.Graph.load(FOLDER / "inner.plait")


def write(name, graph, **runs):
    """Each run starts from the file. One whose name starts with "training" is in that mode."""
    path = FOLDER / f"{name}.plait"
    graph.save(path)
    stored = {}
    for run, inputs in runs.items():
        graph = plait.Graph.load(path).train(run.startswith("training"))
        given = {key: value.copy() for key, value in inputs.items()}
        plait.manual_seed(7)
        outputs = graph(**given)
        attached = [each for each in outputs.values() if each.requires_grad]
        if attached:
            sum(plait.sin(each).sum() for each in attached).backward()
        parts = {
            "inputs": inputs,
            "outputs": outputs,
            "written": {k: v for k, v in given.items() if bytes_of(v) != bytes_of(inputs[k])},
            "state": graph.state_dict(),
            "gradients": {k: v.grad for k, v in graph.named_parameters() if v.grad is not None},
        }
        for part, tensors in parts.items():
            stored |= {f"{run}/{part}/{key}": value for key, value in tensors.items()}
    plait.save(stored, path.with_suffix(".safetensors"))


def bytes_of(tensor):
    return tensor.numpy().tobytes()


if __name__ == "__main__":
    plait.manual_seed(0)
    for function, inputs in [
        (elementwise, elementwise_inputs()),
        (arrays, arrays_inputs()),
        (spatial, spatial_inputs()),
        (losses, losses_inputs()),
    ]:
        write(function.__name__, plait.trace(function, **inputs), any=inputs)
    inputs = inner_inputs()
    write("inner", inner_graph(list(inputs)), any=inputs)
    inputs = layers_inputs()
    write("layers", plait.trace(Layers(), **inputs), training=inputs, evaluation=inputs)
    free_dims = {"x": {0: "batch", 1: "length"}}
    graph = plait.trace(Marks().eval(), **marks_inputs(4, 6), free_dims=free_dims)
    write("marks", graph, training=marks_inputs(2, 3), evaluation=marks_inputs(1, 5))
    (FOLDER / "functions.txt").write_text("\n".join(plait._C.sym.function_names()) + "\n")
