"""Where PyTorch keeps its data sets and loader."""

from plait.utils import data as data
