"""Directories of image files. `detection.read_directory` scans one, recognizes its layout and reads it."""
