"""What the experiments share: their flags, data, runs, verdicts and results."""

from .command import main
from .lab import Arrays, Keys, Lab
from .verdicts import accuracy, beats

__all__ = ["Arrays", "Keys", "Lab", "accuracy", "beats", "main"]
