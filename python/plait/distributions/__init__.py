"""Probability distributions, with PyTorch's names and arguments."""

import sys as _sys

from plait.distributions import constraints as constraints
from plait.distributions import kl as kl
from plait.distributions import transforms as transforms
from plait.distributions import utils as utils
from plait.distributions._binary import Bernoulli as Bernoulli
from plait.distributions._binary import Binomial as Binomial
from plait.distributions._binary import Geometric as Geometric
from plait.distributions._binary import Poisson as Poisson
from plait.distributions._binary import RelaxedBernoulli as RelaxedBernoulli
from plait.distributions._categorical import Categorical as Categorical
from plait.distributions._categorical import Multinomial as Multinomial
from plait.distributions._categorical import OneHotCategorical as OneHotCategorical
from plait.distributions._categorical import (
    OneHotCategoricalStraightThrough as OneHotCategoricalStraightThrough,
)
from plait.distributions._categorical import RelaxedOneHotCategorical as RelaxedOneHotCategorical
from plait.distributions._composed import HalfNormal as HalfNormal
from plait.distributions._composed import Independent as Independent
from plait.distributions._composed import LogNormal as LogNormal
from plait.distributions._composed import MixtureSameFamily as MixtureSameFamily
from plait.distributions._composed import TransformedDistribution as TransformedDistribution
from plait.distributions._gamma import Beta as Beta
from plait.distributions._gamma import Chi2 as Chi2
from plait.distributions._gamma import Dirichlet as Dirichlet
from plait.distributions._gamma import Exponential as Exponential
from plait.distributions._gamma import Gamma as Gamma
from plait.distributions._location_scale import Cauchy as Cauchy
from plait.distributions._location_scale import Gumbel as Gumbel
from plait.distributions._location_scale import Laplace as Laplace
from plait.distributions._location_scale import Normal as Normal
from plait.distributions._location_scale import StudentT as StudentT
from plait.distributions._location_scale import Uniform as Uniform
from plait.distributions._multivariate_normal import MultivariateNormal as MultivariateNormal
from plait.distributions.distribution import Distribution as Distribution
from plait.distributions.kl import kl_divergence as kl_divergence
from plait.distributions.kl import register_kl as register_kl
from plait.distributions.transforms import AffineTransform as AffineTransform
from plait.distributions.transforms import ComposeTransform as ComposeTransform
from plait.distributions.transforms import ExpTransform as ExpTransform
from plait.distributions.transforms import SigmoidTransform as SigmoidTransform
from plait.distributions.transforms import SoftplusTransform as SoftplusTransform
from plait.distributions.transforms import TanhTransform as TanhTransform
from plait.distributions.transforms import Transform as Transform

# PyTorch has a module for each class, which programs import from.
for (
    _name
) in """bernoulli beta binomial categorical cauchy chi2 dirichlet exponential gamma geometric
gumbel half_normal independent laplace log_normal mixture_same_family multinomial
multivariate_normal normal one_hot_categorical poisson relaxed_bernoulli relaxed_categorical
studentT transformed_distribution uniform""".split():  # noqa: SIM905
    globals()[_name] = _sys.modules[f"{__name__}.{_name}"] = _sys.modules[__name__]
