//! What a user of an export sees: its header, the functions that this declares, and its CMake file.

use super::Export;
use super::wrapper::dimensions;
use crate::runtime::legal;
use upat_engine::print::{name_text, type_text};
use upat_engine::{DType, Error, Facts, Program, Result, bail};

/// The interface of an export.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Abi {
    /// Plain C: pointers, sizes and error codes.
    C,
    /// The tensor handles of PyTorch's stable C shim.
    Aoti,
}

impl std::str::FromStr for Abi {
    type Err = Error;

    fn from_str(name: &str) -> Result<Abi> {
        match name {
            "c" => Ok(Abi::C),
            "aoti" => Ok(Abi::Aoti),
            _ => bail!("unknown interface `{name}`; choose c or aoti"),
        }
    }
}

/// Any text as a string literal of C.
pub fn literal(text: &str) -> String {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && !b"\"\\?".contains(&byte);
    format!(
        "\"{}\"",
        text.bytes()
            .map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("\\{byte:03o}") })
            .collect::<String>()
    )
}

/// The stem of an export's files, functions and CMake target. It is not that of a system's header, of a library that it links, or of CMake's own targets.
pub fn stem(name: &str) -> String {
    const TAKEN: &str = "all alloca assert c clean complex ctype cuda depend dl dlfcn edit_cache endian errno features fenv float \
        help immintrin install inttypes last limits locale m malloc math memory package preinstall pthread rebuild_cache rt sched \
        setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings test threads time torch torch_cpu torch_cuda unistd wchar wctype";
    let stem = legal(name).trim_end_matches('_').to_string();
    if TAKEN.split(' ').any(|taken| taken == stem) { stem + "_upat" } else { stem }
}

fn c_type(dtype: DType) -> String {
    match dtype {
        DType::Bool => "bool".into(),
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        _ => format!("{}int{}_t", if dtype.is_int() && dtype.limits().0 < 0 { "" } else { "u" }, 8 * dtype.bytes()),
    }
}

struct Item {
    name: String,
    /// Its type in C, ready for the name. None for a dimension that a tensor carries.
    ty: Option<String>,
    comment: String,
    /// A tensor's.
    rank: Option<usize>,
}

pub struct Interface<'a> {
    export: &'a Export,
    stem: &'a str,
    /// The dimensions, the parameters and the results.
    items: Vec<Item>,
    first_result: usize,
    has_tasks: bool,
}

impl<'a> Interface<'a> {
    pub fn new(program: &Program, export: &'a Export, stem: &'a str, has_tasks: bool) -> Self {
        let (graph, is_c, mut items) = (&program.graph, export.abi == Abi::C, Vec::<Item>::new());
        let mut add = |name: &str, ty, comment: String, rank| {
            // No other name in the wrapper ends as these do.
            let stem = legal(name).trim_end_matches('_').to_string();
            let names = (0..).map(|number| if number == 0 { format!("{stem}_") } else { format!("{stem}_{number}_") });
            let name = names
                .into_iter()
                .find(|name| items.iter().all(|item| item.name != *name))
                .expect("names never run out");
            items.push(Item { name, ty, comment, rank });
        };
        for (dim, ..) in dimensions(program) {
            let (name, facts) = (&graph.variable(dim).name, graph.facts(dim));
            add(
                name,
                is_c.then(|| "int64_t ".into()),
                format!("{} in {}..={}", name_text(name), facts.lo, facts.hi),
                None,
            );
        }
        for &param in &program.params {
            let (name, ty, rank) = (&graph.variable(param).name, c_type(graph.dtype(param)), graph.dims(param).len());
            let ty = match (rank, is_c) {
                (0, _) => ty + " ",
                _ if export.calls_metal() => "void *".into(),
                (_, true) => format!("const {ty} *"),
                _ => "AtenTensorHandle ".into(),
            };
            let (dtype, Facts { lo, hi, .. }) = (graph.dtype(param), *graph.facts(param));
            let range =
                if dtype.is_int() && (lo, hi) != dtype.limits() { format!(" in {lo}..={hi}") } else { String::new() };
            add(
                name,
                Some(ty),
                format!("{}: {}{range}", name_text(name), type_text(graph, param)),
                Some(rank).filter(|rank| *rank > 0),
            );
        }
        for (number, &result) in program.results().iter().enumerate() {
            let (ty, name) =
                (if is_c { c_type(graph.dtype(result)) } else { "AtenTensorHandle".into() }, format!("out{number}"));
            let own_name = program.result_names.get(number).map_or(String::new(), |name| name_text(name) + ": ");
            add(
                if number == 0 { "out" } else { &name },
                Some(if export.calls_metal() { "void *".into() } else { ty + " *" }),
                format!("gives {own_name}{}", type_text(graph, result)),
                Some(graph.dims(result).len()),
            );
        }
        Interface { export, stem, first_result: items.len() - program.results().len(), items, has_tasks }
    }

    pub fn names(&self) -> Vec<String> {
        self.items.iter().map(|item| item.name.clone()).collect()
    }

    fn given(&self) -> impl Iterator<Item = (&str, &Item)> {
        self.items.iter().filter_map(|item| Some((item.ty.as_deref()?, item)))
    }

    /// The parameters of the function `run`.
    pub fn params(&self) -> String {
        self.given().map(|(ty, item)| format!(", {ty}{}", item.name)).collect()
    }

    /// Each public function's comment, signature and body.
    fn functions(&self) -> Vec<[String; 3]> {
        let (stem, is_c) = (self.stem, self.export.abi == Abi::C);
        let (params, args): (String, String) =
            (self.params()[2..].into(), self.given().map(|given| format!(", {}", given.1.name)).collect());
        let list: String = self.given().map(|(_, item)| format!("\n//   {}  {}", item.name, item.comment)).collect();
        let run = |setup: &str| {
            format!(
                "return guarded([&] {{\n        Call call{{{setup}}};\n        run(call{args});\n        call.finish();\n    }});"
            )
        };
        let mut all = vec![match (is_c, self.export.is_gpu()) {
            (false, _) => [
                format!("Borrows contiguous tensors, and gives new ones that the caller must delete.{list}"),
                format!("int {stem}_run({params})"),
                run(""),
            ],
            (true, false) => [
                format!(
                    "Tensors are row-major, and no result may overlap another tensor. `scratch` is aligned to 128 bytes,\n\
                    // or null for memory that the calling thread then keeps.{list}"
                ),
                format!("int {stem}_run({params}, void *scratch, size_t scratch_bytes)"),
                run("scratch, scratch_bytes"),
            ],
            _ if self.export.is_metal() => [
                format!(
                    "Each tensor is row-major, from the start of an id<MTLBuffer> of its own. `scratch` is one too, or null.\n\
                    // `queue` is an id<MTLCommandQueue>. It returns when the GPU is done.{list}"
                ),
                format!("int {stem}_run({params}, void *scratch, size_t scratch_bytes, void *queue)"),
                run("scratch, scratch_bytes, queue"),
            ],
            (true, true) => [
                format!(
                    "Tensors are row-major, in the current card's memory and aligned to 16 bytes, and no result may overlap\n\
                    // another tensor. With `scratch`, aligned to 128 bytes, it may return before `stream` is done.{list}"
                ),
                format!("int {stem}_run({params}, void *scratch, size_t scratch_bytes, void *stream)"),
                run("scratch, scratch_bytes, stream"),
            ],
        }];
        if is_c {
            let scalars: String = self
                .given()
                .filter(|given| given.1.rank.is_none())
                .map(|(ty, item)| format!("{ty}{}, ", item.name))
                .collect();
            let args: String = self
                .items
                .iter()
                .map(|item| format!(", {}", if item.rank.is_some() { "nullptr" } else { &item.name }))
                .collect();
            let shapes = self.items[self.first_result..].iter().enumerate().filter(|result| result.1.rank != Some(0));
            let shapes: String = shapes
                .map(|(at, item)| {
                    format!(
                        "\n        std::copy(call.shapes[{at}].begin(), call.shapes[{at}].end(), sizes->{});",
                        item.name
                    )
                })
                .collect();
            all.push([
                "Gives the sizes that a call with these dimensions and scalars has.".into(),
                format!("int {stem}_plan({scalars}{stem}_sizes *sizes)"),
                format!("return guarded([&] {{\n        Call call{{}};\n        call.runs = false;\n        demand(sizes, \"`sizes` is null\");\n        \
                    run(call{args});\n        sizes->scratch_bytes = call.planned;{shapes}\n    }});"),
            ]);
        }
        all.push([
            "Why this thread's last call failed.".into(),
            format!("const char *{stem}_error(void)"),
            "return last_error.c_str();".into(),
        ]);
        all.extend(self.has_tasks.then(|| {
            [
                "The most threads that a call uses; 0 for all.".into(),
                format!("void {stem}_set_threads(int threads)"),
                "pool().limit = threads;".into(),
            ]
        }));
        all
    }

    pub fn definitions(&self) -> String {
        self.functions().iter().map(|[_, signature, body]| format!("\n{signature} {{\n    {body}\n}}\n")).collect()
    }

    pub fn header(&self) -> String {
        let shapes = self.items[self.first_result..]
            .iter()
            .filter_map(|item| Some(format!("    int64_t {}[{}];\n", item.name, item.rank.filter(|rank| *rank > 0)?)));
        let types = match self.export.abi {
            Abi::C => format!(
                "typedef struct {{\n    size_t scratch_bytes;\n{}}} {}_sizes;\n",
                shapes.collect::<String>(),
                self.stem
            ),
            Abi::Aoti => "typedef struct AtenTensorOpaque *AtenTensorHandle;\n".into(),
        };
        let functions: String =
            self.functions().iter().map(|[comment, signature, _]| format!("\n// {comment}\n{signature};\n")).collect();
        include_str!("support/interface.h").replace("DECLARATIONS\n", &(types + &functions))
    }

    pub fn cmake(&self, c_files: &[String], c_flags: &[&str]) -> String {
        let (stem, files) = (self.stem, c_files.iter().map(|file| format!(" {file}")).collect::<String>());
        let torch = if self.export.abi == Abi::Aoti { include_str!("support/torch.cmake") } else { "" };
        let text = [include_str!("support/library.cmake"), torch].concat().replace("@FLAGS@", &c_flags.join(" "));
        let frameworks =
            if self.export.calls_metal() { "objc \"-framework Metal\" \"-framework Foundation\"" } else { "" };
        text.replace(" @FRAMEWORKS@", &format!(" {frameworks}"))
            .replace("@FILES@", &files)
            .replace("@NAME@", stem)
            .replace("@MORE@", if self.export.is_cuda() { " torch_cuda" } else { "" })
    }
}
