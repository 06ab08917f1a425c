//! `upat export`.

use crate::{File, print, remark, with_progress};
use std::path::PathBuf;
use upat::{Abi, Compiler, Result};
use upat_engine::bail;

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    file: File,
    /// cpu, cuda or metal, alone or as in cpu:avx2 and cuda:sm_90
    #[arg(long, default_value = "cpu")]
    target: String,
    /// c, or aoti for PyTorch's tensor handles [default: c; for metal, aoti]
    #[arg(long)]
    abi: Option<Abi>,
    /// The folder for the sources, the header and the CMake file
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The stem of the files and functions [default: the entry's name; for `main`, the file's]
    #[arg(long)]
    name: Option<String>,
    /// Run the calls of these functions on the CPU
    #[arg(long, value_name = "FUNCTION,..", value_delimiter = ',')]
    on_cpu: Vec<String>,
    /// The CPU's level for those
    #[arg(long, value_name = "LEVEL", default_value = "portable")]
    cpu_level: String,
    /// Have the wrapper print the buffers of these kernels, or of all, before and after each call
    #[arg(long, value_name = "KERNEL,..", value_delimiter = ',', num_args = 0..=1)]
    debug_print: Option<Vec<String>>,
}

impl Export {
    pub fn write(self) -> Result<()> {
        let program = self.file.program()?;
        if let Some(constant) = program.constants().first() {
            bail!(
                "an export holds its constants, and `{0}` has no value; give it with --input {0}=FILE, or --inputs",
                constant.name
            );
        }
        let stem = self.file.file.file_stem().unwrap_or_default().to_string_lossy();
        let name = self.name.as_deref().unwrap_or(if program.name() == "main" { &stem } else { program.name() });
        let paths = with_progress(self.file.configure(Compiler::for_target(&self.target)?)?, |compiler| {
            let mut export = compiler.export().name(name).cpu_level(&self.cpu_level);
            export = self.abi.into_iter().fold(export, upat::Export::abi);
            export = self.on_cpu.iter().fold(export, |export, function| export.on_cpu(function));
            export = self.debug_print.iter().fold(export, upat::Export::debug_print);
            export.write(&program, &self.output)
        })?;
        // The files are in place by now, so it is no error if they cannot be listed.
        let list: String = paths.iter().map(|path| format!("{}\n", path.display())).collect();
        print(&list).unwrap_or_else(|error| remark(format_args!("warning: {error}\n")));
        Ok(())
    }
}
