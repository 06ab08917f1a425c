//! A conversation with z3, and the answers that it has given before.

use sha2::{Digest, Sha256};
use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// How much work one query may take, by z3's own count, which is the same on each machine. It is some seconds.
pub const USUAL_WORK: u32 = 5_000_000;
/// A solver that is silent for so long on the usual work has hung.
const PATIENCE: Duration = Duration::from_secs(120);
const END: &str = "upat:end";

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Answer {
    Never,
    Model(HashMap<String, i128>),
    /// It has used up its work.
    Unknown,
    /// It has hung, died or not understood.
    Failed,
}

/// Each answer, by the hash of its query.
type Answers = BTreeMap<[u8; 32], Answer>;

pub struct Solver {
    program: PathBuf,
    most_work: u32,
    process: Option<(Child, Receiver<String>)>,
    earlier: Answers,
    answers: Answers,
}

impl Solver {
    /// `earlier` is what [`Solver::news`] gave for the same program.
    pub fn new(program: &Path, most_work: u32, earlier: &[u8]) -> Solver {
        let earlier = postcard::from_bytes(earlier).unwrap_or_default();
        Solver { program: program.into(), most_work: most_work.max(1), process: None, earlier, answers: Answers::new() }
    }

    /// Its answers, unless it had them all before.
    pub fn news(&self) -> Option<Vec<u8>> {
        postcard::to_allocvec(&self.answers).ok().filter(|_| self.process.is_some())
    }

    /// What it says that its version is, if it works.
    pub fn version(&mut self) -> Option<String> {
        let works = self.ask("(assert false)", &[]) == Answer::Never;
        self.tell("(get-info :version)").filter(|_| works).map(|lines| lines.concat())
    }

    /// The lines that `script` prints; none if the solver fails or hangs.
    fn tell(&mut self, script: &str) -> Option<Vec<String>> {
        if self.process.is_none() {
            let mut command = Command::new(&self.program);
            command.args(["-in", "-smt2"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
            let mut child = command.spawn().ok()?;
            let output = BufReader::new(child.stdout.take()?);
            let (sender, receiver) = channel();
            std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
            self.process = Some((child, receiver));
        }
        let patience = PATIENCE * self.most_work.div_ceil(USUAL_WORK);
        let (child, receiver) = self.process.as_mut()?;
        let is_sent = writeln!(child.stdin.as_mut()?, "{script}\n(echo \"{END}\")").is_ok();
        let lines = std::iter::repeat_with(|| receiver.recv_timeout(patience).ok().filter(|_| is_sent));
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
        let script = format!("(reset)\n(set-option :rlimit {})\n{assertions}\n(check-sat)", self.most_work);
        let hash: [u8; 32] = Sha256::digest(format!("{script}{symbols:?}")).into();
        let known = self.answers.get(&hash).or(self.earlier.get(&hash)).cloned();
        let answer = known.unwrap_or_else(|| self.solve(&script, symbols));
        if answer != Answer::Failed {
            self.answers.insert(hash, answer.clone());
        }
        answer
    }

    fn solve(&mut self, script: &str, symbols: &[(String, String)]) -> Answer {
        // An answer that follows an error is to another question.
        match self.tell(script).as_deref() {
            Some([only]) if only == "unsat" => Answer::Never,
            Some([only]) if only == "sat" => {
                let mut value =
                    |symbol: &str| number(&self.tell(&format!("(eval {symbol} :completion true)"))?.concat());
                Answer::Model(
                    symbols.iter().filter_map(|(name, symbol)| Some((name.clone(), value(symbol)?))).collect(),
                )
            }
            Some([only]) if only == "unknown" || only.contains("resource limit") => Answer::Unknown,
            _ => Answer::Failed,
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
