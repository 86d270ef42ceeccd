"""Weight norm, spectral norm and parametrizations of your own."""

import copy
import pickle

import numpy as np
import pytest

import plait
from plait import nn, optim
from plait.nn import utils
from plait.nn.utils import parametrizations, parametrize
from support.twins import assert_compiled_as_eager

NORMS = [
    utils.weight_norm,
    utils.spectral_norm,
    parametrizations.weight_norm,
    parametrizations.spectral_norm,
]
each_norm = pytest.mark.parametrize("norm", NORMS)


def test_weight_norm_keeps_the_weight_and_trains_its_norm():
    layer = nn.Conv2d(2, 3, 2)
    before = layer.weight.numpy()
    utils.weight_norm(layer)
    assert list(layer.state_dict()) == ["bias", "weight_g", "weight_v"]
    layer.weight_g.detach()[...] *= 2
    layer.weight_v.detach()[...] *= 7
    np.testing.assert_allclose(layer.weight.numpy(), 2 * before, 1e-5)
    with pytest.raises(AttributeError, match="computed from other parameters"):
        layer.weight = layer.weight_v
    assert type(utils.remove_weight_norm(layer)) is nn.Conv2d
    assert list(layer.state_dict()) == ["bias", "weight"]
    np.testing.assert_allclose(layer.weight.numpy(), 2 * before, 1e-5)


@pytest.mark.parametrize("norm", [utils.spectral_norm, parametrizations.spectral_norm])
def test_spectral_norm_converges_to_a_largest_singular_value_of_1(norm):
    layer, x = norm(nn.ConvTranspose2d(2, 3, 2), n_power_iterations=9), plait.ones((1, 2, 2, 2))
    # Several calls before one backward pass, as for a GAN's real and fake batches.
    sum(layer(x).sum() for _ in range(9)).backward()
    matrix = layer.weight.numpy().swapaxes(0, 1).reshape(3, -1)
    assert np.linalg.norm(matrix, 2) == pytest.approx(1, 1e-4)
    vectors = [each.tolist() for each in layer.eval().buffers()]
    next(p for p in layer.parameters() if p.ndim > 1).detach()[0] += 1
    layer(x)
    assert [each.tolist() for each in layer.buffers()] == vectors


def test_an_initialiser_reaches_a_spectral_weight_before_the_first_call():
    layer = utils.spectral_norm(nn.Linear(2, 2))
    nn.init.constant_(layer.weight.data, 3)
    layer(plait.ones(2))
    assert layer.weight_orig.tolist() == [[3, 3], [3, 3]]
    utils.remove_spectral_norm(layer)(plait.ones(2))
    np.testing.assert_allclose(layer.weight.numpy(), 0.5, 1e-6)


@each_norm
def test_training_compiles(norm):
    def scenario(wrap):
        plait.manual_seed(0)
        layer = norm(nn.Linear(4, 3))
        optimizer = optim.SGD(layer.parameters(), 0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            plait.sin(layer(x)).sum().backward()
            optimizer.step()

        for _ in range(4):
            step(plait.randn((5, 4)))
        return layer.state_dict()

    assert_compiled_as_eager(scenario)


@each_norm
def test_copies_checkpoints_and_graphs_go_on_alike(norm, tmp_path):
    layer, loaded, x = norm(nn.Linear(4, 3)), norm(nn.Linear(4, 3)), plait.randn((5, 4))
    layer(x)
    plait.save_checkpoint(tmp_path / "run.ckpt", model=layer)
    plait.load_checkpoint(tmp_path / "run.ckpt", model=loaded)
    graph = plait.trace(copy.deepcopy(layer), x)
    twins = [loaded, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), graph]
    for _ in range(2):
        expected = layer(x).numpy()
        for twin in twins:
            np.testing.assert_allclose(twin(x).numpy(), expected, 1e-6)


class Symmetric(nn.Module):
    def forward(self, x):
        return x + x.T


def test_parametrizations_of_your_own_stack_and_keep_the_parameter():
    layer = nn.Linear(2, 2, bias=False)
    weight, before = layer.weight, layer.weight.numpy()
    for function in (Symmetric(), nn.Tanh()):
        parametrize.register_parametrization(layer, "weight", function)
    assert list(layer.state_dict()) == ["parametrizations.weight.original"]
    np.testing.assert_allclose(layer.weight.numpy(), np.tanh(before + before.T), 1e-6)
    parametrize.remove_parametrizations(layer, "weight")
    assert layer.weight is weight
    assert not parametrize.is_parametrized(layer)
    np.testing.assert_allclose(weight.numpy(), np.tanh(before + before.T), 1e-6)
    with pytest.raises(ValueError, match=r"would become float32 \(4,\)"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))


def test_parameters_as_one_vector():
    layer = nn.Conv2d(2, 1, 2)
    utils.vector_to_parameters(plait.arange(9.0), layer.parameters())
    assert layer.weight.tolist() == np.arange(8).reshape(1, 2, 2, 2).tolist()
    assert utils.parameters_to_vector(layer.parameters()).tolist() == list(range(9))
    with pytest.raises(ValueError, match="needs a vector of 9"):
        utils.vector_to_parameters(plait.arange(8.0), layer.parameters())
