//! Small kernels against values that are worked out here from the ISA's definitions, and the mistakes that must show.

use ptx_interpreter::{Launch, Module, Result};

/// Runs a body on one group. `%own` is the address of the thread's 16 bytes of `words`, and `%i` its number.
fn run(threads: u32, body: &str, words: &mut [u32]) -> Result<()> {
    let module = Module::parse(&format!(
        ".extern .shared .align 16 .b8 dynamic[];
        .entry f(.param .u64 words) {{
            .reg .b32 %i, %near, %r<12>; .reg .b64 %own, %d<4>; .reg .b16 %h; .reg .pred %p;
            .shared .align 16 .b8 tile[512];
            .local .align 4 .b8 private[8];
            mov.u32 %i, %tid.x;
            ld.param.u64 %own, [words];
            mad.wide.u32 %own, %i, 16, %own;
            mov.u32 %near, tile;
            mad.lo.u32 %near, %i, 16, %near;
            {body}
        }}"
    ))?;
    let span = words.as_mut_ptr_range();
    let buffer = span.start as u64..span.end as u64;
    let arguments = [&buffer.start.to_le_bytes()[..]];
    let buffers = std::slice::from_ref(&buffer);
    let launch = Launch { groups: [1; 3], threads: [threads, 1, 1], shared_bytes: 64, arguments: &arguments, buffers };
    // SAFETY: the buffer is borrowed until it returns.
    unsafe { module.run("f", &launch) }
}

/// What each lane of a warp leaves in `%r0` to `%r3`, which start as its four of `words`.
fn on_a_warp(body: &str, words: impl Fn(u32) -> u32) -> Vec<[u32; 4]> {
    let mut words: Vec<u32> = (0..128).map(words).collect();
    let registers = "{%r0, %r1, %r2, %r3}";
    let whole = format!("ld.global.v4.b32 {registers}, [%own]; {body} st.global.v4.b32 [%own], {registers};");
    run(32, &whole, &mut words).unwrap();
    words.as_chunks().0.to_vec()
}

#[test]
fn each_instruction_gives_what_the_isa_defines() {
    for (body, wanted) in [
        ("mul.hi.s32 %r0, -2, 3;", u32::MAX),
        ("mul.hi.u32 %r0, -2, 3;", 2),
        ("dp2a.hi.s32.u32 %r0, 0xffff0002, 0xff030000, 1000;", 1000 + 2 * 3 - 255),
        ("setp.lt.s32 %p, 1, 2; setp.ltu.and.f32 %p, 0f7FC00000, 1.0, !%p; selp.b32 %r0, 3, 4, %p;", 4),
        ("shl.b32 %r0, 1, 32;", 0),
        ("shr.s32 %r0, -8, 40;", u32::MAX),
        ("bfe.s32 %r0, 0x8000, 8, 8;", 0xffff_ff80),
        ("bfi.b32 %r0, 0xabc, 0x11111111, 8, 8;", 0x1111_bc11),
        ("prmt.b32 %r0, 0x33221180, 0x77665544, 0x8741;", 0xff77_4411),
        ("shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3),
        ("add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0;", 6),
        ("sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0;", 4),
        ("cvt.s8.s32 %r0, 0x180;", 0xffff_ff80),
        ("cvt.rzi.s32.f32 %r0, 3e9;", i32::MAX as u32),
        ("cvt.rz.f32.u32 %r0, 0xffffffff;", 0x4f7f_ffff),
        ("fma.rm.f32 %r0, 1e-30, -1e-30, 1.0;", 0x3f7f_ffff),
        ("add.rz.f32 %r0, 3e38, 3e38;", f32::MAX.to_bits()),
        ("mul.ftz.f32 %r0, -1e-20, 1e-20;", 1 << 31),
        ("max.f32 %r0, 0f7FC00000, 2.0;", 2f32.to_bits()),
        ("cvt.rn.f16x2.f32 %r0, 65520.0, 6e-8;", 0x7c00_0001),
        ("cvt.rn.relu.bf16x2.f32 %r0, 0f3F818000, -1.0;", 0x3f82_0000),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3f80_2000),
        ("mov.u64 %d0, dynamic; cvta.shared.u64 %d0, %d0; st.u32 [%d0+60], 9; ld.shared.u32 %r0, [dynamic+60];", 9),
        ("st.local.u16 [private+6], 0xfffe; ld.local.s8 %r0, [private+6];", -2i32 as u32),
    ] {
        assert_eq!(on_a_warp(body, |_| 7)[0][0], wanted, "{body}");
    }
}

#[test]
fn lanes_shuffle_and_vote() {
    let body = "shfl.sync.up.b32 %r0, %i, 2, 0x1800, -1; shfl.sync.down.b32 %r1, %i, 3, 31, -1;
        shfl.sync.idx.b32 %r2, %i, 5, 0x101f, -1; setp.lt.u32 %p, %i, 3; vote.sync.ballot.b32 %r3, !%p, -1;";
    let wanted = |i: u32| [if i % 8 < 2 { i } else { i - 2 }, if i < 29 { i + 3 } else { i }, i / 16 * 16 + 5, !7];
    assert_eq!(on_a_warp(body, |_| 0), (0..32).map(wanted).collect::<Vec<_>>());
}

#[test]
fn a_copy_lands_only_when_it_is_waited_for() {
    let after = |wait: &str| {
        let body = format!(
            "st.shared.v4.b32 [%near], {{1, 1, 1, 1}};
            cp.async.ca.shared.global [%near], [%own+8], 8, 4; cp.async.commit_group;
            cp.async.ca.shared.global [%near+8], [%own], 4; cp.async.commit_group;
            cp.async.ca.shared.global [%near+12], [0], 4, 0;
            {wait} ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [%near];"
        );
        on_a_warp(&body, |at| at + 100)[0]
    };
    let garbage = u32::MAX;
    assert_eq!(after("bar.sync 0;"), [garbage; 4]);
    assert_eq!(after("cp.async.wait_group 2;"), [garbage; 4]);
    assert_eq!(after("cp.async.wait_group 1;"), [102, 0, garbage, garbage]);
    assert_eq!(after("cp.async.wait_group 0;"), [102, 0, 100, garbage]);
    assert_eq!(after("cp.async.wait_all;"), [102, 0, 100, 0]);
}

#[test]
fn matrices_are_loaded_by_rows_or_transposed() {
    // Element `c` of row `r` of matrix `m` is `64 * m + 8 * r + c`.
    let load = |form: &str, registers: &str| {
        let body = format!(
            "cp.async.cg.shared.global [%near], [%own], 16; cp.async.wait_all; bar.sync 0;
            ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {{{registers}}}, [%near];"
        );
        on_a_warp(&body, |at| ((2 * at + 1) << 16) | (2 * at))
    };
    let pair = |low: u32, high: u32| high << 16 | low;
    assert_eq!(load("x1", "%r0")[6][0], pair(12, 13));
    assert_eq!(load("x2.trans", "%r0, %r1")[6][..2], [pair(33, 41), pair(97, 105)]);
    assert_eq!(load("x4", "%r0, %r1, %r2, %r3")[31], [62, 126, 190, 254].map(|first| pair(first, first + 1)));
}

/// One shape of `mma`, and where the ISA's tables put element `i` of a thread in its group of four.
struct Shape {
    name: &'static str,
    terms: u32,
    encode: fn(i32) -> u32,
    /// The rows below its group's own, and the term.
    in_a: fn(u32, u32) -> (u32, u32),
    in_b: fn(u32, u32) -> u32,
}

#[test]
fn matrices_multiply_in_each_layout() {
    let shapes = [
        Shape {
            name: "m16n8k16.row.col.f32.bf16.bf16.f32",
            terms: 16,
            encode: |value| (value as f32).to_bits() >> 16,
            in_a: |thread, i| {
                (if i < 2 || (4..6).contains(&i) { 0 } else { 8 }, thread * 2 + (i & 1) + if i < 4 { 0 } else { 8 })
            },
            in_b: |thread, i| thread * 2 + (i & 1) + if i < 2 { 0 } else { 8 },
        },
        Shape {
            name: "m16n8k8.row.col.f32.tf32.tf32.f32",
            terms: 8,
            encode: |value| (value as f32).to_bits() | 0x1fff,
            in_a: |thread, i| (if i == 0 || i == 2 { 0 } else { 8 }, thread + if i < 2 { 0 } else { 4 }),
            in_b: |thread, i| thread + 4 * i,
        },
        Shape {
            name: "m16n8k32.row.col.s32.s8.s8.s32",
            terms: 32,
            encode: |value| value as u8 as u32,
            in_a: |thread, i| {
                (if i < 4 || (8..12).contains(&i) { 0 } else { 8 }, thread * 4 + (i & 3) + if i < 8 { 0 } else { 16 })
            },
            in_b: |thread, i| thread * 4 + (i & 3) + if i < 4 { 0 } else { 16 },
        },
    ];
    let a = |row: u32, term: u32| ((row * 7 + term * term) % 23) as i32 - 11;
    let b = |term: u32, column: u32| ((term * 5 + column * term + column) % 19) as i32 - 9;
    for shape in shapes {
        let in_a_word = shape.terms / 8;
        let word = |number: u32, element: &dyn Fn(u32) -> i32| -> u32 {
            (0..in_a_word).map(|at| (shape.encode)(element(number * in_a_word + at)) << (at * 32 / in_a_word)).sum()
        };
        let mut body = String::new();
        for lane in 0..32 {
            let [first, second] = [0, 1].map(|number| word(number, &|i| b((shape.in_b)(lane % 4, i), lane / 4)));
            body += &format!("setp.eq.u32 %p, %i, {lane}; @%p mov.b32 %r4, {first}; @%p mov.b32 %r5, {second};");
        }
        let is_float = shape.name.ends_with("f32");
        let total = |value: i32| if is_float { (value as f32).to_bits() } else { value as u32 };
        let registers = "{%r0, %r1, %r2, %r3}";
        body += &format!(
            "mma.sync.aligned.{} {registers}, {registers}, {{%r4, %r5}}, {{{}, 0, 0, 0}};",
            shape.name,
            total(1000)
        );
        let of_a = |lane: u32, i: u32| {
            let (below, term) = (shape.in_a)(lane % 4, i);
            a(lane / 4 + below, term)
        };
        let found = on_a_warp(&body, |at| word(at % 4, &|i| of_a(at / 4, i)));
        let wanted = |lane: u32, i: u32| {
            let sum: i32 =
                (0..shape.terms).map(|term| a(lane / 4 + i / 2 * 8, term) * b(term, lane % 4 * 2 + i % 2)).sum();
            total(sum + if i == 0 { 1000 } else { 0 })
        };
        assert_eq!(
            found,
            (0..32).map(|lane| [0, 1, 2, 3].map(|i| wanted(lane, i))).collect::<Vec<_>>(),
            "{}",
            shape.name
        );
    }
}

#[test]
fn a_thread_may_spin_until_another_has_written() {
    let body = "setp.eq.u32 %p, %i, 0; @!%p st.shared.u32 [tile], 5; @!%p exit;
        again: ld.volatile.shared.u32 %r0, [tile]; setp.ne.u32 %p, %r0, 5; @%p bra again;";
    assert_eq!(on_a_warp(body, |_| 0)[0][0], 5);
}

#[test]
fn each_mistake_is_an_error_with_its_cause() {
    for (body, cause) in [
        ("ld.global.u32 %r0, [%own+16];", "outside all Global memory, in thread [39, 0, 0]"),
        ("ld.global.v2.u32 {%r0, %r1}, [%own+4];", "not aligned to 8 bytes"),
        (
            "st.shared.u32 [%near], 0;",
            "line 11: 4 bytes at 512 lie outside `tile`, which has 512, in thread [32, 0, 0]",
        ),
        ("st.shared.u8 [dynamic+64], 0;", "outside `dynamic`, which has 64"),
        ("st.local.u32 [private+-4], 0;", "outside"),
        ("mov.u64 %d0, tile; ld.u32 %r0, [%d0];", "outside all Global memory"),
        ("cp.async.cg.shared.global [tile], [%own], 8;", "does not take these operands"),
        ("cp.async.ca.shared.global [tile], [%own], 4, 8;", "cannot read 8"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile];", "needs all 32 lanes"),
        ("setp.eq.u32 %p, %i, 0; @%p bar.sync 0; shfl.sync.bfly.b32 %r0, %i, 1, 31, -1;", "never come"),
        ("setp.eq.u32 %p, %i, 0; @%p bar.sync 0; @!%p bar.sync 0;", "different barriers"),
        ("add.sat.s32 %r0, 1, 2;", "does not know `.sat`"),
        ("wgmma.fence.sync.aligned;", "does not know this instruction"),
        ("add.s32 %r0, %r12, 2;", "`%r12` is not declared"),
        ("add.s32 %r0, 1", "expected `,` or `;`"),
    ] {
        let outcome = run(40, body, &mut vec![0; 160].into_boxed_slice());
        assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{body}: {outcome:?}");
    }
}
