"""Opening pictures with masks in tests."""

from typing import NamedTuple

from cnnctl.data.config import SourceConfig
from cnnctl.data.opening import open_source
from cnnctl.tasks import task_named


class Pairs(NamedTuple):
    images: object
    masks: list


def pair_masks(inputs, masks, reporter, skip_unreadable=False):
    source = SourceConfig(inputs=inputs, masks=masks)
    reader = task_named("segmentation").targets
    part = open_source(source, reader, reporter, None, skip_unreadable).splits["train"]
    return Pairs(part.inputs, list(part.targets.values[:, 0]))
