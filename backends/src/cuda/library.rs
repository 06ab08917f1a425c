//! A library of CUDA code: what it is made from, what it links, and what has been built of it for each capability.

use super::toolchain::{KINDS, PTX};
use super::{Capability, Nvidia, capability_of};
use crate::gpu::{Driver, GpuBackend, Handle, lock};
use crate::runtime::{Built, Rendered, Settings, Translation};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use upat_engine::kernel::Kernel;
use upat_engine::{Error, Graph, Program, Result, bail};
use upat_planner::Options;

#[derive(Clone)]
pub enum Code {
    Program(Arc<Program>),
    Kernel(Kernel),
    Functions(Arc<Program>),
}

/// A library for one capability. Each form is made when it is first asked for.
pub struct Build {
    /// The code as a call sees it, and the launches that run it.
    pub code: Code,
    pub(super) graph: Graph,
    pub(super) rendered: Rendered,
    pub source: String,
    pub(super) ptx: OnceLock<Result<String>>,
    /// The cubin, and the linker's log.
    pub(super) linked: OnceLock<Result<(Vec<u8>, String)>>,
    pub(super) sass: OnceLock<Result<String>>,
}

#[derive(Default)]
pub(super) struct State {
    pub compile_flags: Vec<String>,
    pub link_flags: Vec<String>,
    pub libraries: Vec<Arc<Library>>,
    /// Each with its name and nvJitLink's number for its kind.
    pub files: Vec<(String, u32, Vec<u8>)>,
    pub is_final: bool,
    pub builds: BTreeMap<Capability, Arc<Build>>,
    pub modules: Vec<(Weak<dyn Driver>, Handle)>,
}

pub struct Library {
    pub name: String,
    /// None for one that was loaded, which has only the builds that were saved.
    pub(super) recipe: Option<(Code, Options)>,
    pub(super) settings: Settings,
    pub(super) state: Mutex<State>,
}

impl Code {
    pub fn program(&self) -> &Arc<Program> {
        match self {
            Code::Program(program) | Code::Functions(program) => program,
            Code::Kernel(kernel) => &kernel.program,
        }
    }
}

impl Library {
    pub fn new(code: Code, options: Options) -> Result<Library> {
        Ok(Library {
            name: code.program().name.clone(),
            recipe: Some((code, options)),
            settings: Settings::from_environment()?,
            state: Mutex::default(),
        })
    }

    fn change(&self, change: impl FnOnce(&mut State)) -> Result<()> {
        let mut state = lock(&self.state);
        if state.is_final {
            bail!("the library `{}` is finalised, and cannot change", self.name);
        }
        change(&mut state);
        Ok(())
    }

    pub fn add_flags(&self, compile: &[&str], link: &[&str]) -> Result<()> {
        self.change(|state| {
            state.compile_flags.extend(compile.iter().map(ToString::to_string));
            state.link_flags.extend(link.iter().map(ToString::to_string));
        })
    }

    pub fn set_registers(&self, count: u32) -> Result<()> {
        if !(16..=255).contains(&count) {
            bail!("a thread has 16 to 255 registers, not {count}");
        }
        // The compiler would let the size of a kernel's groups override the limit.
        self.add_flags(&["-DUPAT_LIMITS_REGISTERS"], &[&format!("-maxrregcount={count}")])
    }

    /// The other one is finalised, so no library can come to link itself.
    pub fn link(self: &Arc<Self>, other: &Arc<Library>) -> Result<()> {
        if Arc::ptr_eq(self, other) || !matches!(other.code(), Code::Functions(_)) {
            bail!("only another library, of device functions, can be linked, and `{}` is none", other.name);
        }
        self.change(|_| ()).map(|()| other.finalise())?;
        self.change(|state| state.libraries.push(other.clone()))
    }

    pub fn link_file(&self, path: &Path) -> Result<()> {
        let Some((_, kind)) = KINDS.iter().find(|kind| path.extension().is_some_and(|own| own == kind.0)) else {
            bail!("cannot link {}: its extension is none of {}", path.display(), KINDS.map(|kind| kind.0).join(", "));
        };
        let bytes = std::fs::read(path).map_err(|error| Error::in_file("read", path, error))?;
        self.change(|state| state.files.push((path.to_string_lossy().into(), *kind, bytes)))
    }

    pub fn finalise(&self) {
        lock(&self.state).is_final = true;
    }

    pub fn code(&self) -> Code {
        let saved = || lock(&self.state).builds.values().next().expect("a library is saved with a build").code.clone();
        self.recipe.as_ref().map_or_else(saved, |recipe| recipe.0.clone())
    }

    pub fn capabilities(&self) -> Vec<Capability> {
        lock(&self.state).builds.keys().copied().collect()
    }

    pub fn build(&self, capability: Capability) -> Result<Arc<Build>> {
        let mut state = lock(&self.state);
        state.is_final = true;
        if let Some(build) = state.builds.get(&capability) {
            return Ok(build.clone());
        }
        let Some((code, options)) = &self.recipe else {
            let saved: Vec<String> = state.builds.keys().map(ToString::to_string).collect();
            bail!("the library `{}` was saved for {}, and not for {capability}", self.name, saved.join(" and "));
        };
        if let Some(constant) = code.program().graph.constants().first() {
            let name = &code.program().graph.variable(constant.variable).name;
            bail!("a library holds only code, and `{}` has the constant `{name}`; use `Compiler::export`", self.name);
        }
        let backend = super::open(Some(&capability.to_string()), &self.settings, false)?;
        let Translation { graph, rendered, .. } = Translation::new(&backend, code.program(), options, None)?;
        let (source, (ptx, linked, sass)) = (rendered.source.text(), Default::default());
        Ok(state
            .builds
            .entry(capability)
            .or_insert(Arc::new(Build { code: code.clone(), graph, rendered, source, ptx, linked, sass }))
            .clone())
    }

    fn tools(&self, capability: Capability) -> Nvidia {
        let (mut tools, is_part, state) =
            (Nvidia::new(&self.settings, capability), matches!(self.code(), Code::Functions(_)), lock(&self.state));
        (tools.compile_flags, tools.link_flags) = (state.compile_flags.clone(), state.link_flags.clone());
        tools
            .compile_flags
            .extend((is_part || !state.libraries.is_empty() || !state.files.is_empty()).then(|| "-rdc=true".into()));
        tools
    }

    pub fn ptx(&self, capability: Capability) -> Result<String> {
        let build = self.build(capability)?;
        build
            .ptx
            .get_or_init(|| {
                self.tools(capability)
                    .compile(&format!("{}.cu", crate::runtime::legal(&self.name)), build.source.as_bytes())
            })
            .clone()
    }

    /// What it links through any depth, itself first and each content once.
    fn inputs(self: &Arc<Self>, capability: Capability) -> Result<Vec<(String, u32, Vec<u8>)>> {
        let (mut all, mut inputs, mut place) = (vec![self.clone()], Vec::<(String, u32, Vec<u8>)>::new(), 0);
        while let Some(library) = all.get(place).cloned() {
            let (libraries, files) = Some(lock(&library.state))
                .map(|state| (state.libraries.clone(), state.files.clone()))
                .unwrap_or_default();
            for (name, kind, mut bytes) in
                [(format!("{}.ptx", library.name), PTX, library.ptx(capability)?.into())].into_iter().chain(files)
            {
                if name.ends_with(".cu") {
                    bytes = library.tools(capability).compile(&name, &bytes)?.into();
                }
                inputs.extend(inputs.iter().all(|input| input.2 != bytes).then_some((name, kind, bytes)));
            }
            libraries
                .into_iter()
                .for_each(|next| all.extend(all.iter().all(|known| !Arc::ptr_eq(known, &next)).then_some(next)));
            place += 1;
        }
        Ok(inputs)
    }

    /// The cubin, and the linker's log.
    pub fn linked(self: &Arc<Self>, capability: Capability) -> Result<(Vec<u8>, String)> {
        self.build(capability)?.linked.get_or_init(|| self.tools(capability).link(&self.inputs(capability)?)).clone()
    }

    pub fn sass(self: &Arc<Self>, capability: Capability) -> Result<String> {
        self.build(capability)?
            .sass
            .get_or_init(|| self.tools(capability).disassemble(&self.linked(capability)?.0))
            .clone()
    }

    /// The library on a card, which loads its code only once.
    pub fn on(self: &Arc<Self>, backend: &GpuBackend) -> Result<(Code, Built)> {
        let (own, driver) = (capability_of(&backend.target)?, backend.device()?);
        let capability =
            self.capabilities().into_iter().rfind(|saved| self.recipe.is_none() && own.runs(*saved)).unwrap_or(own);
        let (build, cubin) = (self.build(capability)?, self.linked(capability)?.0);
        let mut state = lock(&self.state);
        if !state.modules.iter().any(|module| module.0.ptr_eq(&Arc::downgrade(driver))) {
            state.modules.push((Arc::downgrade(driver), driver.load(&build.rendered.source, &cubin)?));
        }
        let module = state
            .modules
            .iter()
            .find(|module| module.0.ptr_eq(&Arc::downgrade(driver)))
            .expect("it was just loaded")
            .1
            .clone();
        Ok((
            build.code.clone(),
            backend.loaded(build.code.program(), build.graph.clone(), build.rendered.clone(), module)?,
        ))
    }
}
