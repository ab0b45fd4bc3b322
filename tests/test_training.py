import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from networks import over_the_zoo
from PIL import Image
from support import painted, photo, shipped_weights, training

from edgedet import Detector, EdgedetError
from edgedet.data.dataset import Photo
from edgedet.data.formats import read_dataset
from edgedet.locate import locate
from edgedet.models.layers.deform import DeformConvNorm
from edgedet.models.registry import build
from edgedet.models.weights import load_tensors, load_weights
from edgedet.runtime.tiling import needs_tiles
from edgedet.train.assign import assign
from edgedet.train.batches import Batch, CropBatches
from edgedet.train.budget import Budget
from edgedet.train.learner import Learner
from edgedet.train.optimizer import Muon
from edgedet.train.pair import paired_threads
from edgedet.train.recipe import Recipe
from edgedet.train.request import Request
from edgedet.train.scale import Geometry, choose_geometry
from edgedet.train.start import prepare
from edgedet.train.team import ALONE

CPU = torch.device("cpu")


def test_a_new_model_learns_exports_and_predicts(cli, tmp_path, squares):
    run = cli(*training(squares, "--epochs", 30))
    assert "12 training, 2 validation" in run.err
    assert sorted(path.name for path in (tmp_path / "run").glob("[!.]*")) == [
        "checkpoint.safetensors",
        "confusion.csv",
        "confusion.png",
        "curves.png",
        "history.csv",
        "run.json",
        "weights.safetensors",
    ]
    assert not list(tmp_path.glob("run/.edgedet-cache*"))
    assert all(words in run.err for words in ("96x96 (14)", "blue (14)", "px across"))
    confusion = (tmp_path / "run/confusion.csv").read_text().splitlines()
    assert confusion[:3] == ["labelled as,blue,red,background", "blue,2,0,0", "red,0,2,0"]
    assert "on 7 images" in cli("export", "run").out, "checked on the run's own dataset"
    scores = cli("eval", "run-cpu.edgedet", "--data", squares, "--json").json
    assert scores["map50"] > 0.9
    assert list(scores["per_class"]) == ["blue", "red"]
    assert Detector(tmp_path / "run").class_names == ("blue", "red")


@given(st.integers(1, 64), st.integers(1, 600), st.integers(1, 64), st.integers(-6, 6))
def test_muon_moves_a_kernel_as_an_svd_says(rows, columns, rank, magnitude):
    torch.manual_seed(0)
    kernel = torch.zeros(rows, columns)
    kernel.grad = 10.0**magnitude * torch.randn(rows, rank) @ torch.randn(rank, columns)
    left, values, right = torch.linalg.svd(kernel.grad.double(), full_matrices=False)
    values = values / values.norm()
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = -0.2 * max(rows, columns) ** 0.5 * (left * values) @ right
    Muon([kernel], lr=1, weight_decay=0).step()
    assert (kernel - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("architecture", over_the_zoo())
def test_every_network_learns_and_deformable_convs_are_released(architecture, squares, tmp_path):
    photos, recipe = read_dataset(squares).train, Recipe(batch_size=4)
    geometry = choose_geometry(photos, (96, 96), may_grow=False)
    (batch,) = CropBatches(photos, geometry, recipe, tmp_path, 0)[0]
    torch.manual_seed(0)
    learner = Learner(build(architecture, 2), recipe, CPU)
    deformable = [m for m in learner.network.modules() if isinstance(m, DeformConvNorm)]
    losses = [learner.learn([batch], step, 0, step / 8).sum() for step in range(4)]
    assert all(layer.is_untrained() for layer in deformable)
    losses += [learner.learn([batch], step, 0, step / 8).sum() for step in range(4, 8)]
    assert not any(layer.is_untrained() for layer in deformable)
    assert losses[-1] < 0.7 * losses[0]
    empty = Batch(batch.pixels, *(tensor[:0] for tensor in batch[1:]))
    assert learner.learn([empty], 8, 0, 0.99).isfinite().all()


@pytest.mark.parametrize(("crops", "frozen"), [(1, True), (4, False)])
def test_a_tiny_batch_ends_on_the_statistics_that_detecting_uses(squares, tmp_path, crops, frozen):
    photos, recipe = read_dataset(squares).train, Recipe(batch_size=crops)
    geometry = choose_geometry(photos, (96, 96), may_grow=False)
    passes = CropBatches(photos, geometry, recipe, tmp_path, 0)[0]
    learner = Learner(build("edgedet-n", 2), recipe, CPU)
    means = []
    for step, progress in enumerate((0.1, 0.9)):
        learner.learn(passes, step, 0, progress)
        means.append(learner.network.stem.norm.running_mean.clone())
    assert means[0].any()
    assert means[0].equal(means[1]) == frozen


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("architecture", ["edgedet-n", "lsm-yolo"])
def test_two_threads_learn_what_one_does_from_the_same_halves(
    architecture, squares, tmp_path, two_threads
):
    photos = read_dataset(squares).train

    def gradients(crops_per_pass):
        recipe = Recipe(batch_size=32, crops_per_pass=crops_per_pass, precision="fp32")
        batches = CropBatches(photos, Geometry((64, 64), None, 64), recipe, tmp_path, 0)
        torch.manual_seed(0)
        network = build(architecture, 2)
        with paired_threads(recipe, ALONE, CPU) as threads:
            assert (threads is None) == (crops_per_pass == 8)
            torch.set_num_threads(1)  # so that sums round alike
            learner = Learner(network, recipe, CPU, threads=threads)
            for step in range(2):  # the second needs the twin to have the first's weights
                learner.learn(batches[step], step, 0, 0.5)
        return [parameter.grad for parameter in network.parameters()]

    torch.testing.assert_close(gradients(16), gradients(8), atol=1e-4, rtol=1e-3)


def test_no_validation_comes_just_before_the_last(cli, tmp_path, squares, monkeypatch):
    monkeypatch.setattr("edgedet.train.loop._VALIDATION_TIME_SHARE", np.inf)
    assert cli(*training(squares, "--epochs", 7)).code == 0
    steps = np.genfromtxt(tmp_path / "run/history.csv", delimiter=",", names=True)["step"]
    assert steps.tolist() == [*range(3, 25, 3), 28]


def test_an_interrupted_run_resumes_to_the_very_same_weights(
    cli, tmp_path, squares, monkeypatch, two_threads
):
    options = ("--epochs", 3, "--set", "validate_every=1")  # each validation saves a checkpoint
    assert cli(*training(squares, *options, output="whole")).code == 0
    learn = Learner.learn

    def interrupted(self, passes, step, *position):
        if step == 7:
            raise KeyboardInterrupt
        return learn(self, passes, step, *position)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "learn", interrupted)
        assert cli(*training(squares, *options)).code != 0
    assert torch.get_num_threads() == 2, "as the run found them"
    assert "at step 0." not in cli(*training(squares, *options)).err
    whole, resumed = (
        load_tensors(tmp_path / name / "checkpoint.safetensors") for name in ("whole", "run")
    )
    assert resumed[1]["position"]["step"] == 12
    torch.testing.assert_close(resumed[0], whole[0], atol=0, rtol=0)


@pytest.mark.slow
def test_a_killed_run_resumes_and_is_locked_while_it_lives(cli, tmp_path, squares):
    command = [sys.executable, "-m", "edgedet", *map(str, training(squares, "--epochs", 60))]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while not (tmp_path / "run/history.csv").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGSTOP)
        second = cli(*training(squares, "--epochs", 60))
        process.kill()
    assert second.failed_with("Another process")
    run = cli(*training(squares, "--epochs", 60))
    assert run.code == 0
    assert "Resuming" in run.err
    assert "at step 0." not in run.err


def test_another_run_is_never_overwritten(cli, tmp_path, squares):
    assert cli(*training(squares, "--time", "0.5s")).code == 0
    weights = (tmp_path / "run/weights.safetensors").read_bytes()
    assert cli(*training(squares, "--time", "0.5s")).code == 0
    assert cli(*training(squares, "--epochs", 1, model="yolo11n")).failed_with("other model")
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert record["model"] == "edgedet-n"
    (tmp_path / "run/checkpoint.safetensors").write_bytes(b"")
    assert cli(*training(squares, "--epochs", 1)).failed_with("checkpoint.safetensors")
    (tmp_path / "run/checkpoint.safetensors").unlink()
    assert cli(*training(squares, "--epochs", 1)).failed_with("no checkpoint")
    assert (tmp_path / "run/weights.safetensors").read_bytes() == weights


@pytest.mark.parametrize("name", shipped_weights())
def test_fine_tuning_keeps_what_was_learnt_and_adds_classes(name, own_fields):
    (own_fields / "data.yaml").write_text("names: [weed, wheat_head]")
    model = prepare(Request(name, (512, 512)), read_dataset(own_fields)).model
    pixels = np.random.default_rng(0).integers(0, 256, (1, 64, 64, 3), np.uint8)
    model.network.eval()
    before, after = load_weights(locate(name, trainable=True))(pixels), model(pixels)
    assert model.settings.class_names == ("weed", "wheat_head")
    np.testing.assert_allclose(after[0][..., 1:], before[0], atol=1e-4)
    np.testing.assert_allclose(after[1], before[1], atol=1e-4)


def test_a_narrower_network_keeps_the_first_channels(fields):
    request = Request("edgedet-n.wheat", changes=["head_width=16"])
    narrow = prepare(request, read_dataset(fields)).model.network.state_dict()
    wide = load_weights(locate(request.model, trainable=True)).network.state_dict()
    assert narrow["blends.0.conv.weight"].equal(wide["blends.0.conv.weight"][:16, :16])
    assert narrow["class_outputs.0.weight"].equal(wide["class_outputs.0.weight"][:, :16])


@pytest.mark.slow
def test_fine_tuning_to_new_classes(cli, squares):
    assert cli(*training(squares, "--epochs", 30, model="edgedet-n.wheat")).code == 0
    assert cli("eval", "run", "--data", squares, "--json").json["map50"] > 0.9


def test_small_objects_in_large_photos_keep_their_size(tmp_path):
    corners = [(x, y) for x in range(300, 5400, 900) for y in range(300, 3600, 900)]
    boxes = [(x, y, x + 30, y + 30) for x, y in corners]
    Image.fromarray(painted((5472, 3648), boxes)).save(tmp_path / "large.jpg")
    photos = [Photo.labelled(tmp_path / "large.jpg", (5472, 3648), boxes, [0] * len(boxes))]
    geometry = choose_geometry(photos, (512, 512), may_grow=True)
    assert geometry.size == (512, 512)
    assert needs_tiles((5472, 3648), geometry.size, geometry.scale), "so prediction uses the scale"

    batches = CropBatches(photos, geometry, Recipe(), tmp_path, 0)
    xyxy = torch.cat([batches[step][0].xyxy for step in range(20)])
    uncut = xyxy[((xyxy > 0) & (xyxy < geometry.crop)).all(1)]
    assert len(uncut) > 160, "most crops hold an object, though the photo is nearly empty"
    assert (uncut[:, 2:] - uncut[:, :2]).min() > 12


@given(st.integers(64, 8000), st.integers(8, 60), st.booleans())
def test_training_sees_photos_as_prediction_will(side, object_side, may_grow):
    photos = [photo([(0, 0, object_side, object_side)], size=(side, side))]
    geometry = choose_geometry(photos, (512, 512), may_grow=may_grow)
    assert geometry.scale_of(photos[0]) == geometry.scale
    assert object_side * geometry.scale >= (16 if may_grow else 8)
    assert may_grow or geometry.size == (512, 512)


def test_every_object_gets_cells_of_its_own_crop_however_small():
    network = build("yolo11n", 1)
    xyxy = torch.tensor([[17.0, 17, 19, 19], [0, 0, 64, 64], [61, 61, 64, 64]])
    batch = Batch(
        torch.zeros(2, 64, 64, 3),
        xyxy,
        torch.zeros(3).long(),
        torch.ones(3),
        torch.tensor([0, 1, 0]),
    )
    cells = 8 * 8 + 4 * 4 + 2 * 2
    chosen = assign(network, torch.zeros(2 * cells, 1), torch.zeros(2 * cells, 64), batch)
    assert chosen.box.bincount().tolist() == [1, 7, 1]
    assert (chosen.cell // cells == batch.crop_index[chosen.box]).all()
    assert chosen.cell[[0, -1]].tolist() == [2 * 8 + 2, 63]


def test_budgets():
    assert Budget.parse("1h30m", None).progress(2700, 99) == 0.5
    assert Budget.parse(None, 8).progress(1e6, 2) == 0.25
    for duration, epochs in (("30", None), ("0m", None), ("soon", None), ("1m", 1), (None, 0)):
        with pytest.raises(EdgedetError):
            Budget.parse(duration, epochs)


def test_bad_training_input_is_named(cli, tmp_path, own_fields):
    train = ("train", "edgedet-n", "--data", own_fields, "-o", "run", "--epochs", 1)
    assert cli(*train, "--recipe", "weat").failed_with("Did you mean 'wheat'")
    assert cli(*train, "--device", "tpu").failed_with("no device 'tpu'")
    assert cli("train", "edgedet-m", *train[2:]).failed_with("Did you mean 'edgedet-n'")
    for photo_ in read_dataset(own_fields).with_validation().validation:
        photo_.path.write_bytes(photo_.path.read_bytes()[:5000])
    assert cli(*train).failed_with("rendered_", "cannot be decoded")
    assert not (tmp_path / "run/checkpoint.safetensors").exists(), "found before any training"
