"""Runs `torch.export` on a module, and reads what it gives. Everything here needs PyTorch."""
