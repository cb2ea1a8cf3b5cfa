"""What a user would write to score a model: python evaluate_photos.py MODEL.onnx CLASS_FOLDERS."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

session, right = onnxruntime.InferenceSession(sys.argv[1]), []
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
height, width = session.get_inputs()[0].shape[1:3]
for path in Path(sys.argv[2]).glob("*/*.*"):
    photo = Image.open(path).convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    (scores,) = session.run(None, {"input": np.asarray(photo, np.float32)[None]})
    right.append(classes[scores.argmax()] == path.parent.name)
print(np.mean(right))
