"""The textbook claims about CNNs, each reproduced by one command: python -m experiments.NAME."""
