"""Builds and runs TensorRT plans."""
