"""Output shapes, array names, and the messages for networks that cannot work."""

import pytest

from cnnctl.backends.reference.backend import ReferenceBackend
from cnnctl.core.errors import InputError
from cnnctl.network.config import NetworkConfig
from cnnctl.network.objective import check_output
from tests.engine import Case, assert_close, conv, dense, layer, make_network


@pytest.mark.parametrize(
    ("shape", "layers", "expected"),
    [
        ((9, 8, 1), [conv(2, 3, stride=2)], (4, 3, 2)),
        ((9, 8, 1), [conv(2, 4, stride=2, padding="same")], (5, 4, 2)),
        ((9, 8, 1), [layer("max_pool", size=2)], (4, 4, 1)),
        ((9, 3), [conv(2, 3, dilation=3), layer("upsample")], (6, 2)),
        ((9, 8, 1), [conv(2, 3, stride=2), layer("upsample", like="input")], (9, 8, 2)),
        ((9, 3), [conv(2, 3, name="input"), conv(4, 3), layer("upsample", like="input")], (7, 4)),
        ((9, 3), [layer("global_mean_pool")], (3,)),
    ],
)
def test_output_shapes(shape, layers, expected):
    assert make_network(shape, layers).output_shape == expected


def test_arrays_are_named_by_their_place():
    block = layer(
        "residual", layers=[conv(4, 3, padding=1, groups=2)], shortcut=[conv(4, 1, batch_norm=True)]
    )
    network = make_network((5, 5, 4), [layer("repeat", times=2, layers=[block]), dense(3)])
    arrays = network.name_arrays(network.initialize(0))
    assert arrays["layers.0.layers.1.layers.0.weight"].shape == (3, 3, 2, 4)
    assert arrays["layers.0.layers.0.shortcut.0.batch_norm.running_var"].tolist() == [1] * 4
    assert "layers.0.layers.0.shortcut.0.bias" not in arrays
    assert arrays["layers.1.weight"].shape == (100, 3)


@pytest.mark.parametrize(("groups", "passed"), [(1, [0, 1, 2, 3]), (2, [0, 1, 3, 4])])
def test_a_conv_can_start_as_the_identity(groups, passed):
    case = Case((5, 6, 4), [conv(6, [3, 4], padding="same", groups=groups, initial="identity")])
    ports = case.ports() | {"parameters": case.network.initialize(0).parameters}
    case.ports = lambda: ports
    outputs = case.run(ReferenceBackend(), case.prediction()).read("outputs").reshape(3, 5, 6, 6)
    inputs = (ports["samples"][ports["indices"]] - ports["mean"]) * ports["scale"]
    assert_close(outputs[..., passed], inputs)
    assert outputs[..., -1].any()


def twice(*layers, **fields):
    return layer("repeat", times=2, layers=list(layers), **fields)


NAMED = conv(4, 1, name="a")


def test_a_name_in_a_repeat_means_its_latest_copy():
    block = twice(conv(4, 1, name="b"), layer("add", others=["a", "b"]), name="c")
    nodes = make_network((5, 6, 4), [NAMED, block, layer("concat", others=["b", "c"])]).nodes
    numbers = {node.output: number for number, node in enumerate(nodes)}
    reads = [[numbers[value] for value in node.inputs] for node in nodes[1:]]
    assert reads == [[0], [1, 0, 1], [2], [3, 0, 3], [4, 3, 4]]


def test_a_block_is_listed_before_what_it_holds():
    inner = layer("residual", layers=[conv(4, 1)])
    block = layer("residual", layers=[inner], shortcut=[conv(4, 1)], activation="relu")
    paths = [node.path for node in make_network((5, 6, 4), [block]).listed()]
    ends = ["", ".layers.0", ".layers.0.layers.0", ".shortcut.0", ".activation"]
    assert paths == [f"layers.0{end}" for end in ends]


@pytest.mark.parametrize(("frozen", "cut"), [(0, None), (1, 1), (2, 1), (3, 4), (5, 6)])
def test_the_frozen_part_ends_in_a_single_value(frozen, cut):
    layers = [NAMED, conv(4, 1), conv(4, 1), layer("add", others=["a"]), conv(4, 1)]
    layers += [layer("global_mean_pool"), layer("dropout"), dense(2)]
    split = make_network((5, 6, 4), layers, [0] * frozen).split_frozen()
    assert (split and len(split[0].nodes)) == cut


def test_layers_are_written_as_they_were_read():
    layers = [NAMED, layer("residual", layers=[layer("add", reads="a", others=["a"])])]
    config = NetworkConfig.model_validate({"layers": layers})
    written = config.model_dump(mode="json")
    assert NetworkConfig.model_validate(written) == config
    assert written["layers"][1]["layers"] == layers[1]["layers"]
    assert not {"name", "from"} & set(written["layers"][1])


def repeated(depth, times):
    return (
        layer("repeat", times=times, layers=[repeated(depth - 1, times)])
        if depth
        else layer("relu")
    )


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([layer("relu"), conv(2, 7)], r"layers\[1\].kernel: .*\[7, 7\].*\[5, 6, 4\]"),
        ([conv(2, [3])], r"layers\[0\].kernel: found \[3\]"),
        ([conv(6, 1, groups=4)], r"layers\[0\].groups"),
        ([dense(3), conv(2, 1)], r"layers\[1\]: needs a signal"),
        ([layer("dense"), dense(2)], r"layers\[0\].units"),
        ([layer("max_pool", size=2, padding=2)], r"layers\[0\].padding"),
        ([layer("reshape", shape=[7, 7])], "holds 49 values.*holds 120"),
        ([layer("residual", layers=[conv(4, 3)])], r"\[3, 4, 4\].*\[5, 6, 4\]"),
        ([dense(2**20), dense(2**20)], r"layers\[1\].*limit"),
        ([conv(2, 1, stride=2**20, padding=2**20)], r"layers\[0\].padding: .*limit"),
        ([conv(2, 3, dilation=2**20, padding="same")], r"layers\[0\].padding: .*limit"),
        ([layer("mean_pool", size=2**20, padding="same")], r"layers\[0\].padding: .*limit"),
        ([conv(2, 1, name="a"), conv(2, 1, reads="b")], r'\[1\].from: .*unknown name "b".*of a'),
        ([layer("add", others=["a"]), conv(4, 1, name="a")], r"\[0\].with\[0\]: .*a later one"),
        ([conv(4, 1, name="a", reads="a")], r"\[0\].from: .*this layer's output"),
        ([twice(conv(4, 1, reads="a"), conv(4, 1, name="a"))], r"layers\[0\].from: .*later"),
        ([NAMED, twice(NAMED)], r"\[1\].layers\[0\].name: .*as in network.layers\[0\];"),
        ([NAMED, conv(3, 1), layer("add", others=["a"])], r"with\[0\]: .*6, 4\].*6, 3\]"),
        ([NAMED, dense(3), layer("multiply", others=["a"])], r"\[2\].with\[0\]: .*flat"),
        ([NAMED, conv(4, 3), layer("concat", others=["a"])], r"\[2\].with\[0\]: .*channels"),
        ([NAMED, dense(4), layer("concat", others=["a"])], r"\[2\].with\[0\]: .*channels"),
        ([NAMED, dense(2, activation="relu"), dense(2, reads="a")], r"\[1\]: nothing reads"),
        ([NAMED, twice(conv(4, 1, reads="a"))], r"\[1\].layers\[0\]: nothing reads"),
        ([NAMED, layer("upsample", like="a", size=3)], r"\[1\].size: .*remove one"),
        ([dense(3, name="a"), layer("upsample", like="a")], r"\[1\]: needs a signal"),
        (
            [NAMED, layer("reshape", shape=[30, 4]), layer("upsample", like="a")],
            r"\[2\].like: .*as many axes",
        ),
        ([repeated(5, 2000)], "limit of 2,000 layers"),
        ([repeated(12, 1)], "limit of 8 deep"),
    ],
)
def test_a_layer_that_cannot_work_is_named(layers, message):
    with pytest.raises(InputError, match=message):
        make_network((5, 6, 4), layers)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([dense(4), layer("softmax")], r"layers\[0\].units: found 4, but the data has 3 classes"),
        ([dense(3), layer("sigmoid")], r"layers\[1\]: sigmoid would distort"),
        ([dense(3, activation="relu"), layer("softmax")], "relu would distort"),
        ([conv(3, 1)], r"ends in \[5, 6, 3\]"),
        ([layer("softmax")], "nothing to learn"),
    ],
)
def test_a_classifier_must_end_in_a_score_per_class(layers, message):
    with pytest.raises(InputError, match=message):
        check_output(make_network((5, 6, 4), layers), "softmax", (3,), "3 classes")
