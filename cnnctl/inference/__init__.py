"""Running a trained network: the forward pass, predictions, Grad-CAM and ONNX."""
