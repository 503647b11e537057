"""Write the models that are there to be timed on the CPU.

They are laid out as those of zoo.py are.
"""

from functools import partial
from pathlib import Path

from networks import vision
from zoo import Arrays, Recipe, export, main, minilm, sentences


def seeded(name: str, path: Path) -> Arrays:
    """One of torchvision's classifiers, with seeded weights."""
    return export(*vision(name, 224), path)


def minilm_batch(path: Path) -> Arrays:
    minilm(path)
    return sentences(*[128] * 16)


RECIPES: dict[str, Recipe] = {
    # Depthwise convolutions between thin products.
    "mobilenet_v2": partial(seeded, "mobilenet_v2"),
    # Convolutions in groups of 8 channels, and gates that look at the whole image.
    "regnet": partial(seeded, "regnet_y_400mf"),
    "minilm_16x128": minilm_batch,
}

if __name__ == "__main__":
    main(RECIPES, __doc__)
