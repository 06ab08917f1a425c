//! Hand-written gfx assembly, on a null device and on the double of HSA; and how that device passes arguments.

use crate::host::{has_compiler, outlast_queue_threads};
use upat::amd::Assembly;
use upat::queue::{CommandList, Packet, Slot};
use upat::{Argument, Compiler, Device, ErrorKind, Kernel, Program, Result, Stage, View};

/// Each thread of one group adds `by` to its element of `x`.
const TEXT: &str = "
    .text
    .globl add
    .p2align 8
    .type add, @function
add:
    s_load_b32 s4, s[0:1], 0
    s_load_b64 s[2:3], s[0:1], 8
    v_lshlrev_b32 v0, 2, v0
    s_waitcnt lgkmcnt(0)
    global_load_b32 v1, v0, s[2:3]
    s_waitcnt vmcnt(0)
    v_add_nc_u32 v1, s4, v1
    global_store_b32 v0, v1, s[2:3]
    s_endpgm

    .rodata
    .p2align 6
    .amdhsa_kernel add
        .amdhsa_user_sgpr_kernarg_segment_ptr 1
        .amdhsa_kernarg_size 16
        .amdhsa_wavefront_size32 1
        .amdhsa_next_free_vgpr 2
        .amdhsa_next_free_sgpr 5
    .end_amdhsa_kernel";

fn launch(assembly: &Assembly, device: &Device, name: &str, threads: usize, args: Vec<Argument>) -> Result<()> {
    // SAFETY: each test gives `add` a buffer with an element for each thread, or a device that runs nothing.
    unsafe { assembly.launch(device, name, [1; 3], [threads, 1, 1], args) }
}

#[test]
fn a_null_device_takes_its_launch_and_mistakes_are_named() {
    if !has_compiler("amd:gfx1100") {
        return;
    }
    let assembly = Assembly::new(TEXT, "gfx1100").unwrap();
    let device = Device::open("null:amd:gfx1100").unwrap();
    let other = Device::open("null:amd:gfx942").unwrap();
    let x = device.zeros::<u32>([32]).unwrap();
    let elsewhere = other.zeros::<u32>([32]).unwrap();
    launch(&assembly, &device, "add", 32, vec![7u32.into(), (&x).into()]).unwrap();
    let stream = device.take_stream().unwrap();
    let exec = Packet::decode(stream.words().try_into().unwrap()).unwrap();
    assert!(matches!(stream.arguments(exec), Some(&[7, address]) if address != 0));
    assert!(stream.report().contains("add") && stream.report().contains("32x1x1"));

    let with = |last: Argument| launch(&assembly, &device, "add", 32, vec![7u32.into(), last]);
    for (outcome, cause) in [
        (launch(&assembly, &other, "add", 32, vec![]), "is for `amd:gfx1100`, and the device is `amd:gfx942`"),
        (launch(&assembly, &device, "sub", 32, vec![]), "no kernel `sub`; it has: add"),
        (launch(&assembly, &device, "add", 2000, vec![]), "1 to 1024 threads"),
        (with(1u32.into()), "takes 16 bytes of arguments, but is given 8"),
        (with((&elsewhere).into()), "argument 1 lies on another device"),
        (with((&[0u32; 32][..]).into()), "whole buffers that lie on the device"),
        (with(View::from(&x).flip(0).into()), "whole buffers that lie on the device"),
    ] {
        let error = outcome.unwrap_err();
        assert!(error.to_string().contains(cause) && error.kind() == ErrorKind::Argument, "{error}");
    }
    for (text, processor, cause) in [
        ("v_frobnicate v0", "gfx1100", "invalid instruction"),
        ("s_endpgm", "gfx1100", "has no kernel"),
        (TEXT, "sm_90", "unknown architecture"),
    ] {
        let error = Assembly::new(text, processor).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn what_the_compiler_writes_can_be_edited_and_assembled() {
    if !has_compiler("amd:gfx942") {
        return;
    }
    let compiler = Compiler::for_target("amd:gfx942").unwrap();
    let source = compiler.emit(&Program::parse("fn twice(x: f32[64]) { x * 2.0 }").unwrap(), Stage::Source).unwrap();
    let text = String::from_utf8(compiler.assemble(&source, upat::Artifact::Asm).unwrap()).unwrap();
    let assembly = Assembly::new(&text, "gfx942").unwrap();
    let device = Device::open("null:amd:gfx942").unwrap();
    let [x, mut y] = [(); 2].map(|()| device.zeros::<f32>([64]).unwrap());
    launch(&assembly, &device, "twice_k0", 16, vec![(&x).into(), (&mut y).into()]).unwrap();
}

const COUNT: &str = "kernel fn count(x: u32[n], by: u32) { x[global_id(0)] += by; }";
const LONG_LOOP: &str = "fn f(x: u32[2]) { let mut y = x; for t in 0..700 { y = flip(y, [0]) + u32(t); } y }";

#[test]
#[ignore = "it needs the double"]
fn with_the_double() {
    let device = Device::open("amd").unwrap();
    let assembly = Assembly::new(TEXT, "gfx1100").unwrap();
    let mut x = device.zeros::<u32>([2]).unwrap();
    let long_loop = Program::parse(LONG_LOOP).unwrap();
    let [from, to] = [(); 2].map(|()| device.zeros::<u32>([2]).unwrap().share());
    // The arguments of these launches take several times the queue's memory for them.
    let queue = device.queue().unwrap();
    let launcher = Kernel::parse(COUNT).unwrap().forall(&device, 2).queue(&queue);
    (1..=2000u32).try_for_each(|by| launcher.run((&mut x, by))).unwrap();

    // One call needs more than all of that memory, while the last launches still use it.
    let compiled = Compiler::new(&device).compile(&long_loop).unwrap();
    queue.submit(CommandList::new().exec(&compiled, [Slot(0)], [Slot(1)]), [(&from).into(), (&to).into()]).unwrap();
    queue.wait().unwrap();
    outlast_queue_threads();
    assert_eq!(to.read().to_vec::<u32>().unwrap(), [699 * 350; 2]);

    for _ in 0..2 {
        launch(&assembly, &device, "add", 1, vec![7u32.into(), (&mut x).into()]).unwrap();
    }
    assert_eq!(x.to_vec::<u32>().unwrap(), [2_001_014, 2_001_000]);
}

/// The double runs no machine code, so it has a twin of the kernel.
#[cfg(feature = "cuda")]
#[test]
fn a_card_takes_its_launch_and_reuses_argument_memory() {
    let twin = "extern \"C\" __global__ void add(unsigned by, unsigned *x) { x[threadIdx.x] += by; }";
    let compiler = Compiler::for_target("amd:gfx1100").unwrap();
    let count = compiler.emit_kernel(&Kernel::parse(COUNT).unwrap(), Stage::Source).unwrap();
    let long_loop = compiler.emit(&Program::parse(LONG_LOOP).unwrap(), Stage::Source).unwrap();
    let kernels = [twin.into(), count, long_loop];
    let double = crate::doubles::Double::with_kernels("libhsa.cpp", "libhsa-runtime64.so.1", "amd:gfx1100", &kernels);
    let Some(double) = double else { return };
    let calls = double.run_test("assembly::with_the_double", &[]).1;
    // There are two queues, of which one grows, and three modules.
    for (name, count) in [("hsa_signal_create", 2), ("hsa_memory_allocate", 3), ("hsa_executable_freeze", 3)] {
        assert!(calls.contains(&(name.into(), count)), "{name}: {calls:?}");
    }
    assert!(calls.iter().any(|(name, count)| name == "hsa_amd_memory_pool_allocate" && *count < 10), "{calls:?}");
}
