"""A user's train flag is set under any known name, and rejected by name otherwise."""

import enum

import jax
import numpy as np
import pytest
from flax import linen as nn

from cnn_jax import UserError, layers
from cnn_jax.models import network, registry
from cnn_jax.models.new_head import NewHead
from cnn_jax.models.unet import UNetOn

INPUT_SHAPE = (8, 8, 1)
INPUTS = np.ones((2, *INPUT_SHAPE), np.float32)


class Mode(enum.Enum):
    TRAIN = 0
    EVAL = 1


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, is_train=False):
        return nn.Dropout(0.5, deterministic=not is_train)(x)


def define_module(is_training="train", arguments="", field=""):
    """Return a module class whose dropout is active when the expression `is_training` is true."""
    source = f"""
class Net(nn.Module):
    {field}
    @nn.compact
    def __call__(self, x, {arguments}):
        x = nn.Dropout(0.5, deterministic=not ({is_training}))(x)
        return nn.Dense(3, name="head")(layers.tap(self, "features", x))
"""
    namespace = {"nn": nn, "layers": layers, "Mode": Mode, "__name__": __name__}
    exec(source, namespace)
    return namespace["Net"]


def create_module(module):
    return registry.create({"name": "", "module": module}, INPUT_SHAPE, 3)[0]


def is_dropout_active(module, train):
    variables = network.initialize(module, INPUTS, jax.random.key(0))
    outputs = [
        network.apply(module, variables, INPUTS, train, rngs={"dropout": jax.random.key(seed)}, mutable=True)[
            0
        ]
        for seed in range(2)
    ]
    return not np.array_equal(*outputs)


@pytest.mark.parametrize(
    "definition",
    [
        ("is_train", "is_train=False"),
        ("isTraining", "*, isTraining"),
        ("train_mode", "train_mode=True"),
        ("not use_running_average", "use_running_average=True"),
        ("not inference", "inference=False"),
        ("not eval", "eval=True"),
        ("not is_test", "is_test=True"),
        ("kwargs.get('is_train', False)", "**kwargs"),
        ("not kwargs['deterministic']", "**kwargs"),
        ("self.train", "", "train: bool = False"),
        ("self.is_training", "", "is_training: bool"),
        ("not self.deterministic", "", "deterministic: bool = False"),
        ("nn.merge_param('train', self.train, train)", "train=None", "train: bool | None = None"),
        ("train", "train, mode='bilinear', return_features=False", "train_head: bool = True"),
    ],
    ids=str,
)
def test_known_flag_is_set_in_whole_and_cut_module(definition):
    module = create_module(define_module(*definition))
    for variant in (module, NewHead(module, 2)):
        assert is_dropout_active(variant, train=True)
        assert not is_dropout_active(variant, train=False)


def test_flag_field_is_set_in_segmentation_encoder():
    class Encoder(nn.Module):
        is_train: bool = False

        @nn.compact
        def __call__(self, x):
            return layers.tap(self, "stage1", nn.Dropout(0.5, deterministic=not self.is_train)(x))

    module = UNetOn(2, backbone=Encoder(), taps=("stage1",))
    assert is_dropout_active(module, train=True)
    assert not is_dropout_active(module, train=False)


def test_flag_is_forwarded_to_base_class():
    class Derived(Block):
        def __call__(self, x, **kwargs):
            return super().__call__(x, **kwargs)

    assert is_dropout_active(create_module(Derived), train=True)


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("mode", ("mode == 'train'", "mode='eval'")),
        ("mode", ("mode is Mode.TRAIN", "mode=Mode.EVAL")),
        ("phase", ("phase == 1", "phase=0")),
        ("stage", ("stage == 'fit'", "stage='test'")),
        ("mode", ("kwargs.get('mode') == 'train'", "**kwargs")),
        ("mode", ("self.mode == 'train'", "", "mode: str = 'eval'")),
        ("dropout_training", ("dropout_training", "train, dropout_training=False")),
        ("deterministic", ("not self.deterministic", "train", "deterministic: bool = True")),
        ("fitting", ("fitting", "fitting=False")),
        ("fitting", ("self.fitting", "", "use_bias: bool = True; fitting: bool = False")),
        (r"\*\*options", ("options.get('fitting', False)", "**options")),
    ],
    ids=str,
)
def test_unclear_flag_is_rejected_by_name(name, definition):
    with pytest.raises(UserError, match=f"`{name}`.*`train: bool`"):
        create_module(define_module(*definition))


def test_flag_of_submodule_is_rejected_if_nothing_sets_it():
    class Wrapper(nn.Module):
        @nn.compact
        def __call__(self, x, **kwargs):
            return Block()(x, **kwargs)

    for module in (Wrapper, nn.Sequential([nn.Dense(4), Block()])):
        with pytest.raises(UserError, match="`is_train` of Block"):
            create_module(module)


def test_layer_fixed_in_inference_mode_is_accepted():
    module = create_module(define_module("False", field="use_bias: bool = True"))
    assert not is_dropout_active(module, train=True)


def test_attention_without_dropout_needs_no_flag():
    module = create_module(nn.Sequential([nn.MultiHeadDotProductAttention(1), nn.Dense(3)]))
    assert not is_dropout_active(module, train=True)


def test_stored_module_with_unclear_flag_still_predicts():
    assert not is_dropout_active(define_module("mode == 'train'", "mode='eval'")(), train=False)


def test_module_loads_with_any_value_of_its_flag_field():
    cls = define_module("self.train", field="train: bool")
    _, architecture = registry.create({"name": "", "module": cls(train=True)}, INPUT_SHAPE, 3)
    for module in (cls, cls(train=False)):
        assert not is_dropout_active(registry.rebuild(architecture, module), train=False)
