"""Activation layers."""

from plait._C import Device, DType, Tensor
from plait.nn import functional as F
from plait.nn._layer import InplaceLayer, Layer
from plait.nn.init import constant_
from plait.nn.parameter import Parameter


class ReLU(InplaceLayer):
    """`max(input, 0)`."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.inplace and input.requires_grad):
            return self._call(F.relu, input)
        result = F.relu(input)
        input[...] = result
        # The backward pass saves `result`. Returning it lets the next layer save the same memory.
        return result if result.requires_grad else input


class LeakyReLU(InplaceLayer):
    """`input` where it is positive, and `input * negative_slope` elsewhere."""

    _settings = ("negative_slope",)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.leaky_relu, input, self.negative_slope)


class GELU(Layer):
    """`input` times the standard normal CDF of `input`. `approximate` is "none" or "tanh"."""

    _settings = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class SiLU(InplaceLayer):
    """`input * sigmoid(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.silu, input)


class Sigmoid(Layer):
    """`1 / (1 + exp(-input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class Tanh(Layer):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class Softplus(Layer):
    """`log(1 + exp(beta * input)) / beta`, or `input` where `beta * input` is over `threshold`."""

    _settings = ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta = beta
        self.threshold = threshold

    def forward(self, input: Tensor) -> Tensor:
        return F.softplus(input, self.beta, self.threshold)


class _AlongAxis(Layer):
    _settings = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        if dim is None:
            raise TypeError(f"{type(self).__name__}: needs dim, such as dim=-1 for the last axis")
        self.dim = dim


class Softmax(_AlongAxis):
    """Turns the values along the axis `dim` into probabilities."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(_AlongAxis):
    """Turns the values along the axis `dim` into the logarithms of probabilities."""

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class Hardtanh(InplaceLayer):
    """`input` clamped between `min_val` and `max_val`."""

    _settings = ("min_val", "max_val")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val = min_val
        self.max_val = max_val

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.hardtanh, input, self.min_val, self.max_val)


class ReLU6(InplaceLayer):
    """`min(max(input, 0), 6)`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.relu6, input)


class Hardsigmoid(InplaceLayer):
    """`relu6(input + 3) / 6`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.hardsigmoid, input)


class Hardswish(InplaceLayer):
    """`input * hardsigmoid(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.hardswish, input)


class SELU(InplaceLayer):
    """`ELU`, scaled so as to keep a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.selu, input)


class Mish(InplaceLayer):
    """`input * tanh(softplus(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.mish, input)


class ELU(InplaceLayer):
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""

    _settings = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.elu, input, self.alpha)


class CELU(InplaceLayer):
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""

    _settings = ("alpha",)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.celu, input, self.alpha)


class LogSigmoid(Layer):
    """`log(sigmoid(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class Softsign(Layer):
    """`input / (1 + abs(input))`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class GLU(Layer):
    """The first half along the axis `dim`, times the sigmoid of the second."""

    _settings = ("dim",)

    def __init__(self, dim: int = -1) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        return F.glu(input, self.dim)


class PReLU(Layer):
    """`LeakyReLU` with learned slopes: one for all elements, or one for each channel."""

    _settings = ("num_parameters",)
    weight: Parameter

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device | str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.init = init
        self._add_parameter("weight", num_parameters, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sets every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class Threshold(InplaceLayer):
    """The input where it exceeds `threshold`, and otherwise `value`."""

    _settings = ("threshold", "value")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold = threshold
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return self._call(F.threshold, input, self.threshold, self.value)


class Hardshrink(Layer):
    """0 where `abs(input)` is at most `lambd`, and `input` elsewhere."""

    _settings = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return F.hardshrink(input, self.lambd)


class Softshrink(Layer):
    """Moves the input towards 0 by at most `lambd`."""

    _settings = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def forward(self, input: Tensor) -> Tensor:
        return F.softshrink(input, self.lambd)


class Tanhshrink(Layer):
    """`input - tanh(input)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)
