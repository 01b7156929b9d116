"""The experiments' data sets, and where they come from."""

from typing import NamedTuple


class DataSet(NamedTuple):
    credit: str
    default: str = ""  # a source that needs nothing from the user
    how: str = ""  # to get it, if there is none
    classes: int = 0  # if the experiments rely on their number


DATA_SETS = {
    "mnist": DataSet("MNIST, by LeCun, Cortes and Burges", "tfds:mnist", classes=10),
    "mnist1d": DataSet("MNIST-1D, by Greydanus and Kobak", "mnist1d"),
    "cifar10": DataSet("CIFAR-10, by Krizhevsky", "tfds:cifar10"),
    "cats_vs_dogs": DataSet("Asirra, by Microsoft and Petfinder", "tfds:cats_vs_dogs"),
    "photos": DataSet("ImageNet's photographs, or any others", "tfds:imagenette"),
    "fer2013": DataSet(
        "FER2013, by Carrier, Courville, Goodfellow et al.",
        how="Take fer2013.csv from Kaggle's Facial Expression Recognition Challenge, or the same as folders",
    ),
    "galaxies": DataSet(
        "Galaxy Zoo, by its volunteers",
        how="Take a folder with GalaxyMNIST's two HDF5 files, unzipped (github.com/mwalmsley/galaxy_mnist), "
        "or a folder of images for each shape. The results here are from 2,000 Galaxy Zoo 2 images "
        "(data/galaxies in github.com/isi-mube/Cosmic-Compendium), as centre crops of 96 pixels",
    ),
    "membranes": DataSet(
        "the ISBI 2012 challenge, by Cardona et al.",
        how="Save the challenge's 30 labelled slices as files in images/ and masks/, with 0 for a membrane",
    ),
    "jets": DataSet(
        "events from Pythia 8",
        how='They are generated, after pip install ".[jets]". Or give an .npz whose X has each particle\'s '
        "pT, rapidity and azimuth as (jets, particles, 3 or more), and whose y is 1 for a quark",
    ),
}
