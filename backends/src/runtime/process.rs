//! Runs a compiler, and stops it if it hangs.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use upat_engine::{Error, Result, bail};

const PATIENCE: Duration = Duration::from_secs(300);
/// How much of a failed tool's log an error shows.
const LOG_LINES: usize = 30;

/// Gives what the tool printed.
pub fn run_tool(command: &mut Command) -> Result<Vec<u8>> {
    let name = command.get_program().to_string_lossy().into_owned();
    let failed = |error: std::io::Error| Error::new(format_args!("cannot run `{name}`: {error}"));
    let mut log = tempfile::tempfile().map_err(failed)?;
    command.stdin(Stdio::null()).stdout(log.try_clone().map_err(failed)?).stderr(log.try_clone().map_err(failed)?);
    let (mut child, start) = (command.spawn().map_err(failed)?, Instant::now());
    let status = loop {
        match child.try_wait().map_err(failed)? {
            Some(status) => break status,
            None if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(1)),
            None => {
                child.kill().and_then(|()| child.wait()).map_err(failed)?;
                bail!("`{name}` did not finish in {} s, and was stopped", PATIENCE.as_secs());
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
