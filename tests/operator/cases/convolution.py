from functools import partial

from plait.nn import functional as F
from support import convolution, spatial
from support.case import Case, N, floats


def conv2d(name, input_shape, weight_shape, bias=True, large=20, **settings):
    inputs = [floats(*input_shape), floats(*weight_shape), floats(weight_shape[0])]
    return Case(
        f"conv2d-{name}",
        partial(F.conv2d, **settings),
        partial(convolution.conv2d, **settings),
        inputs if bias else inputs[:2],
        large=large,
    )


def conv(function, name, input_shape, weight_shape, bias=0, empty_raises=None, **settings):
    reference = spatial.conv_transpose if "transpose" in function.__name__ else spatial.conv
    return Case(
        f"{function.__name__}-{name}",
        partial(function, **settings),
        partial(reference, **settings),
        [floats(*input_shape), floats(*weight_shape), floats(bias)][: 3 if bias else 2],
        large=12,
        empty_raises=empty_raises,
    )


CASES = [
    conv2d("plain", (N, 5, 7, 8), (6, 5, 3, 2)),
    conv2d("grey", (N, 1, 12, 12), (32, 1, 3, 3), bias=False, padding=1),
    conv2d("stem", (N, 3, 17, 18), (16, 3, 7, 7), bias=False, stride=2, padding=3),
    conv2d("wide", (N, 32, 7, 8), (48, 32, 3, 3), padding=1),
    conv2d("wide-strided", (N, 16, 9, 8), (32, 16, 3, 3), stride=2, padding=1),
    conv2d("pointwise", (N, 16, 6, 5), (32, 16, 1, 1), bias=False, stride=2),
    conv2d("uneven", (N, 4, 9, 11), (5, 4, 2, 3), stride=(2, 3), padding=(1, 2), dilation=(3, 2)),
    conv2d("grouped", (N, 6, 6, 7), (9, 2, 3, 3), padding=1, groups=3),
    conv2d("depthwise", (N, 16, 6, 7), (16, 1, 3, 3), stride=2, padding=1, groups=16),
    conv2d("same", (N, 3, 6, 7), (4, 3, 4, 2), padding="same", dilation=(1, 3)),
    conv2d("valid", (N, 3, 6, 7), (4, 3, 3, 3), padding="valid"),
    conv2d("mostly-padding", (N, 3, 2, 3), (4, 3, 2, 2), padding=4),
    conv2d("unbatched", (3, 6, 7), (4, 3, 3, 3), padding=1),
    conv2d("input-channels", (2, N, 5, 6), (16, N, 3, 3), large=48, padding=1),
    conv2d("output-channels", (2, 16, 5, 6), (N, 16, 3, 3), large=48, padding=1),
    conv2d("height", (2, 3, N, 6), (4, 3, 3, 3), large=100, padding=2),
    conv(F.conv1d, "uneven", (N, 6, 11), (4, 3, 3), 4, stride=2, padding=3, dilation=2, groups=2),
    conv(F.conv1d, "same", (N, 16, 9), (16, 16, 4), padding="same"),
    conv(F.conv1d, "unbatched-length", (3, N), (4, 3, 3), 4, padding=2),
    conv(F.conv3d, "wide", (N, 16, 3, 4, 5), (32, 16, 3, 3, 3), 32, padding=1),
    conv(
        F.conv3d,
        "uneven",
        (N, 4, 7, 5, 6),
        (6, 2, 2, 3, 2),
        6,
        stride=(2, 1, 3),
        padding=(1, 0, 2),
        dilation=(3, 1, 2),
        groups=2,
    ),
    conv(F.conv3d, "same", (N, 2, 4, 3, 4), (3, 2, 4, 2, 1), padding="same"),
    conv(F.conv3d, "unbatched-depth", (2, N, 4, 3), (3, 2, 2, 2, 2), stride=2, padding=1),
    conv(F.conv_transpose1d, "grouped", (N, 6, 5), (6, 2, 4), 6, stride=3, padding=2, groups=3),
    conv(F.conv_transpose1d, "unbatched-length", (2, N), (2, 3, 3), 3, ValueError, stride=2),
    conv(F.conv_transpose2d, "doubling", (N, 32, 4, 5), (32, 16, 4, 4), 16, stride=2, padding=1),
    conv(
        F.conv_transpose2d,
        "gaps",
        (N, 3, 4, 3),
        (3, 2, 2, 3),
        stride=(3, 2),
        padding=(0, 2),
        output_padding=(2, 1),
    ),
    conv(
        F.conv_transpose2d,
        "margin-past-the-stride",
        (N, 3, 3, 4),
        (3, 2, 2, 2),
        stride=(1, 2),
        padding=2,
        output_padding=(2, 3),
        dilation=(3, 4),
    ),
    conv(F.conv_transpose3d, "doubling", (N, 4, 2, 3, 2), (4, 3, 2, 2, 2), 3, stride=2),
    conv(
        F.conv_transpose3d,
        "uneven-depth",
        (2, 4, N, 3, 2),
        (4, 3, 3, 2, 3),
        6,
        ValueError,
        stride=(2, 1, 2),
        padding=(1, 0, 1),
        output_padding=(2, 0, 1),
        groups=2,
        dilation=(3, 2, 1),
    ),
]
