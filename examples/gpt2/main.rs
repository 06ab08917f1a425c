//! Continues a text with GPT-2.

mod model;
mod weights;

use clap::Parser;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Continues a text with GPT-2.
#[derive(Parser)]
struct Options {
    prompt: String,
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,
    /// One that `upat devices` lists
    #[arg(long, default_value = "cpu")]
    device: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 50)]
    tokens: usize,
    #[command(flatten)]
    sampling: model::Sampling,
    /// Write each new token's logits to this file, as raw f32
    #[arg(long, value_name = "PATH")]
    logits: Option<PathBuf>,
    /// Write a trace for Perfetto to this file, and print the time of each kernel
    #[arg(long, value_name = "PATH")]
    profile: Option<PathBuf>,
    /// Do it all this often, to time it
    #[arg(long, default_value_t = 1)]
    repeat: usize,
}

fn run(options: &Options) -> Result<()> {
    let (folder, start, profile) = (weights::folder(&options.model)?, Instant::now(), upat::Profile::new());
    let device = options
        .profile
        .iter()
        .fold(upat::Device::options(), |device, _| device.profile(&profile))
        .open(&options.device)?;
    let (tokenizer, model) = std::thread::scope(|scope| {
        let tokenizer = scope.spawn(|| tokenizers::Tokenizer::from_file(folder.join("tokenizer.json")));
        let model = model::Model::load(&device, &folder, options.sampling);
        (tokenizer.join().expect("it does not panic"), model)
    });
    let (mut model, tokenizer) = (model?, tokenizer?);
    let prompt: Vec<i32> =
        tokenizer.encode(options.prompt.as_str(), false)?.get_ids().iter().map(|token| *token as i32).collect();
    eprintln!("ready in {:.2} s", start.elapsed().as_secs_f64());

    for _ in 0..options.repeat {
        model.forget();
        let (start, mut all_logits, mut stream) = (Instant::now(), Vec::new(), tokenizer.decode_stream(false));
        let (mut logits, mut next) = model.read(&prompt)?;
        let (reading, count) = (start.elapsed().as_secs_f64(), options.tokens.min(model.room() + 1));
        print!("{}", options.prompt);
        for number in 1..=count {
            // A character may take several tokens.
            let piece = stream.step(next as u32)?.unwrap_or_default();
            write!(std::io::stdout(), "{piece}").and_then(|()| std::io::stdout().flush())?;
            options.logits.iter().try_for_each(|_| logits.write_bytes(&mut all_logits))?;
            if number < count {
                (logits, next) = model.read(&[next])?;
            }
        }
        println!();
        let rate = count.saturating_sub(1) as f64 / (start.elapsed().as_secs_f64() - reading);
        eprintln!("read {} tokens in {reading:.3} s, then {rate:.1} tokens a second", prompt.len());
        options.logits.iter().try_for_each(|path| std::fs::write(path, &all_logits))?;
    }
    options
        .profile
        .iter()
        .try_for_each(|path| std::fs::write(path, profile.to_json()).map(|()| eprint!("{profile}")))?;
    Ok(())
}

fn main() -> ExitCode {
    run(&Options::parse())
        .map_or_else(|error| (eprintln!("error: {error}"), ExitCode::FAILURE).1, |()| ExitCode::SUCCESS)
}
