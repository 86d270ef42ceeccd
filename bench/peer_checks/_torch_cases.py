"""The lines of `torch_cases.txt`, and more that are made by rule."""

import random
from pathlib import Path

_UNARY = """
abs acos asin asinh atan atanh ceil cos cosh deg2rad erf erfc exp exp2 expm1 floor frac isfinite
isinf isnan isneginf isposinf log log10 log1p log2 logical_not logit neg rad2deg reciprocal round
rsqrt sigmoid sign signbit sin sinc sinh sqrt square tan tanh trunc arccos absolute fix
"""
_ACTIVATIONS = """
relu relu6 elu selu celu gelu silu mish hardswish hardsigmoid hardtanh leaky_relu softplus softsign
logsigmoid tanhshrink softshrink hardshrink glu normalize rrelu
"""
_BINARY = """
add sub mul div true_divide remainder fmod atan2 copysign hypot logaddexp maximum minimum
fmax fmin max min eq ne lt le gt ge logical_and logical_or logical_xor isclose dist
"""
_REDUCTIONS = "sum mean prod amax amin logsumexp nansum nanmean std var std_mean var_mean"

_LISTED = Path(__file__).with_name("torch_cases.txt").read_text(encoding="utf-8")

_VIEWS = (
    *("{}.transpose(0, -1)", "{}.reshape(-1)", "{}.contiguous()", "{}.clone()", "{}[None]"),
    *("{}[..., 1:]", "{}[..., ::2]", "{}.flatten()[:3]", "{}.movedim(0, -1)", "{}.detach()"),
    *("{}.reshape(-1, 1)[:, 0]", "{} + 1"),
)
_CHANGES = "{}.add_(w[0, 0])", "{}.mul_(2)", "{}.zero_()", "{}[..., :1].fill_(3)", "{}.neg_()"


def _random_writes(seed: int) -> str:
    """Views of views of a result that Plait lays out unlike PyTorch, and writes to any of them."""
    draw = random.Random(seed)
    names, steps = ["t0"], ["t0 = F.conv2d(image, w.view(4, 4, 1, 1))"]
    for _ in range(9):
        if draw.random() < 0.6:
            steps.append(f"t{len(names)} = " + draw.choice(_VIEWS).format(draw.choice(names)))
            names.append(f"t{len(names)}")
        else:
            steps.append(draw.choice(_CHANGES).format(draw.choice(names)))
    return "; ".join([*steps, ", ".join(f"{name} * 1" for name in names)])


def _calls(template: str, names: str) -> list[str]:
    calls = [template.replace("NAME", name) for name in names.split()]
    return [", ".join(calls[start : start + 6]) for start in range(0, len(calls), 6)]


CASES = [
    *_calls("torch.NAME(p)", _UNARY),
    *_calls("F.NAME(3 * x)", _ACTIVATIONS),
    *_calls("torch.NAME(x.detach(), y.detach())", "floor_divide"),
    *_calls("torch.NAME(x, y)", _BINARY),
    *_calls("torch.NAME(x, 1), torch.NAME(x, -1, keepdim=True)", _REDUCTIONS),
    *(line for line in _LISTED.splitlines() if line and not line.startswith("#")),
    *map(_random_writes, range(25)),
]
