"""Clicks, unlabelled scans, and the teachers that make the most of them."""

import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from PIL import Image
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from lidarkd_edu import Arm, LidarKDError, ablate, load_config, load_teachers, train
from lidarkd_edu.classes import SEMANTIC_KITTI
from lidarkd_edu.config import FewLabelsConfig
from lidarkd_edu.data.census import Census
from lidarkd_edu.data.clicks import simulate_clicks, spread_clicks
from lidarkd_edu.data.dataset import TrainingBatches
from lidarkd_edu.data.occlusion import unhidden
from lidarkd_edu.data.registration import register
from lidarkd_edu.data.sample import Answers, Sample, read_sample
from lidarkd_edu.data.scan_files import read_indices
from lidarkd_edu.data.tree import Frame, find_frames
from lidarkd_edu.few_labels.camera import Sight
from lidarkd_edu.few_labels.features import Features
from lidarkd_edu.few_labels.head import fit_head, log_prior, propagate
from lidarkd_edu.few_labels.teaching import CameraTeaching, fuse, ground_below
from lidarkd_edu.losses import forward_kl
from lidarkd_edu.runtime import Runtime
from lidarkd_edu.support.distributed import ProcessGroup
from lidarkd_edu.training.folder import RunFolder
from lidarkd_edu.training.parts import Parts
from lidarkd_edu.training.scans import Scans
from lidarkd_edu.training.setup import settle
from lidarkd_edu.training.trainer import Trainer
from lidarkd_edu.training.tutoring import Tutor
from tests.helpers import Colours, read_log, same_runs, short, with_small_encoder

CPU = Runtime(torch.device("cpu"))


@pytest.fixture(scope="module")
def painted(sample, tmp_path_factory):
    """The sample, with photographs in which each class has one colour: a camera that knows."""
    tree = shutil.copytree(sample, tmp_path_factory.mktemp("painted") / "tree")
    palette = np.random.default_rng(0).integers(0, 256, (20, 3), dtype="u1")
    for frame in find_frames(tree, None):
        scan = read_sample(frame, short(), camera=True)
        scan, size = scan.where(scan.pixels[:, 0] >= 0), scan.photo.rgb.shape[1:]
        nearest = KDTree(scan.pixels).query(np.indices(size).transpose(1, 2, 0))[1]
        Image.fromarray(palette[scan.labels[nearest]]).save(frame.image)
    return tree


@pytest.fixture
def clicked(painted, tmp_path):
    """Five clicks a class in four scans, an empty label file, and a missing one."""
    frames = find_frames(tree := shutil.copytree(painted, tmp_path / "tree"), [0])
    for frame in simulate_clicks(frames[:4], SEMANTIC_KITTI, 5, 0, tmp_path):
        shutil.move(frame.labels, Frame(frame.scan).labels)
    frames[4].labels.write_bytes(bytes(frames[4].labels.stat().st_size))
    frames[5].labels.unlink()
    return tree


def settled(data, parts=None, **changes):
    config = short(**{"teachers": "auto"} | changes)
    return settle(config, Scans.find(data, config.train), parts or Parts(), None, quiet=True)


def tutor_of(data, encoder=Colours, **changes):
    return Tutor(*settled(data, **changes), CPU, ProcessGroup(CPU.device), encoder, quiet=True)


class Blind(Colours):
    def forward(self, images):
        return super().forward(images * 0)


def test_the_cameras_knowledge_reaches_points_with_no_label(clicked, sample):
    """In a scan that nobody clicked, the answers are right, and the photograph is why."""
    truth = read_sample(find_frames(sample, [0])[5], short(), camera=False)
    true_label = dict(zip(map(bytes, truth.points), truth.labels, strict=True))
    right = {}
    for encoder in (Colours, Blind):
        taught = tutor_of(clicked, encoder).samples(None, None)[find_frames(clicked, [0])[5]]
        taught = taught.where(taught.answers.row >= 0)
        assert len(taught.points) > 3000
        right[encoder] = np.mean(taught.labels == [true_label[bytes(p)] for p in taught.points])
    assert right[Colours] > 0.95 and right[Blind] < 0.8


def test_a_distilled_student_beats_one_that_has_only_the_clicks(painted, tmp_path):
    arms = {"alone": Arm(changes={"teachers": "none"})}
    arms["distilled"] = Arm(encoder=Colours, changes={"teachers": "camera"})
    results = ablate(short(40), painted, tmp_path, arms, seeds=1, clicks=3, quiet=True)
    (alone,), (distilled,) = results["arms"].values()
    assert distilled["accuracy"] > alone["accuracy"] + 0.1 and distilled["miou"] > alone["miou"]
    assert distilled["heads"]["camera"] > 0.1 and results["headings"] == 8
    assert all(line["distill_camera"] > 0 for line in read_log(tmp_path / "distilled/seed-0"))


def test_clicks_are_true_visible_as_many_as_asked_and_decided_by_the_seed(sample, tmp_path):
    def draw(seed):
        clicks = {}
        for frame in simulate_clicks(find_frames(sample, [0]), SEMANTIC_KITTI, 4, seed, tmp_path):
            own, true = (
                read_indices(f.labels, f.scan, SEMANTIC_KITTI)[0]
                for f in (frame, Frame(frame.scan))
            )
            assert np.array_equal(own[own >= 0], true[own >= 0])
            x, y, *_ = np.fromfile(frame.scan, "<f4").reshape(-1, 4)[own >= 0].T
            assert (x > np.abs(y)).all()  # The camera looks ahead.
            clicks |= {(frame.scan, i): own[i] for i in np.flatnonzero(own >= 0)}
        return clicks

    counts = np.bincount(list(draw(0).values()))
    assert counts.max() == 4 and (counts == 4).sum() >= 10
    assert draw(0) == draw(0) != draw(1)


def test_a_click_labels_the_points_that_are_nearest_to_it():
    rng = np.random.default_rng(0)
    xyz, labels = rng.uniform(0, 2, (3000, 3)), np.full(3000, -1)
    labels[:20] = rng.integers(0, 5, 20)
    distance = cdist(xyz, xyz[:20])
    expected = np.where(distance.min(1) < 0.25, labels[distance.argmin(1)], -1)
    assert np.array_equal(spread_clicks(xyz, labels, 0.25), expected)
    labels[:300] = 1  # A scribble is left as it was drawn.
    assert np.array_equal(spread_clicks(xyz, labels, 0.25), labels)


def test_a_point_behind_a_nearer_one_is_hidden():
    pixels = np.array([[100, 100], [101, 102], [101, 101], [100, 300]])
    shown = unhidden(pixels, np.array([5.0, 20.0, 5.5, 20.0]), width=1200)
    assert shown.tolist() == [True, False, True, True]


def test_answers_stay_with_their_points_through_augmentation(sample):
    """Each point's log P is made to name its own label."""
    config = short(teachers="camera", augmentation={"mix": 1, "paste": 2})
    frames = find_frames(sample, [0])[:2]
    batches, taught = TrainingBatches(frames, config), {}
    for frame in frames:
        scan = read_sample(frame, config, camera=False)
        answers = Answers(scan.labels, np.eye(19, dtype="f2"))
        taught[frame] = Sample(scan.points, scan.labels, scan.pixels, answers=answers)
    batches.teach(taught, lambda frame: False)
    for batch in (batches[n] for n in range(4)):
        points, log_P = batch.answers
        assert 0 < len(points) < len(batch.points)
        assert torch.equal(log_P.argmax(1), batch.labels[points])


def test_the_prior_recovers_shares_that_equal_clicks_hide():
    x = torch.cat([torch.randn(9000) - 1, torch.randn(1000) + 1])
    log_P = torch.stack([-x, x], dim=1).log_softmax(1)  # Bayes' answer for equal shares.
    assert log_P.exp().mean(0)[1] > 0.25
    assert 0.1 < (log_P + log_prior(log_P)).softmax(1).mean(0)[1] < 0.17


def test_beliefs_flow_within_a_cluster_and_not_between_two():
    side = torch.arange(600) % 2
    X = 5 * torch.eye(8)[side] + 0.5 * torch.randn(600, 8)
    P = torch.eye(2)[side.where(torch.rand(600) < 0.75, 1 - side)]  # A quarter are wrong.
    assert (propagate(P, X).argmax(1) == side).float().mean() > 0.97


def test_a_class_with_no_label_is_never_the_answer():
    X, pool = torch.randn(30, 8), 3 * torch.randn(500, 8)
    assert fit_head(X, torch.arange(30) % 2, pool, 3, clicks=30)(pool)[:, 2].max() < -10


def test_fusion_multiplies_but_leaves_the_student_what_the_camera_never_saw():
    P_r, P_v = torch.tensor([[0.2, 0.8, 0]]), torch.tensor([[0.36, 0.04, 0.6]])
    expected = torch.tensor([[0.4 * 72 / 104, 0.4 * 32 / 104, 0.6]])
    torch.testing.assert_close(fuse(P_r, P_v, torch.tensor([True, True, False])), expected)


def moved(points, yaw, shift):
    turn = Rotation.from_euler("z", yaw)
    return np.c_[turn.apply(points[:, :3].astype(float)) + shift, points[:, 3]].astype("f4"), turn


def test_registration_finds_a_motion_and_tells_another_place(sample):
    here, there = (read_sample(f, short(), False).points for f in find_frames(sample, [0])[:2])
    later, turn = moved(here[1::2], 0.2, shift := [-9.1, 1.3, 0])
    motion = register(here[::2], later, -1.73)
    np.testing.assert_allclose(motion[:3], np.c_[turn.as_matrix(), shift], atol=0.05)
    assert register(here, there, -1.73) is None


def test_answers_are_carried_to_where_the_camera_no_longer_looks(clicked, sample):
    """Two more frames show the unclicked street again, from 3 m and 6 m further on."""
    frame, truth = find_frames(clicked, [0])[5], find_frames(sample, [0])[5]
    scan = read_sample(truth, short(), camera=True)
    sights = {}
    for step in range(3):
        points, _ = moved(scan.points, 0, [-3 * step, 0, 0])
        pixels = scan.pixels if step == 0 else np.full_like(scan.pixels, -1)
        bare = Sample(points, np.full_like(scan.labels, -1), pixels, scan.photo)
        sights[Frame(frame.scan.with_stem(f"9{step}"))] = Sight.of(bare, frame.image, short())
    teacher, whole = tutor_of(clicked).teaching.teacher, short(augmentation={"crop_degrees": 360})
    *_, last = CameraTeaching(teacher, sights, whole).samples(None).values()
    answered = last.labels >= 0
    assert answered.sum() > 3000 and np.mean(last.labels[answered] == scan.labels[answered]) > 0.9


def test_the_ground_under_the_photograph_follows_the_nearest_that_it_shows():
    points = np.array(
        [
            [7, 1, 0, 1],
            [7, -1, 0, 1],
            [6, 0, 1, 1],
            [3, -0.43, 0, 1],
            [3, 0.43, 1, 1],
            [-3, 0, 0, 1],
        ]
    )
    below, source = ground_below(Sample.without_camera(points, np.zeros(6)), np.arange(3), 0)
    assert (below.tolist(), source.tolist()) == ([3], [1])


def test_auto_follows_the_labels_and_the_photographs(sample, clicked):
    assert settled(sample)[0].teachers == "none"
    assert settled(sample, Parts(distill=forward_kl))[0].teachers == "both"
    config, scans = settled(clicked)
    assert (config.teachers, len(scans.train), len(scans.unlabelled)) == ("camera", 4, 2)
    shutil.rmtree(clicked / "sequences/00/image_2")
    assert settled(clicked)[0].teachers == "self"


def test_changing_the_papers_teachers_asks_for_them():
    assert load_config().teachers == load_config(loss={"lovasz": 0}).teachers == "auto"
    assert load_config("laptop", "as_written").teachers == "both"
    assert load_config(image={"encoder": "resnet18"}).teachers == "both"
    assert load_config(fusion={"width": 8}, teachers="none").teachers == "none"


def test_a_click_among_many_empty_label_files_is_found(tmp_path):
    frames = [Frame(tmp_path / f"velodyne/{n:06d}.bin") for n in range(200)]
    for folder in ("velodyne", "labels"):
        (tmp_path / folder).mkdir()
    for n, frame in enumerate(frames):
        np.ones((200, 4), "f4").tofile(frame.scan)
        np.array([{1: 30, 2: 10}.get(n, 40 * (n > 100))] + [0] * 199, "u4").tofile(frame.labels)
    census = Census.take(frames, SEMANTIC_KITTI)
    labelled = [frame for frame in frames if not census.is_blank(frame)]
    assert census.describe(len(labelled)) == "101 labelled points of 3 classes in 101 scans"
    assert census.richest(labelled, 4)[:2] == frames[1:3]


def test_train_needs_no_option_and_says_what_it_does(lidarkd, clicked, sample, tmp_path):
    settings = {"few_labels": with_small_encoder(clicked), "augmentation": {"simulated_scans": 0}}
    (config := tmp_path / "small.yaml").write_text(yaml.safe_dump(settings))
    shutil.copytree(sample / "sequences/00", tmp_path / "more/2011_09_26_drive_0001_sync")
    shutil.copytree(sample / "sequences/00", tmp_path / "more/2011_09_30_drive_0028_sync")
    more = ["--unlabelled", tmp_path / "more", "--unlabelled", clicked]
    lidarkd(
        "train", clicked, "--out", run := tmp_path / "run", "--steps", 3, "--config", config, *more
    )
    assert "in 4 scans, and 8 scans with none. A camera teacher" in lidarkd.notes
    assert "as held-out scans: 8 unlabelled" in lidarkd.notes  # Sequence 08, and its raw drive.
    assert "answers for 12 scans" in lidarkd.notes
    assert RunFolder(run).read_config().teachers == "camera"
    assert tmp_path.name.encode() not in (run / "student.safetensors").read_bytes()
    with pytest.raises(LidarKDError, match=r"scores\.json"):
        load_teachers(run)

    lidarkd("train", clicked, "--out", run, "--resume")  # The folders are remembered.
    next((tmp_path / "more").glob("*0001*/velodyne/*")).unlink()
    assert "unlabelled data was 8" in lidarkd(
        "train", clicked, "--out", run, "--resume", fails=True
    )


@pytest.mark.parametrize(("teachers", "stop"), [("camera", 1), ("camera", 4), ("self", 4)])
def test_a_run_resumes_bit_for_bit(clicked, tmp_path, monkeypatch, teachers, stop):
    config, step = short(6, teachers=teachers), Trainer.step
    own = {"encoder": Colours} if teachers == "camera" else {}
    train(config, clicked, tmp_path / "whole", quiet=True, **own)

    def failing(trainer, *args):
        if trainer.steps == stop:
            raise OSError
        return step(trainer, *args)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(Trainer, "step", failing)
        train(config, clicked, tmp_path / "broken", quiet=True, **own)
    train(config, clicked, tmp_path / "broken", resume=True, quiet=True, **own)
    assert same_runs(tmp_path / "whole", tmp_path / "broken")


def test_self_training_answers_all_around_and_keeps_the_clicks(clicked):
    tutor, frame = tutor_of(clicked, teachers="self"), find_frames(clicked, [0])[0]
    assert not tutor.samples(None, None)
    road = torch.eye(19)[8].mul(20).log_softmax(0)
    taught = tutor.teaching.samples(lambda points: road.expand(len(points), -1))[frame]
    own = read_sample(frame, short(), camera=False).labels
    assert np.array_equal(taught.labels[own >= 0], own[own >= 0]) and set(own) > {-1, 8}
    assert (taught.labels[taught.points[:, 0] < 0] == 8).all()


def test_labels_behind_the_camera_fall_back_to_self_training(tree, capsys):
    for frame in find_frames(tree, [0]):
        ahead = np.fromfile(frame.scan, "<f4")[::4] > -15
        (np.fromfile(frame.labels, "<u4") * ~ahead).tofile(frame.labels)
    assert train(short(3, teachers="camera"), tree, encoder=Colours).steps == 3
    assert "teaches itself" in capsys.readouterr().err


def test_a_teacher_reads_no_more_scans_than_it_may(clicked, feature_cache):
    assert len(tutor_of(clicked, few_labels={"max_scans": 3}).teaching.sights) == 3
    assert len(list(feature_cache.iterdir())) == 3 + 2  # And the two that it is scored on.


def test_features_are_made_once_for_each_content_and_encoder(tree, feature_cache):
    a, b, c = (frame.image for frame in find_frames(tree, [0])[:3])
    calls = []

    class Counted(Colours):
        def forward(self, images):
            calls.extend([1] * (images.shape[2] != images.shape[3]))  # Probes are square.
            return super().forward(images)

    def features(encoder=Counted, **changes):
        return Features(FewLabelsConfig(**changes), CPU, encoder=encoder)

    first = features()(a)
    shutil.copy(a, b)
    assert torch.equal(features()(b), first) and len(calls) == 1
    (file,) = feature_cache.iterdir()
    file.write_bytes(file.read_bytes()[:999])
    assert torch.equal(features()(a), first) and len(calls) == 2
    shutil.copy(c, a)
    assert not torch.equal(features()(a), first)
    assert not torch.equal(features(Blind)(b), first)

    (mine := feature_cache / "mine.npy").write_bytes(b"not ours")
    (small := features(cache_gb=1.5e-9 * file.stat().st_size))(b)
    small.trim()
    assert set(feature_cache.iterdir()) == {file, mine}


def test_with_no_network_it_says_what_to_download(clicked, monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(LidarKDError, match=r"download --encoder.*--teachers self"):
        train(short(teachers="auto"), clicked, quiet=True)


def test_ablate_with_clicks_gives_three_arms_equal_minutes(lidarkd, tree, tmp_path):
    (config := tmp_path / "c.yaml").write_text(json.dumps({"few_labels": with_small_encoder(tree)}))
    (tree / "sequences/08/velodyne/000001.bin").unlink()
    before = {path: path.read_bytes() for path in tree.rglob("*.label")}
    command = ["ablate", tree, "--out", out := tmp_path / "out", "--preset", "tiny", "--seeds", 1]
    command += ["--config", config, "--minutes", 0.02, "--clicks"]
    assert "4 clicks a class" in lidarkd(*command, 4)
    results = json.loads((out / "results.json").read_text())
    assert list(results["arms"]) == ["alone", "self-training", "distilled"]
    assert all(run["seconds"] >= 1.2 for (run,) in results["arms"].values())
    assert before == {path: path.read_bytes() for path in tree.rglob("*.label")}
    lidarkd(*command, 4)
    assert "3 to reuse" in lidarkd.notes
    assert "the training data was" in lidarkd(*command, 5, fails=True)
