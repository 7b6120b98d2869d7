"""Saved models, prediction and ONNX export."""
