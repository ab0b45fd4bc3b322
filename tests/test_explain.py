import cv2
import numpy as np
import pytest
import torch

from edgedet import zoo
from edgedet.data.formats import read_dataset
from edgedet.explain.heat import explain
from edgedet.locate import locate
from edgedet.models.layers.deform import DeformConvNorm
from edgedet.models.weights import load_weights
from edgedet.sources.images import read_image


def load(name):
    return load_weights(locate(name, trainable=True))


def contrast(heat, xyxy, width):
    """The mean heat on the objects, over that elsewhere."""
    on = np.zeros(heat.shape, bool)
    for left, top, right, bottom in (xyxy * heat.shape[1] / width).round().astype(int):
        on[top:bottom, left:right] = True
    return heat[on].mean() / heat[~on].mean()


@pytest.mark.parametrize("name", zoo.shipped_weights())
def test_the_heat_lies_on_the_objects_until_the_weights_are_randomised(name, field):
    model, (image, xyxy) = load(name), field
    heat = explain(model, image).heat
    assert contrast(heat, xyxy, 1024) > 5
    torch.manual_seed(0)
    for layer in model.network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()
    scrambled = explain(model, image).heat
    assert scrambled.any()
    assert contrast(scrambled, xyxy, 1024) < 2
    assert np.corrcoef(heat.ravel(), scrambled.ravel())[0, 1] < 0.3


def test_the_heat_lies_on_real_wheat(shared):
    model, photos = load("lsm-yolo.wheat"), read_dataset(shared / "data/wheat/val.csv").scored[:6]
    contrasts = [
        contrast(explain(model, read_image(photo.path)).heat, photo.xyxy, 1024)
        for photo in photos
        if len(photo.xyxy)
    ]
    assert np.mean(contrasts) > 3
    assert min(contrasts) > 2, "random weights stay under 2"


def test_a_large_photo_is_explained_at_the_trained_scale(field):
    image = cv2.copyMakeBorder(field[0], 700, 0, 1500, 0, cv2.BORDER_CONSTANT)
    heat = explain(load("edgedet-n.wheat"), image).heat
    assert heat.shape == (862, 1262)
    assert contrast(heat, field[1] + [1500, 700] * 2, 2524) > 5


def test_sampling_points_are_where_the_offsets_put_them(field):
    model = load("lsm-yolo.wheat")
    for layer in model.network.modules():
        if isinstance(layer, DeformConvNorm):
            torch.nn.init.zeros_(layer.offsets_and_mask.weight)
            layer.offsets_and_mask.bias.data[:18] = torch.tensor([0.25, -0.5] * 9)  # down, left
    found = explain(model, field[0])
    assert len(found.points) > 10
    offsets = found.points[..., :2] - found.centres[:, None]
    strides = offsets[:, 1, 0] - offsets[:, 0, 0]
    assert set(strides) <= {8, 16, 32, 64}
    np.testing.assert_allclose(offsets[:, 4], strides[:, None] * [-0.5, 0.25])
    inside = (found.centres[:, None] > field[1][:, :2]) & (found.centres[:, None] < field[1][:, 2:])
    assert inside.all(2).any(1).mean() > 0.9


def test_the_command_draws_a_panel_for_each_model_and_for_sampling_points(
    cli, tmp_path, own_fields
):
    photo = own_fields / "images/rendered_0001.jpg"
    assert cli("explain", "edgedet-n.wheat", photo).code == 0
    assert (
        cli("explain", "edgedet-n.wheat", photo, "--versus", "lsm-yolo.wheat", "-o", "two.png").code
        == 0
    )
    one, two = (read_image(tmp_path / name) for name in ("rendered_0001-explained.jpg", "two.png"))
    assert two.shape[1] == 3 * one.shape[1]
    assert cli("explain", "edgedet-n.wheat", photo, "-o", photo).failed_with("the photo itself")
    assert cli("explain", locate("edgedet-n.wheat"), photo).failed_with("needs PyTorch weights")
