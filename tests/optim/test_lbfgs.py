import numpy as np
import pytest

import plait
from plait import optim
from support.optimizers import parameter, wide


def rosenbrock(p, optimizer):
    def closure():
        optimizer.zero_grad()
        loss = 100 * (p[1] - p[0] ** 2) ** 2 + (1 - p[0]) ** 2
        loss.backward()
        return loss

    return closure


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_finds_the_minimum_and_resumes_exactly(search, tmp_path):
    p, resumed = (parameter([-1.2, 1], dtype="float64") for _ in range(2))
    optimizer = optim.LBFGS([p], max_iter=10, history_size=5, line_search_fn=search)
    assert optimizer.step(rosenbrock(p, optimizer)).item() == pytest.approx(24.2)
    plait.save_checkpoint(tmp_path / "run.ckpt", optimizer=optimizer)
    other = optim.LBFGS([resumed])
    plait.load_checkpoint(tmp_path / "run.ckpt", optimizer=other)
    resumed.detach()[...] = p.detach()
    for _ in range(12):
        optimizer.step(plait.compile(rosenbrock(p, optimizer)))
        other.step(plait.compile(rosenbrock(resumed, other)))
        assert p.tolist() == resumed.tolist()
    np.testing.assert_allclose(wide(p), 1, 1e-4)


def test_lbfgs_refuses_groups_and_a_step_with_no_closure():
    with pytest.raises(ValueError, match="only one group"):
        optim.LBFGS([{"params": parameter([1.0])}, {"params": parameter([1.0])}])
    with pytest.raises(TypeError, match="needs a closure"):
        optim.LBFGS([parameter([1.0])]).step()
