"""A saved model as one ONNX graph."""
