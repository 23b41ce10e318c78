"""Brings other tools' ONNX files to uavdet's model contract, in memory, so that nothing else knows the difference."""
