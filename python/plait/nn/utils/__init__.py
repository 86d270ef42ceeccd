"""Gradient clipping, reparametrised weights, and sequences of different lengths."""

from plait.nn.utils import parametrizations as parametrizations
from plait.nn.utils import parametrize as parametrize
from plait.nn.utils import rnn as rnn
from plait.nn.utils._norms import remove_spectral_norm as remove_spectral_norm
from plait.nn.utils._norms import remove_weight_norm as remove_weight_norm
from plait.nn.utils._norms import spectral_norm as spectral_norm
from plait.nn.utils._norms import weight_norm as weight_norm
from plait.nn.utils._vectors import parameters_to_vector as parameters_to_vector
from plait.nn.utils._vectors import vector_to_parameters as vector_to_parameters
from plait.nn.utils.clip_grad import clip_grad_norm_ as clip_grad_norm_
from plait.nn.utils.clip_grad import clip_grad_value_ as clip_grad_value_
