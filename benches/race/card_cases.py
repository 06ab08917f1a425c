"""What card.py races: each case in upat's notation and in PyTorch. The models have random weights.

At full size the arrays of each case are far past any card's L2 cache. Nothing here needs PyTorch until a case runs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Tensors = dict[str, Any]


@dataclass
class Param:
    dtype: str
    shape: list[int]
    is_constant: bool = False
    # Floats are normal with this deviation, and integers lie below it.
    scale: float = 1

    def text(self, name: str) -> str:
        return f"{'const ' * self.is_constant}{name}: {self.dtype}{self.shape}"


@dataclass
class Case:
    peer: str
    params: dict[str, Param]
    body: str
    # It takes torch.nn.functional and the arguments.
    function: Callable[[Any, Tensors], Any]
    # The rate is in operations if they are stated, and otherwise in bytes.
    flops: int = 0
    # Inductor would only call the same library again.
    is_library_call: bool = False

    def text(self) -> str:
        params = ", ".join(param.text(name) for name, param in self.params.items())
        return f"{TEMPLATES}\nfn main({params}) {{\n{self.body}\n}}\n"


TEMPLATES = """
fn softmax(x) {
    let e = exp(x - reduce_max(x, [-1]));
    e / reduce_add(e, [-1])
}

fn norm(x, gain, bias) {
    let centred = f32(x) - reduce_add(f32(x), [-1]) / f32(size(x, -1));
    let variance = reduce_add(centred * centred, [-1]) / f32(size(x, -1));
    centred / sqrt(variance + 1e-5) * f32(gain) + f32(bias)
}

fn gelu(x) { 0.5 * x * (1.0 + erf(x * 0.70710678)) }

fn attend(q, k, v, T) {
    let scores = matmul(f32(q), permute(f32(k), [0, 1, 3, 2])) * rsqrt(f32(size(q, 3)));
    matmul(T(softmax(scores)), v)
}

fn heads(x) { permute(reshape(x, [size(x, 0), size(x, 1), -1, 64]), [0, 2, 1, 3]) }

fn windows(x, side, stride, border, fill) {
    unfold(unfold(pad(x, [[0, 0], [0, 0], [border, border], [border, border]], fill), 2, side, stride), 3, side, stride)
}

fn conv(x, w, bias, stride, border) {
    let k = size(w, 2);
    let patches = windows(x, k, stride, border, 0.0);
    let side = size(patches, 2);
    let rows = reshape(patches, [size(x, 0), 1, size(x, 1), side, side, k, k]);
    let sums = reduce_add(rows * reshape(w, [size(w, 0), size(w, 1), 1, 1, k, k]), [2, 5, 6]);
    reshape(sums, [size(x, 0), size(w, 0), side, side]) + reshape(bias, [-1, 1, 1])
}
"""


def product(dtype: str, side: int) -> Case:
    params = {name: Param(dtype, [side, side]) for name in "ab"}
    return Case("cuBLAS", params, "matmul(a, b)", lambda _, t: t["a"] @ t["b"], 2 * side**3, is_library_call=True)


def attention(dtype: str, shape: list[int]) -> Case:
    def function(functional: Any, t: Tensors) -> Any:
        return functional.scaled_dot_product_attention(t["q"], t["k"], t["v"])

    params = {name: Param(dtype, shape) for name in "qkv"}
    flops = 4 * math.prod(shape) * shape[2]
    return Case("PyTorch's attention", params, f"attend(q, k, v, {dtype})", function, flops, is_library_call=True)


def layer_norm(rows: int, width: int) -> Case:
    params = {"x": Param("f32", [rows, width]), "gain": Param("f32", [width]), "bias": Param("f32", [width])}
    return Case("eager", params, "norm(x, gain, bias)", lambda f, t: f.layer_norm(t["x"], [width], t["gain"], t["bias"]))


def bert(layers: int, width: int, words: int, batch: int, length: int) -> Case:
    """BERT's encoder, in f16."""
    params = {
        "ids": Param("i64", [batch, length], scale=words),
        "words": Param("f16", [words, width], True),
        "places": Param("f16", [length, width], True),
    }
    lines = ["let x = take(words, ids, 0) + places;"]

    def linear(name: str, x: str, inputs: int, outputs: int) -> str:
        params[f"w{name}"] = Param("f16", [inputs, outputs], True, inputs**-0.5)
        params[f"b{name}"] = Param("f16", [outputs], True, 0.1)
        return f"matmul({x}, w{name}) + b{name}"

    def normed(name: str, x: str) -> str:
        params[f"gain{name}"] = Param("f16", [width], True)
        params[f"bias{name}"] = Param("f16", [width], True, 0.1)
        return f"f16(norm({x}, gain{name}, bias{name}))"

    for layer in range(layers):
        lines += [f"let {part} = heads({linear(f'{part}{layer}', 'x', width, width)});" for part in "qkv"]
        lines.append(f"let y = reshape(permute(attend(q, k, v, f16), [0, 2, 1, 3]), {[batch, length, width]});")
        lines.append(f"let x = {normed(f'o{layer}', linear(f'o{layer}', 'y', width, width) + ' + x')};")
        lines.append(f"let y = f16(gelu(f32({linear(f'u{layer}', 'x', width, 4 * width)})));")
        lines.append(f"let x = {normed(f'd{layer}', linear(f'd{layer}', 'y', 4 * width, width) + ' + x')};")

    def function(functional: Any, t: Tensors) -> Any:
        def dense(name: str, x: Any) -> Any:
            return functional.linear(x, t[f"w{name}"].T, t[f"b{name}"])

        def residual(name: str, x: Any, y: Any) -> Any:
            return functional.layer_norm(x + dense(name, y), [width], t[f"gain{name}"], t[f"bias{name}"])

        x = t["words"][t["ids"]] + t["places"]
        for layer in range(layers):
            parts = [dense(f"{part}{layer}", x).view(batch, length, -1, 64).transpose(1, 2) for part in "qkv"]
            x = residual(f"o{layer}", x, functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))
            x = residual(f"d{layer}", x, functional.gelu(dense(f"u{layer}", x)))
        return x

    flops = layers * batch * length * width * (24 * width + 4 * length)
    return Case("eager", params, "\n".join([*lines, "x"]), function, flops)


def resnet(stages: int, width: int, batch: int, side: int) -> Case:
    """ResNet-18 in f32, with its norms folded into the convolutions."""
    params = {"image": Param("f32", [batch, 3, side, side])}
    operations = []

    def conv(name: str, x: str, channels: tuple[int, int], kernel: int, stride: int, result_side: int) -> str:
        inputs, outputs = channels
        params[f"w{name}"] = Param("f32", [outputs, inputs, kernel, kernel], True, (inputs * kernel**2) ** -0.5)
        params[f"b{name}"] = Param("f32", [outputs], True, 0.1)
        operations.append(2 * batch * result_side**2 * inputs * outputs * kernel**2)
        return f"conv({x}, w{name}, b{name}, {stride}, {kernel // 2})"

    lines = [f"let x = max({conv('stem', 'image', (3, width), 7, 2, side // 2)}, 0.0);"]
    side //= 4
    lines.append(f"let x = reshape(reduce_max(windows(x, 3, 2, 1, -inf), [4, 5]), {[batch, width, side, side]});")
    strides = [2 if block > 0 and block % 2 == 0 else 1 for block in range(2 * stages)]
    for block, stride in enumerate(strides):
        channels = (width, width * stride)
        width *= stride
        side //= stride
        skip = conv(f"skip{block}", "x", channels, 1, stride, side) if stride > 1 else "x"
        lines.append(f"let y = max({conv(f'first{block}', 'x', channels, 3, stride, side)}, 0.0);")
        lines.append(f"let x = max({conv(f'second{block}', 'y', (width, width), 3, 1, side)} + {skip}, 0.0);")
    params["classes"] = Param("f32", [width, 1000], True, width**-0.5)
    lines.append(f"matmul(reshape(reduce_add(x, [2, 3]), {[batch, width]}) / {side**2}.0, classes)")

    def function(functional: Any, t: Tensors) -> Any:
        def convolve(name: str, x: Any, stride: int) -> Any:
            return functional.conv2d(x, t[f"w{name}"], t[f"b{name}"], stride, t[f"w{name}"].shape[2] // 2)

        x = functional.max_pool2d(convolve("stem", t["image"], 2).relu(), 3, 2, 1)
        for block, stride in enumerate(strides):
            skip = convolve(f"skip{block}", x, stride) if stride > 1 else x
            x = (convolve(f"second{block}", convolve(f"first{block}", x, stride).relu(), 1) + skip).relu()
        return x.mean([2, 3]) @ t["classes"]

    return Case("eager (cuDNN)", params, "\n".join(lines), function, sum(operations))


def cases(is_small: bool) -> dict[str, Case]:
    side = 128 if is_small else 8192
    rows = {"x": Param("f32", [side, side])}
    return {
        "matmul_bf16": product("bf16", side),
        "matmul_f16": product("f16", side),
        "matmul_f32": product("f32", side),
        "attention_f16": attention("f16", [1, 2, 64, 64] if is_small else [8, 16, 4096, 128]),
        "gelu": Case("eager", rows, "gelu(x)", lambda f, t: f.gelu(t["x"])),
        "softmax": Case("eager", rows, "softmax(x)", lambda f, t: f.softmax(t["x"], -1)),
        "layer_norm": layer_norm(8 * side, side // 8),
        "bert_f16": bert(2, 128, 100, 2, 16) if is_small else bert(12, 768, 30522, 32, 256),
        "resnet18_f32": resnet(2, 8, 2, 32) if is_small else resnet(4, 64, 64, 224),
    }
