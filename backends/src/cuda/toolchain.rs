//! NVIDIA's compilers: NVRTC makes PTX, nvJitLink a cubin of that, and nvdisasm its text. None needs a GPU.

use super::Capability;
use crate::runtime::{Artifact, Settings, Toolchain, Workshop, foreign, locate, stamp};
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};
use upat_engine::{Error, Result, bail};

type Object = *mut c_void;
/// Gives the size of something that a compiler has made, and its bytes.
type Getter = (unsafe extern "C" fn(Object, *mut usize) -> u32, unsafe extern "C" fn(Object, *mut u8) -> u32);

foreign!(Nvrtc {
    nvrtcGetNumSupportedArchs(*mut c_int);
    nvrtcGetSupportedArchs(*mut u32);
    nvrtcCreateProgram(*mut Object, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char);
    nvrtcCompileProgram(Object, c_int, *const *const c_char);
    nvrtcGetProgramLogSize(Object, *mut usize);
    nvrtcGetProgramLog(Object, *mut u8);
    nvrtcGetPTXSize(Object, *mut usize);
    nvrtcGetPTX(Object, *mut u8);
    nvrtcDestroyProgram(*mut Object);
});

foreign!(Linker {
    nvJitLinkCreate(*mut Object, u32, *const *const c_char);
    nvJitLinkAddData(Object, u32, *const u8, usize, *const c_char);
    nvJitLinkComplete(Object);
    nvJitLinkGetLinkedCubinSize(Object, *mut usize);
    nvJitLinkGetLinkedCubin(Object, *mut u8);
    nvJitLinkGetInfoLogSize(Object, *mut usize);
    nvJitLinkGetInfoLog(Object, *mut u8);
    nvJitLinkGetErrorLogSize(Object, *mut usize);
    nvJitLinkGetErrorLog(Object, *mut u8);
    nvJitLinkDestroy(*mut Object);
});

/// The extensions of the files that can be linked, and nvJitLink's number for each. CUDA C is compiled to PTX first.
pub const KINDS: [(&str, u32); 6] = [("cu", PTX), ("ptx", PTX), ("cubin", 1), ("fatbin", 4), ("o", 5), ("a", 6)];
pub const PTX: u32 = 2;
const UNRECOGNISED_OPTION: u32 = 1;

/// NVIDIA's compilers, for one capability.
#[derive(Clone)]
pub struct Nvidia {
    home: Option<PathBuf>,
    capability: Capability,
    /// Whether its code is to run here, and so must not be newer than the driver.
    pub is_for_this_driver: bool,
    pub compile_flags: Vec<String>,
    pub link_flags: Vec<String>,
}

fn entries(folder: PathBuf) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn strings(texts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<(Vec<CString>, Vec<*const c_char>)> {
    let owned = texts.into_iter().map(|text| CString::new(text.as_ref())).collect::<Result<Vec<_>, _>>();
    let owned = owned.map_err(|_| Error::new("a flag or a source file holds a zero byte"))?;
    let pointers = owned.iter().map(|text| text.as_ptr()).collect();
    Ok((owned, pointers))
}

/// # Safety
/// `object` must be live, and of the library that the functions belong to.
unsafe fn fetch(object: Object, (size_of, get): Getter) -> Vec<u8> {
    let mut size = 0;
    // SAFETY: the buffer has the size that the library gave, and a byte for an end that it did not count.
    unsafe {
        size_of(object, &mut size);
        let mut bytes = vec![0; size + 1];
        get(object, bytes.as_mut_ptr());
        bytes.truncate(size);
        bytes
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace('\0', "")
}

impl Nvidia {
    pub fn new(settings: &Settings, capability: Capability) -> Nvidia {
        Nvidia {
            home: settings.cuda_home.clone(),
            capability,
            is_for_this_driver: false,
            compile_flags: Vec::new(),
            link_flags: Vec::new(),
        }
    }

    /// The folders that may hold NVIDIA's files: those of toolkits, and of pip's wheels in each Python on the `PATH`.
    fn folders(&self) -> Vec<PathBuf> {
        let paths =
            |name: &str| std::env::var_os(name).map_or(Vec::new(), |list| std::env::split_paths(&list).collect());
        let mut prefixes: Vec<PathBuf> =
            paths("PATH").into_iter().filter_map(|folder| Some(folder.parent()?.into())).collect();
        prefixes.extend(paths("HOME").into_iter().map(|home| home.join(".local")));
        let pythons = prefixes
            .iter()
            .flat_map(|prefix| entries(prefix.join("lib")))
            .filter(|path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("python3")));
        let sites = paths("PYTHONPATH")
            .into_iter()
            .chain(pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name))));
        let toolkits =
            ["CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH"].into_iter().flat_map(paths).chain(["/usr/local/cuda".into()]);
        let homes: Vec<PathBuf> = match &self.home {
            Some(home) => vec![home.clone()],
            None => {
                toolkits.chain(sites.flat_map(|site| entries(site.join("nvidia")))).chain(prefixes.clone()).collect()
            }
        };
        let system = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
        homes.iter().flat_map(|home| ["", "lib64", "lib", "bin", &system].map(|folder| home.join(folder))).collect()
    }

    fn find(&self, name: &str, package: &str) -> Result<PathBuf> {
        let found = self.folders().into_iter().map(|folder| folder.join(name)).find(|path| path.is_file());
        let place = self.home.as_ref().map_or(String::new(), |home| format!(" in {} (UPAT_CUDA)", home.display()));
        found.map_or_else(
            || bail!(Toolchain: "{name} was not found{place}; install the CUDA toolkit, or `pip install {package}`"),
            Ok,
        )
    }

    /// NVRTC and nvJitLink of one major version, if possible from one folder and no newer than the driver.
    fn paths(&self) -> Result<[PathBuf; 2]> {
        let pair = |major: u32| {
            let packages = match major {
                12 => "nvidia-cuda-nvrtc-cu12 nvidia-nvjitlink-cu12",
                _ => "'nvidia-cuda-nvrtc==13.0.*' 'nvidia-nvjitlink==13.0.*'",
            };
            let compiler = self.find(&format!("libnvrtc.so.{major}"), packages)?;
            let name = format!("libnvJitLink.so.{major}");
            let beside = Some(compiler.with_file_name(&name)).filter(|path| path.is_file());
            Ok([compiler, beside.map_or_else(|| self.find(&name, packages), Ok)?])
        };
        match super::driver::version() {
            Ok(12) if self.is_for_this_driver => pair(12)
                .map_err(|error: Error| error.note("this driver loads only CUDA 12's code; CUDA 13 needs version 580")),
            Ok(12) => pair(12).or_else(|error| pair(13).or(Err(error))),
            _ => pair(13).or_else(|error| pair(12).or(Err(error))),
        }
    }

    fn libraries(&self) -> Result<Arc<(Nvrtc, Linker)>> {
        type Loaded = Vec<([PathBuf; 2], Arc<(Nvrtc, Linker)>)>;
        static LOADED: Mutex<Loaded> = Mutex::new(Vec::new());
        let (paths, mut loaded) = (self.paths()?, crate::gpu::lock(&LOADED));
        if let Some(known) = loaded.iter().find(|known| known.0 == paths) {
            return Ok(known.1.clone());
        }
        // NVRTC opens its builtins by name, which finds them in a wheel only if they are open already.
        let is_builtins = |path: &PathBuf| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libnvrtc-builtins.so."))
        };
        for path in entries(paths[0].parent().map_or(PathBuf::new(), Path::to_path_buf)).into_iter().filter(is_builtins)
        {
            // SAFETY: it is NVIDIA's library, and is never closed.
            std::mem::forget(unsafe { libloading::Library::new(path) });
        }
        // Before 12.3 nvJitLink has its functions only under versioned names.
        let linker = Linker::load(&paths[1], str::to_owned)
            .or_else(|error| Linker::load(&paths[1], |name| format!("__{name}_12_0")).or(Err(error)))?;
        let libraries = Arc::new((Nvrtc::load(&paths[0], str::to_owned)?, linker));
        loaded.push((paths, libraries.clone()));
        Ok(libraries)
    }

    /// Whether there is an NVRTC that compiles for the capability. Each version drops old cards, and lacks later ones.
    pub fn serves(&self) -> bool {
        let Ok(libraries) = self.libraries() else { return false };
        let nvrtc = &libraries.0;
        let mut count = 0;
        // SAFETY: the list has the length that the library gave.
        unsafe {
            (nvrtc.nvrtcGetNumSupportedArchs)(&mut count);
            let mut known = vec![0; count as usize];
            (nvrtc.nvrtcGetSupportedArchs)(known.as_mut_ptr());
            known.contains(&self.capability.0)
        }
    }

    /// The PTX of CUDA C. Only our rules fuse a product into a sum, so the compiler may not.
    pub fn compile(&self, name: &str, source: &[u8]) -> Result<String> {
        let (libraries, mut program) = (self.libraries()?, null_mut());
        let flags = [format!("-arch=compute_{}", self.capability.0), "--fmad=false".into(), "-w".into()];
        let ((texts, _), (_flags, flags), nvrtc) =
            (strings([source, name.as_bytes()])?, strings(flags.iter().chain(&self.compile_flags))?, &libraries.0);
        // SAFETY: each string outlives the program, which is used only between its creation and its end.
        unsafe {
            if (nvrtc.nvrtcCreateProgram)(&mut program, texts[0].as_ptr(), texts[1].as_ptr(), 0, null(), null()) != 0 {
                bail!("NVRTC cannot start");
            }
            let status = (nvrtc.nvrtcCompileProgram)(program, flags.len() as c_int, flags.as_ptr());
            let getter: Getter = if status == 0 {
                (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
            } else {
                (nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            };
            let made = text(&fetch(program, getter));
            (nvrtc.nvrtcDestroyProgram)(&mut program);
            if status == 0 {
                Ok(made)
            } else {
                bail!(Toolchain: "NVRTC cannot compile {name} for {} (status {status}):\n{}", self.capability, made.trim_end())
            }
        }
    }

    /// The cubin and the linker's log, of inputs that each have a name, a kind and content.
    pub fn link(&self, inputs: &[(String, u32, Vec<u8>)]) -> Result<(Vec<u8>, String)> {
        let (libraries, mut link) = (self.libraries()?, null_mut());
        let flags = [format!("-arch={}", self.capability), "-verbose".into(), "-Xptxas=--fmad=false".into()];
        // From its own cache it would give no log. Early versions have neither that cache nor the flag.
        let no_cache = "-no-cache".to_string();
        let ((_flags, flags), (names, _), linker) = (
            strings(flags.iter().chain(&self.link_flags).chain([&no_cache]))?,
            strings(inputs.iter().map(|input| &input.0))?,
            &libraries.1,
        );
        // SAFETY: each input outlives the link, which is used only between its creation and its end. Text gets its zero byte.
        unsafe {
            let mut status = (linker.nvJitLinkCreate)(&mut link, flags.len() as u32, flags.as_ptr());
            if status == UNRECOGNISED_OPTION {
                if !link.is_null() {
                    (linker.nvJitLinkDestroy)(&mut link);
                }
                status = (linker.nvJitLinkCreate)(&mut link, flags.len() as u32 - 1, flags.as_ptr());
            }
            if link.is_null() {
                bail!("nvJitLink cannot start for {} (status {status})", self.capability);
            }
            let contents: Vec<Vec<u8>> = inputs
                .iter()
                .map(|(_, kind, bytes)| [&bytes[..], if *kind == PTX { &[0] } else { &[] }].concat())
                .collect();
            for ((input, name), bytes) in inputs.iter().zip(&names).zip(&contents) {
                status = if status == 0 {
                    (linker.nvJitLinkAddData)(link, input.1, bytes.as_ptr(), bytes.len(), name.as_ptr())
                } else {
                    status
                };
            }
            let made = match if status == 0 { (linker.nvJitLinkComplete)(link) } else { status } {
                0 => Ok((
                    fetch(link, (linker.nvJitLinkGetLinkedCubinSize, linker.nvJitLinkGetLinkedCubin)),
                    text(&fetch(link, (linker.nvJitLinkGetInfoLogSize, linker.nvJitLinkGetInfoLog))),
                )),
                status => {
                    Err((status, text(&fetch(link, (linker.nvJitLinkGetErrorLogSize, linker.nvJitLinkGetErrorLog)))))
                }
            };
            (linker.nvJitLinkDestroy)(&mut link);
            made.or_else(|(status, log)| {
                bail!(Toolchain: "nvJitLink cannot link for {} (status {status}):\n{}", self.capability, log.trim_end())
            })
        }
    }

    pub fn disassemble(&self, cubin: &[u8]) -> Result<String> {
        let tool = self
            .find("nvdisasm", "nvidia-cuda-nvdisasm")
            .or_else(|error| locate("nvdisasm").filter(|_| self.home.is_none()).ok_or(error))?;
        let printed = Workshop::new(None)?.convert("kernels.cubin", cubin, |input, _| {
            let mut command = std::process::Command::new(tool);
            command.arg(input);
            command
        });
        printed.map(|bytes| text(&bytes))
    }

    /// What is made of PTX.
    pub fn assemble(&self, ptx: String, artifact: Artifact) -> Result<Vec<u8>> {
        if artifact == Artifact::Ptx {
            return Ok(ptx.into());
        }
        let cubin = self.link(&[("kernels.ptx".into(), PTX, ptx.into())])?.0;
        if matches!(artifact, Artifact::Sass | Artifact::Asm) {
            self.disassemble(&cubin).map(Into::into)
        } else {
            Ok(cubin)
        }
    }
}

impl Toolchain for Nvidia {
    fn build(&self, source: &str, artifact: Artifact) -> Result<Vec<u8>> {
        self.assemble(self.compile("kernels.cu", source.as_bytes())?, artifact)
    }

    fn identity(&self) -> Result<String> {
        Ok(format!("{:?} {}", self.paths()?.map(|path| stamp(&path)), self.capability))
    }
}
