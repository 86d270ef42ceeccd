import numpy as np

from plait import linalg
from support.case import Case, N, floats
from support.matrices import on_cpu, separated, transposed


def symmetric(x):
    return (x + transposed(x)) / 2


def factor_qr(module, x):
    return module.qr(x)


def complete_qr(module, x):
    q, r = module.qr(x, mode="complete")
    return q[..., :3], r, q[..., 3:] @ transposed(q[..., 3:])


def factor_svd(module, x, full_matrices=False):
    """Forms of the vectors that do not depend on their signs."""
    u, s, vh = module.svd(x, full_matrices=full_matrices)
    return s, u[..., :3] ** 2, vh[..., :3, :] ** 2, u[..., :3] @ vh[..., :3, :]


def complete_svd(module, x):
    u, _, vh = module.svd(x)
    rest = u[..., 3:] if x.shape[-1] == 3 else transposed(vh[..., 3:, :])
    return (*factor_svd(module, x, True), rest @ transposed(rest))


def factor_eigh(module, x):
    values, vectors = module.eigh(symmetric(x))
    return values, vectors * vectors[..., :1, :]


def norms(x, orders, module, axis):
    return [module.norm(x, order, axis, keepdims=axis == 1) for order in orders]


def norm(name, orders, axis, **options):
    return Case(
        name,
        lambda x: norms(x, orders, linalg, axis),
        lambda x: norms(x, orders, np.linalg, axis),
        [floats(N, 5, 7, low=0.2) if -1.5 in orders else floats(N, 5, 7)],
        large=70,
        slack=2,
        **options,
    )


SQUARE = separated(N, 4, 4)
DEFINITE = separated(N, 4, 4, symmetric=True)
TALL, WIDE = separated(N, 5, 3), separated(N, 3, 5)
CASES = [
    on_cpu("solve", lambda m, a, b: [m.solve(a, b)], [SQUARE, floats(2, 1, 4, 3)]),
    on_cpu("solve-one-matrix", lambda m, a, b: [m.solve(a, b)], [separated(4, 4), floats(N, 4, 2)]),
    on_cpu("inv", lambda m, a: [m.inv(a)], [SQUARE]),
    on_cpu("inv-large", lambda m, a: [m.inv(a)], [separated(N, N)], broadcasts=False, large=9),
    on_cpu("cholesky", lambda m, a: [m.cholesky(symmetric(a))], [DEFINITE]),
    on_cpu("qr-square", factor_qr, [SQUARE]),
    on_cpu("qr-tall", factor_qr, [TALL]),
    on_cpu("qr-wide", factor_qr, [WIDE]),
    on_cpu("qr-complete", complete_qr, [TALL]),
    on_cpu("svd-square", factor_svd, [separated(N, 3, 3)]),
    on_cpu("svd-tall", factor_svd, [TALL]),
    on_cpu("svd-wide", factor_svd, [WIDE]),
    on_cpu("svd-complete-tall", complete_svd, [TALL]),
    on_cpu("svd-complete-wide", complete_svd, [WIDE]),
    on_cpu("eigh", factor_eigh, [DEFINITE]),
    on_cpu("eigvalsh", lambda m, a: [m.eigvalsh(symmetric(a))], [DEFINITE]),
    on_cpu("norm-spectral", lambda m, a: norms(a, (2, -2, "nuc"), m, (2, 1)), [TALL]),
    norm("norm-vector", (None, 1, 3, np.inf, -np.inf), 1),
    norm("norm-count", (0,), 1, derivatives=0),
    norm("norm-vector-low", (0.7, -1.5), -1),
    norm("norm-matrix", ("fro", 1, -1, np.inf, -np.inf), (1, 2)),
    norm("norm-all", (None,), None),
]
