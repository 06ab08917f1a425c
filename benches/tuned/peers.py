"""Each kernel of this folder as a user of each peer would write it.

TORCH entries take `torch.nn.functional` first and JAX entries `jax`; the others take the tensors alone.
"""

TORCH = {
    "batched": lambda F, a, b: a @ b,
    "gram": lambda F, x: x.t() @ x,
    "skinny": lambda F, x, w: x @ w,
    "strided_conv": lambda F, x, w: F.conv2d(x, w, stride=2, padding=1),
    "deep_conv": lambda F, x, w: F.conv2d(x, w, padding=1),
    "cross_attention": lambda F, q, k, v: F.scaled_dot_product_attention(q[None], k[None], v[None])[0],
    "channel_softmax": lambda F, x: x.log_softmax(1),
    "batch_norm": lambda F, x: F.batch_norm(x, None, None, training=True),
    "to_channels_last": lambda F, x: x.permute(0, 2, 3, 1).contiguous(),
    "average_pool": lambda F, x: F.avg_pool2d(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1),
}

JAX = {
    "batched": lambda J, a, b: a @ b,
    "gram": lambda J, x: x.T @ x,
    "skinny": lambda J, x, w: x @ w,
    "strided_conv": lambda J, x, w: J.lax.conv(x, w, (2, 2), [(1, 1), (1, 1)]),
    "deep_conv": lambda J, x, w: J.lax.conv(x, w, (1, 1), "SAME"),
    "cross_attention": lambda J, q, k, v: J.nn.softmax(q @ k.mT / 80**0.5) @ v,
    "channel_softmax": lambda J, x: J.nn.log_softmax(x, 1),
    "batch_norm": lambda J, x: J.nn.standardize(x, (0, 2, 3), epsilon=1e-5),
    "to_channels_last": lambda J, x: x.transpose(0, 2, 3, 1),
    "average_pool": lambda J, x: x.reshape(8, 28, 2, 28, 2, 72).mean((2, 4)),
}

NUMPY = {  # where it calls OpenBLAS
    "batched": lambda a, b: a @ b,
    "gram": lambda x: x.T @ x,
    "skinny": lambda x, w: x @ w,
}

FLOPS = {
    "batched": 2 * 24 * 200 * 96 * 160,
    "gram": 2 * 1500 * 400 * 400,
    "skinny": 2 * 4 * 2048 * 3000,
    "strided_conv": 2 * 4 * 256 * 14 * 14 * 128 * 9,
    "deep_conv": 2 * 4 * 512 * 7 * 7 * 256 * 9,
    "cross_attention": 4 * 8 * 300 * 1000 * 80,
}
