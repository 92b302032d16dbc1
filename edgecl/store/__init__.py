"""A model on disk: JSON manifests and immutable safetensors files."""
