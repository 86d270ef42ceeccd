"""The Python side of `plait.compile`."""
