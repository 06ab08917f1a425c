"""Ordinary programs that a tensor compiler easily runs many times slower than PyTorch. For `race.py --kernels`."""

from functools import reduce

TORCH = {
    "concat_many": lambda F, *parts: F.torch.cat(parts, 1),
    "concat_computed": lambda F, x: F.torch.cat([(x * i).sin() for i in range(1, 21)], 1),
    "short_rows": lambda F, x, b: x + b,
    "one_column_sum": lambda F, x: x.sum(0, keepdim=True),
    "one_column_product": lambda F, a, b: a @ b,
    "small_products": lambda F, a, b: a @ b,
    "roll": lambda F, x: x.roll(-1, 1),
    "remainder": lambda F, x: x.fmod(0.375),
    "cube": lambda F, x: x.pow(3),
    "half_axpy": lambda F, a, b: a.addcmul(a, b),
    "int8_product": lambda F, a, b: F.torch._int_mm(a, b),
    "transposed_conv": lambda F, x, w: F.conv_transpose2d(x, w, stride=2, padding=1),
    "running_sum": lambda F, x: x.cumsum(0),
    "scatter_rows": lambda F, x, at, rows: x.index_add(0, at, rows),
    "top_40": lambda F, x: x.topk(40).values,
    "recurrence": lambda F, x, w: reduce(lambda h, row: row.addmm(h, w, alpha=0.03125).tanh_(), x.split(1), x.new_zeros(1, 128)),
}

DIMS = {
    "short_rows": {"n": 56250, "m": 16},
    "one_column_sum": {"n": 1000000, "m": 1},
    "one_column_product": {"m": 2048, "k": 1024, "n": 1},
    "small_products": {"s": 20000, "m": 4, "k": 4, "n": 4},
    "roll": {"m": 1000, "n": 1000},
    "recurrence": {"n": 200},
}

BELOW = {
    "scatter_rows": 8192,
}
