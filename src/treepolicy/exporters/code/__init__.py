"""A policy as a program that runs without treepolicy: Python, C, Structured Text or ONNX."""

from treepolicy.exporters.code.c import to_c
from treepolicy.exporters.code.onnx import to_onnx
from treepolicy.exporters.code.python import to_python
from treepolicy.exporters.code.structured_text import to_structured_text

__all__ = ["to_c", "to_onnx", "to_python", "to_structured_text"]
