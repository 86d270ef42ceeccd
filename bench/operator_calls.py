"""The calls that `operators.py` times, as expressions that PyTorch (`T`) and Plait both read.

A test checks that, between them, they reach every operator of the registry.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Operand:
    """Its shapes, and values from `low` up to `high`. Whole bounds make integers."""

    small: tuple[int, ...]
    large: tuple[int, ...]
    low: float = -2.0
    high: float = 2.0
    # If not None, the axis of `x` that its integers index.
    indexes: int | None = None
    constant: bool = False


MATRIX = (12, 20), (1000, 1030)
IMAGES = (2, 8, 8, 8), (8, 48, 52, 52)
OPERANDS = {
    **dict.fromkeys(["x", "y", "z"], Operand(*MATRIX)),
    "pos": Operand(*MATRIX, 0.1, 3.0),
    "unit": Operand(*MATRIX, 0.05, 0.95),
    "target": Operand(*MATRIX, 0.05, 0.95, constant=True),
    "big": Operand(*MATRIX, 1.1, 9.0),
    "row": Operand((20,), (1030,)),
    "column": Operand((12, 1), (1000, 1)),
    "scale": Operand((20,), (1030,), 0.5, 2.0, constant=True),
    "thin": Operand((40, 6), (170_000, 6)),
    "line": Operand((240,), (1_000_000,)),
    **dict.fromkeys(["i", "j"], Operand(*MATRIX, 1, 30)),
    **dict.fromkeys(["mask", "other_mask"], Operand(*MATRIX, False, True)),
    "rows": Operand((8,), (700,), indexes=0),
    "columns": Operand((8,), (700,), indexes=1),
    "labels": Operand((12,), (1000,), indexes=1),
    "picks": Operand(*MATRIX, indexes=1),
    "row_picks": Operand(*MATRIX, indexes=0),
    "tokens": Operand((4, 5), (16, 60), indexes=0),
    "images": Operand(*IMAGES),
    "channel": Operand((8,), (48,)),
    "statistic": Operand((8,), (48,), 0.5, 2.0, constant=True),
    "pixel_labels": Operand((2, 8, 8), (8, 52, 52), 0, 8),
    "grid": Operand((2, 6, 6, 2), (8, 40, 40, 2), -1.0, 1.0),
    "kernel3": Operand((8, 8, 3, 3), (48, 48, 3, 3)),
    "kernel1": Operand((12, 8, 1, 1), (96, 48, 1, 1)),
    "depthwise": Operand((8, 1, 3, 3), (48, 1, 5, 5)),
    "grouped": Operand((8, 2, 3, 3), (48, 12, 3, 3)),
    "signals": Operand((2, 6, 20), (8, 64, 1500)),
    "kernel1d": Operand((6, 6, 3), (64, 64, 5)),
    "volumes": Operand((1, 4, 6, 6, 6), (2, 16, 20, 28, 28)),
    "kernel3d": Operand((4, 4, 3, 3, 3), (16, 16, 3, 3, 3)),
    "weight": Operand((16, 20), (300, 1030)),
    "bias": Operand((16,), (300,)),
    **dict.fromkeys(["q", "k", "v"], Operand((2, 2, 7, 8), (4, 6, 200, 48))),
    "allowed": Operand((2, 1, 7, 7), (4, 1, 200, 200), 0.0, 1.0, constant=True),
    **dict.fromkeys(["tiny", "other_tiny"], Operand((6, 3, 3), (20_000, 3, 3))),
    "square": Operand((5, 5), (16, 48, 48)),
    "sides": Operand((5, 2), (16, 48, 12)),
    "points": Operand((12, 3), (700, 24)),
    "sequences": Operand((6, 2, 8), (60, 16, 96)),
    "spoken": Operand((2, 2), (16, 12), 1, 8),
}


@dataclass(frozen=True)
class Call:
    """`setup` is run once and is not timed. `multiply_adds` gives the arithmetic limit."""

    expression: str
    setup: str = ""
    multiply_adds: str = "0"
    dtypes: tuple[str, ...] = ("float32", "bfloat16", "float64")
    # For an operator that PyTorch spells in another way.
    in_pytorch: str | None = None


def _each(template: str, names: str) -> list[Call]:
    return [Call(template.format(name)) for name in names.split()]


def _lines(text: str, setup: str = "", dtypes: tuple[str, ...] = Call.dtypes) -> list[Call]:
    return [Call(line.strip(), setup, dtypes=dtypes) for line in text.strip().splitlines()]


WIDE = ("float32", "float64")
ONCE = ("float32",)

ELEMENTWISE = [
    *_each(
        "T.{}(x)",
        """abs neg sign square floor ceil trunc round exp expm1 sin cos tan tanh sigmoid erf erfc
        atan sinh cosh asinh sinc isnan isinf isfinite signbit nan_to_num clone""",
    ),
    *_each("T.{}(pos)", "sqrt rsqrt reciprocal log log1p log2 log10 lgamma digamma"),
    *_each("T.{}(unit)", "asin acos atanh logit erfinv"),
    *_each(
        "T.{}(x, pos)",
        """add sub mul div remainder fmod maximum minimum atan2 hypot logaddexp copysign xlogy
        nextafter eq ne lt le gt ge floor_divide""",
    ),
    *_each(
        "F.{}(x)",
        """relu leaky_relu gelu silu softplus hardtanh relu6 hardsigmoid hardswish elu mish
        logsigmoid softsign glu dropout""",
    ),
    *_each("F.{}(x, target)", "mse_loss l1_loss huber_loss binary_cross_entropy_with_logits"),
    *_lines("""
        T.acosh(big)
        pos ** y
        pos ** 1.7
        x ** 3
        x * 2
        x + row
        x * column
        thin * thin[0]
        x + y.T.contiguous().T
        T.lerp(x, y, 0.3)
        T.addcmul(x, y, z)
        T.addcdiv(x, y, pos)
        T.where(mask, x, y)
        x.masked_fill(mask, 0)
        x.clamp(-1, 1)
        x.clamp(min=0)
        x.clamp(max=0)
        x.half()
        x.long()
        T.zeros_like(x)
        F.gelu(x, approximate="tanh")
        F.prelu(images, channel)
        F.binary_cross_entropy(unit, target)
        F.kl_div(x, target, reduction="sum")
        F.kl_div(x, target, reduction="sum", log_target=True)
        F.gumbel_softmax(x, hard=True)
        """),
    Call("T.xlog1py(x, pos)", in_pytorch="T.special.xlog1py(x, pos)"),
    *_lines(
        """
        own.add_(y)
        own.add_(y, alpha=0.1)
        own.clamp_(-1, 1)
        own.copy_(y)
        own.fill_(1)
        own.index_add_(0, labels[:4] % len(y), y[:4])
        """,
        "own = x.clone()",
        ONCE,
    ),
    *_lines(
        """
        i + j
        i * j
        i // j
        i % j
        i == j
        i & j
        i | j
        i ^ j
        ~i
        i << j
        i >> j
        i.float()
        mask & other_mask
        T.logical_and(mask, other_mask)
        T.logical_or(mask, other_mask)
        T.logical_xor(mask, other_mask)
        T.logical_not(mask)
        """,
        dtypes=ONCE,
    ),
]

REDUCTIONS = [
    *_each("x.{}()", "sum mean max argmax std norm"),
    *_each("x.{}(0)", "sum amax argmax var cumsum logsumexp softmax"),
    *_each(
        "x.{}(1)",
        "sum mean prod amax amin argmin var cumsum cumprod logsumexp softmax log_softmax",
    ),
    *_each("thin.{}(1)", "sum amax argmax softmax"),
    *_lines("""
        thin.sum(0)
        images.sum((0, 2, 3))
        images.mean((2, 3))
        images.softmax(1)
        line.cumsum(0)
        x.max(dim=1)
        x.cummax(1)
        F.normalize(x)
        F.cosine_similarity(x, y)
        x.sort(1)
        x.sort(0)
        line.argsort()
        x.topk(5)
        x.median(1)
        x.kthvalue(3)
        """),
    *_lines("mask.any()\nmask.all(1)\nmask.sum()\ni.sum(1)\ni.max()\ni.unique()", dtypes=ONCE),
    Call("T.bincount(flat)", "flat = i.flatten()", dtypes=ONCE),
    Call("T.searchsorted(edges, x)", "edges = scale.sort()[0]", dtypes=WIDE),
    Call("T.quantile(x, 0.3, 1)", dtypes=WIDE),
    Call("T.histc(x, 50)", dtypes=WIDE),
]

MOVES = [
    *_lines("""
        x[rows]
        x[:, columns]
        x[rows, columns]
        x[mask]
        x.gather(1, picks)
        x.gather(0, row_picks)
        x.scatter(1, picks, y)
        x.scatter_add(1, picks, y)
        x.scatter_add(0, row_picks, y)
        x.scatter_reduce(1, picks, y, "amax")
        x.index_add(0, rows, y[: len(rows)])
        x.index_put((rows,), y[: len(rows)])
        F.embedding(tokens, x)
        F.embedding_bag(tokens, x)
        T.cat([x, y], 0)
        T.cat([x, y], 1)
        T.stack([x, y], 2)
        T.stack(x.unbind(0))
        x.T.contiguous()
        images.permute(0, 2, 3, 1).contiguous()
        x[:, ::2].contiguous()
        x.flip(1)
        x.roll(3, 1)
        x.unfold(1, 16, 8).contiguous()
        x.tril()
        x.repeat(2, 1)
        x.repeat_interleave(2, 1)
        F.pad(images, (1, 1, 1, 1))
        F.pad(images, (2, 2, 2, 2), mode="reflect")
        F.pixel_shuffle(images, 2)
        F.unfold(images, 3, stride=2)
        F.interpolate(images, scale_factor=2)
        F.interpolate(images, scale_factor=2, mode="bilinear")
        F.interpolate(images, scale_factor=0.6, mode="bicubic")
        F.grid_sample(images, grid, align_corners=False)
        """),
    *_lines("mask.nonzero()\nF.one_hot(labels, len(row))\nT.arange(len(line))", dtypes=ONCE),
    Call("T.linspace(0, 1, len(line))", dtypes=ONCE),
]

DRAWS = _lines(
    """
    T.rand_like(x)
    T.randn_like(x)
    T.randint(100, x.shape)
    T.randperm(len(line))
    T.bernoulli(target)
    T.multinomial(target, 1)
    T.poisson(scale)
    T.binomial((scale * 9).round(), scale / 2)
    T.distributions.Gamma(scale, scale).sample()
    """,
    dtypes=ONCE,
)

CONVOLVED = "result.numel() * {}[0].numel()"
LAYERS = [
    Call("F.linear(x, weight, bias)", multiply_adds="len(x) * weight.numel()"),
    Call("x[:3] @ weight.T", multiply_adds="3 * weight.numel()"),
    Call("x @ row"),
    Call("line @ line"),
    Call("i[:200] @ j[:200].T", dtypes=ONCE),
    Call("x.T @ x[:, :8]"),
    Call("tiny @ other_tiny"),
    Call("q @ k.transpose(-1, -2)", multiply_adds="result.numel() * q.shape[-1]"),
    Call("T.cdist(points, points)", dtypes=WIDE),
    Call("F.conv2d(images, kernel3, channel, 1, 1)", multiply_adds=CONVOLVED.format("kernel3")),
    Call("F.conv2d(images, kernel3, None, 2, 1)", multiply_adds=CONVOLVED.format("kernel3")),
    Call("F.conv2d(images, kernel1)", multiply_adds=CONVOLVED.format("kernel1")),
    Call("F.conv2d(images, depthwise, groups=len(channel))"),
    Call("F.conv2d(images, grouped, groups=4)", multiply_adds=CONVOLVED.format("grouped")),
    Call("F.conv1d(signals, kernel1d, padding=1)", multiply_adds=CONVOLVED.format("kernel1d")),
    Call("F.conv3d(volumes, kernel3d, padding=1)", multiply_adds=CONVOLVED.format("kernel3d")),
    *_lines("""
        F.conv_transpose2d(images[:2], kernel3, stride=2)
        F.max_pool2d(images, 3, 2, 1)
        F.avg_pool2d(images, 2)
        F.adaptive_avg_pool2d(images, 3)
        F.adaptive_max_pool2d(images, 3)
        F.max_pool1d(signals, 2)
        F.batch_norm(images, statistic, statistic, channel, channel)
        F.group_norm(images, 4, channel, channel)
        F.group_norm(x, 10)
        F.instance_norm(images)
        F.layer_norm(x, row.shape, row, row)
        F.layer_norm(thin, (6,))
        F.rms_norm(x, row.shape, row)
        F.cross_entropy(x, labels)
        F.cross_entropy(x, target)
        F.cross_entropy(images, pixel_labels)
        F.nll_loss(x, labels)
        F.scaled_dot_product_attention(q, k, v, is_causal=True)
        F.scaled_dot_product_attention(q, k, v, allowed)
        F.scaled_dot_product_attention(q, k, v, dropout_p=0.1)
        """),
    Call(
        "F.batch_norm(images, mean, variance, channel, channel, True)",
        "mean, variance = statistic.clone(), statistic.clone()",
    ),
    Call(
        "F.linear_cross_entropy(x, y, labels % len(y))",
        in_pytorch="F.cross_entropy(F.linear(x, y), labels % len(y))",
        multiply_adds="len(x) * y.numel()",
    ),
    Call(
        "F.int8_linear(x[:2], whole, scales)",
        "whole, scales = (y * 50).to(T.int8), column.detach().flatten()",
        in_pytorch="F.linear(x[:2], whole.to(x.dtype)) * scales",
        dtypes=("float32", "bfloat16"),
    ),
    Call(
        "F.ctc_loss(sequences, spoken, frames, letters)",
        "frames, letters = (T.full((len(spoken),), n) for n in (len(sequences), spoken.shape[1]))",
        dtypes=WIDE,
    ),
    *(
        Call(
            f"{kind}(sequences)[0]",
            f"{kind} = T.nn.{kind}(*[sequences.shape[2]] * 2).to(sequences.dtype)",
        )
        for kind in ("LSTM", "GRU", "RNN")
    ),
]

DECOMPOSITIONS = _lines(
    """
    T.linalg.solve(square, sides)
    T.linalg.inv(square)
    T.linalg.inv(tiny)
    T.linalg.det(tiny)
    T.linalg.slogdet(square)
    T.linalg.qr(square)
    T.linalg.svd(sides, full_matrices=False)
    T.linalg.pinv(sides)
    """,
    dtypes=WIDE,
) + _lines(
    """
    T.linalg.cholesky(definite)
    T.linalg.eigh(definite)
    T.linalg.solve_triangular(definite, sides, upper=True)
    """,
    "definite = (square @ square.mT + 9 * T.eye(square.shape[-1])).detach()\n"
    "definite.requires_grad_(square.requires_grad)",
    WIDE,
)

WITH_GRADIENTS = (
    "own = [T.nn.Parameter(each.detach().clone()) for each in (x, y, row)]\n"
    "for each in own: each.grad = each.detach() + 3\n"
)
OPTIMIZERS = ["SGD", "AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Adagrad", "Adadelta", "Rprop"]
UPDATES = [
    *(
        Call(f"{kind}.step()", f"{WITH_GRADIENTS}{kind} = T.optim.{kind}(own, 1e-4)", dtypes=ONCE)
        for kind in OPTIMIZERS
    ),
    Call(
        "average.update_parameters(layer)",
        "layer = T.nn.Linear(*x.shape)\naverage = T.optim.swa_utils.AveragedModel(layer)",
        dtypes=ONCE,
    ),
    Call("T.nn.utils.clip_grad_norm_(own, 1.0)", WITH_GRADIENTS, dtypes=ONCE),
]

CALLS = [*ELEMENTWISE, *REDUCTIONS, *MOVES, *DRAWS, *LAYERS, *DECOMPOSITIONS, *UPDATES]
