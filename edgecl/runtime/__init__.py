"""Predict from an exported file with NumPy and ONNX Runtime or TensorRT. Never imports torch."""

from edgecl.runtime.predictor import Predictor

__all__ = ["Predictor"]
