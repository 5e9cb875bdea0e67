"""The stored model format, its ONNX sessions and its calibration. Nothing here imports torch."""
