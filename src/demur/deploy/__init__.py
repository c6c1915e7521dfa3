"""A model at work: its file, ONNX and HTTP."""
