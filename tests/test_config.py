import pytest

import cnn_jax
from cnn_jax import UserError
from cnn_jax.config import built_in, read_settings


@pytest.mark.parametrize("name", built_in())
@pytest.mark.thorough(every=3)
def test_every_built_in_config_builds_its_model(name):
    assert built_in()[name]
    assert cnn_jax.summary(name).parameters > 0


def test_a_config_is_a_copy():
    original = cnn_jax.get_config("scratch")
    cnn_jax.get_config(original).train.epochs += 1
    assert original.to_dict() == cnn_jax.get_config("scratch").to_dict()


def test_left_out_keys_get_defaults():
    settings = read_settings({"train": {"learning_rate": 1}})
    assert (settings.train.learning_rate, settings.train.batch_size, settings.model) == (
        1.0,
        64,
        {"name": "vgg"},
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.epoch", 3, "Did you mean 'train.epochs'"),
        ("trian.epochs", 3, "Did you mean 'train.epochs'"),
        ("epochs", 3, "Did you mean 'train.epochs'"),
        ("train.lr", 0.1, "Did you mean 'train.learning_rate'"),
        ("data.batch_size", 3, "Did you mean 'train.batch_size'"),
        ("train.optimizer", "adam", "Did you mean 'adamw'"),
        ("train.batch_size", 0, "at least 1"),
        ("train.epochs", 1.5, "a whole number"),
        ("train.epochs", True, "a whole number"),
        ("train.learning_rate", float("nan"), "at least 1e-12"),
        ("augment.hue", 0.7, "from 0 to 0.5"),
    ],
)
def test_a_bad_key_or_value_is_explained(key, value, message):
    with pytest.raises(UserError, match=message):
        cnn_jax.get_config(None, {key: value})


def test_a_mistyped_attribute_fails_at_once():
    with pytest.raises(AttributeError, match="epochs"):
        cnn_jax.get_config().train.epoch = 3


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x = 1", "must define get_config"),
        ("def get_config():\n    return 1 / 0", "line 2: ZeroDivisionError"),
        ("def get_config(:", "SyntaxError"),
        ("def get_config():\n    return {'train': {'epocs': 2}}", "Did you mean 'train.epochs'"),
    ],
)
def test_a_broken_config_file_is_explained(tmp_path, code, message):
    (tmp_path / "mine.py").write_text(code)
    with pytest.raises(UserError, match=message):
        cnn_jax.get_config(tmp_path / "mine.py")


def test_dotted_keys_count_in_a_plain_dictionary():
    config = cnn_jax.get_config({"train.epochs": 1, "model.width": 8, "train": {"batch_size": 2}})
    assert (config.train.epochs, config.train.batch_size, config.model.width) == (1, 2, 8)
