"""gen/rig/gpu.py on a real GPU. These need torch, numpy and pytest, and no vLLM."""

import numpy as np
import pytest
import torch

from gen.rig import gpu, model
from gen.rig.model import KVCache, Work

BLOCK_SIZE = 32
# Across a block's end, into blocks that are out of order.
WORK = Work("a", model.prompt_for("a", 40), [[2, 1]], 5, 40)


@pytest.fixture
def stream():
    made = gpu.Stream()
    yield made
    made.drain()


def new_cache(device="cuda", slots_first=False):
    shape = (3, model.HEADS, BLOCK_SIZE, model.HEAD_SIZE)
    tensors = [torch.zeros(shape, device=device) for _ in range(model.LAYERS)]
    if slots_first:
        tensors = [each.transpose(1, 2).contiguous().transpose(1, 2) for each in tensors]
    cache = KVCache(tensors)
    cache.tag(0, -1)
    return cache


def contents(cache):
    return np.stack([each.cpu().numpy() for each in cache.tensors])


def has_kv(cache):
    return bool(contents(cache)[..., :-1].any())


@pytest.mark.parametrize("is_owner", [True, False])
@pytest.mark.parametrize("slots_first", [False, True])
def test_a_pass_leaves_the_same_bytes_as_on_the_cpu(stream, slots_first, is_owner):
    on_cpu, on_gpu = new_cache("cpu", slots_first), new_cache("cuda", slots_first)
    stream.hold(on_gpu.kv_writes([WORK]))()
    for cache in (on_cpu, on_gpu):
        cache.forward(WORK, is_owner=is_owner)
    whole = Work("a", WORK.prompt, WORK.tables, WORK.end, WORK.end)
    assert has_kv(on_gpu)
    np.testing.assert_array_equal(contents(on_gpu), contents(on_cpu))
    for first, second in zip(on_gpu.layers, on_cpu.layers, strict=True):
        np.testing.assert_array_equal(first.attended(whole).read(), second.attended(whole).read())
    np.testing.assert_array_equal(on_gpu.fingerprints(), on_cpu.fingerprints())
    np.testing.assert_array_equal(on_gpu.tags(), on_cpu.tags())


def test_a_held_pass_is_queued_and_has_written_nothing(stream):
    cache = new_cache()
    finish = stream.hold(cache.kv_writes([WORK]))
    with stream.current():
        after = torch.cuda.current_stream().record_event()
    assert not has_kv(cache) and not after.query()
    finish()
    after.synchronize()
    assert has_kv(cache)


def test_the_monitors_see_past_a_held_pass_even_inside_a_hook(stream):
    cache = new_cache()
    stream.hold(cache.kv_writes([WORK]))
    with stream.current():
        cache.tag(1, 9)
        assert set(cache.tags()[1].flat) == {9}
    assert not has_kv(cache)


@pytest.mark.parametrize("waits", [True, False])
def test_a_connector_copies_the_new_kv_only_if_it_waits_for_the_stream(stream, waits):
    cache, side = new_cache(), torch.cuda.Stream()
    saved = torch.zeros(cache.tensors[0].shape, pin_memory=True)
    finish = stream.hold(cache.kv_writes([WORK]))
    with stream.current():
        if waits:
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            saved.copy_(cache.tensors[0], non_blocking=True)
    if not waits:
        side.synchronize()
    finish()
    side.synchronize()
    assert bool(saved[..., :-1].any()) == waits


def test_passes_end_one_at_a_time(stream):
    first, second = new_cache(), new_cache()
    finishes = [stream.hold(cache.kv_writes([WORK])) for cache in (first, second)]
    finishes[0]()
    assert has_kv(first) and not has_kv(second)
    finishes[1]()
    assert has_kv(second)


def test_one_worker_does_not_wait_for_another(stream):
    held, other = new_cache(), new_cache()
    stream.hold(held.kv_writes([WORK]))
    gpu.Stream().hold(other.kv_writes([WORK]))()
    assert has_kv(other) and not has_kv(held)


def test_a_hook_that_waits_for_the_device_does_not_hang(stream, monkeypatch):
    monkeypatch.setattr(gpu, "PATIENCE_SECONDS", 0.01)
    cache = new_cache()
    stream.hold(cache.kv_writes([WORK]))
    torch.cuda.synchronize()
    assert has_kv(cache)


def test_draining_ends_the_passes_that_a_test_left(stream):
    cache = new_cache()
    finish = stream.hold(cache.kv_writes([WORK]))
    stream.drain()
    assert has_kv(cache)
    finish()
