"""Live sources, and the delivery and recording of their results."""
