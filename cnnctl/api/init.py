"""From a path to a written config that has been tried on its data."""

import math
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from cnnctl.api.profile import time_steps
from cnnctl.backends.base import Backend
from cnnctl.config.writing import format_config
from cnnctl.core.arrays import Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, replace_atomically
from cnnctl.core.reporter import Reporter
from cnnctl.data.archives import on_disk
from cnnctl.data.arrays.files import ArrayFile
from cnnctl.data.collection import TableRows
from cnnctl.data.config import DataConfig
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.image_sets import UnreadableImagesError
from cnnctl.data.images.survey import survey_images
from cnnctl.data.loading import Dataset, load_dataset
from cnnctl.data.opening import kind_of, open_source
from cnnctl.data.shortcuts.search import ShortcutError
from cnnctl.init import anomalies, pretrained, scratch, signals, tables, thumbnails, transfer
from cnnctl.init.draft import Draft, Effort, Start
from cnnctl.init.examples import write_example
from cnnctl.init.recipes import provide_for_calibration, train_plainly, weigh_classes
from cnnctl.init.segmentation import choice
from cnnctl.init.segmentation.sources import MaskOptions, choose_masks
from cnnctl.init.shapes import as_signal, image_input, unflatten
from cnnctl.init.sources import choose_sources
from cnnctl.init.table_source import leave_out_giveaways
from cnnctl.init.trials import rehearse, seconds_per_sample
from cnnctl.network.network import Network
from cnnctl.network.pretrained.terms import backbone_terms
from cnnctl.runs.model_file import MODEL_NAME, save_model
from cnnctl.runs.provenance import Provenance, write_provenance
from cnnctl.runs.setup import Setup
from cnnctl.tasks import TaskName

SCORING_COST = 0.3
"""What scoring a sample costs, beside training on it."""
TIMED_SECONDS = 0.3
MAX_SKIPPED = 0.1
"""More unreadable images than this share are a mistake to show, not a few bad files."""


@dataclass(frozen=True)
class Request:
    """What the user has said; the rest is chosen from the data."""

    data: Path
    targets: list[str] = field(default_factory=list)
    task: TaskName | None = None
    test: Path | None = None
    input_shape: Shape | None = None
    effort: Effort = "normal"
    masks: MaskOptions = field(default_factory=MaskOptions)
    reading: dict[str, Any] = field(default_factory=dict)
    """Keys of a table's source, such as `sheet`."""
    backbones: tuple[str, ...] = ()
    """The only pretrained networks that may be tried, if any are named."""
    allow_shortcuts: bool = False


def init(request: Request, output: Path, backend: Backend, reporter: Reporter) -> dict[str, Any]:
    """Write a config for the data, and say what was chosen and how long it will train."""
    _require_free(output)
    draft = Draft(effort=request.effort, reporter=reporter)
    draft.named_backbones = pretrained.open_named(request.backbones, reporter)
    if request.allow_shortcuts:
        draft.data["allow_leaks"] = ["shortcuts"]
    request = _on_disk(request, reporter)
    if not choose_masks(
        draft, request.data, request.targets, request.task, request.test, request.masks
    ):
        choose_sources(
            draft, request.data, request.targets, request.task, request.test, request.reading
        )
    dataset = _load_in_shape(draft, request.input_shape, backend)
    for line in (*dataset.notices, *dataset.audit):
        reporter.notice(line)
    if draft.kind.takes_masks:
        dataset = choice.choose(draft, dataset, request.input_shape, backend)
    else:
        dataset = _choose_recipe(draft, dataset, request.input_shape, backend)
    setup = rehearse(draft, dataset)
    seconds = _estimate_seconds(setup, backend) if draft.seconds is None else draft.seconds
    backbone = setup.plan.spec.backbone
    if terms := backbone_terms(backbone.title if backbone else None):
        draft.explain("terms", "\n".join(f"{name}: {text}" for name, text in terms.items()))
    output.parent.mkdir(parents=True, exist_ok=True)
    clear_partials(output.parent, [output.name])
    if draft.start:
        draft.network["weights"] = name = _write_start(draft.start, output)
        draft.explain("weights", f"the trial's, in {output.with_name(name)}")
    text = format_config(draft.written(output.parent)).encode(errors="backslashreplace")
    with replace_atomically(output) as file:
        file.write(text)
        _require_free(output)  # one may have been saved during the trials
    return {
        "config": output,
        "task": draft.task,
        "choices": draft.explained(),
        "backbones": terms,
        "estimated_seconds": seconds,
    }


def init_example(
    name: str, effort: Effort, output: Path, backend: Backend, reporter: Reporter
) -> dict[str, Any]:
    """Write an example's data beside `output`, and a config for it."""
    _require_free(output)
    path, targets = write_example(name, output.parent)
    reporter.notice(f"Wrote {path}")
    return init(Request(path, targets, effort=effort), output, backend, reporter)


def _on_disk(request: Request, reporter: Reporter) -> Request:
    """With its zips unpacked. The written config names them again."""
    given = (request.test, request.masks.train, request.masks.test)
    test, *masks = (path and on_disk(path, reporter) for path in given)
    options = request.masks._replace(train=masks[0], test=masks[1])
    return replace(request, data=on_disk(request.data, reporter), test=test, masks=options)


def _require_free(output: Path) -> None:
    if output.exists() or output.is_symlink():
        raise InputError(
            "exists already and is never overwritten; name another with -o", file=output
        )


def _write_start(start: Start, output: Path) -> str:
    """Into a new folder beside the config, whose name it gives."""
    names = (f"{output.stem}-trial{number if number > 1 else ''}" for number in count(1))
    folder = output.with_name(next(name for name in names if not output.with_name(name).exists()))
    folder.mkdir()
    write_provenance(folder, Provenance(start.history))
    save_model(start.model, folder / MODEL_NAME)
    return folder.name


def _load_in_shape(draft: Draft, stated: Shape | None, backend: Backend) -> Dataset:
    if draft.kind.takes_masks:  # the recipe chooses the tiles, which changes nothing that is loaded
        return _load(draft, stated)
    inputs = None if stated and draft.kind.has_gradients else _training_inputs(draft)
    shape, reason = stated, "as asked" if stated else "as in the data"
    if isinstance(inputs, ImageFiles) and not draft.kind.has_gradients:
        shape, reason = anomalies.picture_shape(draft, inputs, stated, backend)
    elif isinstance(inputs, ImageFiles):
        shape, reason = _first_shape(draft, inputs)
    dataset = _load(draft, shape)
    found = None
    if shape is None and (found := unflatten(dataset)):
        reason = f"{found[2]}; --input {math.prod(found[0])} keeps it flat"
    elif (
        not stated
        and isinstance(inputs, ArrayFile)
        and len(inputs.shape) == 3
        and (found := as_signal(dataset))
    ):
        reason = found[2]
    if found:
        shape, order, _ = found
        draft.data |= {"channels": order} if order else {}
        dataset = _load(draft, shape)
    draft.may_resize = not stated and not found
    draft.explain("input", f"{format_shape(dataset.preprocessing.input_shape)} ({reason})")
    return dataset


def _first_shape(draft: Draft, images: ImageFiles) -> tuple[Shape, str]:
    """Images get their size before they are decoded, so that training finds them in the cache."""
    found, samples = survey_images(images), len(images.names)
    draft.backbone = pretrained.choose_backbone(draft, found, samples)
    shape = draft.backbone.input_shape if draft.backbone else image_input(found, samples)
    if found.is_uniform and found.shape == shape:
        return shape, "as in the data"
    return shape, f"resized whole from about {found.shape[0]} × {found.shape[1]}"


def _training_inputs(draft: Draft) -> ArrayFile | ImageFiles | TableRows | None:
    """Without reading a table of inputs, which takes long."""
    source = DataConfig.model_validate(draft.data_section()).train
    if source.file is None and kind_of(Path(source.inputs)) == "table":
        return None
    return open_source(source, draft.kind.targets, Reporter()).parts["train"].inputs


def _load(draft: Draft, shape: Shape | None) -> Dataset:
    config = DataConfig.model_validate(draft.data_section())
    standard = draft.backbone.pixel_standard if draft.backbone else None
    try:
        return load_dataset(
            config,
            draft.kind.targets,
            shape,
            pixel_standard=standard,
            reporter=Reporter(draft.reporter),
        )
    except ShortcutError as error:
        leave_out_giveaways(draft, error)
        return _load(draft, shape)
    except UnreadableImagesError as error:
        if config.skip_unreadable or error.share > MAX_SKIPPED:
            raise
    draft.data["skip_unreadable"] = True
    draft.explain("skipped", "the images that cannot be read, which each run lists")
    return _load(draft, shape)


def _choose_recipe(
    draft: Draft, dataset: Dataset, stated: Shape | None, backend: Backend
) -> Dataset:
    """Gives the data as the recipe last loaded it."""

    def load(changed: Draft, shape: Shape | None) -> Dataset:
        nonlocal dataset
        dataset = _load(changed, shape)
        return dataset

    draft.loader = load
    weigh_classes(draft, dataset)
    if draft.named_backbones and not draft.backbone:
        _adopt_named_backbone(draft, dataset, stated)
    if not draft.kind.has_gradients:
        anomalies.choose(draft, dataset, backend)
    elif draft.backbone:
        transfer.choose(draft, draft.backbone, dataset, backend)
    elif not draft.kind.has_targets:
        train_plainly(draft, dataset)
    else:
        by_axes = (tables.choose, signals.choose, scratch.choose)
        by_axes[len(dataset.preprocessing.shape) - 1](draft, dataset, backend)
    provide_for_calibration(draft, dataset)
    return dataset


def _adopt_named_backbone(draft: Draft, dataset: Dataset, stated: Shape | None) -> None:
    """Use `--backbone` for pictures that would otherwise train from scratch."""
    pretrained.require_pictures(draft, dataset.preprocessing, stated)
    if draft.kind.bears_shifts and thumbnails.backbone_for(draft, dataset):
        return  # that recipe fine-tunes it
    # The recipe for anomalies takes the backbone itself where it may choose the size.
    if draft.kind.has_gradients or not draft.may_resize or dataset.preprocessing.resize:
        draft.backbone = draft.named_backbones[0]
        shape = stated or draft.backbone.input_shape
        draft.explain("input", f"{format_shape(shape)} (resized whole for the backbone)")
        draft.reload(shape)


def _estimate_seconds(setup: Setup, backend: Backend) -> float:
    plan = setup.plan
    held_out = sum(len(part) for part in (plan.validation, plan.test) if part)
    # The backbone sees each sample once, and the head costs nothing.
    nodes = plan.spec.network.nodes
    if plan.training.is_ridge:
        frozen = [node for node in nodes if node.is_frozen]
        seconds = seconds_per_sample(plan, Network(frozen), backend) if frozen else 0.0
        return seconds * (len(plan.train) + held_out)
    if not plan.augmenter and (cut := plan.batches.cut(plan.spec.network)):
        return seconds_per_sample(plan, cut[0], backend) * (len(plan.train) + held_out)
    scored = plan.length.epochs * held_out + len(plan.train)
    steps = plan.length.total + SCORING_COST * scored / plan.batch_size
    return steps * time_steps(setup, backend, TIMED_SECONDS)
