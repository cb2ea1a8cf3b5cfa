"""What a user would write to score a model: python evaluate_table.py MODEL.onnx TABLE.csv."""

import json
import sys

import numpy as np
import onnxruntime
import pandas

session, table = onnxruntime.InferenceSession(sys.argv[1]), pandas.read_csv(sys.argv[2])
meta = session.get_modelmeta().custom_metadata_map
(scores,) = session.run(None, {"input": table[json.loads(meta["features"])].to_numpy(np.float32)})
print(np.mean(np.array(json.loads(meta["classes"]))[scores.argmax(axis=1)] == table["kind"]))
