import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from lidarkd_edu.sparse import products, segments
from lidarkd_edu.sparse.backend import Backend
from lidarkd_edu.sparse.conv import InverseConv, StridedConv, SubmanifoldConv
from lidarkd_edu.sparse.dense import Linear
from lidarkd_edu.sparse.norm import BatchNorm
from lidarkd_edu.sparse.voxels import Voxels
from lidarkd_edu.sparse.waits import distinct

SHAPE = (6, 7, 8)  # Odd and even sides, and one that fills its bits.
KERNELS = [(3, 3, 3), (1, 3, 3), (3, 1, 3), (3, 1, 1), (1, 3, 1), (1, 1, 3), (5, 5, 5), (1, 1, 1)]


@pytest.fixture(params=["by table", "by pairs", "by taps"], autouse=True)
def each_way(request, monkeypatch):
    for name in ("WIDE", "WIDE_ENOUGH"):
        monkeypatch.setattr(products, name, 10**6 if request.param == "by table" else 1)
    if request.param == "by pairs":
        monkeypatch.setattr(products, "MOST_PRODUCTS", 0)
    monkeypatch.setattr("lidarkd_edu.sparse.tables.BLOCK", 16)  # So that a tap takes several.
    monkeypatch.setattr(products, "BLOCK", 16)
    monkeypatch.setattr("lidarkd_edu.sparse.dense.CPU_CHUNK", 100)


@pytest.fixture
def voxels():
    places = (torch.rand(2, *SHAPE) < 0.3).nonzero()
    return Voxels.occupied_by(places[:, 1:], places[:, 0], SHAPE)[0]


def to_dense(x, voxels):
    dense = x.new_zeros(2, *voxels.shape, x.shape[1])
    return dense.index_put((voxels.scan, *voxels.cells.T), x).permute(0, 4, 1, 2, 3)


def at(dense, voxels):
    return dense.permute(0, 2, 3, 4, 1)[(voxels.scan, *voxels.cells.T)]


def dense_kernel(conv, kernel=(3, 3, 3)):
    return conv.weight.unflatten(0, kernel).permute(4, 3, 0, 1, 2)


def assert_same_with_gradients(ours, dense, inputs):
    assert_close(ours, dense, atol=1e-5, rtol=1e-4)
    upstream = torch.randn_like(ours)
    gradients = [torch.autograd.grad(out, inputs, upstream) for out in (ours, dense)]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS)
def test_submanifold_equals_conv3d(voxels, kernel):
    conv, x = SubmanifoldConv(3, 5, kernel, bias=True), torch.randn(len(voxels), 3).requires_grad_()
    torch.nn.init.normal_(conv.bias)
    dense = F.conv3d(to_dense(x, voxels), dense_kernel(conv, kernel), conv.bias, padding="same")
    assert_same_with_gradients(conv(x, voxels), at(dense, voxels), [x, *conv.parameters()])


@pytest.mark.parametrize("stride", [(2, 2, 2), (2, 2, 1)])
def test_strided_equals_conv3d(stride):
    places = (torch.rand(2, *SHAPE) < 0.05).nonzero()  # Sparse enough to leave outputs empty.
    voxels = Voxels.occupied_by(places[:, 1:], places[:, 0], SHAPE)[0]
    conv, x = StridedConv(4, stride), torch.randn(len(voxels), 4).requires_grad_()
    out, coarse = conv(x, voxels)
    dense = F.conv3d(to_dense(x, voxels), dense_kernel(conv), stride=stride, padding=1)
    occupied = F.max_pool3d(to_dense(torch.ones(len(voxels), 1), voxels), 3, stride, 1)
    assert torch.equal(to_dense(torch.ones(len(coarse), 1), coarse), occupied)
    assert not occupied.all()
    assert_same_with_gradients(out, at(dense, coarse), [x, conv.weight])


@pytest.mark.parametrize("stride", [(2, 2, 2), (2, 2, 1)])
def test_inverse_equals_conv_transpose3d(voxels, stride):
    coarse = voxels.strided(stride)[0]
    conv, x = InverseConv(4, stride), torch.randn(len(coarse), 4).requires_grad_()
    extra = [(side - 1) % step for side, step in zip(SHAPE, stride, strict=True)]
    kernel = dense_kernel(conv).transpose(0, 1)
    dense = F.conv_transpose3d(to_dense(x, coarse), kernel, None, stride, 1, extra)
    assert_same_with_gradients(conv(x, voxels), at(dense, voxels), [x, conv.weight])


@pytest.mark.parametrize("way", ["bfloat16", "bfloat16, wide", "no oneDNN"])
@pytest.mark.parametrize("kind", ["submanifold", "strided", "inverse"])
def test_other_arithmetic_gives_nearly_the_same(voxels, way, kind, monkeypatch):
    conv = {
        "submanifold": SubmanifoldConv(8, 6),
        "strided": StridedConv(8, (2, 2, 1)),
        "inverse": InverseConv(8, (2, 2, 1)),
    }[kind]
    rows = len(voxels.strided((2, 2, 1))[0] if kind == "inverse" else voxels)
    x = torch.randn(rows, 8).requires_grad_()

    def run():
        out = conv(x, voxels)[0] if kind == "strided" else conv(x, voxels)
        return out, *torch.autograd.grad(out.square().sum(), [x, conv.weight])

    exact, half = run(), "bfloat16" in way
    monkeypatch.setattr("lidarkd_edu.sparse.dense.ONE_DNN", False)
    monkeypatch.setattr(products, "NARROW", 4 if "wide" in way else 8)
    with Backend(dtype=torch.bfloat16 if half else torch.float32).active():
        for a, b in zip(run(), exact, strict=True):
            error = (a - b).norm() / b.norm()
            assert 1e-4 < error < 1e-2 if half else error < 1e-6


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("rows", [0, 1, 77])
def test_linear_equals_torchs(rows, bias):
    layer, x = Linear(5, 3, bias), torch.randn(5, rows).T
    with torch.no_grad():
        assert_close(layer(x), F.linear(x, layer.weight, layer.bias))


@pytest.mark.parametrize("kernel", KERNELS[:-1])
def test_a_gpus_search_finds_the_same_neighbours(voxels, kernel):
    lone = Voxels(voxels.keys[:1], SHAPE)
    for some in (voxels, lone):
        searched, walked = some.neighbours_by_search(kernel), some.neighbours(kernel)
        assert torch.equal(searched.rows, walked.rows)
        assert torch.equal(searched.transposed.rows, walked.transposed.rows)


def test_the_input_may_be_added_to_in_place(voxels):
    conv, x = SubmanifoldConv(3, 3), torch.randn(len(voxels), 3).requires_grad_()
    y = x.clone()
    y += conv(y, voxels)
    assert_same_with_gradients(y, x + conv(x, voxels), [x, conv.weight])


def test_tables_are_built_once(voxels):
    assert voxels.neighbours((1, 3, 3)) is voxels.neighbours((1, 3, 3))
    assert voxels.strided((2, 2, 2)) is voxels.strided((2, 2, 2))


@pytest.mark.parametrize("coarsen", [Voxels.pooled, Voxels.strided])
def test_a_coarse_voxel_contains_its_fine_ones(voxels, coarsen):
    coarse = coarsen(coarsen(voxels, (2, 2, 2))[0], (2, 2, 1))[0]
    rows = coarse.containing(voxels)
    assert torch.equal(coarse.cells[rows], voxels.cells // torch.tensor([4, 4, 2]))
    assert torch.equal(coarse.scan[rows], voxels.scan)


@pytest.mark.parametrize("n", [0, 1, 255, 256])
@pytest.mark.parametrize("largest", [9, 2**54, 2**55, 2**62])  # Some leave no room for a place.
def test_distinct_equals_unique(n, largest):
    keys = torch.tensor([-largest, -1, 0, 3, largest - 1, largest])[torch.randint(6, (n,))]
    assert_close(distinct(keys), keys.unique(return_inverse=True), atol=0, rtol=0)


def test_a_norm_overwrites_its_input_only_in_inference():
    ours, torchs = BatchNorm(3, inplace=True), torch.nn.BatchNorm1d(3)
    for value in (torchs.weight, torchs.bias, torchs.running_mean, torchs.running_var):
        value.data.uniform_(0.5, 2)
    ours.load_state_dict(torchs.state_dict())
    for training, gradient in [(True, True), (True, False), (False, True), (False, False)]:
        x = torch.randn(20, 3)
        with torch.set_grad_enabled(gradient):
            expected, out = torchs.train(training)(x), ours.train(training)(x)
        assert_close(out, expected)
        assert (out is x) == (not training and not gradient)


def test_segment_operations_equal_a_loop():
    x, index = torch.randn(50, 3), torch.randint(6, (50,))
    weights = segments.segment_softmax(x, index, 7)
    for group in range(6):
        rows = x[index == group]
        assert_close(segments.segment_sum(x, index, 7)[group], rows.sum(0))
        assert_close(segments.segment_mean(x, index, 7)[group], rows.mean(0))
        assert_close(segments.segment_max(x, index, 7)[group], rows.amax(0))
        assert_close(segments.segment_min(x, index, 7)[group], rows.amin(0))
        assert_close(weights[index == group], rows.softmax(0))
    assert not segments.segment_max(x, index, 7)[6].any()
