import numpy as np
import pytest

from cnnctl.config.source import read_config
from cnnctl.config.whole import Config
from cnnctl.core.reporter import Reporter
from cnnctl.drafting.runner import make_folds
from cnnctl.runs.setup import prepare
from cnnctl.training.config import TrainingConfig
from cnnctl.tuning.budget import TrialBudget, divide_budget, shortened
from cnnctl.tuning.choice import Trial, choose
from cnnctl.tuning.space import Space, changed
from tests.project import MLP

RANDOM = np.random.default_rng(0)
MARKS = RANDOM.permutation(200)


def folds_of(marks, **source):
    x = np.random.default_rng(1).normal(size=(100, 3))
    table = np.column_stack([np.tile(x, (2, 1)) if not source else x.reshape(-1, 1)[:200], marks])
    header = ",".join([*"abc"[: table.shape[1] - 1], "mark", "y"])
    np.savetxt(
        "t.csv", np.column_stack([table, table[:, 0] ** 2]), "%.6f", ",", header=header, comments=""
    )
    data = {"train": {"inputs": "t.csv", "target": "y", **source}}
    config = {"task": "regression", "data": data, "network": {"layers": MLP}}
    setup = prepare(read_config(config).config, Reporter())
    return make_folds(setup.dataset, enough=1000), setup.dataset.train.rows


def test_folds_keep_groups_whole_and_score_each_row_once(project):
    groups = MARKS // 10
    folds, rows = folds_of(groups, group="mark")
    assert sorted(np.concatenate([fold.held_out for fold in folds])) == sorted(rows)
    assert not any(set(groups[fold.train]) & set(groups[fold.held_out]) for fold in folds)


def test_folds_keep_copies_together(project):
    folds, _ = folds_of(np.zeros(200))
    assert not any(set(fold.train % 100) & set(fold.held_out % 100) for fold in folds)


def test_folds_never_learn_from_the_future(project):
    folds, _ = folds_of(MARKS, time="mark")
    assert len(folds) == 5
    assert all(MARKS[fold.train].max() < MARKS[fold.held_out].min() for fold in folds)


def trial(blocks, accuracy=0.9, share=1):
    scores = {"loss": float(np.sum(blocks)), "accuracy": accuracy, "samples": 200}
    return Trial(1, TrialBudget(5, share, 1), {}, {}, "complete", 0, None, scores, blocks.tolist())


def test_a_trial_is_kept_unless_another_is_better_by_more_than_chance():
    own = np.linspace(1, 3, 40)
    noise = np.resize([0.9, -0.9], 40)
    given, lucky, better = trial(own), trial(own + noise - 0.15), trial(own - 0.1)
    assert lucky.loss < better.loss < given.loss
    assert choose([given, lucky]) is given
    assert choose([given, lucky, better]) is better


def test_a_faultless_trial_is_not_given_up_for_a_bolder_one():
    own = np.full(40, 1e-4)
    given, bolder = trial(own, accuracy=1), trial(own / 1000, accuracy=1)
    assert choose([given, bolder]) is given


@pytest.mark.parametrize("doubt", [{"accuracy": 0.89}, {"share": 0.1}])
def test_a_doubtful_trial_needs_a_clear_gain(doubt):
    own = np.linspace(1, 3, 40)
    given, narrow, clear = trial(own), trial(0.95 * own, **doubt), trial(0.8 * own, **doubt)
    assert choose([given, narrow]) is given and choose([given, clear]) is clear


def test_folds_are_given_up_before_length():
    budgets = [divide_budget(runs, 100, 5 * [400]) for runs in (2000, 30, 10, 3)]
    assert [(each.folds, each.share) for each in budgets] == [(5, 1), (3, 1), (1, 1), (1, 0.25)]
    assert budgets[0].stretch == 20 and budgets[0].outgrows(budgets[1])
    assert divide_budget(30, 100, 5 * [24]).folds == 5


def test_a_shortened_run_keeps_the_shape_of_its_schedule():
    schedule = {"type": "step", "milestones": [50, 80], "warmup_epochs": 5}
    training = TrainingConfig(epochs=100, batch_size=10, schedule=schedule)
    short = shortened(training, 100, 0.1)
    assert short.length(100).total == 100
    assert short.optimizer.learning_rate == pytest.approx(0.00215, rel=0.01)
    assert (short.schedule.warmup_steps, short.schedule.milestones) == (5, [5, 8])


@pytest.mark.parametrize("rate", [3e-6, 3])
@pytest.mark.parametrize("kind", ["adam", "adamw", "muon", "rmsprop"])
def test_the_first_guess_undoes_a_factor_of_1000(kind, rate):
    training = {"epochs": 10, "optimizer": {"type": kind, "learning_rate": rate}}
    config = Config(network={"layers": MLP}, training=training)
    space = Space(config, 100, TrialBudget(5, 1, 10))
    assert space.changes(space.own) == {}
    first = space.first_guesses(is_flat=True)[0]
    assert space.changes(first) == {"training.optimizer.learning_rate": 0.003}


def test_changes_reach_dropout_in_blocks_and_settings_in_shorthand():
    block = {"type": "repeat", "times": 2, "layers": [MLP[0], {"type": "dropout"}]}
    fields = {"network": {"layers": [block]}, "training": {"epochs": 10, "optimizer": "sgd"}}
    space = Space(Config(**fields), 100, TrialBudget(5, 1, 10))
    point = {"dropout": 0.21, "learning_rate": 0.00123, "length": 4, "batch_size": 30}
    tuned = changed(fields, space.changes(space.within(point)))
    assert tuned["network"]["layers"][0]["layers"][1] == {"type": "dropout", "rate": 0.2}
    optimizer = {"type": "sgd", "learning_rate": 0.12}
    assert tuned["training"] == {"epochs": 40, "batch_size": 32, "optimizer": optimizer}
