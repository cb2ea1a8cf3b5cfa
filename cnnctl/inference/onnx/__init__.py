"""A model as an ONNX graph. Importing its modules needs the `onnx` extra."""
