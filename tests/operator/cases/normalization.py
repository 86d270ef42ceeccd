from functools import partial

import numpy as np

from plait.nn import functional as F
from support.case import Case, N, floats, positive
from support.references import all_but_channels, mean, per_channel, standardize


def train(x, weight=None, bias=None):
    return F.batch_norm(x, None, None, weight, bias, training=True, eps=0.01)


def train_reference(x, weight=1, bias=0):
    normalized = standardize(x, all_but_channels(x), 0.01)
    return normalized * per_channel(weight, x) + per_channel(bias, x)


def evaluate_reference(x, running_mean, running_var, weight=1, bias=0):
    scale = per_channel(weight / np.sqrt(running_var + 1e-5), x)
    return (x - per_channel(running_mean, x)) * scale + per_channel(bias, x)


def update(x, running_mean, running_var):
    running = running_mean.copy(), running_var.copy()
    F.batch_norm(x, *running, training=True, momentum=0.25)
    return running


def update_reference(x, running_mean, running_var):
    if x.size == 0:
        return running_mean, running_var
    axes = all_but_channels(x)
    return (
        0.75 * running_mean + 0.25 * mean(x, axes),
        0.75 * running_var + 0.25 * np.var(x, axes, ddof=1),
    )


def batch_norm_cases(label, shape, large):
    channels = shape[1]
    x, affine = floats(*shape), [floats(channels), floats(channels)]
    running = [floats(channels, constant=True), positive(channels, constant=True)]
    case = partial(Case, large=large)
    return [
        case(f"batch_norm-train-{label}", train, train_reference, [x, *affine]),
        case(f"batch_norm-eval-{label}", F.batch_norm, evaluate_reference, [x, *running, *affine]),
        case(f"batch_norm-update-{label}", update, update_reference, [x, *running], derivatives=0),
    ]


def layer_norm_case(label, inputs, axes=1, **options):
    def function(x, weight=None, bias=None):
        return F.layer_norm(x, x.shape[-axes:], weight, bias, eps=0.01)

    def reference(x, weight=1, bias=0):
        return standardize(x, tuple(range(-axes, 0)), 0.01) * weight + bias

    return Case(f"layer_norm-{label}", function, reference, inputs, **options)


IMAGES = (N, 5, 3, 2)
WIDE = {"dtype": "float32"}
MIXED = {"dtypes": ("float16", "bfloat16"), "derivatives": 0}


def group_norm(x, groups, weight=1.0, bias=0.0):
    rows = x.reshape(len(x), groups, np.prod(x.shape[1:]) // groups)
    return standardize(rows, 2).reshape(x.shape) * per_channel(weight, x) + per_channel(bias, x)


def rms_norm(x, weight=1.0, *, axes, eps):
    return x / np.sqrt(mean(x**2, axes, keepdims=True) + eps) * weight


def normalize(p, dim):
    return Case(
        f"normalize-{p}",
        partial(F.normalize, p=p, dim=dim),
        lambda x: x / np.linalg.norm(x, p, dim, keepdims=True),
        [floats(N, 5, 4)],
        large=50,
    )


CASES = [
    *batch_norm_cases("rows", (N, 133), 600),
    *batch_norm_cases("sequences", (N, 3, 7), 3500),
    *batch_norm_cases("images", (N, 16, 5, 3), 300),
    *batch_norm_cases("packed", (N, 136), 1100),
    *batch_norm_cases("volumes", (N, 1, 2, 3, 2), 50),
    Case("batch_norm-train-plain", train, train_reference, [floats(*IMAGES)]),
    Case(
        "batch_norm-train-first-layer",
        train,
        train_reference,
        [floats(*IMAGES, constant=True), floats(5), floats(5)],
    ),
    Case(
        "batch_norm-eval-frozen",
        F.batch_norm,
        evaluate_reference,
        [floats(*IMAGES), floats(5, constant=True), positive(5, constant=True)],
    ),
    Case(
        "batch_norm-mixed",
        train,
        train_reference,
        [floats(*IMAGES), floats(5, **WIDE), floats(5, **WIDE)],
        **MIXED,
    ),
    layer_norm_case("affine", [floats(N, 5, 67), floats(67), floats(67)], large=120),
    layer_norm_case("two-axes", [floats(N, 4, 8), floats(4, 8), floats(4, 8)], axes=2),
    layer_norm_case("no-bias", [floats(N, 3), floats(3)]),
    layer_norm_case("plain", [floats(N, 20)]),
    layer_norm_case("first-layer", [floats(N, 20, constant=True), floats(20), floats(20)]),
    layer_norm_case("long", [floats(3, N), floats(N), floats(N)], large=20_001),
    layer_norm_case("packed", [floats(N, 768), floats(768), floats(768)], large=37),
    layer_norm_case("packed-long", [floats(N, 8200), floats(8200), floats(8200)], large=9),
    layer_norm_case("plain-long", [floats(N, 8200)], large=5),
    layer_norm_case("mixed-packed", [floats(N, 40), floats(40, **WIDE), floats(40)], **MIXED),
    layer_norm_case("one-row", [floats(9), floats(9), floats(9)], broadcasts=False),
    layer_norm_case("mixed", [floats(N, 20), floats(20, **WIDE), floats(20, **WIDE)], **MIXED),
    Case(
        "group_norm",
        lambda x, weight, bias: F.group_norm(x, 2, weight, bias),
        lambda x, weight, bias: group_norm(x, 2, weight, bias),
        [floats(N, 6, 3, 4), floats(6), floats(6)],
    ),
    Case(
        "group_norm-bias",
        lambda x, bias: F.group_norm(x, 3, bias=bias),
        lambda x, bias: group_norm(x, 3, bias=bias),
        [floats(N, 15), floats(15)],
        slack=2,
    ),
    Case("instance_norm", F.instance_norm, lambda x: group_norm(x, 3), [floats(N, 3, 2, 3, 2)]),
    Case(
        "instance_norm-running",
        partial(F.instance_norm, use_input_stats=False),
        lambda x, centre, variance: (x - centre[:, None]) / np.sqrt(variance[:, None] + 1e-5),
        [floats(N, 3, 5), floats(3, constant=True), positive(3, constant=True)],
    ),
    Case(
        "rms_norm",
        lambda x, weight: F.rms_norm(x, (3, 5), weight, 0.1),
        partial(rms_norm, axes=(1, 2), eps=0.1),
        [floats(N, 3, 5), floats(3, 5)],
    ),
    Case(
        "rms_norm-plain",
        lambda x: F.rms_norm(x, 9),
        partial(rms_norm, axes=2, eps=0),
        [floats(2, N, 9)],
    ),
    normalize(1, -1),
    normalize(2, 1),
    normalize(3.5, 1),
    normalize(np.inf, 2),
]
