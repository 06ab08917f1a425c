"""Each kernel of this folder as a user of each peer would write it.

TORCH entries take `torch.nn.functional` first and JAX entries `jax`; the others take the tensors alone.
"""

TORCH = {
    "wide_product": lambda F, a, b: a @ b,
    "linear_relu": lambda F, x, w, bias: F.linear(x, w, bias).relu(),
    "vector_matrix": lambda F, x, w: x @ w,
    "pointwise_conv": lambda F, x, w: F.conv2d(x, w),
    "stem_conv": lambda F, x, w: F.conv2d(x, w, padding=2),
    "short_attention": lambda F, q, k, v: F.scaled_dot_product_attention(q[None], k[None], v[None])[0],
    "rms_norm": lambda F, x, gain: F.rms_norm(x, [5120], gain, 1e-6),
    "log_sum_exp": lambda F, x: x.logsumexp(1, keepdim=True),
    "swiglu": lambda F, x: F.silu(x[:, :2752]) * x[:, 2752:],
    "middle_sum": lambda F, x: x.sum(1, keepdim=True),
}

JAX = {
    "wide_product": lambda J, a, b: a @ b,
    "linear_relu": lambda J, x, w, bias: J.nn.relu(x @ w.T + bias),
    "vector_matrix": lambda J, x, w: x @ w,
    "pointwise_conv": lambda J, x, w: J.lax.conv(x, w, (1, 1), "SAME"),
    "stem_conv": lambda J, x, w: J.lax.conv(x, w, (1, 1), "SAME"),
    "short_attention": lambda J, q, k, v: J.nn.softmax(q @ k.mT / 32**0.5) @ v,
    "rms_norm": lambda J, x, gain: x * J.lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-6) * gain,
    "log_sum_exp": lambda J, x: J.nn.logsumexp(x, 1, keepdims=True),
    "swiglu": lambda J, x: J.nn.silu(x[:, :2752]) * x[:, 2752:],
    "middle_sum": lambda J, x: x.sum(1, keepdims=True),
}

NUMPY = {  # where it calls OpenBLAS
    "wide_product": lambda a, b: a @ b,
    "vector_matrix": lambda x, w: x @ w,
}

FLOPS = {
    "wide_product": 2 * 96 * 1300 * 2200,
    "linear_relu": 2 * 640 * 384 * 1152,
    "pointwise_conv": 2 * 6 * 96 * 28 * 28 * 192,
    "stem_conv": 2 * 2 * 48 * 128 * 128 * 75,
    "short_attention": 4 * 96 * 100 * 100 * 32,
}
