"""Small pictures with a known object, and models that are small enough to test on them."""

import numpy as np
from PIL import Image

COLOURS = {"blue": (20, 20, 240), "green": (20, 240, 20), "red": (240, 20, 20)}
UNTRAINED = ("blackbox.pretrained=false", "blackbox.size=24", "blackbox.resize=null")
BRIEF = ("blackbox.precision=fp32", "blackbox.head_steps=60", "instances=6")
TINY_VIT = (
    "blackbox=vit_tiny",
    "++blackbox.options={depth:2,embed_dim:32,num_heads:2,patch_size:4}",
    *UNTRAINED,
    *BRIEF,
)
SMALL_RESNET = ("blackbox=resnet18", "++blackbox.options={channels:[8,8,8,8]}", *UNTRAINED, *BRIEF)


def draw_squares(root, each=40):
    """Grey noise with one coloured square, which fills a cell of the 3 x 3 grid that its file names."""
    rng = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        (root / name).mkdir(parents=True)
        for number in range(each):
            pixels, (row, column) = rng.integers(118, 138, (24, 24, 3), np.uint8), rng.integers(3, size=2)
            pixels[8 * row : 8 * row + 8, 8 * column : 8 * column + 8] = colour
            Image.fromarray(pixels).save(root / name / f"{number}_cell{3 * row + column}.png")
    return root


def cell_of_square(x):
    """Images [n, 3, 24, 24] -> where each one's square is: [n]."""
    return (x - 0.5).abs().sum(1).unflatten(1, (3, 8)).unflatten(3, (3, 8)).sum((2, 4)).flatten(1).argmax(1)
