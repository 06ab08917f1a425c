//! Ends the command on Ctrl-C with no compiler left running, and no part of a file left behind.

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use upat::{Error, Result};

/// Whether the command was started with this signal ignored, as `nohup` does.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills that in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn clean_up_on_signals() -> Result<()> {
    let fatal = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter().filter(|signal| !is_ignored(*signal));
    let mut signals = Signals::new(fatal).map_err(Error::of)?;
    let wait = move || {
        for signal in &mut signals {
            upat_backends::remove_leftovers();
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    };
    std::thread::Builder::new().spawn(wait).map(drop).map_err(Error::of)
}
