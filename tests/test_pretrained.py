"""Published weights, against timm and torchvision themselves."""

import json
import shutil

import jax
import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import cnn_jax
from cnn_jax import UserError
from cnn_jax.data import preprocess
from cnn_jax.models import network, registry
from cnn_jax.pretrained import imagenet, timm_config, torch_weights

torch = pytest.importorskip("torch")
pytest.importorskip("benchmarks.any_torchvision")
timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")


def shaken(model):
    """With no norm left at its start, where a zero scale would hide a whole branch."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1) if name.endswith(("weight", "var", "gamma")) else tensor.normal_(0, 0.1)
    return model.eval()


def saved(folder, name, **options):
    """timm's own files for a model with random weights."""
    model = shaken(timm.create_model(name, **options))
    timm.models._hub.save_for_hf(model, folder, safe_serialization=True)
    return model


def edit(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def assert_same_logits(ours, theirs, *sides, channels=3):
    x = np.random.default_rng(0).standard_normal((2, *sides, channels), np.float32)
    with torch.no_grad():
        expected = theirs(torch.from_numpy(x).permute(0, 3, 1, 2)).numpy()
    found = jax.jit(ours.module.apply)(ours.variables, x)
    assert np.abs(found - expected).max() <= 1e-4 * np.abs(expected).max()
    assert np.abs(expected[0] - expected[1]).max() > 3e-4 * np.abs(expected).max()  # the input matters


@pytest.fixture(scope="module")
def small_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("timm")
    return folder, saved(folder, "convnext_atto", num_classes=5)


@pytest.fixture
def folder(small_files, tmp_path):
    return shutil.copytree(small_files[0], tmp_path / "model")


@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "resnet50.a1_in1k", "convnext_atto.d2_in1k", "vgg16.tv_in1k"]
)
@pytest.mark.thorough(every=4)
def test_real_weights_give_timms_logits_from_the_files(photos, name):
    files, truth = photos
    model = cnn_jax.load(f"timm/{name}")
    np.testing.assert_allclose(model.logits(files), truth[name], rtol=0, atol=1e-3)
    assert model.classes[truth[name][0].argmax()] == "goldfish"


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("resnet18", [(224, 224), (225, 225)]),
        ("resnet14t", [(65, 90)]),
        ("resnext50_32x4d", [(64, 64)]),
        ("convnext_atto", [(224, 224), (225, 225)]),
        ("convnext_tiny", [(40, 70)]),
        ("convnextv2_atto", [(64, 64)]),
        ("vgg11_bn", [(225, 260), (96, 64)]),
    ],
)
@pytest.mark.thorough(every=5)
def test_logits_match_timm(tmp_path, name, sizes):
    theirs = saved(tmp_path, name, num_classes=7)
    ours = cnn_jax.load(tmp_path)
    for size in sizes:
        assert_same_logits(ours, theirs, *size)


@pytest.mark.parametrize("name", timm_config.ARCHITECTURES)
@pytest.mark.thorough(every=5)
def test_every_architecture_has_exactly_timms_tensors(tmp_path, name, monkeypatch):
    with torch.device("meta"):
        theirs = timm.create_model(name)
    timm.models._hub.save_config_for_hf(theirs, tmp_path / "config.json")
    tensors = {key: np.broadcast_to(np.float32(0), value.shape) for key, value in theirs.state_dict().items()}
    monkeypatch.setattr(torch_weights, "_arrange", lambda key, tensor, wanted: wanted)  # spares the memory
    variables = torch_weights.convert(tensors, *timm_config.read(tmp_path / "config.json", name), name)
    assert network.count(variables["params"]) == sum(p.numel() for p in theirs.parameters())


@pytest.mark.thorough
def test_alexnet_matches_torchvision(tmp_path):
    import safetensors.torch

    theirs = shaken(torchvision.models.alexnet())
    for name, tensor in theirs.state_dict().items():
        if name.endswith("weight"):
            torch.nn.init.kaiming_normal_(tensor)
    safetensors.torch.save_file(theirs.state_dict(), tmp_path / "alexnet.safetensors")
    ours = cnn_jax.load(tmp_path / "alexnet.safetensors")
    assert_same_logits(ours, theirs, 224, 224)

    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 413, 3), np.uint8))
    weights = torchvision.models.AlexNet_Weights.DEFAULT
    expected = theirs(weights.transforms()(image)[None]).detach().numpy()
    np.testing.assert_allclose(ours.logits(image), expected, atol=1e-3)
    assert ours.classes[:10] == tuple(weights.meta["categories"][:10])


@pytest.mark.parametrize("channels", [1, 2, 7])
@pytest.mark.thorough(every=3)
def test_other_channel_counts_match_timm(small_files, channels):
    folder, rgb = small_files
    theirs, state = timm.create_model("convnext_atto", num_classes=5, in_chans=channels), rgb.state_dict()
    theirs.load_state_dict(
        state | {"stem.0.weight": timm.models.adapt_input_conv(channels, state["stem.0.weight"])}
    )
    ours = cnn_jax.load(folder, channels=channels, image_size=(40, 56))
    assert_same_logits(ours, theirs.eval(), 40, 56, channels=channels)
    assert ours.embed(np.zeros((2, 50, 50, channels), np.uint8)).features.shape == (2, 320)


@pytest.mark.parametrize("seed", range(12))
def test_preprocessing_matches_timm(folder, seed):
    rng = np.random.default_rng(seed)
    preparation = {
        "input_size": [3, *[int(rng.integers(32, 130))] * 2],
        "interpolation": ("bicubic", "bilinear", "lanczos")[seed % 3],
        "crop_pct": (0.875, 0.95, 1.0, 0.9)[seed // 3],
        "crop_mode": ("center", "squash")[seed % 4 == 3],
        "mean": rng.random(3).tolist(),
        "std": [0.5, 0.2, 0.3],
    }
    edit(folder, pretrained_cfg=preparation)
    spec = timm_config.read(folder / "config.json", "")[1].input
    pixels = rng.integers(0, 256, (*rng.integers(60, 300, 2), 3), np.uint8)
    expected = timm.data.create_transform(**preparation)(Image.fromarray(pixels)).permute(1, 2, 0)
    np.testing.assert_allclose(
        preprocess.normalize(preprocess.prepare(pixels, spec), spec), expected, atol=1e-5
    )


def test_a_long_strip_is_cropped_without_scaling_all_of_it(folder):
    spec = timm_config.read(folder / "config.json", "")[1].input
    strip = np.zeros((3, 2_000_000, 3), np.uint8)
    strip[:, 999_990:1_000_010] = 200
    assert (preprocess.prepare(strip, spec) == 200).all()


def test_every_faulty_tensor_is_named(folder):
    tensors = load_file(folder / "model.safetensors")
    del tensors["stages.1.blocks.0.gamma"]
    tensors |= {"extra.weight": np.ones(3, np.float32), "stem.0.weight": np.ones((3, 40, 4, 4), np.float32)}
    save_file(tensors, folder / "model.safetensors")
    with pytest.raises(UserError) as error:
        cnn_jax.load(folder)
    for told in (
        "lacks stages.1.blocks.0.gamma",
        "no use for extra.weight",
        "stem.0.weight (3x40x4x4, not 40x3x4x4)",
    ):
        assert told in str(error.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"architecture": "efficientnet_b0"},
            "efficientnet_b0, which is not supported.*resnet18.*vgg16.*convnext_tiny",
        ),
        ({"architecture": None}, "is not a timm model"),
        ({"model_args": {"act_layer": "silu"}}, "act_layer=silu"),
        ({"global_pool": "max"}, "global_pool=max"),
        ({"label_names": ["a"]}, "5 classes, but 1 label_names"),
        ({"pretrained_cfg": {}}, "is not timm's.*input_size"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(folder, changes, message):
    edit(folder, **changes)
    with pytest.raises(UserError, match=message):
        cnn_jax.load(folder)


def test_damaged_files_and_pickles_are_refused(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:100_000])
    with pytest.raises(UserError, match="damaged"):
        cnn_jax.load(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="pickle"):
        cnn_jax.load(folder)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_weights_load(small_files, folder, dtype):
    import safetensors.torch

    state = {key: value.to(getattr(torch, dtype)) for key, value in small_files[1].state_dict().items()}
    safetensors.torch.save_file(state, folder / "model.safetensors")
    kernel = cnn_jax.load(folder).variables["params"]["head"]["kernel"]
    np.testing.assert_array_equal(kernel, state["head.fc.weight"].float().T)


def test_class_names_come_from_the_config_or_from_imagenet(folder):
    edit(folder, label_names=["n01440764", "b", "c", "d", "e"])
    assert cnn_jax.load(folder).classes[1:] == ("b", "c", "d", "e")
    for count in (1000, 11821, 21841):
        truth = timm.data.ImageNetInfo(timm.data.infer_imagenet_subset({"num_classes": count}))
        names = imagenet.classes(count)
        assert list(names) == truth.label_names()
        assert len({name.casefold() for name in names.values()}) == count
    assert imagenet.classes(1000)["n02012849"] == "crane (n02012849)"


@pytest.mark.thorough
def test_weights_without_classes_embed_and_transfer(tmp_path, digit_folders):
    theirs = saved(tmp_path, "convnext_atto", num_classes=0)
    ours = cnn_jax.load(tmp_path)
    assert_same_logits(ours, theirs, 32, 32)
    with pytest.raises(UserError, match="no classes"):
        ours.predict(digit_folders)
    config = cnn_jax.get_config("probe", {"transfer.source": tmp_path, "data.image_size": 32})
    run = cnn_jax.train(config, tmp_path / "run", data=digit_folders)
    assert run.results["test"]["accuracy"] > 0.8
    assert run.model.spec.input.mean == ours.spec.input.mean
    assert registry.rebuild(run.model.architecture).backbone.patch == 4


def test_eval_matches_folders_by_wordnet_id_or_by_name(photos, tmp_path):
    (files, truth), names = photos, list(imagenet.classes(1000).items())
    labels = [int(file.name[:3]) for file in files]
    model = cnn_jax.load("timm/resnet18.a1_in1k")
    for kind in (0, 1):
        for file, label in zip(files, labels, strict=True):
            (place := tmp_path / str(kind) / names[label][kind]).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, place)
        expected = np.mean(truth["resnet18.a1_in1k"].argmax(1) == labels)
        assert model.evaluate(tmp_path / str(kind))["accuracy"] == expected
