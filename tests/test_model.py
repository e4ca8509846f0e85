from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from lidarkd_edu import Segmenter, load_config, read_scan
from lidarkd_edu.batch import Batch
from lidarkd_edu.branches.cylinders import partition
from lidarkd_edu.branches.image import ImageBranch, read_pixels
from lidarkd_edu.branches.statistics import CONTEXTS, Summary, _contexts
from lidarkd_edu.classes import SemanticClass
from lidarkd_edu.config import AS_WRITTEN
from lidarkd_edu.data.preparation import prepare
from lidarkd_edu.data.sample import collate, read_sample
from lidarkd_edu.data.tree import find_frames
from lidarkd_edu.model import LidarKD, majority
from lidarkd_edu.student import Blueprint, Student
from lidarkd_edu.training.trainer import loss_terms, new_loss

EVERY_POINT = {"max_scans": None, "max_points": None}
NARROW_CYLINDER3D = {"features": "point-network", "blocks": "cylinder3d", "widths": [4, 8, 8, 8, 8]}


def loss_for(config):
    return new_loss(config.loss, np.linspace(0.01, 0.1, 19), torch.device("cpu"))


def assert_every_weight_learns(config, batch):
    model = LidarKD(config)
    sum(loss_terms(model, loss_for(config), batch).values()).backward()
    for name, weight in model.named_parameters():
        assert weight.grad is not None and weight.grad.isfinite().all(), name
    parts = [model.student, *model.teachers.values(), *model.teaching, *model.coarse_heads]
    for part in parts:
        assert any(weight.grad.any() for weight in part.parameters())


def test_the_paper_student_is_the_published_cylinder3d():
    config = load_config("paper")
    twenty = (*config.classes, SemanticClass(name="unlabeled", raw_ids=(1,)))
    with torch.device("meta"):
        student = Student(
            Blueprint(student=config.student, preparation=config.preparation, classes=twenty)
        )
    assert sum(p.numel() for p in student.parameters()) == 55_853_366


def test_the_partition_is_cylinder3ds(batch):
    x, y, z, _ = batch.points.double().numpy().T
    c = np.stack([np.hypot(x, y), np.arctan2(y, x), z], axis=1)
    lo, hi = np.array([0, -np.pi, -4]), np.array([50, np.pi, 2])
    expected = np.floor((c.clip(lo, hi) - lo) / ((hi - lo) / (np.array([480, 360, 32]) - 1)))
    part = partition(batch, load_config("paper").student.grid)
    same = (part.voxels.cells[part.index].numpy() == expected).all(1)
    assert same.mean() > 0.999  # float32 may put a point on a border in the next cell.


def test_pooled_summaries_equal_those_of_the_points():
    values, cell, parent = torch.randn(4, 200) + 50, torch.arange(200) % 17, torch.arange(17) % 3
    extent = torch.stack([values[2], -values[2]])
    points = Summary(torch.ones(200), values, torch.zeros(()), extent)
    summary = points.pooled(cell, 17).pooled(parent, 3)
    for group in range(3):
        inside = values[:, parent[cell] == group]
        assert summary.count[group] == inside.shape[1]
        assert_close(summary.mean[:, group], inside.mean(1))
        assert_close(summary.variance[:, group], inside.var(1, correction=0), atol=1e-4, rtol=0)
        assert summary.extent[:, group].tolist() == [inside[2].max(), -inside[2].min()]


def test_a_voxel_takes_its_commonest_label():
    labels, voxel = torch.tensor([2, 2, 1, -1, -1, 0, 1, 0]), torch.tensor([0, 0, 0, 1, 1, 1, 2, 2])
    assert majority(labels, voxel, 3, 3).tolist() == [2, 0, 0]
    assert majority(torch.tensor([-1, -1]), torch.tensor([0, 0]), 2, 3).tolist() == [-1, -1]


def test_every_click_becomes_its_voxels_label(batch):
    clicks = torch.full_like(batch.labels, -1)
    clicks[::500] = batch.labels[::500]
    model = LidarKD(load_config("tiny", teachers="none"))
    ((student, _),), (_, voxel) = model(replace(batch, labels=clicks)), model.student(batch)
    assert torch.equal(student.labels[voxel[::500]], batch.labels[::500])
    assert (student.labels >= 0).sum() == (clicks >= 0).sum() > 3


def test_a_coarse_scale_fuses_one_point_of_each_voxel_with_its_own_features(batch):
    model, given = LidarKD(load_config("tiny", fusion=EVERY_POINT | {"scales": 2})).eval(), []
    model.teaching[1].register_forward_pre_hook(lambda _, args: given.extend(args))
    _, (student, (image, sequence, _)) = model(batch)
    (F_r, F_s), chosen = given[0].values(), given[2].views["sequence"].source
    scales, finest = model.student.features(batch)
    voxel = scales[1][1].containing(scales[0][1])[finest]
    assert torch.equal(sequence.voxels, voxel[chosen])
    assert sequence.voxels.sort().values.tolist() == list(range(len(student.logits)))
    assert torch.equal(image.voxels.sort().values, voxel[batch.paired].unique())
    pairs = chosen[batch.paired[chosen]]
    assert torch.equal(image.labels, batch.labels[pairs])
    assert_close(F_r, model.image(batch.take(pairs))[1])
    assert_close(F_s, model.sequence(batch)[1][chosen])


def test_pixels_are_read_at_their_row_and_column():
    feature_map, pixels = torch.randn(5, 9, 3), torch.tensor([[0.0, 8], [4, 1], [2, 3.5]])
    expected = [feature_map[0, 8], feature_map[4, 1], feature_map[2, 3:5].mean(0)]
    assert_close(read_pixels(feature_map, pixels), torch.stack(expected))


def test_a_frozen_encoder_runs_once_for_each_photo(batch):
    branch, calls = ImageBranch(load_config("tiny", image={"frozen": True}).image, 1), []
    branch.encoder.conv1.register_forward_hook(lambda *_: calls.append(1))
    pairs = batch.take(batch.paired.nonzero()[:, 0])
    assert_close(branch(pairs), branch(pairs))
    assert len(calls) == 2


@pytest.mark.parametrize("teachers", ["both", "image", "sequence", "none"])
@pytest.mark.parametrize("student", [{}, NARROW_CYLINDER3D])
def test_every_weight_gets_a_gradient(batch, teachers, student):
    config = load_config("tiny", teachers=teachers, student=student, fusion={"scales": 2})
    assert_every_weight_learns(config, batch)


@pytest.mark.parametrize("preset", ["gpu-small", "paper"])
def test_the_large_presets_learn_from_a_wedge(samples, preset):
    config = load_config(preset, image={"pretrained": False})
    assert_every_weight_learns(config, collate([samples[0].where(samples[0].azimuth < 0.6)]))


@pytest.mark.slow
def test_the_paper_preset_learns_from_a_whole_real_scan(real):
    from lidarkd_edu.data.dataset import TrainingBatches

    config = load_config("paper", train={"batch_size": 1}, augmentation={"mix": 0})
    assert_every_weight_learns(config, TrainingBatches(find_frames(real, [0]), config)[0])


def test_each_context_sums_up_the_voxels_of_its_own_block(batch):
    voxels = partition(batch, load_config("laptop").student.grid).voxels
    values = torch.rand(4, len(voxels))
    own = Summary(torch.ones(len(voxels)), values, torch.zeros_like(values), values[:2])
    for stride, (around, index) in zip(CONTEXTS, _contexts(own, voxels), strict=True):
        blocks = torch.column_stack([voxels.scan, voxels.cells // torch.tensor(stride)])
        for voxel in range(0, len(voxels), 97):
            inside = values[:, (blocks == blocks[voxel]).all(1)]
            assert_close(around.mean[:, index[voxel]], inside.mean(1))
            assert_close(around.variance[:, index[voxel]], inside.var(1, correction=0))


def test_as_written_is_the_papers_loss(batch):
    weights = {"lambda_v": 0.9, "lambda_r": 0.7, "lambda_s": 0.4, "alpha": 0.3}
    config = load_config("tiny", AS_WRITTEN, loss=weights, fusion=EVERY_POINT)
    model = LidarKD(config).eval()
    ((student, (image, sequence, fused)),) = model(batch)
    _, voxel = model.student(batch)
    P_v, P_r, P_s = (head.logits.softmax(1) for head in (student, image, sequence))
    G_v, G_r, G_s = student.labels, batch.labels[batch.paired], batch.labels

    def L_ce(P, G):
        return -(F.one_hot(G[G >= 0], 19) * P[G >= 0].log()).sum(1).mean()

    def KL(P, Q):
        return (P * (P / Q).log()).sum(1).mean()

    L_sup = 0.9 * L_ce(P_v, G_v) + 0.7 * L_ce(P_r, G_r) + 0.4 * L_ce(P_s, G_s)
    L_sup += L_ce(fused.logits.softmax(1), G_s)
    L_distill = KL(P_v[voxel][batch.paired], P_r) + KL(P_v[voxel], P_s)
    assert_close(sum(loss_terms(model, loss_for(config), batch).values()), L_sup + 0.3 * L_distill)
    assert config.augmentation.mix == config.augmentation.paste == 0


def test_distillation_teaches_the_student_alone(batch):
    config = load_config("tiny")
    model = LidarKD(config)
    terms = loss_terms(model, loss_for(config), batch)
    (terms["distill_image"] + terms["distill_sequence"] + terms["distill_fused"]).backward()
    for name, weight in model.named_parameters():
        assert (weight.grad is not None) == name.startswith("student."), name


@pytest.mark.parametrize("pooling", ["grid", "dynamic", "dynamic-range"])
@pytest.mark.parametrize("student", [{}, NARROW_CYLINDER3D])
def test_scans_in_a_batch_do_not_affect_each_other(samples, pooling, student):
    fusion = EVERY_POINT | {"scales": 2}
    config = load_config("tiny", student=student, sequence={"pooling": pooling}, fusion=fusion)
    model = LidarKD(config).eval()
    short = samples[1].where(np.arange(len(samples[1].points)) % 150 == 0)  # Under one patch.
    scans = [samples[0], short, samples[1]]
    with torch.no_grad():
        together, *alone = (model(collate(part)) for part in [scans, *([s] for s in scans)])
    for scale, (student_head, teachers) in enumerate(together):
        for place, head in enumerate([student_head, *teachers]):
            each = [[out[scale][0], *out[scale][1]][place].logits for out in alone]
            assert_close(head.logits, torch.cat(each), atol=1e-4, rtol=1e-4)


def test_the_student_labels_alike_with_its_teachers_deleted(sample, tmp_path):
    config, frame = load_config("tiny"), find_frames(sample, [8])[0]
    model, batch = LidarKD(config), collate([read_sample(frame, config, camera=True)])
    with torch.no_grad():
        ((student, teachers),) = model.eval()(batch)
    with_teachers = student.logits.argmax(1)[partition(batch, config.student.grid).index]
    assert len(teachers) == 3 and len(with_teachers.unique()) > 1

    model.student.save(tmp_path / "student.safetensors")
    del model
    raw = read_scan(frame.scan)
    _, kept = prepare(torch.from_numpy(raw), config.preparation)
    alone = Segmenter.load(tmp_path, "cpu")(raw)
    assert alone.indices[kept.numpy()].tolist() == with_teachers.tolist()


@pytest.mark.parametrize("student", [{}, NARROW_CYLINDER3D])
def test_odd_batches_give_finite_losses(batch, student):
    config = load_config("tiny", student=student)
    for odd in [
        replace(batch, labels=torch.full_like(batch.labels, -1)),
        replace(batch, pixels=torch.full_like(batch.pixels, -1), photos=(None, None)),
        batch.take(batch.paired.nonzero()[-1]),
        Batch.of_points(torch.tensor([[1000.0, -1000, 1000, 0], [-1000, 1000, 0, 8]])),
    ]:
        model = LidarKD(config)
        total = sum(loss_terms(model, loss_for(config), odd).values())
        total.backward()
        assert total.isfinite()
        assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)
