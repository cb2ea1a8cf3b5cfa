import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from cnnctl.figures.overlays import oddness, oddness_scale, overlay
from cnnctl.figures.sections import Points, Regions
from cnnctl.figures.tables import format_table, short_names
from cnnctl.metrics.scores import GLOSSES, SCORES
from cnnctl.reporting.curves import draw_curves
from cnnctl.reporting.page import path_shortener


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


def test_every_score_has_a_gloss():
    assert list(GLOSSES) == list(SCORES)


def test_long_names_are_cut_but_stay_distinct():
    names = ["cat", *(f"Tomato___{kind}_blight_on_the_leaves" for kind in ("Early", "Late"))]
    short = short_names(names, 12)
    assert short[0] == "cat" and "Ear" in short[1] and "Lat" in short[2]
    assert max(map(len, short)) <= 13
    awkward = [f"{'x' * 20}{one}{'y' * 20}{two}{'z' * 20}" for one in "ab" for two in "ab"]
    assert len(set(short_names(awkward, 12))) == 4


def test_paths_that_end_alike_stay_distinct(tmp_path):
    named = [tmp_path / "set" / part / "images" for part in ("train", "test")]
    files = [tmp_path / "far" / patient / "left" / "1.png" for patient in ("p1", "p2")]
    shorten = path_shortener(map(str, named), map(str, files))
    for path in named:
        assert shorten(str(path)) == str(path.relative_to(tmp_path / "set"))
    for path in files:
        assert shorten(str(path)) == str(path.relative_to(tmp_path / "far"))


def test_an_anomaly_map_is_yellow_just_where_its_key_is():
    def is_yellow(colours):
        red, green, blue = np.moveaxis(np.array(colours, int), -1, 0)
        return (np.minimum(red, green) > 150) & (blue < green - 30)

    key = is_yellow([list(bytes.fromhex(colour[1:])) for colour in oddness_scale(3).colours])
    assert key.tolist() == [False] * 16 + [True] * 16
    for peak in (2.99, 3.01, 300):
        distances = np.pad([[peak]], 4, constant_values=1)
        drawn = overlay(
            Image.new("L", (180, 180), "grey"), oddness(distances, 3), (9, 9), "stretch"
        )
        assert is_yellow(drawn).any() == (peak > 3)
