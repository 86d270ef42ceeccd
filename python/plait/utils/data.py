"""All of `plait.data`, where `ArrayDataset` is also called `TensorDataset`."""

from plait.data import *  # noqa: F403
from plait.data import ArrayDataset

TensorDataset = ArrayDataset
