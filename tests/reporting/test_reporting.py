import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cnnctl.figures.sections import Points, Regions
from cnnctl.figures.tables import format_table
from cnnctl.reporting.curves import draw_curves


def test_regions_are_drawn_the_right_way_up_with_labels_of_any_kind(tmp_path, recwarn):
    history = [{"epoch": 1, "train_loss": 1.0, "test_loss": np.inf}]
    regions = Regions(
        extent=(0, 1, 0, 1),
        chosen=np.array([[0, 0], [1, 1]]),
        points={"train": Points(np.array([[0.1, 0.1]]), np.array([0]))},
        classes=["$\\broken{$", "_猫"],
        features=["x", "y"],
    )
    draw_curves(tmp_path / "curves.png", history, regions)
    image = np.asarray(Image.open(tmp_path / "curves.png"), int)
    (upper_red, _, upper_blue), (lower_red, _, lower_blue) = image[[100, 280], 750, :3]
    assert upper_red > upper_blue and lower_blue > lower_red
    assert not [each for each in recwarn if not issubclass(each.category, DeprecationWarning)]


def test_the_legend_covers_neither_a_curve_nor_the_title(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    row = {"epoch": 1, "train_loss": 1.0, "validation_loss": 2.0, "test_loss": 3.0}
    draw_curves(tmp_path / "curves.png", [row])
    (panel,) = figures[0].axes
    legend = panel.get_legend().get_window_extent()
    assert panel.bbox.y1 <= legend.y0 + 0.5 and legend.y1 <= figures[0].bbox.y1
    assert legend.x0 > panel.bbox.x0 + 50


def test_tables_line_up_wide_letters_and_defuse_control_characters():
    rows = [["class", "n"], ["猫", "10"], ["\x1b[2J", "5"]]
    assert format_table(rows).splitlines() == ["class     n", "猫       10", "\\x1b[2J   5"]
