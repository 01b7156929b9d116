"""Decoders from image files to arrays of shape (height, width, channels). `data.images` selects one."""
