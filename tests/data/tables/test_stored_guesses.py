"""What was guessed from the training data holds for every later file, whatever its other rows."""

import json
from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.reporter import Reporter
from cnnctl.data.config import DataConfig, SourceConfig
from cnnctl.data.loading import load_dataset
from cnnctl.data.opening import open_source
from cnnctl.data.tables.dates import parse_times
from cnnctl.data.targets import LABEL_END, RawTargets
from cnnctl.tasks.anomaly import Anomaly
from cnnctl.tasks.multilabel import Multilabel
from cnnctl.tasks.regression import Regression

CONFIG = DataConfig.model_validate({"train": "t.csv"})


def cells(*texts):
    return RawTargets(np.array(texts)[:, None], "t.csv")


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize(
    ("trained", "later", "names", "flags"),
    [
        ("hot dog;fries", "hot dog", ["fries", "hot dog"], [0, 1]),
        ("clear road", "clear road", ["clear", "road"], [1, 1]),
        ("clear road", "road;clear", ["clear", "road"], [1, 1]),
        (f"a, b{LABEL_END}c{LABEL_END}", f"a, b;c{LABEL_END}", ["a, b", "c"], [1, 1]),
        (f"a;b{LABEL_END}", f"a,b{LABEL_END}", ["a", "b"], [1, 1]),
    ],
)
def test_labels_are_separated_as_in_training(trained, later, names, flags, is_stored):
    coding = Multilabel.targets.coding(CONFIG, [cells(trained), cells(later)], Reporter())
    assert coding.names == names
    coding = coding if is_stored else coding.model_copy(update={"separators": None})
    assert Multilabel.targets.encode(coding, cells(later)).values.tolist() == [flags]


@pytest.mark.parametrize("trained", ["good", "ok_front", "monday", "0"])
@pytest.mark.parametrize("other", ["good", "ok_front", "def_back"])
def test_a_label_is_good_whatever_stands_beside_it(trained, other):
    coding = Anomaly.targets.coding(CONFIG, [cells(trained)], Reporter())
    assert Anomaly.targets.encode(coding, cells("ok_back", "dent", other)).values.tolist()[:2] == [
        0,
        1,
    ]


def test_zero_is_a_fault_where_one_is_good():
    coding = Anomaly.targets.coding(CONFIG, [cells("1", "1", "2")], Reporter())
    assert Anomaly.targets.encode(coding, cells("0", "1", "2")).values.tolist() == [1, 0, 1]


def test_points_do_not_overrule_the_stored_order_of_day_and_month(table, predict):
    dataset = table("x,k\n01.13.1970,a\n01.14.1970,b\n02.15.1970,a\n")
    assert predict(dataset, "x\n01.03.1970\n")[0][0, 0] == 2


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-15T10:00+09:00", "2024-01-15T03:00Z", "2024-01-15T00:00-05:00"],
        ["15/01/2024 10:00 +0900", "15/01/2024 03:00 UTC", "15/01/2024 12:00 am GMT-5"],
        ["Mon Jan 15 10:00:00 JST 2024", "2024-01-15 04:00+01", "Mon, 15 Jan 2024 00:00:00 EST"],
        ["15/Jan/2024:10:00:00 +0900", "15/Jan/2024:08:30:00 +0530", "15/Jan/2024:05:00:00 +0000"],
    ],
)
def test_time_zones_count_in_every_form(times):
    assert np.diff(parse_times(times)).tolist() == [7200, 7200]


def test_an_unknown_zone_is_refused_only_beside_others():
    assert np.diff(parse_times(["1/1/2024 1:00 XYT", "1/1/2024 2:00 XYT"])).tolist() == [3600]
    with pytest.raises(ValueError, match="'XYT' is unknown"):
        parse_times(["1/1/2024 1:00 XYT", "1/1/2024 2:00 UTC"])


def test_json_lines_have_no_totals(tmp_path: Path):
    rows = np.random.default_rng(0).uniform(1, 9, (30, 3)).round(3)
    records = [dict(zip("aby", row, strict=True)) for row in [*rows, rows.sum(axis=0)]]
    (path := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    source = {"inputs": str(path), "target": "y"}
    config = DataConfig.model_validate({"train": source, "train_rate": 1})
    assert len(load_dataset(config, Regression.targets).train.rows) == 31


def test_a_rows_content_hash_depends_on_neither_its_target_nor_the_uses_of_columns():
    def hashes(text, **keys):
        Path("t.csv").write_text(text)
        source = SourceConfig(inputs="t.csv", target="y", **keys)
        return (
            open_source(source, Regression.targets, Reporter())
            .splits["train"]
            .inputs.content_hashes
        )

    first = hashes("id,a,y\nk1,1.0,3\nk2,1,4\n")
    assert first[0] != first[1]
    assert hashes("a,id,y\n1,k1,5\n1,k2,6\n", ignore=["id"]).tolist() == first.tolist()
