from functools import partial

import numpy as np

from plait import optim
from plait.nn.utils import clip_grad_norm_
from support import optimizers as reference
from support.case import Case, N, floats


def stepped(kind, options, first, second, *gradients):
    """Two groups, so that their updates go through the gate."""
    params = [first.copy(), second.copy()]
    optimizer = kind([{"params": p} for p in params], **options)
    for gradient in gradients:
        params[0].grad, params[1].grad = gradient, gradient[:, :1]
        optimizer.step()
    return params


def expected_steps(rule, options, first, second, *gradients):
    rules = rule(**options), rule(**options)
    for gradient in gradients:
        first, second = rules[0].step(first, gradient), rules[1].step(second, gradient[:, :1])
    return first, second


def update_case(kind, rule, **options):
    return Case(
        kind.__name__,
        partial(stepped, kind, options),
        partial(expected_steps, rule, options),
        [floats(N, 7), floats(N, 1), floats(N, 7), floats(N, 7)],
        large=12_001,
        derivatives=0,
    )


def formula_case(kind, formula, **options):
    return update_case(kind, partial(reference.Following, formula), **options)


def clipped(*gradients):
    params = [gradient.copy() for gradient in gradients]
    for p, gradient in zip(params, gradients, strict=True):
        p.grad = gradient.copy()
    norm = clip_grad_norm_(params, 0.5)
    return [norm.astype(params[0].dtype), *(p.grad for p in params)]


def expected_clipping(*gradients):
    norm = np.sqrt(sum(np.sum(gradient**2) for gradient in gradients))
    return [norm, *(gradient * min(1, 0.5 / (norm + 1e-6)) for gradient in gradients)]


CASES = [
    update_case(optim.SGD, reference.Sgd, lr=0.3, momentum=0.9, dampening=0.2, weight_decay=0.1),
    update_case(optim.AdamW, reference.adamw, lr=0.3, betas=(0.8, 0.5), amsgrad=True),
    update_case(optim.RMSprop, reference.Rmsprop, lr=0.1, alpha=0.7, momentum=0.5, centered=True),
    update_case(
        optim.Adagrad, reference.Adagrad, lr=0.3, lr_decay=0.5, initial_accumulator_value=1
    ),
    formula_case(optim.Adadelta, reference.adadelta, lr=30, weight_decay=0.1),
    formula_case(optim.Adamax, reference.adamax, lr=0.3),
    formula_case(
        optim.NAdam, reference.nadam, lr=0.3, weight_decay=0.1, decoupled_weight_decay=True
    ),
    formula_case(optim.RAdam, reference.radam, lr=0.3, weight_decay=0.1),
    formula_case(optim.Rprop, reference.rprop, lr=0.2, step_sizes=(0.06, 0.3)),
    update_case(optim.LAMB, reference.Lamb, lr=0.3, betas=(0.8, 0.5), weight_decay=0.1),
    update_case(optim.Muon, reference.Muon, lr=0.1, momentum=0.6, ns_steps=2),
    Case(
        "clip_grad_norm_",
        clipped,
        expected_clipping,
        [floats(N, 7), floats(5)],
        large=12_001,
        derivatives=0,
    ),
]
