"""Modules and layers, with PyTorch's names and parameters."""

import sys as _sys

from plait.nn import distance as _distance
from plait.nn import functional as functional
from plait.nn import init as init
from plait.nn import loss as _loss
from plait.nn import utils as utils
from plait.nn.activation import CELU as CELU
from plait.nn.activation import ELU as ELU
from plait.nn.activation import GELU as GELU
from plait.nn.activation import GLU as GLU
from plait.nn.activation import SELU as SELU
from plait.nn.activation import Hardsigmoid as Hardsigmoid
from plait.nn.activation import Hardswish as Hardswish
from plait.nn.activation import Hardtanh as Hardtanh
from plait.nn.activation import LeakyReLU as LeakyReLU
from plait.nn.activation import LogSigmoid as LogSigmoid
from plait.nn.activation import LogSoftmax as LogSoftmax
from plait.nn.activation import Mish as Mish
from plait.nn.activation import PReLU as PReLU
from plait.nn.activation import ReLU as ReLU
from plait.nn.activation import ReLU6 as ReLU6
from plait.nn.activation import Sigmoid as Sigmoid
from plait.nn.activation import SiLU as SiLU
from plait.nn.activation import Softmax as Softmax
from plait.nn.activation import Softplus as Softplus
from plait.nn.activation import Softsign as Softsign
from plait.nn.activation import Tanh as Tanh
from plait.nn.attention import MultiheadAttention as MultiheadAttention
from plait.nn.containers import ModuleDict as ModuleDict
from plait.nn.containers import ModuleList as ModuleList
from plait.nn.containers import ParameterList as ParameterList
from plait.nn.containers import Sequential as Sequential
from plait.nn.convolution import Conv1d as Conv1d
from plait.nn.convolution import Conv2d as Conv2d
from plait.nn.convolution import Conv3d as Conv3d
from plait.nn.convolution import ConvTranspose1d as ConvTranspose1d
from plait.nn.convolution import ConvTranspose2d as ConvTranspose2d
from plait.nn.convolution import ConvTranspose3d as ConvTranspose3d
from plait.nn.distance import CosineSimilarity as CosineSimilarity
from plait.nn.distance import PairwiseDistance as PairwiseDistance
from plait.nn.dropout import Dropout as Dropout
from plait.nn.dropout import Dropout1d as Dropout1d
from plait.nn.dropout import Dropout2d as Dropout2d
from plait.nn.dropout import Dropout3d as Dropout3d
from plait.nn.embedding import Embedding as Embedding
from plait.nn.linear import Linear as Linear
from plait.nn.loss import BCELoss as BCELoss
from plait.nn.loss import BCEWithLogitsLoss as BCEWithLogitsLoss
from plait.nn.loss import CosineEmbeddingLoss as CosineEmbeddingLoss
from plait.nn.loss import CrossEntropyLoss as CrossEntropyLoss
from plait.nn.loss import CTCLoss as CTCLoss
from plait.nn.loss import HuberLoss as HuberLoss
from plait.nn.loss import KLDivLoss as KLDivLoss
from plait.nn.loss import L1Loss as L1Loss
from plait.nn.loss import MarginRankingLoss as MarginRankingLoss
from plait.nn.loss import MSELoss as MSELoss
from plait.nn.loss import NLLLoss as NLLLoss
from plait.nn.loss import SmoothL1Loss as SmoothL1Loss
from plait.nn.loss import TripletMarginLoss as TripletMarginLoss
from plait.nn.module import Module as Module
from plait.nn.normalization import BatchNorm1d as BatchNorm1d
from plait.nn.normalization import BatchNorm2d as BatchNorm2d
from plait.nn.normalization import BatchNorm3d as BatchNorm3d
from plait.nn.normalization import GroupNorm as GroupNorm
from plait.nn.normalization import InstanceNorm1d as InstanceNorm1d
from plait.nn.normalization import InstanceNorm2d as InstanceNorm2d
from plait.nn.normalization import InstanceNorm3d as InstanceNorm3d
from plait.nn.normalization import LayerNorm as LayerNorm
from plait.nn.normalization import RMSNorm as RMSNorm
from plait.nn.normalization import SyncBatchNorm as SyncBatchNorm
from plait.nn.parameter import Parameter as Parameter
from plait.nn.pooling import AdaptiveAvgPool1d as AdaptiveAvgPool1d
from plait.nn.pooling import AdaptiveAvgPool2d as AdaptiveAvgPool2d
from plait.nn.pooling import AdaptiveAvgPool3d as AdaptiveAvgPool3d
from plait.nn.pooling import AdaptiveMaxPool1d as AdaptiveMaxPool1d
from plait.nn.pooling import AdaptiveMaxPool2d as AdaptiveMaxPool2d
from plait.nn.pooling import AdaptiveMaxPool3d as AdaptiveMaxPool3d
from plait.nn.pooling import AvgPool1d as AvgPool1d
from plait.nn.pooling import AvgPool2d as AvgPool2d
from plait.nn.pooling import AvgPool3d as AvgPool3d
from plait.nn.pooling import MaxPool1d as MaxPool1d
from plait.nn.pooling import MaxPool2d as MaxPool2d
from plait.nn.pooling import MaxPool3d as MaxPool3d
from plait.nn.recurrent import GRU as GRU
from plait.nn.recurrent import LSTM as LSTM
from plait.nn.recurrent import GRUCell as GRUCell
from plait.nn.recurrent import LSTMCell as LSTMCell
from plait.nn.resampling import PixelShuffle as PixelShuffle
from plait.nn.resampling import PixelUnshuffle as PixelUnshuffle
from plait.nn.resampling import Upsample as Upsample
from plait.nn.reshaping import Flatten as Flatten
from plait.nn.reshaping import Identity as Identity
from plait.nn.reshaping import Unflatten as Unflatten
from plait.nn.transformer import TransformerDecoder as TransformerDecoder
from plait.nn.transformer import TransformerDecoderLayer as TransformerDecoderLayer
from plait.nn.transformer import TransformerEncoder as TransformerEncoder
from plait.nn.transformer import TransformerEncoderLayer as TransformerEncoderLayer

# Pickles from version 0.1.0 name the modules in which these layers were.
for _name in ("ctc", "rectifiers", "sample_norm"):
    _sys.modules[f"{__name__}.{_name}"] = _sys.modules[__name__]
for _name, _value in vars(_loss).items():
    if _name.endswith("Loss"):
        setattr(_distance, _name, _value)
