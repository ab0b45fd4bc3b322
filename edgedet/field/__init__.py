"""Work in the field: tracks, positions and surveys."""
