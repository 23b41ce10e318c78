"""Makes training pictures from empty ground: the places that fool a model, with real objects pasted beside them."""
