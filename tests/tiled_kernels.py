"""Kernels in torch, written as GPU libraries write them: in tiles, with float32 accumulators and masked tails.

Each is right unless `bug` names one of its mistakes.
"""

import math

import torch
from torch.nn import functional

LOG2_E = math.log2(math.e)


def tiles(length, size):
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def stored(y, dtype, bug=None):
    """A kernel's last step."""
    if bug == "one percent high":
        y = y * 1.01
    if bug == "truncates":
        nearest = y.to(dtype)
        return torch.where(nearest.abs() > y.abs(), nearest.nextafter(torch.zeros_like(nearest)), nearest)
    return y.to(dtype)


def by_pointer(x):
    """What a kernel reads that takes a tensor's pointer and ignores its strides."""
    return x.as_strided(x.shape, torch.empty(x.shape, device="meta").stride())


def _visible(rows, columns, keys_ahead, bug):
    query, key = torch.arange(rows.start, rows.stop)[:, None], torch.arange(columns.start, columns.stop)
    if bug == "positions in float16":
        query, key = query.half(), key.half()
    return key < query + keys_ahead + 2 if bug == "sees one key ahead" else key <= query + keys_ahead


def flash_attention(q, k, v, mask=None, is_causal=False, scale=None, bug=None, corner="top-left", with_lse=False):
    dtype, (batch, heads, queries, dim), keys = q.dtype, q.shape, k.shape[2]
    scale = dim**-0.5 if scale is None else scale
    if bug == "scale of the padded head":
        scale *= math.sqrt(dim / 2 ** math.ceil(math.log2(dim))) if dim > 64 else 1
    group = heads // k.shape[1]
    heads_of_keys = torch.arange(heads) % k.shape[1] if bug == "key heads tiled" else torch.arange(heads) // group
    k, v = k[:, heads_of_keys], v[:, heads_of_keys]
    if bug == "reads 128 features":
        q, k = q[..., :128], k[..., :128]
    if mask is not None:
        mask = (mask[:, :1] if bug == "one mask for all heads" else mask).expand(batch, heads, queries, keys)
    out = torch.empty(batch, heads, queries, v.shape[-1], dtype=dtype)
    lse = torch.empty(batch, heads, queries)
    for rows in tiles(queries, 128):
        if bug == "last tile of queries skipped" and rows.start and rows.stop - rows.start < 128:
            continue
        top = torch.full((batch, heads, rows.stop - rows.start, 1), -math.inf)
        total, acc = torch.zeros_like(top), torch.zeros_like(top).expand(-1, -1, -1, v.shape[-1])
        for columns in tiles(keys, 128):
            scores = q[:, :, rows].float() @ k[:, :, columns].float().mT * (scale * LOG2_E)
            if bug == "scores in half":
                scores = scores.to(dtype).float()
            if mask is not None:
                part = mask[:, :, rows, columns]
                scores = scores.masked_fill(~part, -math.inf) if part.dtype == torch.bool else scores + part * LOG2_E
            if is_causal:
                keys_ahead = keys - queries if corner == "bottom-right" else 0
                scores = scores.masked_fill(~_visible(rows, columns, keys_ahead, bug), -math.inf)
            new_top = torch.maximum(top, scores.amax(-1, keepdim=True))
            shift = new_top if bug == "NaN on a masked tile" else new_top.nan_to_num(math.nan, math.inf, 0.0)
            p, alpha = torch.exp2(scores - shift), torch.exp2(top - shift)
            total = total * alpha + p.sum(-1, keepdim=True)
            acc = acc if bug == "no rescaling" else acc * alpha
            acc, top = acc + p.to(dtype).float() @ v[:, :, columns].float(), new_top
        out[:, :, rows] = stored(acc / total, dtype, bug)
        lse[:, :, rows] = (top + total.log2()).squeeze(-1) / LOG2_E
    return (out, lse) if with_lse else out


def split_decoding(q, k, v, bug=None):
    """Each part of the keys gives an output and a log-sum-exp, and a second kernel joins them."""
    outputs, lses = [], []
    for part in tiles(k.shape[2], 512):
        scores = q.float() @ k[:, :, part].float().mT / math.sqrt(q.shape[-1])
        outputs.append(scores.softmax(-1) @ v[:, :, part].float())
        lses.append(scores.logsumexp(-1, keepdim=True))
    weights = torch.stack(lses).softmax(0)
    if bug == "parts weigh the same":
        weights = torch.full_like(weights, 1 / len(lses))
    return (weights * torch.stack(outputs)).sum(0).to(q.dtype)


def eager_attention(q, k, v):
    scores = q @ k.mT / math.sqrt(q.shape[-1])
    scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -math.inf)
    return torch.softmax(scores, -1, dtype=torch.float32).to(q.dtype) @ v


class FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, bug):
        out, lse = flash_attention(q, k, v, is_causal=True, with_lse=True)
        ctx.save_for_backward(q, k, v, out, lse)
        ctx.bug = bug
        return out

    @staticmethod
    def backward(ctx, upstream):
        dtype, lse = upstream.dtype, ctx.saved_tensors[-1]
        q, k, v, out, upstream = (tensor.float() for tensor in (*ctx.saved_tensors[:4], upstream))
        scale, delta = q.shape[-1] ** -0.5, (out * upstream).sum(-1, keepdim=True)
        dq, dk, dv = torch.zeros_like(q), torch.zeros_like(k), torch.zeros_like(v)
        for columns in tiles(k.shape[2], 128):
            p = torch.exp(q @ k[:, :, columns].mT * scale - lse[..., None])
            p = p.masked_fill(~_visible(slice(0, q.shape[2]), columns, 0, None), 0.0)
            ds = p * (upstream @ v[:, :, columns].mT - (0 if ctx.bug == "no delta" else delta))
            p, ds = p.to(dtype).float(), ds.to(dtype).float()
            dv[:, :, columns], dk[:, :, columns] = p.mT @ upstream, ds.mT @ q * scale
            dq = (0 if ctx.bug == "dq overwritten by each tile" else dq) + ds @ k[:, :, columns] * scale
        return dq.to(dtype), dk.to(dtype), dv.to(dtype), None


def online_softmax(x, dim=-1, bug=None):
    rows = (by_pointer(x) if bug == "ignores strides" else x).movedim(dim, -1).float()
    top = torch.full((*rows.shape[:-1], 1), 0.0 if bug == "maximum starts at zero" else -math.inf)
    total = torch.zeros_like(top)
    for tile in tiles(min(rows.shape[-1], 65536) if bug == "one block at most" else rows.shape[-1], 1024):
        keeps_top = bug == "maximum of the first tile" and tile.start > 0
        new_top = top if keeps_top else torch.maximum(top, rows[..., tile].amax(-1, True))
        shift = new_top.nan_to_num(math.nan, math.inf, 0.0)
        total, top = total * torch.exp(top - shift) + torch.exp(rows[..., tile] - shift).sum(-1, True), new_top
    if bug == "tail padded with zeros" and rows.shape[-1] > 1024:
        total = total + (-rows.shape[-1] % 1024) * torch.exp(-top)
    return stored(torch.exp(rows - top) / total, x.dtype, bug).movedim(-1, dim)


def matmul(a, b, bug=None, splits=1):
    if bug == "ignores strides":
        b = by_pointer(b)
    depth = a.shape[-1] // 64 * 64 if bug == "tail of K dropped" and a.shape[-1] > 64 else a.shape[-1]
    wide_a, wide_b = a.float(), b.float()
    if bug == "tf32":
        wide_a, wide_b = ((x.contiguous().view(torch.int32) & -(2**13)).view(torch.float32) for x in (wide_a, wide_b))
    partials = [torch.zeros_like(wide_a[..., :0] @ wide_b[..., :0, :]) for _ in range(splits)]
    for index, tile in enumerate(tiles(depth, 64)):
        total = partials[index % splits] + wide_a[..., tile] @ wide_b[..., tile, :]
        partials[index % splits] = total.to(a.dtype).float() if bug == "half accumulator" else total
    y = sum(partials)
    if bug == "grid of 65535 rows":
        y[..., 65535:, :] = 0
    return stored(y, a.dtype, bug)


def linear_gelu(x, weight, bias, bug=None):
    y = x.float() @ weight.float().T
    splits = math.ceil(x.shape[-1] / 1024) if bug == "bias added by each split" else 1
    return functional.gelu(y + splits * bias.float()).to(x.dtype)


def int8_weights(x, weight, scales, bug=None):
    scales = scales[:128].repeat(len(scales))[: len(scales)] if bug == "scales of the first tile" else scales
    return (x.float() @ weight.float().T * scales.float()).to(x.dtype)


def layer_norm(x, weight, bias, eps=1e-5, bug=None):
    wide, width = x.float(), x.shape[-1]
    seen = wide[..., :4096] if bug == "statistics of one block" else wide
    mean = seen.mean(-1, keepdim=True)
    variance = (seen - mean).square().mean(-1, keepdim=True)
    if bug == "variance in one pass":
        variance = (wide.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)
    if bug == "padding counted":
        variance = variance + mean.square() * (-width % 64) / width
    y = (wide - mean) * torch.rsqrt(variance + (1e-5 if bug == "epsilon built in" else eps)) * weight.float()
    return stored(y if bias is None else y + bias.float(), x.dtype, bug)


def welford_layer_norm(x, weight, bias, eps=1e-5):
    count, mean, squares = 0, 0.0, 0.0
    for tile in tiles(x.shape[-1], 512):
        part = x[..., tile].float()
        size, own_mean = part.shape[-1], part.mean(-1, keepdim=True)
        step = own_mean - mean
        squares += (part - own_mean).square().sum(-1, keepdim=True) + step.square() * (count * size / (count + size))
        mean, count = mean + step * (size / (count + size)), count + size
    y = (x.float() - mean) / torch.sqrt(squares / count + eps) * weight.float()
    return (y if bias is None else y + bias.float()).to(x.dtype)


class LayerNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, bug):
        ctx.save_for_backward(x, weight)
        ctx.bug = bug
        return layer_norm(x, weight, bias)

    @staticmethod
    def backward(ctx, given):
        upstream = (by_pointer(given) if ctx.bug == "ignores the gradient's strides" else given).float()
        x, weight = (tensor.float() for tensor in ctx.saved_tensors)
        inverse = torch.rsqrt(x.var(-1, correction=0, keepdim=True) + 1e-5)
        normal, scaled = (x - x.mean(-1, keepdim=True)) * inverse, upstream * weight
        dx = (scaled - scaled.mean(-1, True) - normal * (normal * scaled).mean(-1, True)) * inverse
        rows = slice(0, 1024) if ctx.bug == "weight gradient of 1024 rows" else slice(None)
        dweight, dbias = (upstream * normal)[rows].sum(0), upstream.sum(0)
        return (
            dx.to(given.dtype),
            dweight.to(given.dtype),
            None if ctx.bug == "no bias gradient" else dbias.to(given.dtype),
            None,
        )


def rms_norm(x, weight, eps=1e-6, bug=None, rounds_first=False):
    squares = (x * x).float() if bug == "squares in half" else x.float().square()
    mean = squares.mean(-1, keepdim=True)
    root = mean.sqrt() + eps if bug == "epsilon outside" else (mean + eps).sqrt()
    y = x.float() / root
    return stored((y.to(x.dtype).float() if rounds_first else y) * weight.float(), x.dtype, bug)


def add_rms_norm(x, residual, weight, bug=None):
    """It adds x to the residual in place, as serving engines do."""
    total = (x.float() + residual.float()).to(x.dtype)
    if bug != "residual not updated":
        residual.copy_(total)
    return rms_norm(total, weight)


def cached_weight(bug):
    """An RMS norm that keeps its weight in float32 between calls."""
    kept = {}

    def kernel(x, weight):
        key = (weight.shape, weight.data_ptr()) if bug == "cache by address" else None
        if key is None or key not in kept:
            kept[key] = (weight, weight.double())
        return rms_norm(x, kept[key][1])

    return kernel


def shared_output(function):
    buffers = {}

    def kernel(x):
        return buffers.setdefault((x.shape, x.dtype), torch.empty(x.shape, dtype=x.dtype)).copy_(function(x))

    return kernel


def gelu(x, approximate="none", bug=None):
    wide = x.float()
    if approximate == "tanh":
        y = wide * torch.sigmoid(2 * 0.7978845608028654 * (wide + 0.044715 * wide * wide * wide))
    else:
        y = 0.5 * wide * (1 + torch.erf(wide * 0.7071067811865476))
    y = stored(y, x.dtype, bug)
    return x.copy_(y) if bug == "works in place" else y


def silu_and_mul(gate, up, bug=None):
    if bug == "ignores the offset":
        up = up.as_strided(up.shape, up.stride(), 0)
    if bug == "one set of strides" and gate.is_contiguous():
        up = by_pointer(up)
    wide = gate.float()
    return stored(wide / (1 + torch.exp(-wide)) * up.float(), gate.dtype, bug)


def rotary(x, positions, bug=None):
    half = x.shape[-1] // 2
    frequencies = torch.exp(torch.arange(half) * (-math.log(10000) / half))
    positions = positions % 2048 if bug == "table of 2048 positions" else positions
    angles = (positions.to(x.dtype) if bug == "positions in half" else positions).float()[:, None] * frequencies
    first, second = x.float().chunk(2, -1)
    return torch.cat(
        [first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1
    ).to(x.dtype)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels, bug):
        wide, counts = logits.float(), labels != -100
        lse = wide.exp().sum(-1).log() if bug == "no maximum" else wide.logsumexp(-1)
        labels = labels.short().long() if bug == "labels in int16" else labels
        losses = (lse - wide.gather(1, labels.clamp(min=0)[:, None])[:, 0]) * counts
        ctx.save_for_backward(logits, labels, lse)
        ctx.bug = bug
        return losses

    @staticmethod
    def backward(ctx, upstream):
        logits, labels, lse = ctx.saved_tensors
        gradient = torch.exp(logits.float() - lse[:, None]) - functional.one_hot(labels.clamp(min=0), logits.shape[1])
        if ctx.bug != "ignored rows get a gradient":
            gradient = gradient * (labels != -100)[:, None]
        return (gradient * upstream[:, None]).to(logits.dtype), None, None


def scan(x, bug=None):
    parts, carry = [], torch.zeros(*x.shape[:-1], 1)
    for tile in tiles(x.shape[-1], 256):
        parts.append(x[..., tile].float().cumsum(-1) + carry)
        carry = parts[-1][..., -1:].to(x.dtype).float() if bug == "carry in half" else parts[-1][..., -1:]
    return torch.cat(parts, -1).to(x.dtype)


def quantize_rows(x, bug=None):
    scales = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-10) * (1 / 127)
    steps = x.float() * (1 / scales)
    return (steps if bug == "truncates" else steps.round()).to(torch.int8), scales


def convolution(x, weight, bug=None):
    mode = "replicate" if bug == "halo repeats the edge" and x.shape[-1] > 64 else "constant"
    padded = functional.pad(x.float(), (1, 1, 1, 1), mode)
    y = weight.float().flatten(1) @ functional.unfold(padded, 3)
    return y.view(len(x), len(weight), *x.shape[2:]).to(x.dtype)


def top_experts(logits, bug=None):
    chosen, experts = (logits.float()[:, :64] if bug == "64 experts at most" else logits.float()).topk(2)
    return chosen.softmax(-1).to(logits.dtype), experts.int()
