//! GPT-2's layers, and its cache of keys and values.

use crate::Result;
use crate::weights::Weights;
use std::path::Path;
use upat::{Buffer, Compiled, Compiler, Device, Program, Source};

#[derive(Clone, Copy)]
struct Sizes {
    layers: usize,
    width: usize,
    heads: usize,
    words: usize,
    places: usize,
}

/// How the next token is drawn from its logits.
#[derive(clap::Args, Clone, Copy)]
pub struct Sampling {
    /// Draw from so many of the likeliest tokens
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    top_k: u32,
    /// Of those, keep the first few that together have this share of their probability
    #[arg(long, value_name = "P", default_value_t = 1.0, value_parser = positive)]
    top_p: f32,
    /// Divide the logits by this
    #[arg(long, default_value_t = 1.0, value_parser = positive)]
    temperature: f32,
    /// The same seed gives the same text
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn positive(text: &str) -> Result<f32> {
    Ok(Some(text.parse()?).filter(|number| *number > 0.0).ok_or("it must be above 0")?)
}

pub struct Model {
    sizes: Sizes,
    sampling: Sampling,
    /// For one token, and for any number.
    steps: [Compiled; 2],
    /// In the order of a step's last parameters.
    weights: Vec<Buffer>,
    keys: Buffer,
    values: Buffer,
    /// How many tokens the caches hold.
    length: usize,
}

impl Sizes {
    fn read(path: &Path) -> Result<Sizes> {
        let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let config: serde_json::Value = serde_json::from_str(&text)?;
        let size = |key: &str| {
            config[key].as_u64().map(|size| size as usize).ok_or_else(|| format!("{} has no `{key}`", path.display()))
        };
        Ok(Sizes {
            layers: size("n_layer")?,
            width: size("n_embd")?,
            heads: size("n_head")?,
            words: size("vocab_size")?,
            places: size("n_positions")?,
        })
    }

    fn compile(self, device: &Device, rows: &str, top: usize) -> Result<Compiled> {
        let Sizes { layers, width, heads, words, places } = self;
        let sizes = [
            ("LAYERS", layers),
            ("WIDTH", width),
            ("INNER", 4 * width),
            ("HEADS", heads),
            ("WORDS", words),
            ("PLACES", places),
            ("TOP", top.min(words)),
        ];
        let mut text = include_str!("model.uop").replace("ROWS", rows);
        for (name, size) in sizes {
            text = text.replace(name, &size.to_string());
        }
        Ok(Compiler::new(device).compile(&Source::new(&text).file("model.uop").parse()?)?)
    }

    /// Reads the weights, and stacks those of the layers.
    fn weights(self, device: &Device, file: &Weights) -> Result<Vec<Buffer>> {
        let Sizes { layers, width, words, places, .. } = self;
        let turn = Compiler::new(device).compile(&Program::parse("fn turn(x: f32[m, n]) { permute(x, [1, 0]) }")?)?;
        // The file has a column for each output.
        let stack = |name: &str, inputs: usize, outputs: usize| -> Result<Buffer> {
            let mut all = device.zeros::<f32>([layers * outputs, inputs])?;
            for layer in 0..layers {
                let columns = file.read(device, &format!("h.{layer}.{name}"), &[inputs, outputs])?;
                turn.call().args([&columns]).out(all.rows_mut(layer * outputs..(layer + 1) * outputs)?).run()?;
            }
            Ok(all)
        };
        let mut all = vec![
            file.read(device, "wte.weight", &[words, width])?,
            file.read(device, "wpe.weight", &[places, width])?,
            file.read(device, "ln_f.weight", &[width])?,
            file.read(device, "ln_f.bias", &[width])?,
        ];
        // Each part, how many entries a layer has in its stack, and the shape of one.
        let parts: [(&str, usize, &[usize]); 6] = [
            ("ln_1", 1, &[width]),
            ("attn.c_attn", 3, &[width, width]),
            ("attn.c_proj", 1, &[width, width]),
            ("ln_2", 1, &[width]),
            ("mlp.c_fc", 1, &[4 * width, width]),
            ("mlp.c_proj", 1, &[width, 4 * width]),
        ];
        for (name, entries, shape) in parts {
            let inputs = shape.get(1).copied().unwrap_or(1);
            let outputs = entries * shape[0];
            let stacked = [&[layers * entries], shape].concat();
            all.push(stack(&format!("{name}.weight"), inputs, outputs)?.reshape(&stacked)?);
            all.push(stack(&format!("{name}.bias"), 1, outputs)?.reshape(&stacked[..2])?);
        }
        Ok(all)
    }
}

impl Model {
    pub fn load(device: &Device, folder: &Path, sampling: Sampling) -> Result<Model> {
        let sizes = Sizes::read(&folder.join("config.json"))?;
        let file = Weights::open(folder.join("model.safetensors"))?;
        let cache = || device.zeros::<f32>([sizes.layers * sizes.places, sizes.width]);
        std::thread::scope(|scope| {
            let top = sampling.top_k as usize;
            let steps = ["1", "rows"].map(|rows| scope.spawn(move || sizes.compile(device, rows, top)));
            let weights = sizes.weights(device, &file)?;
            let [one, many] = steps.map(|step| step.join().expect("it does not panic"));
            Ok(Model { sizes, sampling, steps: [one?, many?], weights, keys: cache()?, values: cache()?, length: 0 })
        })
    }

    /// How many more tokens it can take.
    pub fn room(&self) -> usize {
        self.sizes.places - self.length
    }

    pub fn forget(&mut self) {
        self.length = 0;
    }

    /// Takes more tokens, and gives the logits of the next one, and a draw from them.
    pub fn read(&mut self, tokens: &[i32]) -> Result<(Buffer, i32)> {
        if tokens.is_empty() || tokens.len() > self.room() {
            return Err(format!("the model takes 1 to {} tokens, not {}", self.room(), tokens.len()).into());
        }
        let length = self.length + tokens.len();
        let Sampling { temperature, top_p, seed, .. } = self.sampling;
        let mut results = self.steps[usize::from(tokens.len() > 1)]
            .call()
            .update("key_cache", &mut self.keys)
            .update("value_cache", &mut self.values)
            .arg("tokens", (tokens, [tokens.len()]))
            .arg("length", length as i64)
            .arg("temperature", temperature)
            .arg("top_p", top_p)
            .arg("seed", seed)
            .args(&self.weights)
            .results()?;
        self.length = length;
        let next = results[1].to_vec()?[0];
        Ok((results.swap_remove(0), next))
    }
}

/// A small model with random weights.
#[cfg(test)]
fn small(device: &str, sampling: Sampling) -> Result<Model> {
    let (folder, mut rng) = (tempfile::tempdir()?, fastrand::Rng::with_seed(0));
    let config = r#"{"n_layer": 2, "n_embd": 8, "n_head": 2, "vocab_size": 11, "n_positions": 5}"#;
    let parts = [
        ("ln_1", 1, 8),
        ("ln_2", 1, 8),
        ("attn.c_attn", 8, 24),
        ("attn.c_proj", 8, 8),
        ("mlp.c_fc", 8, 32),
        ("mlp.c_proj", 32, 8),
    ];
    let layers =
        (0..2).flat_map(|layer| parts.map(|(name, inputs, outputs)| (format!("h.{layer}.{name}"), inputs, outputs)));
    let all = layers.chain([("wte".into(), 11, 8), ("wpe".into(), 5, 8), ("ln_f".into(), 1, 8)]);
    let sized = all.flat_map(|(name, inputs, outputs)| {
        [(format!("{name}.weight"), inputs * outputs), (format!("{name}.bias"), outputs)]
    });
    let tensors: Vec<(String, Vec<u8>)> =
        sized.map(|(name, count)| (name, (0..count).flat_map(|_| (rng.f32() - 0.5).to_le_bytes()).collect())).collect();
    let views = tensors.iter().map(|(name, bytes)| {
        (name, safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![bytes.len() / 4], bytes).unwrap())
    });
    safetensors::serialize_to_file(views, None, &folder.path().join("model.safetensors"))?;
    std::fs::write(folder.path().join("config.json"), config)?;

    Model::load(&Device::open(device)?, folder.path(), sampling)
}

#[test]
fn the_cache_gives_what_a_whole_prompt_does() -> Result<()> {
    let mut model = small("interp:lower", Sampling { top_k: 1, top_p: 1.0, temperature: 1.0, seed: 0 })?;
    let whole = model.read(&[3, 1, 4, 10, 5])?;
    assert!(model.read(&[0]).is_err());
    model.forget();
    let pieces = [model.read(&[3, 1])?, model.read(&[4, 10])?, model.read(&[5])?];
    assert!(
        pieces[2].0.check_against(&whole.0).is_ok()
            && pieces[2].1 == whole.1
            && pieces[1].0.check_against(&whole.0).is_err()
    );
    Ok(())
}

#[test]
fn draws_follow_the_probabilities_of_the_tokens_that_are_kept() -> Result<()> {
    const DRAWS: usize = 4000;
    let mut model = small("cpu", Sampling { top_k: 6, top_p: 0.7, temperature: 0.5, seed: 0 })?;
    let logits: Vec<f32> = model.read(&[3])?.0.to_vec()?;
    let mut counts = [0; 11];
    for seed in 0..DRAWS as u64 {
        model.forget();
        model.sampling.seed = seed;
        counts[model.read(&[3])?.1 as usize] += 1;
    }

    let weight = |word: &usize| (logits[*word] / 0.5).exp();
    let total = |words: &[usize]| words.iter().map(weight).sum::<f32>();
    let mut words: Vec<usize> = (0..11).collect();
    words.sort_by(|a, b| logits[*b].total_cmp(&logits[*a]));
    let kept = (1..=6).find(|count| total(&words[..*count]) >= 0.7 * total(&words[..6])).unwrap();
    assert!((2..6).contains(&kept) && words[kept..].iter().all(|word| counts[*word] == 0), "{counts:?}");
    for word in &words[..kept] {
        let share = counts[*word] as f32 / DRAWS as f32;
        assert!((share - weight(word) / total(&words[..kept])).abs() < 0.03, "{counts:?}");
    }
    Ok(())
}
