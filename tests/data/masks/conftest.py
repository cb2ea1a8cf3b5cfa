import json
from pathlib import Path

import pytest
from PIL import Image

from cnnctl.core.reporter import Reporter
from cnnctl.data.masks.coding import MaskCoding
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.reading import read_masks
from cnnctl.data.masks.survey import survey_masks


@pytest.fixture
def reporter():
    return Reporter()


@pytest.fixture
def coco():
    def coco(path, names, outline=((4, 2, 9, 2, 9, 8, 4, 8),), size=(16, 20)):
        content = {
            "images": [
                {"id": index, "file_name": name, "height": size[0], "width": size[1]}
                for index, name in enumerate(names)
            ],
            "categories": [{"id": 0, "name": "things"}, {"id": 7, "name": "cell"}],
            "annotations": [{"image_id": 0, "category_id": 7, "segmentation": outline}],
        }
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(json.dumps(content))

    return coco


@pytest.fixture
def labelme():
    def labelme(path, *shapes, size=(16, 20)):
        shapes = shapes or [{"label": "cell", "points": [[4, 2], [9, 2], [9, 8]]}]
        content = {"shapes": shapes, "imageHeight": size[0], "imageWidth": size[1]}
        Path(path).write_text(json.dumps(content))

    return labelme


@pytest.fixture
def read(reporter):
    def read(images, void=None, suffix="png", **options):
        """The coding of these masks as a model file gives it back, and their classes."""
        masks = []
        for index, image in enumerate(images):
            if not isinstance(image, str):
                path = f"{index}.{suffix}"
                image = image if isinstance(image, Image.Image) else Image.fromarray(image)
                image.save(path, **options)
                image = path
            masks.append(Mask((image,)))
        saved = survey_masks(masks, void, reporter).model_dump_json()
        coding = MaskCoding.model_validate(json.loads(saved))
        return coding, list(read_masks(masks, coding))

    return read
