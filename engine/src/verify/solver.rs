//! A conversation with z3.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// How long one query may take. z3 is asked to stop by then, and is stopped soon after.
const PATIENCE: Duration = Duration::from_secs(2);
const END: &str = "upat:end";

#[derive(Debug, PartialEq)]
pub enum Answer {
    Never,
    Model(HashMap<String, i128>),
    Unknown,
}

pub struct Solver {
    program: PathBuf,
    process: Option<(Child, Receiver<String>)>,
}

impl Solver {
    pub fn new(program: &Path) -> Solver {
        Solver { program: program.into(), process: None }
    }

    pub fn works(&mut self) -> bool {
        self.ask("(assert false)", &[]) == Answer::Never
    }

    /// The lines that `script` prints; none if the solver fails or hangs.
    fn tell(&mut self, script: &str) -> Option<Vec<String>> {
        if self.process.is_none() {
            let mut command = Command::new(&self.program);
            let mut child = command
                .args(["-in", "-smt2"])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .ok()?;
            let ((sender, receiver), output) = (channel(), BufReader::new(child.stdout.take()?));
            std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
            self.process = Some((child, receiver));
        }
        let (child, receiver) = self.process.as_mut()?;
        let is_sent = writeln!(child.stdin.as_mut()?, "{script}\n(echo \"{END}\")").is_ok();
        let lines = std::iter::repeat_with(|| receiver.recv_timeout(PATIENCE * 3 / 2).ok().filter(|_| is_sent));
        let lines: Option<Vec<String>> =
            lines.take_while(|line| line.as_ref().is_none_or(|line| !line.contains(END))).collect();
        lines.or_else(|| {
            self.stop();
            None
        })
    }

    fn stop(&mut self) {
        if let Some((mut child, _)) = self.process.take() {
            _ = child.kill().and_then(|()| child.wait());
        }
    }

    /// Whether the assertions can hold together. `symbols` has the name of each value that a model is to give.
    pub fn ask(&mut self, assertions: &str, symbols: &[(String, String)]) -> Answer {
        let lines =
            self.tell(&format!("(reset)\n(set-option :timeout {})\n{assertions}\n(check-sat)", PATIENCE.as_millis()));
        // An answer that follows an error is to another question.
        match lines.as_deref() {
            Some([only]) if only == "unsat" => Answer::Never,
            Some([only]) if only == "sat" => {
                let mut value =
                    |symbol: &str| number(&self.tell(&format!("(eval {symbol} :completion true)"))?.concat());
                Answer::Model(
                    symbols.iter().filter_map(|(name, symbol)| Some((name.clone(), value(symbol)?))).collect(),
                )
            }
            _ => Answer::Unknown,
        }
    }
}

impl Drop for Solver {
    fn drop(&mut self) {
        self.stop();
    }
}

fn number(text: &str) -> Option<i128> {
    match text.split_at_checked(2) {
        _ if matches!(text, "true" | "false") => Some((text == "true").into()),
        Some(("#x", digits)) => i128::from_str_radix(digits, 16).ok(),
        Some(("#b", digits)) => i128::from_str_radix(digits, 2).ok(),
        Some(("(-", rest)) => rest.trim_matches([' ', ')']).parse::<i128>().ok().map(|size| -size),
        _ => text.parse().ok(),
    }
}
