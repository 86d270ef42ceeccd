"""`plait.linalg` on the matrices that the harness's regular ones leave out."""

import numpy as np
import pytest

import plait
from plait import linalg
from support.devices import ACCELERATOR, IS_SIMULATED

FUNCTIONS = [
    linalg.inv,
    linalg.cholesky,
    linalg.qr,
    linalg.svd,
    linalg.svdvals,
    linalg.eigh,
    linalg.eigvalsh,
]


def results_of(function, x):
    results = function(x)
    return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
@pytest.mark.parametrize(
    "rows", [[[1, 2], [2, 4]], [[1, 1], [0, 0]], [[1, 2, 3], [4, 5, 6], [7, 8, 9]]]
)
def test_a_singular_matrix_raises(rows, dtype):
    a = plait.asarray(rows, dtype)
    with pytest.raises(ValueError, match=rf"linalg\.inv: the {len(a)} by \d matrix is singular"):
        linalg.inv(a).numpy()
    with pytest.raises(ValueError, match=r"linalg\.solve: .*singular"):
        linalg.solve(a, a[0]).numpy()


def test_a_matrix_that_only_rounding_keeps_regular_raises():
    a = np.arange(1, 10).reshape(3, 3) / 10
    with pytest.raises(ValueError, match="singular"):
        linalg.inv(plait.asarray(a)).numpy()


def test_the_first_bad_matrix_of_a_batch_is_named():
    batch = np.tile(np.eye(8), (30, 20, 1, 1))
    batch[17, 4, 2, 2] = batch[25, 0, 0, 0] = 0
    with pytest.raises(ValueError, match=r"matrix at \(17, 4\) in the batch is singular"):
        linalg.inv(plait.asarray(batch)).numpy()
    with pytest.raises(ValueError, match=r"cholesky: .*\(17, 4\).*not positive definite.*3 by 3"):
        linalg.cholesky(plait.asarray(batch)).numpy()


def test_mixed_units_are_not_singular():
    a = np.array([[2e-30, 1e-10], [1e10, 3e30]])
    np.testing.assert_allclose(
        linalg.inv(plait.asarray(a)).numpy(), [[6e29, -2e-11], [-2e9, 4e-31]]
    )


def test_a_vector_is_solved_for_each_matrix():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((3, 3, 3)), rng.standard_normal(3)
    x = linalg.solve(plait.asarray(a), plait.asarray(b)).numpy()
    np.testing.assert_allclose(np.einsum("bij,bj->bi", a, x), [b] * 3)


def test_factors_of_a_large_matrix_multiply_back():
    a = plait.asarray(np.random.default_rng(0).standard_normal((300, 170)))
    gram = a.T @ a
    q, r = linalg.qr(a)
    u, s, vh = linalg.svd(a, full_matrices=False)
    values, vectors = linalg.eigh(gram)
    lower = linalg.cholesky(gram)
    for product, expected in [
        (q @ r, a),
        (u * s @ vh, a),
        (vectors * values @ vectors.T, gram),
        (lower @ lower.T, gram),
        (gram @ linalg.solve(gram, a.T), a.T),
        (linalg.svdvals(a) ** 2, plait.flip(linalg.eigvalsh(gram))),
    ]:
        np.testing.assert_allclose(product.numpy(), expected.numpy(), atol=1e-10)


def test_one_triangle_is_read():
    a = plait.asarray([[4.0, np.nan], [2.0, 10.0]])
    assert linalg.cholesky(a).tolist() == [[2, 0], [1, 3]]
    assert linalg.cholesky(a.T, upper=True).tolist() == [[2, 1], [0, 3]]
    np.testing.assert_allclose(linalg.eigvalsh(a).numpy(), [7 - 13**0.5, 7 + 13**0.5], rtol=1e-6)


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_what_is_not_finite_spoils_only_its_own_matrix(function, bad, capfd):
    batch = np.tile(np.eye(3), (2, 1, 1))
    batch[0, 2, 1] = bad
    for result in results_of(function, plait.asarray(batch)):
        assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("shape", [(0, 0), (3, 0), (2, 0, 3)])
def test_empty_matrices_have_whole_bases(shape):
    a = plait.zeros(shape, requires_grad=True)
    u, s, vh = linalg.svd(a)
    for basis in (u, vh, linalg.qr(a, "complete").Q):
        assert (basis == plait.eye(basis.shape[-1])).all()
    assert (u.shape[-1], s.shape[-1], vh.shape[-1]) == (shape[-2], 0, shape[-1])
    assert plait.grad(s.sum(), [a])[0].shape == shape


@pytest.mark.parametrize("function", [linalg.svdvals, linalg.eigvalsh])
def test_tied_values_have_a_gradient(function):
    a = plait.eye(3, requires_grad=True)
    function(a).sum().backward()
    np.testing.assert_allclose(a.grad.numpy(), np.eye(3), atol=1e-7)


def test_a_compiled_failure_raises_and_the_next_call_works():
    invert = plait.compile(lambda a: linalg.inv(2 * a))
    with pytest.raises(ValueError, match="singular"):
        invert(plait.ones((2, 2))).numpy()
    assert invert(plait.eye(2)).tolist() == [[0.5, 0], [0, 0.5]]


@pytest.mark.skipif(IS_SIMULATED, reason="it needs the CUDA backend")
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_gpu_is_refused(function):
    with pytest.raises(RuntimeError, match=r'linalg\..*CPU only.*\.to\("cpu"\)'):
        function(plait.eye(2, device=ACCELERATOR))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_norms_do_not_overflow(scale):
    x = plait.asarray([3 * scale, -4 * scale])
    assert linalg.norm(x).item() == pytest.approx(5 * scale, rel=1e-6, abs=0)
    assert linalg.norm(x, -1).item() == pytest.approx(12 / 7 * scale, rel=1e-6, abs=0)


@pytest.mark.parametrize("order", [0.5, 1, 2, 3, np.inf, -1])
def test_a_zero_norm_has_a_zero_gradient(order):
    x = plait.zeros(3, requires_grad=True)
    norm = linalg.vector_norm(x, ord=order)
    norm.backward()
    assert (norm.item(), x.grad.tolist()) == (0, [0, 0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.inv(plait.ones((2, 3))), r"linalg\.inv: needs square.*\(2, 3\)"),
        (lambda: linalg.svd(plait.ones(3)), r"linalg\.svd: needs at least 2 axes"),
        (lambda: linalg.solve(plait.eye(2), plait.ones(3)), r"linalg\.solve: .*as many rows"),
        (lambda: linalg.qr(plait.eye(2), "r"), r"linalg\.qr: .*'r'"),
        (lambda: linalg.svd(plait.ones((50_000, 1))), "50000 by 50000 .*too large for LAPACK"),
        (lambda: linalg.norm(plait.eye(2), 3), "no order 3"),
        (lambda: linalg.norm(plait.ones(2), "fro"), r"linalg\.norm: .*two axes"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
