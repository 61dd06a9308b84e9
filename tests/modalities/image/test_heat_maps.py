import numpy as np

from bones.modalities.image.figure import attribution_plots
from bones.report.plots.canvas import plot_style


def test_each_value_colours_its_own_region_of_its_own_image():
    reference = np.array([[1.0, 0, 0, 0], [0, 0, -50, 0], [0, 0, 0, 0]])
    arrays = {
        "images": np.full((3, 2, 2, 3), 128, np.uint8),
        "regions": np.array([[0, 1], [2, 3]]),
        "classes": np.array(["cat", "dog"]),
        "target": np.array([0, 1, 0]),
        "reference": reference,
    }
    with plot_style():
        (plot,) = attribution_plots({"opposite": (-reference, "")}, arrays, "", 1)
    top, *rows = plot.figure.axes
    assert [label.get_text() for label in top.get_xticklabels()] == ["1: dog", "2: cat", "0: cat"]
    expected = np.array([[0, 0, 0, 0, 1, 0], [-1, 0, 0, 0, 0, 0]])
    for axes, name, sign in zip(rows, ("reference", "opposite"), (1, -1), strict=True):
        pixels = axes.images[0].get_array()
        assert axes.get_title("left") == name
        assert (np.sign(pixels[..., 0] - pixels[..., 2]) == sign * expected).all()
