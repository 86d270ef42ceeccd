"""Folders of images for the fine-tuning examples."""

import numpy as np
from PIL import Image

RED, BLUE = (150, 0, 0), (0, 0, 150)


def write_tinted_images(root, tints, count, size, suffix):
    """Writes `count` images of tinted noise for each class. `tints` maps class names to colours."""
    rng = np.random.default_rng(0)
    for name, tint in tints.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.integers(0, 100, (*size, 3)) + tint
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{number}{suffix}")
