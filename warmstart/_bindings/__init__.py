"""Which tensors follow which vocabulary, and under which names: slots, graphs, presets."""
