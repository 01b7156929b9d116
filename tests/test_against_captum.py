"""The five attributions on timm's ResNet-18, against Captum's."""

import jax
import numpy as np
import pytest

import cnn_jax
from cnn_jax import interpret

torch = pytest.importorskip("torch")
attr = pytest.importorskip("captum.attr")
timm_side = pytest.importorskip("benchmarks.timm_side")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:captum")


def captums(peer, x, target, window, strides, steps):
    cam = attr.LayerGradCam(peer, peer.layer4).attribute(x, target, relu_attributions=True)
    maps = {
        "saliency": attr.Saliency(peer).attribute(x, target),
        "guided_backprop": attr.GuidedBackprop(peer).attribute(x, target),
        "integrated_gradients": attr.IntegratedGradients(peer).attribute(x, target=target, n_steps=steps),
        "occlusion": attr.Occlusion(peer).attribute(x, (3, *window), (3, *strides), target=target)[:, :1],
        "grad_cam": attr.LayerAttribution.interpolate(cam, x.shape[2:], "bilinear"),
    }
    return {name: found.detach().movedim(1, -1).squeeze(-1).numpy() for name, found in maps.items()}


@pytest.mark.parametrize(("wide", "side", "tolerance"), [(False, 224, 1e-2), (True, 129, 1e-6)])
@pytest.mark.thorough(every=2)
def test_resnet18(photos, wide, side, tolerance):
    model, files = cnn_jax.load("timm/resnet18.a1_in1k", image_size=side), photos[0][5:7]
    window, strides, steps = (side // 4, side // 3), (side // 5, side // 3 - 2), 6 if wide else 12
    with jax.enable_x64(wide):
        ours = interpret.attribute(model, files, patch=window, stride=strides, steps=steps)
    assert ours.inputs.dtype == (np.float64 if wide else np.float32)
    assert ours.targets == model.predict(files).labels

    x = torch.from_numpy(ours.inputs).permute(0, 3, 1, 2)
    peer = timm_side.create("resnet18.a1_in1k").eval().to(x.dtype)
    theirs = captums(peer, x, [model.classes.index(name) for name in ours.targets], window, strides, steps)
    for method, expected in theirs.items():
        for found, wanted in zip(ours.maps[method], expected, strict=True):
            assert np.linalg.norm(found - wanted) <= tolerance * np.linalg.norm(wanted), method
