"""The rules for ONNX's operators, a module for each family."""
