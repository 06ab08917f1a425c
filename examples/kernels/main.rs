//! Runs three hand-written kernels: `cargo run --release --example kernels -- opencl`.

use upat::{Complex, Device, Kernel};

fn main() -> upat::Result<()> {
    let device = Device::open(&std::env::args().nth(1).unwrap_or("cpu".into()))?;

    let a = device.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], [2, 3])?;
    let mut c = device.zeros::<f32>([2, 2])?;
    let tiled = Kernel::parse(include_str!("tiled.uop"))?;
    tiled.groups(&device, [1, 1], [16, 16]).run((&a, upat::View::from(&a).permute([1, 0]), &mut c))?;
    println!("a times its transpose: {c}");

    let (text, mut counts) = (include_str!("histogram.uop"), [0u32; 256]);
    Kernel::parse(text)?.groups(&device, [4], [64]).run((text.as_bytes(), &mut counts[..]))?;
    println!("histogram.uop has {} lines", counts[usize::from(b'\n')]);

    let (rows, columns) = (15, 60);
    let point = |at: usize| Complex::new((at % columns) as f32 / 22.0 - 2.1, (at / columns) as f32 / 7.0 - 1.0);
    let (points, mut steps): (Vec<_>, _) = ((0..rows * columns).map(point).collect(), vec![0u32; rows * columns]);
    let mandelbrot = Kernel::parse(include_str!("mandelbrot.uop"))?;
    mandelbrot.global(&device, [columns, rows]).run((
        (&points[..], [rows, columns]),
        40u32,
        (&mut steps[..], [rows, columns]),
    ))?;
    for row in steps.chunks(columns) {
        println!("{}", row.iter().map(|count| [' ', '.', '-', '+', '#'][*count as usize / 10]).collect::<String>());
    }
    Ok(())
}
