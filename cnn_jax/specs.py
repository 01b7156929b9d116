"""Plain descriptions of data and networks. Checkpoints store them as JSON."""

from dataclasses import dataclass, field
from typing import Any

# A model file's MODELS: each name, with its Linen class and the options that the name stands for.
Presets = dict[str, tuple[type, dict[str, Any]]]


@dataclass(frozen=True)
class IntensityProfile:
    """Statistics of the training images' values, against which the unit of later inputs is checked."""

    # Quantiles 0, 0.02, 0.98 and 1 of the images' peaks (robust maximum magnitudes), in the spec's unit.
    peaks: tuple[float, ...]
    floors: tuple[float, ...]  # the same quantiles of each image's robust minimum divided by its peak
    white_is_certain: bool  # False if the images may be dim ones of a greater bit depth, or measurements


@dataclass(frozen=True)
class InputSpec:
    """The input of a network, and the preprocessing that produces it from an image."""

    # (height, width, channels), or (length, channels) for a signal. In segmentation, that of a tile.
    shape: tuple[int, ...]
    dtype: str  # of preprocessed examples: uint8, uint16 or float32
    white: float | None  # divides preprocessed values; None for measurements, which have no full brightness
    mean: tuple[float, ...] = (0.0,)  # by channel, after division by `white`
    std: tuple[float, ...] = (1.0,)
    test_flip: bool = False  # outside training, outputs are averaged with those of the mirror image
    test_shift: int = 0  # and with those of two diagonal shifts by this many pixels

    interpolation: str = "bilinear"  # the name of a Pillow resampling filter
    keep_aspect: bool = False  # scale the image to cover `shape` and crop the center, instead of stretching
    crop_fraction: float = 1.0  # the fraction of the height and width that is kept after scaling
    pad: bool = False  # scale the image to fit inside `shape`, center it and pad it with `mean`

    full_scale: float = 0.0  # the white level of uint16 data of fewer bits, such as 4095; 0 for `white`
    # Pairs of an input dtype and its value that maps to the model's white level. Empty for the defaults.
    white_levels: tuple[tuple[str, float], ...] = ()
    input_white_level: float = 0.0  # the user's `white_level`, which overrides `white_levels`; 0 is automatic
    intensity_profile: IntensityProfile | None = None
    percentiles: tuple[float, ...] = ()  # of each image, mapped to 0 and 1. Empty for one scale for all
    percentiles_per_channel: bool = False

    alpha_as_channel: bool = False  # an alpha channel is data, not transparency
    frames_as_channels: bool = False  # the frames of a GIF, PNG, WebP or AVIF file are channels
    legacy_decoding: bool = False  # decode files as for checkpoint formats 1 to 4

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "InputSpec":
        fields = {"legacy_decoding": True} | frozen(stored)  # formats 1 to 4 lack this field
        if fields.get("intensity_profile"):
            fields["intensity_profile"] = IntensityProfile(**fields["intensity_profile"])
        return cls(**fields)


@dataclass(frozen=True)
class Calibration:
    """The affine map from a network's logits to calibrated logits, and the decision rule applied to them."""

    temperature: float = 1.0
    bias: tuple[float, ...] = ()  # by class, added after the division by `temperature`. Empty for zeros
    # The predicted class maximises probability * decision weight. Empty for the most probable class.
    decision_weights: tuple[float, ...] = ()

    def apply(self, logits: Any) -> Any:
        """Return the calibrated form of a NumPy or JAX array of logits, whose last axis is the classes."""
        import numpy as np  # imported lazily, so that `cnn-jax --help` does not load it

        scaled = logits if self.temperature == 1 else logits / self.temperature
        return scaled + np.array(self.bias, np.float32) if self.bias else scaled

    def select_classes(self, probabilities: Any) -> Any:
        """Return the predicted class index for each row of calibrated `probabilities`."""
        return (probabilities * (self.decision_weights or 1)).argmax(-1)


@dataclass(frozen=True)
class DataSpec:
    """What a network takes and what it predicts."""

    input: InputSpec
    classes: tuple[str, ...]  # in regression the numbers' names, and in segmentation the masks' values
    task: str = "classification"
    # In regression, the network gives each number less its mean, in units of its deviation.
    target_mean: tuple[float, ...] = ()
    target_std: tuple[float, ...] = ()
    calibration: Calibration = Calibration()
    background_class: str = ""  # in segmentation, the class that the mean Dice excludes
    class_colors: tuple[str, ...] = ()  # in segmentation, each class's color in the training masks, if any

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "DataSpec":
        stored = frozen(stored)
        calibration = Calibration(**stored.get("calibration", {}))
        return cls(**stored | {"input": InputSpec.from_json(stored["input"]), "calibration": calibration})


@dataclass(frozen=True)
class Architecture:
    """All that it takes to build a network again."""

    name: str
    options: dict[str, Any]
    custom: bool = False  # a user's own module, whose code no checkpoint holds
    head: dict[str, Any] = field(default_factory=dict)  # if it is cut, the options of what follows the cut


def frozen(value: Any) -> Any:
    """`value` with every list, as JSON returns them, made a tuple."""
    if isinstance(value, dict):
        return {key: frozen(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(frozen(item) for item in value)
    return value


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
