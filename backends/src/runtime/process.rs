//! Runs a compiler, and stops it if it hangs.

use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use upat_engine::{Error, Result, bail};

const USUAL_SECONDS: usize = 300;
/// How much of a failed tool's log an error shows.
const LOG_LINES: usize = 30;

/// Gives what the tool printed.
pub fn run_tool(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().to_string_lossy().into_owned();
    let failed = |error: std::io::Error| Error::new(format_args!("cannot run `{name}`: {error}"));
    let mut log = tempfile::tempfile().map_err(failed)?;
    command.stdin(Stdio::null()).stdout(log.try_clone().map_err(failed)?).stderr(log.try_clone().map_err(failed)?);
    let patience = Duration::from_secs(super::count_in("UPAT_COMPILE_SECONDS")?.unwrap_or(USUAL_SECONDS) as u64);
    // In a group of its own, it can be stopped with all that it has started.
    let (mut child, start) = (command.process_group(0).spawn().map_err(failed)?, Instant::now());
    let status = loop {
        match child.try_wait().map_err(failed)? {
            Some(status) => break status,
            None if start.elapsed() < patience => std::thread::sleep(Duration::from_millis(1)),
            None => {
                // SAFETY: the child has not been waited for, so its number is still that of its group.
                unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
                child.wait().map_err(failed)?;
                bail!(
                    "`{name}` did not finish in {} s, and was stopped; UPAT_COMPILE_SECONDS sets that",
                    patience.as_secs()
                );
            }
        }
    };
    let mut text = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut text)).map_err(failed)?;
    if !status.success() {
        bail!(
            "`{name}` failed ({status}):\n{}",
            String::from_utf8_lossy(&text).lines().take(LOG_LINES).collect::<Vec<_>>().join("\n")
        );
    }
    Ok(text)
}
