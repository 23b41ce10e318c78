"""The C2f-FA paper's backbone and neck."""
