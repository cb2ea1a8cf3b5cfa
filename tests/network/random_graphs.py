"""Small networks with random layers and random wiring."""

from random import Random

from tests.cases import ACTIVATIONS
from tests.engine import Case, conv, dense, layer, make_network


def random_graph(seed):
    random = Random(seed)
    shape = random.choice([(6, 4, 3), (8, 2), (4, 4, 16)])
    layers, shapes, unread = [], {}, []

    def append(fields):
        name = f"v{len(layers)}"
        read = [fields.get("from"), *fields.get("with", [])]
        unread[:] = [*(each for each in unread if each not in read), name]
        layers.append(fields | {"name": name})
        return name

    shapes[append(conv(shape[-1], 1))] = shape
    for _ in range(random.randint(4, 12)):
        source = random.choice([*shapes, *unread, *unread, *[unread[-1]] * len(shapes)])
        fields = random.choice(_choices(random, shapes[source], shapes))
        shapes[append(fields | {"from": source})] = _output_shape(fields, shapes[source], shapes)
    ends = [append(dense(2, reads=name)) for name in list(unread)]
    append(layer("concat", others=ends))
    frozen = random.choice([0, 0, 1, 3])
    return Case(shape, layers, rows=5, spare_rows=seed % 2, rate_scales=(0,) * frozen)


def _choices(random, shape, shapes):
    def some(fits):
        return random.choices(
            [name for name in shapes if fits(shapes[name])], k=random.randint(1, 2)
        )

    channels, activation = shape[-1], random.choice([None, *ACTIVATIONS])
    after = {"batch_norm": random.random() < 0.5, "activation": activation}
    linear = conv(channels, 3, padding=1, **after) if shape[1:] else dense(channels, **after)
    widest = random.choice([each for each in shapes.values() if shape in (each, each[-1:])])
    alike = some(lambda other: other in (widest, shape[-1:]))
    choices = [
        *[linear] * 2,
        layer(random.choice(ACTIVATIONS)),
        layer(random.choice(["batch_norm", "softmax", "dropout"])),
        layer("reshape", shape=list(shape)),
        layer("residual", layers=[linear], shortcut=random.choice([None, [linear]])),
        layer("concat", others=some(lambda other: other[:-1] == shape[:-1])),
        *[layer("add", others=alike), layer("multiply", others=alike[:1])] * 2,
    ]
    if shape[1:]:
        pool = layer(random.choice(["max_pool", "mean_pool"]), size=3, padding=1)
        choices += [pool | {"stride": random.randint(1, 2)}, layer("upsample", size=1)]
        choices += [layer("global_mean_pool")] * 2
    return choices


def _output_shape(fields, shape, shapes):
    others = [shapes[name] for name in fields.get("with", [])]
    if fields["type"] == "concat":
        return (*shape[:-1], sum(each[-1] for each in [shape, *others]))
    return max(shape, *others, key=len) if others else make_network(shape, [fields]).output_shape
