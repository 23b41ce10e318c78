"""Builds, verifies and caches TensorRT engines."""
