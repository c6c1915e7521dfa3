"""A model as an ONNX graph, to run with no Python."""
