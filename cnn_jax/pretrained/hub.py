"""The files of a model on the Hugging Face hub."""

import re
from pathlib import Path

from cnn_jax.errors import UserError

_PREFIX = r"(hf[-_]hub:|https://huggingface\.co/)?"
# Users of a mirror may set HF_HUB_ETAG_TIMEOUT to years, which overflows the HTTP client's poll interval.
_MAX_TIMEOUT_SECONDS = 86_400


def repository(name: str) -> str | None:
    """The hub's id in `name`, if it has that form."""
    found = re.fullmatch(_PREFIX + r"(\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?)", name, re.ASCII)
    return found and found[2]


def download(model: str, file: str) -> Path:
    """From the cache without a word to the network, or else into the cache. An id may end in @REVISION."""
    import huggingface_hub
    from huggingface_hub import constants, errors

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    name, _, revision = model.partition("@")
    try:
        cached = huggingface_hub.try_to_load_from_cache(name, file, revision=revision or None)
        if isinstance(cached, str):
            return Path(cached)
        # With no network this fails at once, where the download would retry for half a minute.
        huggingface_hub.get_hf_file_metadata(
            huggingface_hub.hf_hub_url(name, file, revision=revision or None),
            timeout=constants.HF_HUB_ETAG_TIMEOUT,
        )
        return Path(huggingface_hub.hf_hub_download(name, file, revision=revision or None))
    except errors.RemoteEntryNotFoundError as error:
        raise UserError(f"{model} has no {file}. Only timm models in safetensors format are read.") from error
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise UserError(
            f"{model} is neither a folder here nor a model on Hugging Face that you can read. "
            "Check the name, or set HF_TOKEN for a private model."
        ) from error
    except (errors.HTTPError, errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise UserError(
            f"{model} is not a folder here, is not cached, and could not be downloaded from Hugging Face. "
            "Check the name and the network, or copy its config.json and model.safetensors into a folder "
            "and give that."
        ) from error
