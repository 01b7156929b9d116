"""Size limits, which are checked from a file's header so that one image never needs 3 GB of memory."""

from cnn_jax.errors import UserError

MAX_PIXELS = 178_956_970  # Pillow's limit
MAX_CHANNELS = 512
MAX_BYTES = 1_100_000_000  # of one array: 16-bit RGB at MAX_PIXELS. Preprocessing needs two at a time


def create_pixel_limit_error() -> UserError:
    return UserError(f"it exceeds the limit of {MAX_PIXELS:,} pixels: split it into tiles")


def check_size(pixel_count: int, channel_count: int, bytes_per_value: float) -> None:
    if pixel_count > MAX_PIXELS:
        raise create_pixel_limit_error()
    if channel_count > MAX_CHANNELS:
        raise UserError(f"its {channel_count:,} channels, pages or frames exceed the limit of {MAX_CHANNELS}")
    max_pixels = int(MAX_BYTES / (channel_count * bytes_per_value))
    if pixel_count > max_pixels:
        raise UserError(
            f"it exceeds the limit of {max_pixels:,} pixels for its format, channels and bit depth: "
            "split it into tiles"
        )
