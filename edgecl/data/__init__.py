"""From users' files and arrays to samples of the shape a model takes. Never imports torch."""
