"""Makes int8 graphs, and checks what they lose."""
