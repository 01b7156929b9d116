"""SIGTERM and Ctrl-C as a request to save and stop, on which all hosts act at the same step."""

import signal
import threading
from typing import Any

import numpy as np
from jax import lax

from cnn_jax import hosts
from cnn_jax.layers import BATCH_AXIS
from cnn_jax.training.devices import Devices


class Stopping:
    """While it is open, a first signal is only noted. A second Ctrl-C acts at once."""

    def __init__(self, devices: Devices) -> None:
        self._devices, self._own, self._agreed, self._pending = devices, 0, 0, None
        self._before: dict[int, Any] = {}
        self._vote = devices.run(lambda _, votes: lax.pmax(votes[0], BATCH_AXIS))

    def __enter__(self) -> "Stopping":
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def asked(self, now: bool = False) -> bool:
        """Every host asks after each step. Unless `now`, a vote is read a step later, so no device waits."""
        if hosts.count() == 1:
            self._agreed = self._own
        elif not self._agreed:
            votes = np.full(self._devices.count // hosts.count(), self._own, np.int32)
            earlier = self._pending
            self._pending = self._vote((), hosts.place_share(votes, self._devices.shared))
            counted = self._pending if now else earlier
            self._agreed = 0 if counted is None else int(counted)
        return bool(self._agreed)

    def exception(self) -> BaseException:
        """What ends the program as the signal would have."""
        return KeyboardInterrupt() if self._agreed == signal.SIGINT else SystemExit(128 + self._agreed)

    def _note(self, number: int, _: object) -> None:
        if self._own == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._own = number
