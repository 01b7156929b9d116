import numpy as np
from helpers import create_scenes, tiny_config

import cnn_jax
from cnn_jax.data import images
from cnn_jax.data.decoded_cache import DecodedImageCache


def test_the_cache_holds_unambiguous_images_up_to_its_capacity(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(4)]
    for path, scene, mode in zip(
        paths, create_scenes(4, size=10), ("RGBA", "RGB", "RGB", "RGB"), strict=True
    ):
        scene.convert(mode).save(path)
    cache = DecodedImageCache(capacity=600)
    decoded = [cache.decode(path) for path in paths]
    taken = cache.take(paths)
    assert (taken[0], taken[3]) == (paths[0], paths[3])
    np.testing.assert_array_equal(taken[1:3], decoded[1:3])
    assert cache.take(paths) == paths


def test_the_loader_does_not_decode_the_test_split_again(digit_folders, tmp_path, monkeypatch):
    decoded_paths = []
    decode = images.decode_with_metadata
    monkeypatch.setattr(
        images, "decode_with_metadata", lambda *args: decoded_paths.append(args[0]) or decode(*args)
    )
    cnn_jax.train(tiny_config({"train.epochs": 1}), tmp_path, data=digit_folders)
    test_paths = [path for path in decoded_paths if path.is_relative_to(digit_folders / "test")]
    assert len(set(test_paths)) == 103
    assert len(test_paths) < 2 * 103
