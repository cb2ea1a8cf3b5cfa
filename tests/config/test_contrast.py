from cnnctl.config.contrast import contrast
from cnnctl.config.whole import Config


def test_a_difference_is_named_by_its_key_in_the_config():
    def config(other):
        layers = [{"type": "dense", "units": 4, "name": name} for name in "abc"]
        layers.append({"type": "add", "with": [other]})
        return Config.model_validate({"network": {"layers": layers}})

    assert contrast([config("a"), config("b")]) == {"network.layers[3].with": [["a"], ["b"]]}
