//! Hand-written kernels, each against the same work done in Rust.

use super::Case;
use crate::{Complex, DType, Device, Error, Kernel, Result, View, bf16, f16};
use std::fmt::Debug;
use upat_engine::bail;

fn same<T: PartialEq + Debug>(found: &[T], wanted: impl IntoIterator<Item = T>) -> Result<()> {
    let wanted: Vec<T> = wanted.into_iter().collect();
    match found.iter().zip(&wanted).position(|(found, wanted)| found != wanted) {
        Some(at) => bail!("element {at} is {:?}, not {:?}", found[at], wanted[at]),
        None if found.len() != wanted.len() => bail!("there are {} elements, not {}", found.len(), wanted.len()),
        None => Ok(()),
    }
}

fn tiled_product(device: &Device) -> Result<()> {
    let (a, b): (Vec<f32>, Vec<f32>) =
        ((0..20 * 37).map(|at| (at % 7) as f32).collect(), (0..18 * 37).map(|at| (at % 5) as f32).collect());
    let (left, right, mut c) =
        (device.upload(&a, [20, 37])?, device.upload(&b, [18, 37])?, device.zeros::<f32>([20, 18])?);
    let kernel = Kernel::parse(include_str!("../../examples/kernels/tiled.uop"))?;
    kernel.global(device, [32, 32]).local([16, 16]).run((&left, View::from(&right).permute([1, 0]), &mut c))?;
    same(&c.to_vec::<f32>()?, (0..20 * 18).map(|at| (0..37).map(|k| a[at / 18 * 37 + k] * b[at % 18 * 37 + k]).sum()))
}

fn histogram(device: &Device) -> Result<()> {
    let (bytes, mut counts): (Vec<u8>, _) = ((0..5003u32).map(|at| (at * at % 251) as u8).collect(), [1u32; 256]);
    Kernel::parse(include_str!("../../examples/kernels/histogram.uop"))?
        .groups(device, [5], [48])
        .run((&bytes[..], &mut counts[..]))?;
    same(&counts, (0..=255).map(|bin| 1 + bytes.iter().filter(|byte| **byte == bin).count() as u32))
}

/// The points lie on a coarse grid and take few steps, so the arithmetic is exact.
fn mandelbrot<T: From<f32>>(device: &Device) -> Result<()>
where
    Complex<T>: crate::Scalar,
{
    let (point, mut steps) =
        (|at: usize| Complex::new((at % 9) as f32 / 2.0 - 2.0, (at / 9) as f32 / 2.0 - 1.0), [0u32; 45]);
    let points: Vec<Complex<T>> = (0..45).map(point).map(|z| Complex::new(z.re.into(), z.im.into())).collect();
    let kernel = Kernel::parse(include_str!("../../examples/kernels/mandelbrot.uop"))?;
    kernel.global(device, [9, 5]).run(((&points[..], [5, 9]), 4u32, (&mut steps[..], [5, 9])))?;
    let count = |c: Complex<f32>| {
        std::iter::successors(Some(c), |z| Some(z * z + c)).take(4).take_while(|z| z.norm_sqr() <= 4.0).count() as u32
    };
    same(&steps, (0..45).map(point).map(count))
}

fn complex_numbers(device: &Device) -> Result<()> {
    let text = "kernel fn f(z: c64, w: c64[2], out: c64[8]) {
        let both = private(c64, [2]);
        both[0] = z * w[0]; both[1] = z / w[1];
        out[0] = both[0]; out[1] = both[1]; out[2] = conj(z) - 1.0; out[3] = abs(z); out[4] = 2.0 * -z;
        out[5] = select(z == complex(3, 4), z / 2, w[0]); out[6] = exp(z - z); out[7] += z / w[0];
    }";
    let (w, mut out) = ([Complex::new(0.0f32, 2.0), Complex::new(1.0, 1.0)], device.upload(&[1.0f32; 16], [8, 2])?);
    Kernel::parse(text)?.forall(device, 1).run((Complex::new(3.0f32, 4.0), &w[..], View::from(&mut out).complex()))?;
    same(&out.to_vec::<f32>()?, [-8.0, 6.0, 3.5, 0.5, 2.0, -4.0, 5.0, 0.0, -6.0, -8.0, 1.5, 2.0, 1.0, 0.0, 3.0, -0.5])
}

fn ids(device: &Device) -> Result<()> {
    let text = "kernel fn f(out: i32[z, y, x, 18]) {
        let values = private(index, [3, 6]);
        values[0, 0] = global_id(0); values[0, 1] = local_id(0); values[0, 2] = group_id(0);
        values[1, 0] = global_id(1); values[1, 1] = local_id(1); values[1, 2] = group_id(1);
        values[2, 0] = global_id(2); values[2, 1] = local_id(2); values[2, 2] = group_id(2);
        values[0, 3] = global_size(0); values[0, 4] = local_size(0); values[0, 5] = group_count(0);
        values[1, 3] = global_size(1); values[1, 4] = local_size(1); values[1, 5] = group_count(1);
        values[2, 3] = global_size(2); values[2, 4] = local_size(2); values[2, 5] = group_count(2);
        barrier();
        for i in 0..18 { out[global_id(2), global_id(1), global_id(0), i] = i32(values[i / 6, i % 6]); }
    }";
    let ([global, local], mut out) = ([[6, 4, 10], [3, 4, 2]], vec![0i32; 240 * 18]);
    Kernel::parse(text)?.groups(device, [2, 1, 5], local).run(((&mut out[..], [10, 4, 6, 18]),))?;
    let axis = |(axis, id): (usize, usize)| {
        [id, id % local[axis], id / local[axis], global[axis], local[axis], global[axis] / local[axis]]
    };
    same(
        &out,
        (0..240)
            .flat_map(|at| [at % 6, at / 6 % 4, at / 24].into_iter().enumerate().flat_map(axis))
            .map(|value| value as i32),
    )
}

/// The last count needs more groups than some devices take in one dispatch.
fn any_count(device: &Device) -> Result<()> {
    let kernel = Kernel::parse("kernel fn f(out) { out[global_id(0)] += i32(global_id(0) * 100 + local_size(0)); }")?;
    for (count, told, local) in [(0, false, 0), (5, false, 5), (131, false, 64), (131, true, 7), (66_000, true, 1)] {
        let (mut out, launcher) = (vec![0i32; count + 1], kernel.forall(device, count));
        if told { launcher.local([local]) } else { launcher }.run((&mut out[..],))?;
        same(&out, (0..count).map(|at| (at * 100 + local) as i32).chain([0]))?;
    }
    same(&[kernel.specialisations()], [1])
}

fn scalars(device: &Device) -> Result<()> {
    let text = "kernel fn f(a, b, c, d, e, f, g, h, i, j, k, l, out) {
        out[0] = i64(a); out[1] = b; out[2] = i64(c); out[3] = i64(d); out[4] = i64(e); out[5] = i64(f);
        out[6] = i64(g); out[7] = i64(h); out[8] = i64(i); out[9] = i64(j); out[10] = i64(k); out[11] = i64(l);
    }";
    let (mut out, half, brain) = ([0i64; 12], f16::from_f32(-7.0), bf16::from_f32(9.0));
    let mut args = vec![
        (-3i8).into(),
        (-1i64 << 40).into(),
        true.into(),
        (-300i16).into(),
        5.5f32.into(),
        200u8.into(),
        u32::MAX.into(),
    ];
    args.extend([
        half.into(),
        (1u64 << 50).into(),
        60_000u16.into(),
        (-70_000i32).into(),
        brain.into(),
        crate::Argument::from(&mut out[..]),
    ]);
    Kernel::parse(text)?.forall(device, 1).run(args)?;
    same(&out, [-3, -1 << 40, 1, -300, 5, 200, u32::MAX.into(), -7, 1 << 50, 60_000, -70_000, 9])
}

fn views(device: &Device) -> Result<()> {
    let copy = Kernel::parse(
        "kernel fn copy(from, to) { to[global_id(0), global_id(1)] = from[global_id(0), global_id(1)]; }",
    )?;
    let (from, mut to) = (device.upload(&(0..35).collect::<Vec<i8>>(), [5, 7])?, device.upload(&[-1i8; 20], [4, 5])?);
    let part = View::from(&from).slice(0, 1..4).flip(1).step_by(1, 2).permute([1, 0]);
    copy.global(device, [4, 3]).run((part, View::from(&mut to).slice(1, 1..4).flip(0)))?;
    same(&to.to_vec::<i8>()?, (0..20).map(|at| if (1..4).contains(&(at % 5)) { at % 5 * 7 + at / 5 * 2 } else { -1 }))?;
    let (truths, mut turned) = ([true, false, false, true, true, false], [false; 6]);
    copy.global(device, [3, 2]).run((View::from((&truths[..], [2, 3])).permute([1, 0]), (&mut turned[..], [3, 2])))?;
    same(&turned, [true, true, false, true, false, false]).and(same(&[copy.specialisations()], [2]))
}

fn control(device: &Device) -> Result<()> {
    let text = "
    fn gcd(a, b) { let mut x = a; let mut y = b; while y != 0 { let r = x % y; x = y; y = r; } x }
    fn sign(x: i32) { if x < 0 { i32(-1) } else if x == 0 { 0 } else { 1 } }
    fn bump(out, i) { if i == 3 { return; } out[i] += 1000; }
    kernel fn f(x: i32[n], out: i32[n]) {
        let i = global_id(0);
        if i + 1 < n && x[i + 1] == 12 { return; }
        let mut total = i32(0);
        for j in 0..x[i] {
            if j % 3 == 0 { continue; }
            for k in 0..100 { if i32(k) == j { break; } total += 1; }
            if total > 40 { out[i] = -total; return; }
        }
        let before = total;
        total += gcd(x[i], i32(12)) + i32(gcd(u8(x[i]), u8(10))) * sign(x[i] - 5);
        out[i] = total + before;
        bump(out, i);
    }";
    let (x, mut out): (Vec<i32>, _) = ((0..20).collect(), [7i32; 20]);
    Kernel::parse(text)?.forall(device, 20).run((&x[..], &mut out[..]))?;
    let gcd = |a: i32, b: i32| (1..=b).rfind(|factor| a % factor == 0 && b % factor == 0).unwrap_or(1);
    let wanted = |x: i32| {
        let totals: Vec<i32> =
            (0..x).filter(|j| j % 3 != 0).scan(0, |total, j| Some(std::mem::replace(total, *total + j) + j)).collect();
        let plain = 2 * totals.last().unwrap_or(&0)
            + gcd(x, 12)
            + gcd(x, 10) * (x - 5).signum()
            + if x == 3 { 0 } else { 1000 };
        if x == 11 { 7 } else { totals.iter().find(|total| **total > 40).map_or(plain, |total| -total) }
    };
    same(&out, x.into_iter().map(wanted))
}

/// Barriers in a loop and a condition, with locals that live across them. It is built in Rust.
fn tree(device: &Device) -> Result<()> {
    let kernel = Kernel::build("tree", ["x", "out"], |k, [x, out]| {
        let (sums, i, own) = (k.local(DType::I32, [64]), k.local_id(0), k.mutable(k.literal(0).cast(DType::I32)));
        k.when(k.global_id(0).lt(k.global_size(0)), || own.assign(x.get(k.global_id(0))));
        sums.set(i, own);
        let half = k.mutable(k.local_size(0) / 2);
        let halve = || {
            k.barrier();
            k.when(i.lt(half), || sums.set(i, sums.get(i) + sums.get(i + half)));
            half.assign(half / 2);
        };
        k.repeat_while(|| half.gt(0), halve);
        k.when(k.group_id(0).ne(1), || {
            k.barrier();
            k.when(k.global_id(0).lt(k.global_size(0)), || out.set(k.global_id(0), sums.get(0) - own));
        });
    });
    let (x, mut out): (Vec<i32>, _) = ((0..150).collect(), [0i32; 150]);
    kernel.forall(device, 150).run((&x[..], &mut out[..]))?;
    same(
        &out,
        (0..150).map(|at| if at / 64 == 1 { 0 } else { x.iter().skip(at / 64 * 64).take(64).sum::<i32>() - x[at] }),
    )
}

/// Each thread must read again what another has written between two barriers.
fn barrier_orders_memory(device: &Device) -> Result<()> {
    let text = "kernel fn f(x: i32[1], out: i32[64]) {
        let before = x[0];
        barrier();
        if local_id(0) == 0 { x[0] = 7; }
        barrier();
        out[local_id(0)] = x[0] - before;
    }";
    let mut out = [0i32; 64];
    Kernel::parse(text)?.forall(device, 64).run((&mut [2i32][..], &mut out[..]))?;
    same(&out, [5; 64])
}

/// All threads reach the barriers, in a loop whose counter differs among them and under a condition on local memory.
fn strided_barriers(device: &Device) -> Result<()> {
    let text = "kernel fn f(x: i32[n], out: i32[n]) {
        let tile = local(i32, [8]);
        for i in local_id(0)..n step 8 {
            tile[local_id(0)] = x[i];
            barrier();
            out[i] = tile[7 - local_id(0)];
            if tile[0] > 0 { barrier(); out[i] += 100; }
            barrier();
        }
    }";
    let x: Vec<i32> = (0..24).collect();
    let mut out = [0i32; 24];
    Kernel::parse(text)?.forall(device, 8).run((&x[..], &mut out[..]))?;
    same(&out, (0..24).map(|at| (at ^ 7) + if at < 8 { 0 } else { 100 }))
}

fn atomics(device: &Device) -> Result<()> {
    let text = "kernel fn f(s: i32[5], u: u32[4], x: f32[3], tickets: i32[n]) {
        let i = i32(global_id(0));
        tickets[atomic_add(s, 0, 1)] = 1;
        atomic_max(s, 1, i - 7); atomic_min(s, 2, 5 - i); atomic_xor(s, 3, i * i); atomic_add(s, 4, i32(atomic_cas(u, 3, 0, 9) == 0));
        atomic_or(u, 0, u32(1) << u32(i % 20)); atomic_and(u, 1, !u32(i)); atomic_swap(u, 2, 77);
        atomic_add(x, 0, f32(i) * 0.5); atomic_max(x, 1, -f32(i) - 2.0); atomic_min(x, 2, f32(i));
    }";
    let (mut s, mut u, mut x, mut tickets) = ([0i32; 5], [0, u32::MAX, 0, 0], [0.0, -99.0, 5.0f32], [0i32; 200]);
    Kernel::parse(text)?.forall(device, 200).run((&mut s[..], &mut u[..], &mut x[..], &mut tickets[..]))?;
    same(&s, [200, 192, -194, (0..200).fold(0, |all, i| all ^ (i * i)), 1])?;
    same(&u, [(1 << 20) - 1, !255, 77, 9]).and(same(&x, [9950.0, -2.0, 0.0])).and(same(&tickets, [1; 200]))
}

fn long_atomics(device: &Device) -> Result<()> {
    let (mut s, mut x) = ([0i64; 2], [0.0f64]);
    let text = "kernel fn f(s, x) { let i = i64(global_id(0)); atomic_add(s, 0, i << 33); atomic_min(s, 1, -i << 35); atomic_add(x, 0, f64(i)); }";
    Kernel::parse(text)?.forall(device, 100).run((&mut s[..], &mut x[..]))?;
    same(&s, [4950 << 33, -99 << 35]).and(same(&x, [4950.0]))
}

fn queues(device: &Device) -> Result<()> {
    let (step, first, second) = (
        Kernel::parse("kernel fn step(x, a) { x[global_id(0)] = x[global_id(0)] * 2 + a; }")?,
        device.queue()?,
        device.queue()?,
    );
    let (mut x, launcher) = (device.zeros::<i32>([300])?, step.forall(device, 300));
    [(&first, 1), (&first, 0), (&second, 1), (&first, 1)]
        .into_iter()
        .try_for_each(|(queue, a)| launcher.queue(queue).run((&mut x, a)))?;
    same(&x.to_vec::<i32>()?, [0b1011; 300]).and(first.wait()).and(second.wait())
}

fn outside(device: &Device) -> Result<()> {
    let (kernel, queue, mut room) =
        (Kernel::parse("kernel fn f(x) {\n x[global_id(0) * 2] = 1;\n}")?, device.queue()?, [0u8; 8]);
    for launcher in [kernel.forall(device, 3), kernel.forall(device, 3).queue(&queue)] {
        let error = launcher.run((&mut room[..4],)).and_then(|()| queue.wait()).err().unwrap_or(Error::new("no error"));
        if error.line_and_column() != Some((2, 2)) || !error.message().contains("outside `x`") {
            bail!("a store outside its array gives: {error}");
        }
    }
    same(&room[4..], [0; 4])
}

pub fn cases() -> Vec<Case> {
    macro_rules! named {
        ($($test:expr),*) => { vec![$((stringify!($test).replace("::<", "_").replace('>', ""), Box::new($test) as _)),*] };
    }
    named![
        tiled_product,
        histogram,
        mandelbrot::<f32>,
        mandelbrot::<f64>,
        complex_numbers,
        ids,
        any_count,
        scalars,
        views,
        control,
        tree,
        barrier_orders_memory,
        strided_barriers,
        atomics,
        long_atomics,
        queues,
        outside
    ]
}
