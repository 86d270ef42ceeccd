"""Activations, softmax and dropout."""

from typing import Literal

from plait._C import DType, Tensor, ops
from plait._C import functional as F
from plait._lengths import axis_of, same
from plait.mxnet._attributes import Ints
from plait.mxnet._lengths import fit
from plait.mxnet._registry import Context, Weight, operator


@operator("Activation")
def activation(
    data: Tensor, *, act_type: Literal["relu", "sigmoid", "tanh", "softrelu", "softsign"]
) -> Tensor:
    result: Tensor = getattr(F, "softplus" if act_type == "softrelu" else act_type)(data)
    return result


@operator("LeakyReLU", when={"act_type": "prelu"})
def prelu(
    data: Tensor,
    gamma: Weight,
    *,
    act_type: Literal["prelu"],
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor:
    channels = data.shape[1:2] or (1,)
    slopes = gamma.get(channels, fill=0.25)
    return F.prelu(data, slopes if same(slopes.size, 1) else gamma.shaped(channels))


@operator("LeakyReLU")
def leaky_relu(
    data: Tensor,
    *,
    context: Context,
    act_type: Literal["leaky", "elu", "selu", "gelu", "rrelu", "prelu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor:
    if act_type == "rrelu" and context.training:
        slopes = lower_bound + (upper_bound - lower_bound) * ops.rand_like(data)
        return ops.where(data > 0, data, data * slopes)
    match act_type:
        case "rrelu":
            return F.leaky_relu(data, (lower_bound + upper_bound) / 2)
        case "elu":
            return F.elu(data, slope)
        case "selu":
            return F.selu(data)
        case "gelu":
            return F.gelu(data)
    return F.leaky_relu(data, slope)


def _logits(data: Tensor, temperature: float | None, dtype: DType | None) -> Tensor:
    data = data if dtype is None else data.astype(dtype)
    return data if temperature in (None, 1) else data / float(temperature or 0)


@operator("softmax")
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: bool | None = False,
) -> Tensor:
    logits = _logits(data, temperature, dtype)
    if not use_length:
        return F.softmax(logits, axis)
    if length is None:
        raise ValueError("use_length needs a second input")
    axis = axis_of(data, axis)
    length = fit(length, [*data.shape[:axis], *data.shape[axis + 1 :]] or [1])
    length = length.reshape((*data.shape[:axis], 1, *data.shape[axis + 1 :])).astype("int64")
    steps = ops.arange(data.shape[axis]).reshape((-1, *[1] * (data.ndim - axis - 1)))
    # A row of length 0 keeps its first logit, so that its softmax is not NaN.
    visible = ops.where(steps < ops.maximum(length, 1), logits, float("-inf"))
    return ops.where(steps < length, F.softmax(visible, axis), 0)


@operator("log_softmax")
def log_softmax(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DType | None = None,
    use_length: Literal[False] = False,
) -> Tensor:
    return F.log_softmax(_logits(data, temperature, dtype), axis)


@operator("SoftmaxActivation")
def softmax_activation(
    data: Tensor, *, mode: Literal["instance", "channel"] = "instance"
) -> Tensor:
    return F.softmax(data, 1 if mode == "channel" else -1)


@operator("Dropout")
def dropout(
    data: Tensor,
    *,
    context: Context,
    p: float = 0.5,
    mode: Literal["training", "always"] = "training",
    axes: Ints = (),
) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"p must be from 0 to 1, and is {p}")
    shared = [axis_of(data, axis) for axis in axes]
    if p == 0 or not (context.training or mode == "always"):
        return data
    if not shared:
        return F.dropout(data, p)
    shape = [1 if axis in shared else length for axis, length in enumerate(data.shape)]
    return data * F.dropout(ops.ones(shape, dtype=data.dtype), p)
