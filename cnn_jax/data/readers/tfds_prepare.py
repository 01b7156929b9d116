"""Download and prepare one TFDS set: `python tfds_prepare.py NAME DATA_DIR`.

Run as its own process, because this imports TensorFlow, which is slow to load and takes the GPU's memory.
Progress goes to stderr. Stdout holds the reason for a failure, in one line.
"""

import contextlib
import os
import sys


def main(name: str, data_dir: str) -> None:
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"}
    try:
        with contextlib.redirect_stdout(sys.stderr):
            import tensorflow_datasets as tfds

            builder = tfds.builder(name, data_dir=data_dir or None, file_format="array_record")
            # TFDS's own bucket holds TFRecord files only.
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:
        print(type(error).__name__ + ":", *str(error).split())
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
