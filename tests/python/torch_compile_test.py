"""torch.compile with this backend."""

import pytest
from torch_support import DEVICE, assert_agrees, compile_anew, normal, torch, with_gradients

import fusewright as fw
from fusewright.torch import FallbackWarning

nn, functional = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def plans(monkeypatch):
    made, compile_graph = [], fw.Graph.compile
    monkeypatch.setattr(fw.Graph, "compile", lambda *args, **kwargs: made.append(0) or compile_graph(*args, **kwargs))
    return made


def convolutional():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, ceil_mode=True)
    return nn.Sequential(*layers, nn.ConvTranspose2d(8, 4, 2, 2), nn.GroupNorm(2, 4), nn.AdaptiveAvgPool2d(3))


def encoder():
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize(("make", "shape"), [(convolutional, (2, 3, 8, 8)), (encoder, (2, 5, 16))])
def test_models_agree_through_generated_kernels(make, shape, is_training):
    assert_agrees(make().train(is_training), normal(*shape), tolerance=5e-4, device="emulator")


def indices(*values):
    return torch.tensor(values, device=DEVICE)


FUNCTIONS = {
    "pointwise": lambda x: (x.sigmoid() * x.abs().add(1).log10() ** 2, (x > 0) & ~(x > 1), x.sinh(), x.sign(), x % 0.7),
    "views": lambda x: (x.t()[1:, ::2] + 1, x.unfold(1, 2, 2) * 2, x.diagonal(1) * 3, x.repeat(2, 1), x.flip(0)),
    "joins": lambda x: (torch.cat(x.split([1, 3])[::-1]), functional.pad(x, (-1, 2, 1, 0), value=2.0), x.tril()),
    "reductions": lambda x: (x.var(1), x.sum(), *x.max(0), x.logsumexp(1), x.cumsum(1), x.topk(2).values, x.any()),
    "indexing": lambda x: (x[indices(-1, 0), indices(2, -2)], x.index_put((indices(1, 1),), x[:2], accumulate=True)),
    "embedding": lambda x: functional.embedding(indices(1, 3, 1, 0), x, padding_idx=0),
    "loss": lambda x: functional.cross_entropy(x, indices(1, -100, 5, 0), label_smoothing=0.1),
    "norms": lambda x: (functional.rms_norm(x, [6], x[0]), functional.layer_norm(x, [4, 6]), functional.normalize(x)),
    "replicating": lambda x: functional.pad(x[None], (2, 1, -1, 3), mode="replicate"),
    "weight_norm": lambda x: torch._weight_norm(x, x[:, :1].contiguous() + 3, 0),
    "buckets": lambda x: x * torch.bucketize(x, torch.linspace(-1, 1, 5, device=DEVICE)),
    "pooling": lambda x: functional.avg_pool2d(x[None], 3, 2, 1, ceil_mode=True),
    "resampling": lambda x: functional.interpolate(x[None, None], scale_factor=1.5, mode="bilinear"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ops_and_their_gradients_agree(name):
    assert_agrees(FUNCTIONS[name], normal(4, 6))


def test_one_pair_of_plans_serves_many_sizes(plans):
    model = encoder().to(DEVICE)
    compiled = compile_anew(model, dynamic=True)
    for batch, length in (3, 5), (4, 9), (2, 31):
        x = normal(batch, length, 16)
        torch.testing.assert_close(with_gradients(compiled, x), with_gradients(model, x), atol=5e-4, rtol=5e-4)
    assert len(plans) == 2


def test_a_position_table_and_a_cache_need_no_plan_for_each_length(plans):
    def step(cache, table, x, position):
        cache[position : position + 1] = x + table[position]
        return (cache[: position + 1] * table[: position + 1]).sum(0)

    compiled, cache, table = compile_anew(step, dynamic=True), normal(128, 4).detach(), normal(128, 4).detach()
    twin = cache.clone()
    for position in (100, 101, 127, 7):
        x = normal(4).detach()
        torch.testing.assert_close(compiled(cache, table, x, position), step(twin, table, x, position))
    assert len(plans) <= 2  # PyTorch captures the whole length apart


def test_operands_are_promoted_before_they_are_compared():
    def function(half, threshold, count, byte):
        return half >= threshold, count == half * 366, byte > -1, count.int() // (count.sum() + 2**32 - 255)

    values = [0.7], 0.7, [257], [44]
    types = torch.bfloat16, torch.float32, torch.int64, torch.uint8
    assert_agrees(
        function, *(torch.tensor(x, dtype=dtype, device=DEVICE) for x, dtype in zip(values, types, strict=True))
    )


def test_a_lazily_negated_input_keeps_its_sign():
    assert_agrees(lambda x: x + 1, torch._neg_view(normal(4).detach()))


def test_a_huge_integer_may_change_between_calls():
    compiled, x = compile_anew(lambda x, n: x + n), indices(1, 2)
    for n in (3, 17 * 10**17):
        torch.testing.assert_close(compiled(x, n), x + n)


def test_a_size_may_outgrow_its_range(plans):
    compiled = compile_anew(lambda x: x.sum(0) / x.shape[0] ** 0.5, dynamic=True)
    for rows in (7, 500, 3, 600):
        x = normal(rows, 4).detach()
        torch.testing.assert_close(compiled(x), x.sum(0) / rows**0.5)
    assert len(plans) == 2


def test_an_op_that_needs_a_size_as_a_number_gets_a_plan_for_each():
    def function(x):
        return functional.pad(x, (0, 10 - x.shape[1]))

    compiled = compile_anew(function, dynamic=True)
    with pytest.warns(UserWarning, match="each size of this inference graph needs a plan"):
        for length in (5, 6, 7):
            x = normal(1, length).detach()
            torch.testing.assert_close(compiled(x), function(x))


def test_outputs_alias_and_inputs_change_as_in_pytorch():
    def function(x, y):
        x[1:].mul_(2)
        z = x + y
        return z, z.t()[1:], y[1]

    x, y = normal(3, 4).detach(), normal(3, 4).detach()
    twin = x.clone()
    (z, view, row), expected = compile_anew(function)(x, y), function(twin, y)
    torch.testing.assert_close((z, view, row, x), (*expected, twin), check_stride=True)
    assert view.data_ptr() == z[0, 1].data_ptr() and row.data_ptr() == y[1].data_ptr()


def test_a_misaligned_input_is_read_and_written():
    compiled, memory = compile_anew(lambda x: x.add_(1) * 2, device="emulator"), torch.zeros(9, device=DEVICE)
    assert compiled(memory[:8]).tolist() == [2] * 8
    assert compiled(memory[1:]).tolist() == [4] * 7 + [2]
    assert memory.tolist() == [1] + [2] * 7 + [1]


def test_a_random_host_scalar_is_drawn_once_or_refused():
    x = normal(4).detach().requires_grad_()
    compiled = compile_anew(lambda x: x * torch.rand((), device="cpu"))
    if x.is_cuda:
        with pytest.raises(Exception, match="tensors on cpu and cuda"):
            compiled(x)
    else:
        y = compiled(x)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0] * x, y)


def test_a_python_float_may_change_between_calls():
    compiled, x = compile_anew(lambda x, rate: x * rate + 1), normal(4)
    for rate in (0.5, 0.25, 3.0):
        torch.testing.assert_close(compiled(x, rate), x * rate + 1)


def test_dropout_follows_the_seed_and_its_gradient_drops_the_same():
    compiled = compile_anew(lambda x: (functional.dropout(x, 0.25), functional.dropout(x, 0.25)))
    x = torch.ones(4000, device=DEVICE, requires_grad=True)
    (first, beside), (second, _) = compiled(x), compiled(x)
    torch.manual_seed(0)
    assert torch.equal(compiled(x)[0], first) and not torch.equal(first, second) and not torch.equal(first, beside)
    assert 0.22 < (first == 0).float().mean() < 0.28
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)


def test_training_under_autocast_follows_eager():
    curves = []
    for wrap in (lambda model: model, compile_anew):
        torch.manual_seed(0)
        model, x = encoder().to(DEVICE), normal(4, 6, 16).detach()
        run, optimizer, losses = wrap(model), torch.optim.Adam(model.parameters(), 0.01), []
        for _ in range(15):
            with torch.autocast(DEVICE.type, torch.bfloat16):
                losses.append((run(x) - x.flip(-1)).square().mean())
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        curves.append(torch.stack(losses))
    assert curves[0][-1] < 0.7 * curves[0][0]
    torch.testing.assert_close(*curves, rtol=0.03, atol=0)


def test_a_lacking_op_is_named_with_its_line_or_left_to_pytorch():
    def function(x):
        return x.lgamma() + 1

    x = normal(4).detach()
    with pytest.raises(Exception, match=r"no lowering for aten\.lgamma\.default \(.*torch_compile_test\.py:\d+\)"):
        compile_anew(function)(x)
    with pytest.warns(FallbackWarning, match="lgamma"):
        torch.testing.assert_close(compile_anew(function, fallback=True)(x), function(x))
    with pytest.warns(FallbackWarning, match="complex64"):
        torch.testing.assert_close(compile_anew(torch.neg, fallback=True)(x * 1j), -x * 1j)
    with pytest.raises(Exception, match="there is no option 'fallbak'"):
        compile_anew(function, fallbak=True)(x)


@pytest.mark.skipif(not fw._library.NATIVE.exists(), reason="the package is not installed")
def test_the_backend_is_found_by_name():
    x = normal(4)
    torch.testing.assert_close(torch.compile(torch.sin, backend="fusewright")(x), x.sin())


def test_it_lives_beside_inductor_and_cudnn(gpu):
    model, x = convolutional().to(gpu).eval(), normal(2, 3, 8, 8)
    with torch.no_grad():
        results = [model(x), torch.compile(model)(x), compile_anew(model)(x)]
    torch.testing.assert_close(results[1:], results[:1] * 2, atol=1e-4, rtol=1e-4)


def test_gradients_use_a_buffer_as_it_was_before_it_changed():
    def function(x, buffer):
        y = x * buffer.clone() * buffer[:1].clone()
        buffer.add_(1)
        return y

    x, buffer = normal(5), torch.full([5], 3.0, device=DEVICE)
    (dx,) = torch.autograd.grad(compile_anew(function)(x, buffer).sum(), x)
    assert dx.tolist() == [9] * 5
    assert buffer.tolist() == [4] * 5


def test_one_plan_upsamples_images_of_many_sizes(plans):
    compiled = compile_anew(lambda x: functional.interpolate(x, scale_factor=2), dynamic=True)
    for height in 4, 7, 9:
        x = normal(2, 3, height, 5).detach()
        assert torch.equal(compiled(x), functional.interpolate(x, scale_factor=2))
    assert len(plans) == 1


@pytest.mark.parametrize("is_asked", [False, True])
def test_plans_are_deterministic_when_pytorch_asks_for_it(monkeypatch, is_asked):
    asked, compile_graph = [], fw.Graph.compile
    monkeypatch.setattr(
        fw.Graph,
        "compile",
        lambda graph, **given: asked.append(given["deterministic"]) or compile_graph(graph, **given),
    )
    torch.use_deterministic_algorithms(is_asked)
    try:
        compile_anew(torch.sin)(normal(4))
    finally:
        torch.use_deterministic_algorithms(False)
    assert set(asked) == {is_asked}
