//! Hand-written kernels, which are specialised for the types of their arguments and kept for each device.

mod arguments;
mod builder;
mod launch;
mod view;

use crate::{Device, Error, Math, OwnOp, Result, RuleSet, Source, Stage};
pub use arguments::{Argument, Arguments, Scalar};
pub use builder::KernelBuilder;
pub use launch::Launcher;
use std::sync::{Arc, Mutex};
use upat_backends::gpu::lock;
use upat_backends::{Backend, Built, Storage};
use upat_engine::bail;
use upat_engine::kernel::{self as typed, ArgumentType, Parameter};
use upat_notation::Module;
use upat_planner::Options;
pub use view::View;

type Make = dyn Fn(&[ArgumentType]) -> Result<typed::Kernel> + Send + Sync;

type Load = dyn Fn(&Device) -> Result<(typed::Kernel, Built)> + Send + Sync;

/// A `kernel` function: code for one thread, which a [`Launcher`] runs on many. A clone shares its compiled forms.
///
/// ```
/// use upat::{Device, Kernel};
///
/// let scale = Kernel::parse("kernel fn scale(x, by) { x[global_id(0)] *= by; }")?;
/// let mut x = [1.0f32, 2.0, 3.0];
/// scale.forall(&Device::open("cpu")?, 3).run((&mut x[..], 2.0f32))?;
/// assert_eq!(x, [2.0, 4.0, 6.0]);
/// # Ok::<(), upat::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    name: Arc<str>,
    params: Arc<[Parameter]>,
    make: Arc<Make>,
    /// For the kernel of a library, what takes the place of compiling it.
    load: Option<Arc<Load>>,
    options: Arc<Options>,
    forms: Arc<Mutex<Vec<Arc<Form>>>>,
}

/// A kernel at one list of types, on one device.
pub(crate) struct Form {
    types: Vec<ArgumentType>,
    backend: Arc<dyn Backend>,
    kernel: typed::Kernel,
    built: Built,
    /// Words for its launches to report a fault in, which hold 0 and are not in use.
    clear_words: Mutex<Vec<Storage>>,
}

impl Kernel {
    /// Reads the only `kernel` function of `text`. [`Source::kernel`] has more options.
    pub fn parse(text: &str) -> Result<Kernel> {
        Source::new(text).kernel()
    }

    fn new(name: &str, params: Vec<Parameter>, make: Arc<Make>) -> Kernel {
        Kernel {
            name: name.into(),
            params: params.into(),
            make,
            load: None,
            options: Arc::default(),
            forms: Arc::default(),
        }
    }

    pub(crate) fn of_text(file: &str, text: &str, entry: Option<&str>, ops: &[&'static OwnOp]) -> Result<Kernel> {
        let (name, params) = Module::parse(file, text, ops)?.signature(entry)?;
        let (file, text, entry, ops) = (file.to_owned(), text.to_owned(), name.clone(), ops.to_vec());
        let kernel =
            Kernel::new(&name, params, Arc::new(move |types| Module::parse(&file, &text, &ops)?.kernel(&entry, types)));
        // With all its types stated, its mistakes need not wait for a call.
        if kernel.params.iter().all(|param| param.1.is_some()) { kernel.as_typed().map(|_| kernel) } else { Ok(kernel) }
    }

    pub(crate) fn prebuilt(
        kernel: &typed::Kernel,
        load: impl Fn(&Device) -> Result<(typed::Kernel, Built)> + Send + Sync + 'static,
    ) -> Kernel {
        let (program, graph) = (&kernel.program, &kernel.program.graph);
        let param = |(id, argument): (&crate::Id, &typed::Argument)| {
            let is_complex = matches!(
                argument,
                typed::Argument::Complex { .. } | typed::Argument::Array(typed::Array { is_complex: true, .. })
            );
            (
                graph.variable(*id).name.clone(),
                Some(ArgumentType { dtype: graph.dtype(*id), is_complex, rank: graph.dims(*id).len() }),
            )
        };
        let params = program.params.iter().zip(&kernel.arguments).map(param).collect();
        Kernel {
            load: Some(Arc::new(load)),
            ..Kernel::new(
                &program.name,
                params,
                Arc::new(|_| bail!("the kernel of a library is built already, and cannot change")),
            )
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn as_typed(&self) -> Result<typed::Kernel> {
        let stated = |(name, ty): &Parameter| {
            ty.map_or_else(
                || {
                    bail!(
                        "`{name}` of `{}` needs a type for this, as in `{name}: f32[n]`, or from `Kernel::typed`",
                        self.name
                    )
                },
                Ok,
            )
        };
        (self.make)(&self.params.iter().map(stated).collect::<Result<Vec<_>>>()?)
    }

    /// Each parameter's name, and its dtype if that is stated.
    #[doc(hidden)]
    pub fn stated_params(&self) -> Vec<(String, Option<crate::DType>)> {
        self.params.iter().map(|(name, ty)| (name.clone(), ty.map(|ty| ty.dtype))).collect()
    }

    /// A program that only has this kernel's parameters, and as its results those that it writes to.
    #[doc(hidden)]
    pub fn signature(&self) -> Result<crate::Program> {
        let typed::Kernel { program, arguments, .. } = self.as_typed()?;
        let mut program = Arc::unwrap_or_clone(program);
        let written = program.params.iter().zip(&arguments).filter(|pair| pair.1.is_written());
        let written: Vec<crate::Id> = written.map(|pair| *pair.0).collect();
        program.result_names = written.iter().map(|param| program.graph.variable(*param).name.clone()).collect();
        program.root = program.graph.list(&written);
        Ok(crate::Program(Arc::new(program)))
    }

    /// The name of its function.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn with(&self, change: impl FnOnce(&mut Options)) -> Kernel {
        let mut options = Options::clone(&self.options);
        change(&mut options);
        Kernel { options: Arc::new(options), load: None, forms: Arc::default(), ..self.clone() }
    }

    /// A kernel like this, in another math mode.
    #[must_use]
    pub fn math(&self, math: Math) -> Kernel {
        self.with(|options| options.math = math)
    }

    /// A kernel like this, with more rules at [`Stage::Simplify`] or a later stage. They are
    /// [trusted](crate::Compiler::rules).
    #[must_use]
    pub fn rules(&self, stage: Stage, rules: RuleSet) -> Kernel {
        self.with(|options| options.add_rules(stage, rules, true))
    }

    /// A kernel like this whose parameters have the types of these arguments, so that it can be emitted or put in a library.
    pub fn typed<'a>(&self, args: impl Arguments<'a>) -> Result<Kernel> {
        let types = self.types(&mut args.into_vec())?;
        let params = self.params.iter().zip(types).map(|((name, stated), ty)| (name.clone(), stated.or(Some(ty))));
        Ok(Kernel { params: params.collect(), ..self.clone() })
    }

    /// How often it has been compiled: once for each device and list of types.
    pub fn specialisations(&self) -> usize {
        lock(&self.forms).len()
    }

    fn types(&self, args: &mut [Argument]) -> Result<Vec<ArgumentType>> {
        let Kernel { name, params, .. } = self;
        if args.len() != params.len() {
            bail!("`{name}` takes {} argument(s), but is given {}", params.len(), args.len());
        }
        let resolve = |((name, stated), arg): (&(String, Option<ArgumentType>), &mut Argument)| {
            let given = arg.resolve().map_err(|error| Error::because(format_args!("`{name}`"), error))?;
            match stated
                .filter(|stated| ArgumentType { dtype: crate::buffer::stored(stated.dtype), ..*stated } != given)
            {
                Some(stated) => bail!("`{name}` takes {stated}, but is given {given}"),
                None => Ok(given),
            }
        };
        params.iter().zip(args).map(resolve).collect()
    }

    fn form(&self, device: &Device, types: Vec<ArgumentType>) -> Result<Arc<Form>> {
        let mut forms = lock(&self.forms);
        if let Some(form) = forms.iter().find(|form| form.types == types && Arc::ptr_eq(&form.backend, &device.backend))
        {
            return Ok(form.clone());
        }
        let build =
            |kernel: typed::Kernel| device.build(&kernel.program, &self.options, true).map(|built| (kernel, built));
        let (kernel, built) =
            self.load.as_ref().map_or_else(|| (self.make)(&types).and_then(build), |load| load(device))?;
        forms.push(Arc::new(Form {
            types,
            backend: device.backend.clone(),
            kernel,
            built,
            clear_words: Mutex::default(),
        }));
        Ok(forms[forms.len() - 1].clone())
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kernel").field(&self.name).finish()
    }
}
