"""The update rules in float64 NumPy, and helpers for the optimizers' tests."""

import numpy as np
import pytest

import plait
from support.devices import ACCELERATOR


class Sgd:
    def __init__(self, **options):
        self.options = options
        self.buffer = None

    def step(self, weights, gradient):
        option = self.options.get
        direction = -gradient if option("maximize") else gradient
        direction = direction + option("weight_decay", 0) * weights
        if momentum := option("momentum", 0):
            if self.buffer is None:
                self.buffer = direction
            else:
                self.buffer = momentum * self.buffer + (1 - option("dampening", 0)) * direction
            direction = direction + momentum * self.buffer if option("nesterov") else self.buffer
        return weights - option("lr", 1e-3) * direction


class Adam:
    def __init__(self, **options):
        self.options = options
        self.count = self.mean = self.mean_square = self.highest = 0

    def step(self, weights, gradient):
        option = self.options.get
        lr, decay = option("lr", 1e-3), option("weight_decay", 0)
        beta1, beta2 = option("betas", (0.9, 0.999))
        gradient = -gradient if option("maximize") else gradient
        if option("decoupled_weight_decay"):
            weights = weights * (1 - lr * decay)
        else:
            gradient = gradient + decay * weights
        self.count += 1
        self.mean = beta1 * self.mean + (1 - beta1) * gradient
        self.mean_square = beta2 * self.mean_square + (1 - beta2) * gradient**2
        self.highest = np.maximum(self.highest, self.mean_square)
        variance = (self.highest if option("amsgrad") else self.mean_square) / (
            1 - beta2**self.count
        )
        return weights - lr * self.mean / (1 - beta1**self.count) / (
            variance**0.5 + option("eps", 1e-8)
        )


def adamw(**options):
    return Adam(**{"weight_decay": 1e-2, "decoupled_weight_decay": True, **options})


def decayed_gradient(option, weights, gradient):
    return (-gradient if option("maximize") else gradient) + option("weight_decay", 0) * weights


class Rmsprop:
    def __init__(self, **options):
        self.options = options
        self.mean = self.mean_square = self.buffer = 0

    def step(self, weights, gradient):
        option = self.options.get
        gradient, alpha = decayed_gradient(option, weights, gradient), option("alpha", 0.99)
        self.mean_square = alpha * self.mean_square + (1 - alpha) * gradient**2
        if option("centered"):
            self.mean = alpha * self.mean + (1 - alpha) * gradient
        root = np.sqrt(self.mean_square - self.mean**2) + option("eps", 1e-8)
        self.buffer = option("momentum", 0) * self.buffer + gradient / root
        return weights - option("lr", 1e-2) * self.buffer


class Adagrad:
    def __init__(self, **options):
        self.options = options
        self.count, self.sum = 0, options.get("initial_accumulator_value", 0)

    def step(self, weights, gradient):
        option = self.options.get
        gradient = decayed_gradient(option, weights, gradient)
        lr = option("lr", 1e-2) / (1 + self.count * option("lr_decay", 0))
        self.count, self.sum = self.count + 1, self.sum + gradient**2
        return weights - lr * gradient / (np.sqrt(self.sum) + option("eps", 1e-10))


class Lamb:
    def __init__(self, lr=1e-3, **options):
        self.lr, self.adamw = lr, adamw(**{"eps": 1e-6, **options, "lr": 1})

    def step(self, weights, gradient):
        direction = weights - self.adamw.step(weights, gradient)
        size, reach = (np.sqrt(np.sum(x**2)) for x in (weights, direction))
        return weights - self.lr * direction * (size / reach if size and reach else 1)


class Muon:
    """It applies the iterations to the singular values."""

    def __init__(self, **options):
        self.options = options
        self.buffer = 0

    def step(self, weights, gradient):
        if weights.size == 0:
            return weights
        option = self.options.get
        lr, momentum = option("lr", 1e-3), option("momentum", 0.95)
        direction = self.buffer = momentum * self.buffer + (1 - momentum) * gradient
        if option("nesterov", True):
            direction = momentum * self.buffer + (1 - momentum) * gradient
        left, values, right = np.linalg.svd(direction, full_matrices=False)
        values /= max(np.linalg.norm(values), option("eps", 1e-7))
        a, b, c = option("ns_coefficients", (3.4445, -4.7750, 2.0315))
        for _ in range(option("ns_steps", 5)):
            values = a * values + b * values**3 + c * values**5
        rows, columns = weights.shape
        matches = option("adjust_lr_fn") == "match_rms_adamw"
        rate = lr * (0.2 * max(rows, columns) ** 0.5 if matches else max(1, rows / columns) ** 0.5)
        return weights * (1 - lr * option("weight_decay", 0.1)) - rate * (left * values) @ right


# These take the gradient, the step's number and a dict of state, and return the change for an `lr`
# of 1. Their other settings are the defaults, but Rprop's steps stay within 0.3 and 1.5 of `lr`.


def adadelta(g, t, s):
    s["v"] = 0.9 * s.get("v", 0) + 0.1 * g**2
    delta = g * np.sqrt((s.get("u", 0) + 1e-6) / (s["v"] + 1e-6))
    s["u"] = 0.9 * s.get("u", 0) + 0.1 * delta**2
    return delta


def moments(g, s):
    s["m"], s["v"] = 0.9 * s.get("m", 0) + 0.1 * g, 0.999 * s.get("v", 0) + 0.001 * g**2
    return s["m"], s["v"]


def adamax(g, t, s):
    s["u"] = np.maximum(0.999 * s.get("u", 0), abs(g) + 1e-8)
    return moments(g, s)[0] / (1 - 0.9**t) / s["u"]


def nadam(g, t, s):
    (m, v), mu = moments(g, s), 0.9 * (1 - 0.96 ** (0.004 * np.arange(1, t + 2)) / 2)
    ahead = mu[-1] * m / (1 - mu.prod()) + (1 - mu[-2]) * g / (1 - mu[:-1].prod())
    return ahead / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


def radam(g, t, s):
    (m, v), rho = moments(g, s), 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
    if rho <= 5:
        return m / (1 - 0.9**t)
    rectifier = np.sqrt((rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho))
    return m / (1 - 0.9**t) * rectifier * np.sqrt(1 - 0.999**t) / (np.sqrt(v) + 1e-8)


def rprop(g, t, s):
    turn = np.sign(g * s.get("g", 0))
    s["size"] = s.get("size", 1) * np.choose(turn.astype(int) + 1, [0.5, 1, 1.2])
    s["size"] = s["size"].clip(0.3, 1.5)
    s["g"] = g * (turn >= 0)
    return np.sign(s["g"]) * s["size"]


class Following:
    """A rule with the change that one of the formulas above gives."""

    def __init__(self, formula, **options):
        self.formula, self.options = formula, options
        self.count, self.state = 0, {}

    def step(self, weights, gradient):
        option = self.options.get
        if option("decoupled_weight_decay"):
            weights = weights * (1 - option("lr") * option("weight_decay"))
            gradient = -gradient if option("maximize") else gradient
        else:
            gradient = decayed_gradient(option, weights, gradient)
        self.count += 1
        return weights - option("lr") * self.formula(gradient, self.count, self.state)


def parameter(values, gradient=None, dtype="float32", device="cpu"):
    tensor = plait.asarray(values, dtype=dtype, device=device, requires_grad=True)
    if gradient is not None:
        tensor.grad = plait.asarray(gradient, dtype=dtype, device=device)
    return tensor


def wide(tensor):
    return tensor.detach().numpy().astype(np.float64)


def snapshot(owner):
    """The `state_dict` as plain lists, which compare exactly and do not change with later steps."""
    return {key: value.numpy().tolist() for key, value in owner.state_dict().items()}


def failed_like(tensor):
    """A tensor that is marked as failed, by a division by zero that has already been raised."""
    zeros = plait.zeros(tensor.shape, dtype="int64", device=ACCELERATOR)
    failed = zeros // zeros
    with pytest.raises(ZeroDivisionError):
        plait.synchronize()
    return failed.astype(tensor.dtype).to(tensor.device)
