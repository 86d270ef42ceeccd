"""Layers that version 0.1.0 pickled still load."""

import pickle
from pathlib import Path

import plait
from plait import nn


def test_layers_load_from_the_modules_that_they_were_in():
    layers = pickle.loads(Path(__file__).with_name("layers-0.1.0.pickle").read_bytes())
    kinds = [nn.Linear, nn.PReLU, nn.GroupNorm, nn.CTCLoss, nn.HuberLoss, nn.BatchNorm1d, nn.ELU]
    assert list(map(type, layers)) == kinds
    assert layers[1](plait.asarray([-4.0])).tolist() == [-1]
