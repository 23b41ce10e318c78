"""From a folder of photos to a ranked list of places, for people to review."""
