//! Rewrite rules as plain identities, and a tensor compiler that is made of them.
//!
//! ```
//! upat::upat! {
//!     pub rules mine {
//!         double: (x: float) * 2.0 => x + x;
//!     }
//! }
//!
//! let program = upat::Program::parse("fn main(x: f32[rows, 2], scale: f32) { reduce_add(x * 2.0, [1]) * scale }")?;
//! let device = upat::Device::open("cpu")?;
//! let compiled = upat::Compiler::new(&device).rules(upat::Stage::Simplify, mine()).compile(&program)?;
//!
//! let x = device.upload(&[1.0f32, 2.0, 3.0, 4.0], [2, 2])?;
//! let mut y = device.zeros::<f32>([2, 1])?;
//! compiled.call().arg("x", &x).arg("scale", 0.5f32).out(&mut y).run()?;
//! assert_eq!(y.to_vec::<f32>()?, [3.0, 7.0]);
//! # Ok::<(), upat::Error>(())
//! ```
//!
//! # Where safe code can still go wrong
//!
//! upat runs the code that it compiles, so three things that you give it are trusted as `unsafe` code is:
//!
//! - **Your rules.** A wrong one can give code that leaves its buffers. [`verify()`] finds wrong rules.
//! - **Your spellings.** Their text is compiled as it stands, and nothing checks it.
//! - **A hand-written [`Kernel`] with a race.** Its accesses are checked, but what it computes is undefined. The device
//!   `interp` reports races.
//!
//! Each can also leave a byte that is no `bool` in a `&mut [bool]` that you gave for a result. [`Buffer::to_vec`] checks.
#![warn(missing_docs)]

/// The code in the manual is compiled and run by the tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/tutorial.md")]
    struct Tutorial;
    #[doc = include_str!("../docs/tensors.md")]
    struct Tensors;
    #[doc = include_str!("../docs/loops.md")]
    struct Loops;
    #[doc = include_str!("../docs/first-model.md")]
    struct FirstModel;
    #[doc = include_str!("../docs/how-rules-run.md")]
    struct HowRulesRun;
    #[doc = include_str!("../docs/new-backend.md")]
    struct NewBackend;
    #[doc = include_str!("../docs/kernels.md")]
    struct Kernels;
    #[doc = include_str!("../docs/queues.md")]
    struct Queues;
    #[doc = include_str!("../docs/viewer.md")]
    struct Viewer;
}

pub mod amd;
pub mod backend;
mod buffer;
mod builder;
mod call;
mod compiler;
pub mod cuda;
mod device;
mod export;
mod kernel;
#[cfg(feature = "onnx")]
mod model;
mod program;
pub mod queue;
mod rewrite;
pub mod rgp;
mod schedule;
mod selftest;
mod trace;
mod tune;
mod verify;

pub use buffer::{Buffer, Element};
pub use builder::{Builder, Operand, Results, Tensor};
pub use call::{Call, Input, Output};
pub use compiler::{Compiled, Compiler};
pub use device::{Device, DeviceOptions};
pub use export::{Abi, Export};
pub use half::{bf16, f16};
pub use kernel::{Argument, Arguments, Kernel, KernelBuilder, Launcher, Scalar, View};
#[cfg(feature = "onnx")]
pub use model::Model;
pub use num_complex::Complex;
pub use program::{Dim, Param, Program, Source};
pub use queue::Queue;
pub use rewrite::{Explanation, Rewriter};
pub use schedule::Schedule;
pub use selftest::Conformance;
#[doc(hidden)]
pub use selftest::{inputs as __inputs, samples as __samples};
pub use trace::{Comparison, Statistics, Trace};
pub use upat_backends::{Artifact, Profile};
pub use upat_engine::interp::Traffic;
pub use upat_engine::rewrite::{Fuel, Stop};
#[doc = include_str!("../docs/rules.md")]
#[doc(inline)]
pub use upat_engine::upat;
pub use upat_engine::verify::Verdict;
pub use upat_engine::{DType, Error, ErrorKind, Fact, Graph, Id, Math, Number, Op, OwnOp, Result, RuleSet};
pub use upat_planner::{Stage, TensorOp};
pub use verify::{Report, Verifier, shipped_rules, verify};
