//! `upat rgp`.

use crate::{files, print, remark, show};
use std::io::{BufRead, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use upat::rgp::{Capture, Chunk, File};
use upat::{Error, Result};
use upat_backends::Staged;
use upat_engine::bail;

#[derive(clap::Args)]
pub struct Rgp {
    action: Action,
    /// An .rgp file; for `create`, a tinygrad profile
    input: PathBuf,
    /// The profile's AMD device, if it has several
    #[arg(short, long)]
    device: Option<String>,
    /// Write the .rgp file here; in `repl`, where `save` writes unless told
    #[arg(short, long)]
    output: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Action {
    /// Show the header and each chunk and record
    Print,
    /// Make a file from a tinygrad profile, and show it unless it is written
    Create,
    /// Read commands that show and change a file; `help` lists them
    Repl,
}

const HELP: &str = "\
list                      a line for each chunk
show header|N             the fields of the header, or of a chunk and its records
set header|N|N.R FIELD X  change a field of the header, a chunk, or one of a chunk's records
drop N                    remove a chunk; the later ones move up
extract code N PATH       write the Nth code object, from 0
extract trace N PATH      write the trace of shader engine N
save [PATH]               write the file
quit                      end, as the end of the input does
";

impl Rgp {
    /// An RGP file may take the place of another, but not of the profile that it is made from.
    fn stage(&self, file: &File, path: &Path) -> Result<Staged> {
        let mut start = Vec::new();
        if self.input.is_file() {
            std::fs::File::open(&self.input)
                .and_then(|input| input.take(64).read_to_end(&mut start))
                .map_err(Error::of)?;
        }
        if !File::has_magic(&start) {
            files::spare(std::slice::from_ref(&self.input), &[path.into()])?;
        }
        Staged::new(&[path.into()], |_, out| {
            let mut out = std::io::BufWriter::new(out);
            file.write(&mut out).and_then(|()| out.flush())
        })
    }

    fn read(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<File> {
        match (self.action, File::has_magic(bytes.as_ref())) {
            (Action::Create, true) => bail!("it is an RGP file already; `print` shows it"),
            (Action::Print, _) | (_, true) => File::parse(bytes),
            _ => Capture::from_tinygrad(bytes.as_ref(), self.device.as_deref())?.to_file(),
        }
    }

    pub fn run(&self) -> Result<()> {
        let file = std::fs::File::open(&self.input).map_err(Error::of).and_then(|mut input| {
            // SAFETY: nothing here changes a file in place. A repl lasts long enough for others to, so it takes a copy.
            match unsafe { memmap2::MmapOptions::new().populate().map(&input) } {
                Ok(mapped) if self.action != Action::Repl => self.read(mapped),
                _ => {
                    let mut bytes = Vec::new();
                    input.read_to_end(&mut bytes).map_err(Error::of).and_then(|_| self.read(bytes))
                }
            }
        });
        let file = file.map_err(|error| Error::because(self.input.display(), error))?;
        if self.action == Action::Repl {
            return self.converse(file);
        }
        let staged = self.output.as_deref().map(|path| self.stage(&file, path)).transpose()?;
        if self.json {
            show(&file.json())?;
        } else if self.action == Action::Print || staged.is_none() {
            show(&file)?;
        }
        staged.map_or(Ok(()), Staged::commit)
    }

    /// At a terminal it goes on after a mistake. From a pipe it stops, so that nothing is saved half changed.
    fn converse(&self, mut file: File) -> Result<()> {
        let (is_terminal, mut lines) = (std::io::stdin().is_terminal(), std::io::stdin().lock().lines().zip(1..));
        let mut is_changed = false;
        loop {
            remark(if is_terminal { "rgp> " } else { "" });
            let Some((line, number)) = lines.next() else { break };
            match line.map_err(Error::of).and_then(|line| self.obey(&mut file, line.trim(), &mut is_changed)) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) if is_terminal => remark(format_args!("error: {error}\n")),
                Err(error) => bail!("line {number}: {error}"),
            }
        }
        remark(if is_changed { "warning: the last changes were not saved\n" } else { "" });
        Ok(())
    }

    /// Whether to go on.
    fn obey(&self, file: &mut File, line: &str, is_changed: &mut bool) -> Result<bool> {
        let words: Vec<&str> = line.split_whitespace().collect();
        // A value or a path may have spaces.
        let rest = |first: &str| &line[first.as_ptr() as usize - line.as_ptr() as usize..];
        let number = |text: &str| text.parse::<usize>().or_else(|_| bail!("`{text}` is not a number"));
        let count = file.chunks().len();
        let chunk = |text: &str| {
            number(text)
                .and_then(|own| if own < count { Ok(own) } else { bail!("there are {count} chunks, numbered from 0") })
        };
        match words[..] {
            [] => {}
            [first, ..] if first.starts_with('#') => {}
            ["help"] => print(HELP)?,
            ["quit" | "exit"] => return Ok(false),
            ["list"] => {
                let line = |(number, chunk): (usize, &Chunk)| {
                    format!("{number:4} {:26} {:10} bytes\n", chunk.kind(), chunk.bytes().len())
                };
                print(&file.chunks().iter().enumerate().map(line).collect::<String>())?;
            }
            ["show", "header"] => show(&file.header())?,
            ["show", which] => show(&file.chunks()[chunk(which)?])?,
            ["set", "header", field, value, ..] => file.set(field, rest(value))?,
            ["set", which, field, value, ..] => {
                let (which, record) =
                    which.split_once('.').map_or((which, None), |(which, record)| (which, Some(record)));
                file.chunks_mut()[chunk(which)?].set(record.map(number).transpose()?, field, rest(value))?;
            }
            ["drop", which] => drop(file.remove(chunk(which)?)),
            ["extract", what @ ("code" | "trace"), which, path, ..] => {
                let Some(parts) = extract(file, what, number(which)?) else { bail!("the file has no {what} {which}") };
                files::spare(std::slice::from_ref(&self.input), &[rest(path).into()])?;
                upat_backends::write_all(&[rest(path).into()], |_, out| {
                    parts.iter().try_for_each(|part| out.write_all(part))
                })?;
            }
            ["save"] => self
                .stage(file, self.output.as_deref().ok_or_else(|| Error::new("name a path here, or with -o"))?)?
                .commit()?,
            ["save", path, ..] => self.stage(file, Path::new(rest(path)))?.commit()?,
            _ => bail!("`{line}` is no command; they are:\n{}", HELP.trim_end()),
        }
        *is_changed = matches!(words[..], ["set" | "drop", ..]) || *is_changed && words.first() != Some(&"save");
        Ok(true)
    }
}

fn extract<'a>(file: &'a File, what: &str, number: usize) -> Option<Vec<&'a [u8]>> {
    if what == "code" {
        let databases = file.chunks().iter().filter(|chunk| chunk.kind() == "code_object_database");
        return databases.flat_map(Chunk::records).nth(number).map(|record| vec![record.payload()]);
    }
    let engine = Some(upat::rgp::Value::Int(number as i128));
    let pairs = file
        .chunks()
        .windows(2)
        .filter(|pair| pair[1].kind() == "sqtt_data" && pair[0].head().get("shader_engine_index") == engine);
    Some(pairs.map(|pair| pair[1].head().payload()).collect::<Vec<_>>()).filter(|parts| !parts.is_empty())
}
