"""What a user would write to label photos: python predict_photos.py MODEL.onnx PHOTO|FOLDER."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

session, given = onnxruntime.InferenceSession(sys.argv[1]), Path(sys.argv[2])
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
height, width = session.get_inputs()[0].shape[1:3]
for path in sorted(given.rglob("*.*")) if given.is_dir() else [given]:
    photo = Image.open(path).convert("RGB").resize((width, height), Image.Resampling.BILINEAR)
    (scores,) = session.run(None, {"input": np.asarray(photo, np.float32)[None]})[0]
    print(path, classes[scores.argmax()], scores.max(), sep=",")
