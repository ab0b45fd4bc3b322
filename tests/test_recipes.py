"""The papers' losses, augmentations and schedules, distillation, and several processes."""

import csv
import math
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import timm
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from support import painted, random_boxes, training

from edgedet import Detector
from edgedet.boxes import areas
from edgedet.data.formats import read_dataset
from edgedet.metrics.matching import match
from edgedet.metrics.scores import score
from edgedet.models.weights import load_tensors, load_weights
from edgedet.runtime.letterbox import FILL
from edgedet.train import augment
from edgedet.train.batches import Batch, CropBatches
from edgedet.train.iou_losses import IOU_LOSSES
from edgedet.train.loss import focal_loss
from edgedet.train.optimizer import learning_rate
from edgedet.train.recipe import Recipe, load_recipe
from edgedet.train.request import Request
from edgedet.train.scale import Geometry
from edgedet.train.start import prepare
from edgedet.train.teacher import Teacher

BOX = (40, 30, 110, 70)
WHOLE = augment.Sample(painted((150, 100), [BOX]), np.array([BOX]), np.zeros(1, int), np.ones(1))
PAIRS = torch.from_numpy(random_boxes(np.random.default_rng(0), 200, 99)).double().chunk(2)


def setting(**changes):
    return [part for name, value in changes.items() for part in ("--set", f"{name}={value}")]


def value_and_gradient(loss):
    predicted = PAIRS[0].clone().requires_grad_()
    value = loss(predicted, PAIRS[1])
    return value.detach(), torch.autograd.grad(value.sum(), predicted)[0]


@pytest.mark.parametrize(("name", "theirs"), [("giou", "generalized"), ("ciou", "complete")])
def test_iou_losses_equal_torchvision(name, theirs):
    expected = value_and_gradient(getattr(torchvision.ops, f"{theirs}_box_iou_loss"))
    torch.testing.assert_close(value_and_gradient(IOU_LOSSES[name]()), expected, atol=1e-6, rtol=0)


def test_wise_iou_follows_equations_11_to_15():
    def literal(predicted, truth):
        misses, losses = 1 - torchvision.ops.box_iou(predicted, truth).diag(), []
        mean = 0.99 + 0.01 * misses.mean().item()
        for box, true, miss in zip(predicted, truth, misses):
            width, height = (
                torch.maximum(box[2:], true[2:]) - torch.minimum(box[:2], true[:2])
            ).tolist()
            dx, dy = (box[:2] + box[2:]) / 2 - (true[:2] + true[2:]) / 2
            beta = miss.item() / mean
            focus = beta / (3 * 1.9 ** (beta - 3))
            losses.append(focus * torch.exp((dx**2 + dy**2) / (width**2 + height**2)) * miss)
        return torch.stack(losses)

    actual = value_and_gradient(IOU_LOSSES["wise"]().double())
    torch.testing.assert_close(actual, value_and_gradient(literal), atol=1e-6, rtol=0)


def test_focal_loss_equals_torchvision():
    logits, wanted = 4 * torch.randn(99), torch.rand(99).round()
    torch.testing.assert_close(
        focal_loss(logits, wanted), torchvision.ops.sigmoid_focal_loss(logits, wanted)
    )


def test_the_wheat_papers_schedule_equals_pytorchs_after_warming_up():
    recipe = load_recipe("lsm-yolo-paper", {})
    optimizer = torch.optim.SGD([torch.zeros(1)], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 50, eta_min=1e-4)
    for epochs in (20, 49.9, 50, 131.5):
        schedule.step(epochs)
        assert learning_rate(recipe, 54 * epochs, epochs, 0) == pytest.approx(
            *schedule.get_last_lr()
        )
    assert learning_rate(recipe, 499, 1, 0) == pytest.approx(0.01)


@given(st.lists(st.floats(0.2, 4), min_size=2, max_size=2).map(sorted), st.integers(0, 2999))
def test_easing_widens_the_zoom_within_its_limits_and_then_ends(limits, step):
    recipe = Recipe(smallest_zoom=limits[0], largest_zoom=limits[1])
    early, later = recipe.eased(step, 0), recipe.eased(step + 500, 0)
    nested = [each.smallest_zoom for each in (recipe, later, early)]
    nested += [each.largest_zoom for each in (early, later, recipe)]
    assert np.diff(nested).min() > -1e-9
    assert early.stretch < later.stretch
    assert recipe.eased(3000, 0) == recipe.eased(step, recipe.easing_epochs) == recipe


def test_first_crops_show_objects_near_their_own_size(squares, tmp_path):
    photo = replace(read_dataset(squares).train[0], xyxy=np.array([[43, 43, 53, 53]]))
    photos = [replace(photo, class_id=photo.class_id[:1])]
    batches = CropBatches(photos, Geometry((96, 96), None, 96), Recipe(), tmp_path, 0)
    first, later = (np.ptp(areas(batches[step][0].xyxy.numpy())) for step in (0, 3000))
    assert 0 < 3 * first < later


@pytest.mark.parametrize(
    ("model", "recipe", "eased"),
    [
        ("edgedet-n", "default", True),
        ("edgedet-n.wheat", "default", False),
        ("lsm-yolo", "lsm-yolo-paper", False),
        ("lcw-yolo-n", "lcw-yolo-paper", False),
    ],
)
def test_fine_tuning_and_the_papers_recipes_start_at_full_strength(squares, model, recipe, eased):
    start = prepare(Request(model, recipe=recipe), read_dataset(squares))
    assert (start.recipe.maturity(0, 0) < 1) == eased


def seen_box(pixels):
    rows, columns = np.nonzero(pixels[..., 0] > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


@given(
    st.integers(0, 2**32 - 1), st.floats(0.5, 1.6), st.sampled_from(["default", "lsm-yolo-paper"])
)
def test_boxes_follow_the_pixels_through_a_crop(seed, zoom, recipe):
    random = np.random.default_rng(seed)
    crop = augment.random_crop(WHOLE, (288, 320), zoom, load_recipe(recipe, {}), random)
    assert crop.pixels.shape == (320, 288, 3)
    assert crop.xyxy[0] == pytest.approx(
        seen_box(crop.pixels), abs=0.6 if recipe == "default" else 1.5
    )


def test_mirroring_alone_never_turns_a_photo_upside_down():
    recipe, random = Recipe(flips="mirror", stretch=0), np.random.default_rng(0)
    whole = WHOLE._replace(xyxy=np.array([[10, 5, 30, 15]]))
    crops = [augment.random_crop(whole, (150, 100), 1, recipe, random) for _ in range(20)]
    assert {tuple(crop.xyxy[0].round()) for crop in crops} == {(10, 5, 30, 15), (120, 5, 140, 15)}


@given(st.integers(0, 999))
def test_a_mosaic_keeps_four_photos_boxes_on_their_pixels(seed):
    random = np.random.default_rng(seed)
    sample = augment.mosaic(
        lambda size: augment.random_crop(WHOLE, size, 0.4, Recipe(), random), 320, random
    )
    _, _, blobs, _ = cv2.connectedComponentsWithStats(
        (sample.pixels[..., 0] > 127).astype(np.uint8)
    )
    seen = np.hstack([blobs[1:, :2], blobs[1:, :2] + blobs[1:, 2:4]])
    assert len(seen) == len(sample.xyxy) == 4
    assert np.abs(seen[:, None] - sample.xyxy).max(2).min(1).max() < 1


def test_a_blend_teaches_faint_objects_faintly():
    black = WHOLE._replace(pixels=np.zeros_like(WHOLE.pixels))
    blend = augment.mix_up(WHOLE, black, 0.2)
    assert (blend.pixels.max(), blend.certainty.tolist()) == (51, [0.4, 1])
    assert len(augment.mix_up(WHOLE, black, 0.01).xyxy) == 1


def test_ignored_regions_are_painted_out_but_their_labelled_objects_stay(squares, tmp_path):
    photo = replace(read_dataset(squares).train[0], ignored=np.array([[0, 0, 96, 96]]))
    CropBatches([photo], Geometry((96, 96), None, 96), Recipe(), tmp_path, 0)
    shown = (np.fromfile(tmp_path / "pixels", np.uint8).reshape(96, 96, 3) != FILL).any(2)
    assert shown.sum() == pytest.approx(photo.area.sum(), abs=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "recipe", "changes"),
    [
        ("lsm-yolo", "lsm-yolo-paper", {"restart_epochs": 0, "patience": 0}),
        ("lcw-yolo-n", "lcw-yolo-paper", {"learning_rate": 2e-3, "validate_every": 20}),
    ],
)
def test_each_papers_recipe_learns(cli, tmp_path, squares, model, recipe, changes):
    """With the schedule shortened to suit a few hundred steps."""
    options = ("--recipe", recipe, "--epochs", 80, *setting(batch_size=8, **changes))
    assert "on whole photos" in cli(*training(squares, *options, model=model)).err
    assert cli("eval", "run", "--data", squares, "--json").json["map50"] > 0.8
    assert load_weights(tmp_path / "run/weights.safetensors").settings.scale is None


def test_a_recipe_gives_the_size_and_stops_when_scores_stall(cli, tmp_path, squares, monkeypatch):
    changes = setting(
        size=64, batch_size=2, learning_rate=0, validate_every=1, patience=2, epochs=9
    )
    arguments = ("--data", squares, "-o", "run", "--recipe", "lsm-yolo-paper", *changes)
    scores = iter([0.1, 0.5, 0.3, 0.4, 0.9])
    monkeypatch.setattr(
        "edgedet.train.loop.score", lambda *given: replace(score(*given), map50=next(scores))
    )
    run = cli("train", "edgedet-n", *arguments)
    assert all(words in run.err for words in ("at 64x64", "11 training", "Stopped early"))
    assert "AP50 0.500" in run.out
    assert len(list(csv.DictReader((tmp_path / "run/history.csv").open()))) == 4


def test_a_models_own_loss_outranks_the_recipes_and_set_outranks_both():
    def loss(model, **options):
        return Request(model, recipe="lcw-yolo-paper", **options).resolve(model, {})[1].iou_loss

    assert (loss("yolo12m"), loss("lcw-yolo"), loss("lcw-yolo", variant="caim")) == (
        "ciou",
        "wise",
        "ciou",
    )
    assert loss("lcw-yolo", changes=["iou_loss=giou"]) == "giou"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (setting(batchsize=4), "Did you mean 'batch_size'"),
        (setting(batch_size="many"), "batch_size=16"),
        (setting(batch_size=0), "above 0"),
        (setting(mosaic=2), "from 0 to 1"),
        (setting(learning_rate=math.nan), "learning_rate cannot"),
        (setting(iou_loss="wiou"), "iou_loss 'wiou'"),
        (setting(widths="[1, x]"), "cannot be built"),
        (["--variant", "se"], "no variants"),
        (["--leave-out", "north"], "no site 'north'"),
        (["--teacher", "edgedet-n.wheat"], "does not know blue, red"),
    ],
)
def test_a_bad_choice_is_refused_before_any_work(cli, tmp_path, squares, options, words):
    assert cli(*training(squares, *options)).failed_with(words)
    assert not (tmp_path / "run").exists()


def test_a_teachers_labels_are_its_detections(field, detector):
    pixels = torch.from_numpy(cv2.resize(field[0], (512, 512))[None])
    teacher = Teacher("lsm-yolo-tpu.wheat", ["ear"], torch.device("cpu"))
    taught = teacher.lesson(Batch(pixels, *[torch.empty(0)] * 4), [8], torch.float32)
    sure = taught.xyxy[taught.certainty > 0.3].numpy() * 2
    assert match(detector(field[0]), sure, np.zeros(len(sure), int))[:, 0].mean() > 0.9


@pytest.mark.slow
def test_the_teacher_starts_from_imagenet_and_learns(cli, tmp_path, squares, monkeypatch):
    # The environment may ask for a wait too long for the system's timers.
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 300)
    options = setting(backbone="resnet18.a1_in1k", head_width=32, batch_size=8)
    assert cli(*training(squares, "--epochs", 20, *options, model="teacher")).code == 0
    assert cli("eval", "run", "--data", squares, "--json").json["map50"] > 0.8
    learnt = load_weights(tmp_path / "run/weights.safetensors").network.backbone.stages.conv1
    published = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1
    assert torch.cosine_similarity(learnt.weight.flatten(), published.weight.flatten(), 0) > 0.99


def test_a_backbone_is_never_a_path_or_an_address(cli, squares):
    options = setting(backbone="local-dir:.")
    assert cli(*training(squares, *options, model="teacher")).failed_with("no timm backbone")


@pytest.mark.slow
@pytest.mark.parametrize("levels", [1, 2], ids=["by-cell", "by-box"])
def test_a_student_learns_from_its_teacher_alone(cli, tmp_path, squares, levels):
    assert cli(*training(squares, "--epochs", 40, output="teacher")).code == 0
    swapped = tmp_path / "swapped"  # the labels' classes are wrong, and in another order
    swapped.mkdir()
    for file in squares.iterdir():
        (swapped / file.name).write_bytes(
            b"red\nblue" if file.stem == "classes" else file.read_bytes()
        )
    changes = setting(levels=levels, teacher_share=1, validate_every=99)
    assert cli(*training(swapped, "--epochs", 40, "--teacher", "teacher", *changes)).code == 0
    assert Detector(tmp_path / "run").class_names == ("red", "blue")
    assert cli("eval", "run", "--data", squares, "--json").json["map50"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("model", ["edgedet-n", "lsm-yolo"])
def test_two_processes_learn_what_one_does_and_resume_each_others_run(
    cli, tmp_path, squares, model
):
    def arguments(output, epochs):
        changes = setting(
            crops_per_pass=4,
            precision="fp32",
            optimizer="sgd",
            learning_rate=1e-3,
            restart_epochs=9,
        )
        return list(
            map(str, training(squares, "--epochs", epochs, *changes, model=model, output=output))
        )

    def torchrun(*arguments):
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
        command = [sys.executable, *launcher, "-m", "edgedet", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    def momenta(run):
        """Sums of all the gradients so far."""
        tensors = load_tensors(tmp_path / run / "checkpoint.safetensors")[0]
        return torch.cat(
            [tensors[name].flatten() for name in sorted(tensors) if "momentum" in name]
        )

    assert cli(*arguments("one", 1)).code == 0
    together = torchrun(*arguments("two", 1))
    assert (together.stdout.count("Saved"), together.stderr.count("on 2 processes")) == (1, 1)
    assert (momenta("two") - momenta("one")).norm() < 0.02 * momenta("one").norm()
    assert "Resuming one at step 4" in torchrun(*arguments("one", 2)).stderr
    assert cli(*arguments("two", 2)).code == 0
    assert (momenta("two") - momenta("one")).norm() < 0.02 * momenta("one").norm()


@pytest.mark.slow
def test_fp16_with_a_gradient_scaler_learns(cli, squares):
    assert (
        cli(*training(squares, "--epochs", 30, *setting(precision="fp16", batch_size=4))).code == 0
    )
    assert cli("eval", "run", "--data", squares, "--json").json["map50"] > 0.8
