//! The generator of seeded random programs.
//!
//! Their floats are whole numbers that stay small, so that any order of a sum gives the same result.

use fastrand::Rng;
pub use upat::__samples::{DIMS, FAMILIES, dim};

/// How many of its programs the library carries, for `selftest` and `verify`.
const SHIPPED: u64 = 150;
const SIZES: [usize; 16] = [1, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 17, 32, 33, 50, 67];
const DTYPES: [&str; 14] =
    ["f32", "f32", "f32", "f32", "f32", "i32", "i32", "f64", "i8", "u8", "u16", "i64", "f16", "bf16"];
const MOST_ELEMENTS: usize = 60_000;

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

#[test]
fn the_library_carries_the_first_programs() {
    let programs: Vec<String> = (0..SHIPPED).map(program).collect();
    if std::env::var_os("INSTA_UPDATE").is_some_and(|mode| mode == "always") {
        std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/src/selftest/random.txt"), programs.concat()).unwrap();
    }
    assert!(upat::__samples::random().eq(&programs), "INSTA_UPDATE=always writes them");
}
