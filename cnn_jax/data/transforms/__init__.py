"""Transforms of decoded images on the host: intensity scaling and resizing."""
