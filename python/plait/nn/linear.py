"""The fully connected layers."""

from plait import _C
from plait._C import Device, DType, Tensor
from plait.nn import functional as F
from plait.nn import init
from plait.nn._layer import Layer
from plait.nn.parameter import Parameter


class Linear(Layer):
    """`input @ weight.T + bias`, over the last axis. `weight` is `(out_features, in_features)`."""

    _settings = ("in_features", "out_features", "bias")
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features = in_features
        self.out_features = out_features
        self._add_parameter("weight", (out_features, in_features), device, dtype)
        self._add_parameter("bias", out_features, device, dtype, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws both parameters uniformly within `1 / sqrt(in_features)` of zero."""
        _C.reset_weight_and_bias(self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(Layer):
    """`functional.bilinear`. `weight` is `(out_features, in1_features, in2_features)`."""

    _settings = ("in1_features", "in2_features", "out_features", "bias")
    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device | str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self._add_parameter("weight", (out_features, in1_features, in2_features), device, dtype)
        self._add_parameter("bias", out_features, device, dtype, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws both parameters uniformly within `1 / sqrt(in1_features)` of zero."""
        bound = max(self.in1_features, 1) ** -0.5
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)
