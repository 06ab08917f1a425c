//! GPT-2's layers, and its cache of keys and values.

use crate::Result;
use crate::weights::Weights;
use std::path::Path;
use upat::{Buffer, Compiled, Compiler, Device, Source};

#[derive(Clone, Copy)]
struct Sizes {
    layers: usize,
    width: usize,
    heads: usize,
    words: usize,
    places: usize,
}

/// The programs for one count of new tokens.
struct Pass {
    embed: Compiled,
    project: Compiled,
    attend: Compiled,
}

struct Layer {
    /// Each list is in the order of its program's last parameters.
    project: Vec<Buffer>,
    attend: Vec<Buffer>,
    keys: Buffer,
    values: Buffer,
}

pub struct Model {
    device: Device,
    sizes: Sizes,
    /// For one token, and for any number.
    passes: [Pass; 2],
    choose: Compiled,
    words: Buffer,
    places: Buffer,
    last_norm: [Buffer; 2],
    layers: Vec<Layer>,
    /// How many tokens the cache holds.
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

    fn compile(self, device: &Device, entry: &str, rows: &str) -> Result<Compiled> {
        let Sizes { width, heads, words, places, .. } = self;
        let sizes = [("WIDTH", width), ("INNER", 4 * width), ("HEADS", heads), ("WORDS", words), ("PLACES", places)];
        let text = sizes.iter().fold(include_str!("model.uop").replace("ROWS", rows), |text, (name, size)| {
            text.replace(name, &size.to_string())
        });
        Ok(Compiler::new(device).compile(&Source::new(&text).file("model.uop").entry(entry).parse()?)?)
    }

    fn pass(self, device: &Device, rows: &str) -> Result<Pass> {
        let compile = |entry| self.compile(device, entry, rows);
        Ok(Pass { embed: compile("embed")?, project: compile("project")?, attend: compile("attend")? })
    }
}

impl Layer {
    fn read(
        device: &Device,
        weights: &Weights,
        turn: &Compiled,
        Sizes { width, places, .. }: Sizes,
        number: usize,
    ) -> Result<Layer> {
        let read = |name: &str, shape: &[usize]| weights.read(device, &format!("h.{number}.{name}"), shape);
        // The file has a column for each output.
        let rows = |name: &str, inputs: usize, shape: &[usize]| -> Result<Buffer> {
            let columns = read(name, &[inputs, shape.iter().product::<usize>() / inputs])?;
            Ok(turn.run([&columns])?.swap_remove(0).reshape(shape)?)
        };
        let project = [
            read("ln_1.weight", &[width]),
            read("ln_1.bias", &[width]),
            rows("attn.c_attn.weight", width, &[3, width, width]),
            read("attn.c_attn.bias", &[3, width]),
        ];
        let attend = [
            rows("attn.c_proj.weight", width, &[width, width]),
            read("attn.c_proj.bias", &[width]),
            read("ln_2.weight", &[width]),
            read("ln_2.bias", &[width]),
            rows("mlp.c_fc.weight", width, &[4 * width, width]),
            read("mlp.c_fc.bias", &[4 * width]),
            rows("mlp.c_proj.weight", 4 * width, &[width, 4 * width]),
            read("mlp.c_proj.bias", &[width]),
        ];
        let cache = || device.zeros::<f32>([places, width]);
        Ok(Layer {
            project: project.into_iter().collect::<Result<_>>()?,
            attend: attend.into_iter().collect::<Result<_>>()?,
            keys: cache()?,
            values: cache()?,
        })
    }
}

impl Model {
    pub fn load(device: &Device, folder: &Path) -> Result<Model> {
        let (sizes, weights) =
            (Sizes::read(&folder.join("config.json"))?, Weights::open(folder.join("model.safetensors"))?);
        std::thread::scope(|scope| {
            let passes = ["1", "rows"].map(|rows| scope.spawn(move || sizes.pass(device, rows)));
            let turn = Compiler::new(device)
                .compile(&upat::Program::parse("fn turn(x: f32[m, n]) { permute(x, [1, 0]) }")?)?;
            let words = scope.spawn(|| weights.read(device, "wte.weight", &[sizes.words, sizes.width]));
            let layers = (0..sizes.layers)
                .map(|number| Layer::read(device, &weights, &turn, sizes, number))
                .collect::<Result<_>>()?;
            let last_norm = [
                weights.read(device, "ln_f.weight", &[sizes.width])?,
                weights.read(device, "ln_f.bias", &[sizes.width])?,
            ];
            let (choose, places) = (
                sizes.compile(device, "choose", "1")?,
                weights.read(device, "wpe.weight", &[sizes.places, sizes.width])?,
            );
            let ([one, many], words) =
                (passes.map(|pass| pass.join().expect("it does not panic")), words.join().expect("it does not panic")?);
            Ok(Model {
                device: device.clone(),
                sizes,
                passes: [one?, many?],
                choose,
                words,
                places,
                last_norm,
                layers,
                length: 0,
            })
        })
    }

    /// How many more tokens it can take.
    pub fn room(&self) -> usize {
        self.sizes.places - self.length
    }

    pub fn forget(&mut self) {
        self.length = 0;
    }

    /// Takes more tokens, and gives the logits of the next one, and the likeliest.
    pub fn read(&mut self, tokens: &[i32]) -> Result<(Buffer, i32)> {
        if tokens.is_empty() || tokens.len() > self.room() {
            return Err(format!("the model takes 1 to {} tokens, not {}", self.room(), tokens.len()).into());
        }
        let (count, pass) = (tokens.len(), &self.passes[usize::from(tokens.len() > 1)]);
        let (new, rows) = (self.length..self.length + count, || self.device.zeros::<f32>([count, self.sizes.width]));
        let [mut x, mut y, mut queries] = [rows()?, rows()?, rows()?];
        pass.embed
            .call()
            .args([(tokens, [count]).into(), (&self.words).into(), self.places.rows(new.clone())?])
            .out(&mut x)
            .run()?;
        for Layer { project, attend, keys, values } in &mut self.layers {
            let call = pass.project.call().args([&x]).args(&*project);
            call.out(&mut queries).out(keys.rows_mut(new.clone())?).out(values.rows_mut(new.clone())?).run()?;
            let cached = [keys.rows(0..new.end)?, values.rows(0..new.end)?];
            pass.attend.call().args([&x, &queries]).args(cached).args(&*attend).out(&mut y).run()?;
            std::mem::swap(&mut x, &mut y);
        }
        self.length = new.end;
        let mut results =
            self.choose.call().args([x.rows(count - 1..count)?]).args(&self.last_norm).args([&self.words]).results()?;
        let next = results[1].to_vec()?[0];
        Ok((results.swap_remove(0), next))
    }
}

#[test]
fn the_cache_gives_what_a_whole_prompt_does() -> Result<()> {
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

    let mut model = Model::load(&Device::open("interp:lower")?, folder.path())?;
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
