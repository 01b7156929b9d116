"""Simulated jets, as lists of particles."""

from pathlib import Path

import numpy as np
from tqdm import trange

import cnn_jax

_MOST_PARTICLES = 150
_PROCESSES = ("HardQCD:gg2gg", "HardQCD:qq2qq")  # of gluons, labelled 0, and of quarks
_SETTINGS = """Print:quiet=on Beams:eCM=13000 PhaseSpace:pTHatMin=200 PhaseSpace:pTHatMax=220
PartonLevel:MPI=off Random:setSeed=on"""


def jets(count: int, file: Path) -> Path:
    """An .npz of so many, half of each kind, which is made if it is not there.

    They are anti-kT jets of radius 0.4 from 13 TeV proton collisions, with no underlying event or detector.
    An event gives one jet, so that none spans training and test.
    """
    if not file.exists():
        particles = np.concatenate(
            [_generated(process, count // 2, seed) for seed, process in enumerate(_PROCESSES, 1)]
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(
            draft := file.with_suffix(".draft.npz"), X=particles, y=np.repeat([0, 1], count // 2)
        )
        draft.replace(file)
    return file


def _generated(process: str, count: int, seed: int) -> np.ndarray:
    try:
        import pythia8mc
    except ImportError:
        raise cnn_jax.UserError(
            'Generating jets needs Pythia: pip install ".[jets]". Or give --data.'
        ) from None

    pythia = pythia8mc.Pythia("", False)
    for setting in (*_SETTINGS.split(), f"{process}=on", f"Random:seed={seed}"):
        pythia.readString(setting)
    pythia.init()
    finder = pythia8mc.SlowJet(-1, 0.4, 180.0, 2.5)  # anti-kT, the radius, the least pT and the largest |eta|
    found = np.zeros((count, _MOST_PARTICLES, 3), np.float32)
    for i in trange(count, desc=f"Generating {process}", unit=" jets", delay=1, mininterval=2, leave=False):
        while not (pythia.next() and finder.analyze(pythia.event) and finder.sizeJet()):
            pass
        members = [pythia.event[j] for j in finder.constituents(0)]
        rows = sorted(((one.pT(), one.y(), one.phi()) for one in members), reverse=True)[:_MOST_PARTICLES]
        found[i, : len(rows)] = rows
    return found
