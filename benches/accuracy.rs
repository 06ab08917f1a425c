//! The largest error of each `f32` function on the CPU, against its `f64` form on the interpreter.

use upat::{Compiler, Device, Program};

const COUNT: usize = 1 << 24;

fn main() -> upat::Result<()> {
    let mut rng = fastrand::Rng::with_seed(0);
    // Every 512th bit pattern, and as many values of everyday size.
    let mut sample = |at: usize| {
        if at.is_multiple_of(2) {
            f32::from_bits((at as u32) << 8 | rng.u32(..512))
        } else {
            (rng.f32() - 0.5) * [4.0, 30.0, 220.0][at % 3]
        }
    };
    let x: Vec<f32> = (0..COUNT).map(&mut sample).collect();
    let y: Vec<f32> = (0..COUNT).map(|at| x[at * 7919 % COUNT]).collect();
    let unary = "exp exp2 expm1 log log2 log1p sin cos tan asin acos atan tanh erf rsqrt".split(' ');
    for call in unary.map(|name| format!("{name}(x)")).chain(["pow(x, y)".into(), "atan2(x, y)".into()]) {
        let run = |device: &str, cast: &str| {
            let text = format!(
                "fn f(a: f32[{COUNT}], b: f32[{COUNT}]) {{ let x = {cast}(a); let y = {cast}(b); f64({call}) }}"
            );
            let compiled = Compiler::new(&Device::open(device)?).compile(&Program::parse(&text)?)?;
            compiled.run([(&x[..], [COUNT]), (&y[..], [COUNT])])?[0].to_vec::<f64>()
        };
        let exact = run("interp", "f64")?;
        let ulps = |(found, exact): (&f64, &f64)| match (*exact as f32).abs() {
            near if near < f32::MAX => (found - exact).abs() / f64::from(near.next_up() - near),
            _ if exact.is_nan() && found.is_nan() || *found == f64::from(*exact as f32) => 0.0,
            _ => f64::INFINITY,
        };
        let worst = |device: &str| {
            run(device, "f32").map(|found| found.iter().zip(&exact).map(ulps).max_by(f64::total_cmp).unwrap_or(0.0))
        };
        println!("{call:10} {:.2} ulp; {:.2} with no fused multiply-add", worst("cpu")?, worst("cpu:portable")?);
    }
    Ok(())
}
