from functools import partial

import numpy as np

from plait.nn import functional as F
from support import ctc, references
from support.case import Case, Input, N, floats, integers, positive
from support.references import log_softmax, per_channel, reduce

REDUCTIONS = ("mean", "sum", "none")


def soft_cross_entropy(x, target, weight=1, reduction="mean", label_smoothing=0):
    shares = (1 - label_smoothing) * target + label_smoothing / x.shape[1]
    return reduce(-np.sum(shares * per_channel(weight, x) * log_softmax(x, 1), 1), reduction)


def mse_loss(x, target, reduction):
    return reduce((x - target) ** 2, reduction)


def l1_loss(x, target, reduction):
    return reduce(np.abs(x - target), reduction)


def binary_cross_entropy(x, target, weight=1, pos_weight=1, reduction="mean"):
    p = 1 / (1 + np.exp(-x))
    losses = -weight * (pos_weight * target * np.log(p) + (1 - target) * np.log(1 - p))
    return reduce(losses, reduction)


def weighted_binary_cross_entropy(x, target, weight, pos_weight, reduction):
    return F.binary_cross_entropy_with_logits(x, target, weight, reduction, pos_weight)


def loss(label, function, reference, inputs, reductions=REDUCTIONS, **options):
    """The loss of 16-bit inputs is float32, which makes them cases of their own."""
    return [
        Case(
            f"{label}-{reduction}{suffix}",
            partial(function, reduction=reduction, **options),
            partial(reference, reduction=reduction, **options),
            inputs,
            **typing,
        )
        for reduction in reductions
        for suffix, typing in [
            ("", {"dtypes": ("float64", "float32")}),
            ("-half", {"dtypes": ("float16", "bfloat16"), "result_dtype": "float32"}),
        ]
    ]


def class_loss(name, label, inputs, *reductions, **options):
    functions = getattr(F, name), getattr(references, name)
    return loss(f"{name}-{label}", *functions, inputs, reductions or REDUCTIONS, **options)


def classes(count, *shape, dtype="int64"):
    return integers(*shape, low=0, high=count, dtype=dtype)


ROWS = [floats(N, 67), classes(67, N)]
WEIGHTED_IMAGES = [floats(N, 5, 4, 3), classes(5, N, 4, 3), positive(5, constant=True)]
# Rows that are a multiple of 16 bytes, which a GPU loads at once.
PACKED = [floats(N, 40), classes(40, N), positive(40, constant=True)]
VOCABULARY = [floats(3, 9000), classes(9000, 3)]
PAIR = [floats(N, 67), floats(N, 67)]
BINARY = [floats(N, 67), floats(N, 67, low=0.0, high=1.0)]


def in_both_widths(function, name, reference, inputs, large=300, **settings):
    """Losses of 16-bit inputs are float32, so those have a case of their own."""
    common = (partial(function, **settings), partial(reference, **settings), inputs, large)
    name = f"{function.__name__}-{name}"
    return [
        Case(name, *common, dtypes=("float64", "float32")),
        Case(f"{name}-16", *common, 1, dtypes=("bfloat16",), result_dtype="float32"),
    ]


def huber(x, target, reduction="mean", delta=1.0):
    gap = abs(x - target)
    return reduce(np.where(gap < delta, gap**2 / 2, delta * (gap - delta / 2)), reduction)


def smooth_l1(x, target, beta):
    return huber(x, target, delta=beta) / beta if beta else reduce(abs(x - target), "mean")


def loss_of_probabilities(x, target, weight, reduction):
    return reduce(-weight * (target * np.log(x) + (1 - target) * np.log(1 - x)), reduction)


def kl_div(x, target, reduction, log_target=False):
    target = np.exp(target) if log_target else target
    terms = target * (np.log(target) - x)
    return reduce(terms.sum(1), "mean") if reduction == "batchmean" else reduce(terms, reduction)


def cosine(a, b, dim=1):
    a, b = np.broadcast_arrays(a, b)
    return np.sum(a * b, dim) / np.linalg.norm(a, axis=dim) / np.linalg.norm(b, axis=dim)


def cosine_embedding(a, b, sign, margin, reduction):
    alike = cosine(a, b)
    return reduce(np.where(sign > 0, 1 - alike, np.maximum(alike - margin, 0)), reduction)


def margin_ranking(a, b, sign, margin):
    return reduce(np.maximum(margin - sign * (a - b), 0), "mean")


def distance(a, b, p=2, keepdim=False):
    return np.linalg.norm(a - b + 1e-6, p, -1, keepdim)


def triplet(anchor, near, far, reduction, margin=1, p=2, swap=False):
    gap = np.minimum(distance(anchor, far, p), distance(near, far, p) if swap else np.inf)
    return reduce(np.maximum(margin + distance(anchor, near, p) - gap, 0), reduction)


def shares(*shape):
    return floats(*shape, low=0.05, high=0.95)


def fixed(*values):
    return Input((len(values),), lambda rng, sizes: np.array(values))


def single_ctc(log_probs, labels):
    return ctc.ctc_loss(log_probs[:, None], labels[None], [4], [2], reduction="none")[0]


SHORT_PAIR = [floats(N, 7), floats(N, 7)]
SIGNS = Input((N,), lambda rng, sizes: rng.choice([-1, 1], sizes))
LOG_PROBS = floats(6, N, 4, low=-3, high=0)

CASES = [
    *class_loss("cross_entropy", "rows", ROWS),
    *class_loss("cross_entropy", "smoothed", ROWS, "mean", label_smoothing=0.2),
    *class_loss("cross_entropy", "images", WEIGHTED_IMAGES, "mean", ignore_index=2),
    *class_loss("cross_entropy", "all", WEIGHTED_IMAGES, ignore_index=2, label_smoothing=0.2),
    *class_loss("cross_entropy", "one", [floats(9), classes(9, dtype="uint8")], "mean", "none"),
    *class_loss("cross_entropy", "long", [floats(N, 1100), classes(1100, N, dtype="int16")], "sum"),
    *class_loss("cross_entropy", "vocabulary", VOCABULARY, "mean"),
    *class_loss("cross_entropy", "packed", PACKED, "none", ignore_index=2, label_smoothing=0.2),
    *class_loss("nll_loss", "packed", PACKED, "sum", ignore_index=2),
    *class_loss("nll_loss", "rows", ROWS, "mean"),
    *class_loss("nll_loss", "images", WEIGHTED_IMAGES, ignore_index=2),
    *loss("cross_entropy-soft", F.cross_entropy, soft_cross_entropy, BINARY, ["mean"]),
    *loss(
        "cross_entropy-soft-images",
        F.cross_entropy,
        soft_cross_entropy,
        [floats(N, 5, 4, 3), floats(N, 5, 4, 3, low=0.0, high=0.4), positive(5)],
        label_smoothing=0.2,
    ),
    *loss("mse_loss", F.mse_loss, mse_loss, PAIR),
    *loss("l1_loss", F.l1_loss, l1_loss, PAIR),
    *loss("binary", F.binary_cross_entropy_with_logits, binary_cross_entropy, BINARY, ["mean"]),
    *loss(
        "binary-weighted",
        weighted_binary_cross_entropy,
        binary_cross_entropy,
        [*BINARY, positive(N, 1), positive(67)],
    ),
    Case(
        "cosine_similarity",
        partial(F.cosine_similarity, dim=-1),
        partial(cosine, dim=-1),
        [floats(N, 1, 6), floats(4, 6)],
    ),
    Case(
        "pairwise_distance",
        partial(F.pairwise_distance, p=3, keepdim=True),
        partial(distance, p=3, keepdim=True),
        SHORT_PAIR,
    ),
    *in_both_widths(F.huber_loss, "none", huber, SHORT_PAIR, reduction="none", delta=0.8),
    *in_both_widths(F.smooth_l1_loss, "mean", smooth_l1, SHORT_PAIR, beta=1.5),
    in_both_widths(F.smooth_l1_loss, "sharp", smooth_l1, SHORT_PAIR, beta=0)[0],
    *in_both_widths(
        F.binary_cross_entropy,
        "weighted",
        loss_of_probabilities,
        [shares(N, 7), shares(N, 7), positive(7)],
        reduction="sum",
    ),
    *in_both_widths(
        F.kl_div, "batchmean", kl_div, [floats(N, 7), shares(N, 7)], reduction="batchmean"
    ),
    in_both_widths(F.kl_div, "logarithms", kl_div, SHORT_PAIR, reduction="none", log_target=True)[
        0
    ],
    *in_both_widths(
        F.cosine_embedding_loss,
        "none",
        cosine_embedding,
        [*SHORT_PAIR, SIGNS],
        margin=-0.3,
        reduction="none",
    ),
    *in_both_widths(
        F.margin_ranking_loss, "mean", margin_ranking, [floats(N), floats(N), SIGNS], margin=1
    ),
    *in_both_widths(
        F.triplet_margin_loss, "sum", triplet, [*SHORT_PAIR, floats(N, 7)], reduction="sum"
    ),
    in_both_widths(
        F.triplet_margin_loss,
        "swap",
        triplet,
        [*SHORT_PAIR, floats(N, 7)],
        reduction="none",
        margin=2,
        p=1,
        swap=True,
    )[0],
    *in_both_widths(
        F.ctc_loss,
        "padded",
        ctc.ctc_loss,
        [
            LOG_PROBS,
            integers(N, 3, low=1, high=4),
            integers(N, low=5, high=7),
            integers(N, low=0, high=4, dtype="int32"),
        ],
    ),
    in_both_widths(
        F.ctc_loss,
        "some-impossible",
        ctc.ctc_loss,
        [
            LOG_PROBS,
            integers(N, 4, low=0, high=3),
            integers(N, low=0, high=7),
            integers(N, low=0, high=5),
        ],
        blank=3,
        reduction="none",
        zero_infinity=True,
    )[0],
    Case(
        "ctc_loss-concatenated",
        partial(F.ctc_loss, reduction="sum"),
        partial(ctc.ctc_loss, reduction="sum"),
        [floats(6, 3, 4), fixed(1, 1, 2, 3, 2, 3, 2), fixed(5, 2, 6), fixed(3, 0, 4)],
        dtypes=("float64", "float32"),
        broadcasts=False,
    ),
    Case(
        "ctc_loss-unbatched",
        lambda log_probs, labels: F.ctc_loss(log_probs, labels, 4, 2, reduction="none"),
        single_ctc,
        [floats(5, 3), fixed(2, 1, 2)],
        dtypes=("float64", "float32"),
    ),
]
