"""What a user would write to label rows: python predict_table.py MODEL.onnx IN.csv OUT.csv."""

import json
import sys

import numpy as np
import onnxruntime
import pandas

session = onnxruntime.InferenceSession(sys.argv[1])
meta = session.get_modelmeta().custom_metadata_map
rows = pandas.read_csv(sys.argv[2])[json.loads(meta["features"])].to_numpy(np.float32)
(scores,) = session.run(None, {"input": rows})
labels = np.array(json.loads(meta["classes"]))[scores.argmax(axis=1)]
answers = pandas.DataFrame({"label": labels, "confidence": scores.max(axis=1)})
answers.to_csv(sys.argv[3], index_label="input")
