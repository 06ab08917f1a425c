//! Programs that test rules and backends: seeded random ones, and some for what those seldom reach.
//!
//! Their floats are whole numbers that stay small, so that any order of a sum gives the same result.

use fastrand::Rng;

pub const CHOSEN: [&str; 7] = [
    "fn f(x: f32[n, m], e: f32[0]) { (reshape(reshape(x + 1.0, [n * m]) * 2.0, [n, m]) + x, pad(e, [[1, 1]]), iota(40) * n + iota(40)) }",
    "fn f(x: f64[40], y: f64[40]) { (sin(x), pow(abs(x), y), pow(2.0, x), sin(cos(x)), pow(abs(x), reshape(reduce_max(y, [0]), []))) }",
    "fn f(x: f32[3, 130]) { (reduce_max(unfold(x, 1, 2, 2), [2]), reduce_add(unfold(pad(x, [[0, 0], [1, 1]]), 1, 3, 2), [2])) }",
    "fn f(x: f32[3], y: f32[n]) { (take(x, floordiv(iota(100), 32), 0), take(y, floormod(iota(100), 32), 0), iota(40) * n + iota(40) * iota(40)) }",
    "fn f(x: i32[40]) { reduce_add(iota(40) * index(x & 7), [0]) + reduce_max(iota(9), [0]) }",
    "fn f(x: f32[n, m], y: f32[m, 40]) { (reshape(permute(x, [1, 0]), [n * m]) + 1.0, flip(matmul(x, y), [1])) }",
    "fn f(e: i32[3, 0]) { (reduce_add(e, [1]), reduce_mul(e, [1]), reduce_max(e, [1]), reduce_min(e, [1])) }",
];

pub const KERNEL: &str =
    "kernel fn f(x: i32[n]) { let i = global_id(0); if i >= 0 { x[i] += 1; } if i < 0 { x[i] = 0; } }";

/// A program for each kind of schedule. The first ten are one kernel each on a CPU.
pub const FAMILIES: [&str; 29] = [
    "fn product(a: f32[13, 37], b: f32[37, 70]) { max(matmul(a, b), 1.0) }",
    "fn turned(a: f16[20, 9], b: f16[35, 20]) { matmul(permute(a, [1, 0]), permute(b, [1, 0])) }",
    "fn tropical(a: i32[9, 1, 20], b: i32[21, 20]) { reduce_min(a + b, [2]) }",
    "fn conv(x: f32[3, 7, 7], w: f32[8, 3, 1, 1, 3, 3]) { reduce_add(unfold(unfold(pad(x, [[0, 0], [1, 1], [1, 1]]), 1, 3, 1), 2, 3, 1) * w, [1, 4, 5]) }",
    "fn pool(x: f32[2, 9, 70]) { reduce_max(unfold(unfold(pad(x, [[0, 0], [1, 1], [1, 1]], -inf), 1, 3, 2), 2, 3, 2), [3, 4]) }",
    "fn transpose(x: u8[37, 50]) { permute(x, [1, 0]) }",
    "fn norm(x: f32[9, 100]) { let c = x - reduce_add(x, [1]) / 100.0; tanh(c / sqrt(reduce_add(c * c, [1]))) }",
    "fn columns(x: f64[70, 150]) { reduce_add(x * x, [0]) }",
    "fn causal(q: f32[110, 5], k: f32[5, 140], v: f32[140, 6]) {
        let s = select(iota(140) <= reshape(iota(110), [110, 1]), matmul(q, k) * 0.125, -inf);
        let e = exp(s - reduce_max(s, [1]));
        matmul(e / reduce_add(e, [1]), v)
    }",
    "fn deep(a: f32[6, 1100], b: f32[1100, 18]) { matmul(a, b) }",
    "fn symbolic(a: f32[m, k], b: f32[n, k]) { matmul(a, permute(b, [1, 0])) }",
    "fn ragged(x: f32[70001]) { reduce_add(x, [0]) }",
    "fn long_columns(x: f32[2500, 33]) { reduce_add(x, [0]) }",
    "fn aligned(a: f32[2, 128, 64], b: f32[2, 64, 128], c: f32[128]) { matmul(a, b) + c }",
    "fn channels(x: f32[2, 5, 9, 9], w: f32[20, 5, 1, 1, 3, 3]) {
        reduce_add(reshape(unfold(unfold(pad(x, [[0, 0], [0, 0], [1, 1], [1, 1]]), 2, 3, 2), 3, 3, 2), [2, 1, 5, 5, 5, 3, 3]) * w, [2, 5, 6])
    }",
    "fn halves(a: f16[70, 48], b: f16[48, 40], c: bf16[33, 20], d: bf16[50, 20]) { (matmul(a, b), matmul(c, permute(d, [1, 0]))) }",
    "fn softmax(x: f32[5, 1024]) { let e = exp(x - reduce_max(x, [1])); e / reduce_add(e, [1]) }",
    "fn any_softmax(x: f64[rows, n]) { let e = exp(x - reduce_max(x, [1])); (e, e / reduce_add(e, [1])) }",
    "fn middle(x: f32[3, 40, 24]) { let s = x - reduce_max(x, [1]); s - log(reduce_add(exp(s), [1])) }",
    "fn heads(q: f32[2, 70, 16], k: f32[2, n, 16], v: f32[2, n, 24]) {
        let s = matmul(q, permute(k, [0, 2, 1])) * 0.125;
        let e = exp(s - reduce_max(s, [2]));
        matmul(e, v) / reduce_add(e, [2])
    }",
    "fn late(q: f32[70, 8], k: f32[8, 90], v: f32[90, 8]) {
        let s = select(iota(90) + 3 < reshape(iota(70), [70, 1]), matmul(q, k) * 0.125, -inf);
        let e = exp(s - reduce_max(s, [1]));
        matmul(e / reduce_add(e, [1]), v)
    }",
    "fn two_passes(q: f32[37, 8], k: f32[8, 90], v: f32[90, 20], scale: f32) {
        let s = matmul(q, k);
        let e = exp2((s - reduce_max(s, [1])) * (scale * 0.125));
        matmul(e / (reduce_add(e, [1]) + 1.0), v)
    }",
    "fn quantised(a: u8[9, 37], b: i8[37, 20]) { matmul(i32(a) - 128, i32(b)) }",
    "fn places(x: f32[9, 70], y: i8[40, 33]) { (argmax(x, 1), argmin(y, 0), reduce_mul(x * 0.01 + 1.0, [1])) }",
    "fn rotate(x: f32[6, 32], y: f32[6, 34]) { concat([shrink(x, [[0, 6], [16, 32]]), -shrink(x, [[0, 6], [0, 16]])], 1) + shrink(y, [[0, 6], [1, 33]]) }",
    "fn repeated(x: f32[8, 1]) { let r = reshape(expand(x, [8, 2]), [16]); (concat([r, r], 0), reduce_add(pad(reshape(expand(x, [8, 6]), [48]), [[48, 0]]), [0])) }",
    "fn bordered(x: f32[n, 32], y: f32[n, 32]) { concat([max(x, 0.0), sqrt(abs(y))], 0) + pad(x * y + 1.0, [[n, 0], [0, 0]]) }",
    "fn truths(x: bool[40, 300], y: i8[300, 40]) { (reduce_min(x, [1]), permute(x, [1, 0]) & (y < 0), reduce_add(y, [0])) }",
    "fn long(x: f32[n], y: f32[1, 5000], w: f32[5000, 12]) { (reduce_add(x, [0]), matmul(y, w)) }",
];

/// The sizes of the named dimensions `d0` to `d3`.
const DIMS: [usize; 4] = [1, 5, 19, 70];
const SIZES: [usize; 16] = [1, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 32, 33, 50, 67];
const DTYPES: [&str; 14] =
    ["f32", "f32", "f32", "f32", "f32", "i32", "i32", "f64", "i8", "u8", "u16", "i64", "f16", "bf16"];
const MOST_ELEMENTS: usize = 60_000;

/// The size to give a named dimension of a sample.
pub fn dim(name: &str) -> usize {
    name.strip_prefix('d').and_then(|number| DIMS.get(number.parse::<usize>().ok()?)).copied().unwrap_or(37)
}

#[derive(Clone, PartialEq)]
struct Size {
    value: usize,
    text: String,
}

fn fixed(value: usize) -> Size {
    Size { value, text: value.to_string() }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

fn sizes(shape: &[Size]) -> String {
    list(shape.iter().map(|size| &size.text))
}

fn count(shape: &[Size]) -> usize {
    shape.iter().map(|size| size.value).product()
}

#[derive(Clone)]
struct Tensor {
    name: String,
    dtype: &'static str,
    shape: Vec<Size>,
    /// No element is larger.
    bound: usize,
}

struct Generator {
    rng: Rng,
    params: Vec<String>,
    lets: Vec<String>,
    tensors: Vec<Tensor>,
    is_symbolic: bool,
}

pub fn program(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let (is_symbolic, steps) = (rng.u8(..4) == 0, rng.usize(2..10));
    let mut generator = Generator { rng, params: Vec::new(), lets: Vec::new(), tensors: Vec::new(), is_symbolic };
    let shape = (0..generator.rng.usize(1..4)).map(|_| generator.size()).collect();
    let (dtype, mut results) = (generator.pick(&DTYPES), Vec::new());
    let mut x = generator.param(dtype, shape);
    for _ in 0..steps {
        generator.tensors.push(x.clone());
        results.extend((generator.rng.u8(..12) == 0).then(|| x.name.clone()));
        x = (0..20).find_map(|_| generator.step(&x)).unwrap_or(x);
    }
    results.push(x.name);
    format!(
        "fn main({}) {{\n{}    ({})\n}}\n",
        generator.params.join(", "),
        generator.lets.concat(),
        results.join(", ")
    )
}

impl Generator {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())].clone()
    }

    fn size(&mut self) -> Size {
        match self.rng.usize(..12) {
            dim if dim < DIMS.len() && self.is_symbolic => Size { value: DIMS[dim], text: format!("d{dim}") },
            _ if self.rng.u8(..60) == 0 => fixed(self.pick(&[0, 130, 1100])),
            _ => fixed(self.pick(&SIZES)),
        }
    }

    fn param(&mut self, dtype: &'static str, shape: Vec<Size>) -> Tensor {
        let name = format!("p{}", self.params.len());
        // A parameter's size is a number or a name, so any other is reached by a broadcast.
        let own: Vec<Size> =
            shape.iter().map(|size| if size.text.contains(' ') { fixed(1) } else { size.clone() }).collect();
        self.params.push(format!("{name}: {dtype}{}", sizes(&own)));
        Tensor {
            name: if own == shape { name } else { format!("expand({name}, {})", sizes(&shape)) },
            dtype,
            shape,
            bound: 3,
        }
    }

    /// A tensor that broadcasts to the shape of `x`: an earlier one, or a new parameter.
    fn partner(&mut self, x: &Tensor) -> Tensor {
        let suits = |y: &&Tensor| {
            y.dtype == x.dtype
                && y.shape.len() <= x.shape.len()
                && y.shape.iter().rev().zip(x.shape.iter().rev()).all(|(a, b)| a == b || a.text == "1")
        };
        let earlier: Vec<Tensor> = self.tensors.iter().filter(suits).cloned().collect();
        if self.rng.bool() && !earlier.is_empty() {
            return self.pick(&earlier);
        }
        let shape = x.shape[self.rng.usize(..=x.shape.len())..]
            .iter()
            .map(|size| if self.rng.u8(..4) == 0 { fixed(1) } else { size.clone() })
            .collect();
        self.param(x.dtype, shape)
    }

    fn bind(&mut self, mut text: String, dtype: &'static str, shape: Vec<Size>, mut bound: usize) -> Option<Tensor> {
        if count(&shape) > MOST_ELEMENTS || shape.len() > 6 {
            return None;
        }
        if bound > 200 && dtype.contains('f') {
            (text, bound) = (format!("min(max({text}, -9), 9)"), 9);
        }
        let name = format!("v{}", self.lets.len());
        self.lets.push(format!("    let {name} = {text};\n"));
        Some(Tensor { name, dtype, shape, bound: bound.min(200) })
    }

    fn step(&mut self, x: &Tensor) -> Option<Tensor> {
        match self.rng.u8(..10) {
            0..3 => self.elementwise(x),
            3..7 if !x.shape.is_empty() => self.movement(x),
            7.. if !x.shape.is_empty() => self.reduction(x),
            _ => None,
        }
    }

    fn elementwise(&mut self, x: &Tensor) -> Option<Tensor> {
        let (y, is_float) = (self.partner(x), x.dtype.contains('f'));
        let (a, b, mut dtype) = (&x.name, &y.name, x.dtype);
        let text = match self.rng.u8(..10) {
            0..4 => format!("{a} {} {b}", self.pick(&["+", "-", "*"])),
            4 => format!("{}({a}, {b})", self.pick(&["max", "min"])),
            5 => format!("select({a} {} {b}, {b}, -{a})", self.pick(&["<", ">=", "==", "!="])),
            6 if !is_float => format!("{a} {} {b}", self.pick(&["/", "%", "&", "^", "<<", ">>"])),
            7 if !is_float => {
                format!("{}({a}, {})", self.pick(&["floordiv", "floormod"]), self.pick(&[b.as_str(), "3", "8"]))
            }
            8 if x.shape.len() > 1 => {
                let [rows, columns] = [2, 1].map(|back| &x.shape[x.shape.len() - back].text);
                format!(
                    "select(iota({columns}) <= reshape(iota({rows}), [{rows}, 1]) + {}, {a}, {b})",
                    self.rng.i8(-2..3)
                )
            }
            _ => {
                dtype = self.pick(&DTYPES);
                format!("{dtype}({})", if is_float { a.clone() } else { format!("{a} % 50") })
            }
        };
        self.bind(
            text,
            dtype,
            x.shape.clone(),
            (x.bound * y.bound + x.bound + y.bound).max(if dtype == x.dtype { 0 } else { 50 }),
        )
    }

    fn movement(&mut self, x: &Tensor) -> Option<Tensor> {
        let (mut shape, name, axis) = (x.shape.clone(), &x.name, self.rng.usize(..x.shape.len()));
        let own = shape[axis].clone();
        let resized = |by: String, value: usize| {
            if own.text.contains('d') || by.contains('d') {
                Size { value, text: format!("({} {by})", own.text) }
            } else {
                fixed(value)
            }
        };
        let pairs = |pair: String, other: &dyn Fn(&Size) -> String| {
            list(x.shape.iter().enumerate().map(|(at, size)| if at == axis { pair.clone() } else { other(size) }))
        };
        let text = match self.rng.u8(..11) {
            0 | 1 => {
                let mut axes: Vec<usize> = (0..shape.len()).collect();
                self.rng.shuffle(&mut axes);
                shape = axes.iter().map(|axis| x.shape[*axis].clone()).collect();
                format!("permute({name}, {})", list(axes))
            }
            2 => {
                let next = shape.get(axis + 1)?.clone();
                let merged = resized(format!("* {}", next.text), own.value * next.value);
                let factor = (2..9).filter(|factor| merged.value % factor == 0).nth(self.rng.usize(..3));
                let split = factor
                    .filter(|_| !merged.text.contains('d'))
                    .map(|factor| vec![fixed(merged.value / factor), fixed(factor)]);
                shape.splice(axis..axis + 2, split.unwrap_or(vec![merged]));
                format!("reshape({name}, {})", sizes(&shape))
            }
            3 => format!("flip({name}, [{axis}])"),
            4 => {
                let (before, after) = (self.rng.usize(..3), self.pick(&[0, 1, 2, 20]));
                shape[axis] = resized(format!("+ {}", before + after), own.value + before + after);
                format!("pad({name}, {}, {})", pairs(list([before, after]), &|_| "[0, 0]".into()), self.rng.u8(..3))
            }
            5 => {
                let (start, cut) = (self.rng.usize(..3), self.rng.usize(..3));
                shape[axis] = resized(format!("- {}", start + cut), own.value.checked_sub(start + cut)?);
                format!(
                    "shrink({name}, {})",
                    pairs(format!("[{start}, {} - {cut}]", own.text), &|size| format!("[0, {}]", size.text))
                )
            }
            6 => {
                let (size, step) = (self.rng.usize(1..5), self.rng.usize(1..4));
                let windows = own.value.checked_sub(size)? / step + 1;
                shape[axis] = if own.text.contains('d') {
                    Size { value: windows, text: format!("(floordiv({} - {size}, {step}) + 1)", own.text) }
                } else {
                    fixed(windows)
                };
                shape.push(fixed(size));
                format!("unfold({name}, {axis}, {size}, {step})")
            }
            7 => {
                shape[axis] = self.size();
                let other = self.param(x.dtype, shape.clone());
                shape[axis] = resized(format!("+ {}", shape[axis].text), own.value + shape[axis].value);
                format!(
                    "concat({}, {axis})",
                    list(if self.rng.bool() { [name, &other.name] } else { [&other.name, name] })
                )
            }
            8 => {
                shape[axis] = self.size();
                let dtype = self.pick(&["i32", "u8", "index", "i64"]);
                format!("take({name}, {}, {axis})", self.param(dtype, vec![shape[axis].clone()]).name)
            }
            9 => {
                // Each element several times, after a border that is longer than a vector.
                let (times, mut wide) = (self.pick(&[2, 3, 6]), shape.clone());
                wide.insert(axis + 1, fixed(1));
                let thin = sizes(&wide);
                wide[axis + 1] = fixed(times);
                shape[axis] = resized(format!("* {times}"), own.value * times);
                let repeated = format!("reshape(expand(reshape({name}, {thin}), {}), {})", sizes(&wide), sizes(&shape));
                shape[axis] = resized(format!("* {times} + 18"), own.value * times + 18);
                format!("pad({repeated}, {})", pairs("[18, 0]".into(), &|_| "[0, 0]".into()))
            }
            _ => {
                shape.insert(axis, fixed(1));
                let thin = sizes(&shape);
                shape[axis] = fixed(self.pick(&SIZES));
                format!("expand(reshape({name}, {thin}), {})", sizes(&shape))
            }
        };
        self.bind(text, x.dtype, shape, x.bound.max(3))
    }

    fn reduction(&mut self, x: &Tensor) -> Option<Tensor> {
        let (mut shape, rank, name) = (x.shape.clone(), x.shape.len(), &x.name);
        if self.rng.u8(..3) == 0 && rank > 1 {
            let (terms, columns) = (shape[rank - 1].clone(), self.size());
            shape[rank - 1] = columns.clone();
            (count(&shape) * terms.value < 40 * MOST_ELEMENTS).then_some(())?;
            let other = match self.rng.bool() {
                true => self.param(x.dtype, vec![terms.clone(), columns]).name,
                false => format!("permute({}, [1, 0])", self.param(x.dtype, vec![columns, terms.clone()]).name),
            };
            return self.bind(format!("matmul({name}, {other})"), x.dtype, shape, x.bound * 3 * terms.value);
        }
        let first = self.rng.usize(..rank);
        let axes: Vec<usize> = (0..rank).filter(|axis| *axis == first || self.rng.u8(..4) == 0).collect();
        let terms: usize = axes.iter().map(|axis| std::mem::replace(&mut shape[*axis], fixed(1)).value).product();
        let op = if terms == 0 { "add" } else { self.pick(&["add", "add", "max", "min"]) };
        let (text, bound) =
            (format!("reduce_{op}({name}, {})", list(axes)), x.bound * if op == "add" { terms } else { 1 });
        if self.rng.bool() {
            self.bind(text, x.dtype, shape, bound)
        } else {
            self.bind(format!("{name} - {text}"), x.dtype, x.shape.clone(), bound + x.bound)
        }
    }
}
