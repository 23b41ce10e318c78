"""Reads and writes images, video files and live streams."""
