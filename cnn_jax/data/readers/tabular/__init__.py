"""The parts of the table reader: file parsing, column roles, targets and image lookup."""
