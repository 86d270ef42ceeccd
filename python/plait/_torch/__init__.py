"""Turns a PyTorch module into a graph. Only the folder `capture` needs PyTorch."""
