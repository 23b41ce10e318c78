"""The hybrid paper's backbone."""
