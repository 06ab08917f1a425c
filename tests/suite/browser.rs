//! Runs a page in headless Chromium, and has its WebGPU compile the WGSL that is emitted.

use crate::devices::tool;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use upat::{Compiler, Kernel, Program, Stage};

/// Chromium, with its profile in this folder.
pub fn chromium(folder: &Path) -> Option<Command> {
    let mut browser = Command::new(tool(&["chromium", "chromium-browser", "google-chrome"])?);
    browser.args(["--headless", "--disable-quic", "--no-first-run", "--disable-background-networking"]);
    browser.args(["--disable-component-update", "--disable-sync"]);
    browser.arg(format!("--user-data-dir={}/profile", folder.display()));
    browser.args((folder.metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    Some(browser)
}

const COMPILE: &str = "(async () => {
    const device = await (await navigator.gpu.requestAdapter()).requestDevice();
    const refused = [];
    for (const [name, code] of sources) {
        const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
        const error = messages.find((message) => message.type == 'error');
        if (error) refused.push(`${name}: ${error.message.replaceAll('\\n', ' ')} in ${code.split('\\n')[error.lineNum - 1]}`);
    }
    return refused.join(' | ');
})().catch(String).then((text) => console.log(`outcome ${text} end`));";

/// What a device with no extension says against each of these named modules.
fn refusals(sources: &[(String, String)]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.html");
    std::fs::write(
        folder.path().join("main.js"),
        format!("const sources = {};\n{COMPILE}", serde_json::json!(sources)),
    )
    .unwrap();
    std::fs::write(&page, "<script src=main.js></script>").unwrap();
    let mut browser = chromium(folder.path())?;
    browser.args(["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader", "--enable-logging=stderr"]);
    let mut child = browser.arg(format!("file://{}", page.display())).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map_while(Result::ok);
    let outcome = lines.find_map(|line| Some(line.split_once("\"outcome ")?.1.rsplit_once(" end\"")?.0.to_string()));
    // SAFETY: this only asks a child to end, with its own children.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
    child.wait().unwrap();
    Some(outcome.expect("the page ends"))
}

#[test]
fn chromium_accepts_the_wgsl() {
    let compiler = Compiler::for_target("webgpu").unwrap();
    let more = [
        "fn softmax(x: f32[rows, n]) { let e = exp(x - reduce_max(x, [1])); e / reduce_add(e, [1]) }",
        "fn argmax_rows(x: f32[rows, n]) { argmax(x, 1) }",
        "fn limits(x: f32[n], y: i8[n, m]) { (min(x, 3.4028235e38), reshape(permute(y, [1, 0]), [n, m]), index(x), f32(iota(n * m))) }",
    ];
    let families = crate::samples::FAMILIES.iter().filter(|text| !text.contains("f64"));
    let texts = more.iter().chain(families).map(|text| (text.split('(').next().unwrap().to_string(), text.to_string()));
    let emit =
        |(name, text): (String, String)| (name, compiler.emit(&Program::parse(&text).unwrap(), Stage::Source).unwrap());
    let mut sources: Vec<_> = crate::gpus::examples().into_iter().chain(texts).map(emit).collect();
    let kernel = |text: &str| Kernel::parse(text).unwrap();
    let point = (&[upat::Complex::new(0f32, 0.0)][..], [1, 1]);
    let matrix = (&[0f32][..], [1, 1]);
    let kernels = [
        kernel(include_str!("../../examples/kernels/histogram.uop")),
        kernel(include_str!("../../examples/kernels/mandelbrot.uop"))
            .typed((point, 1u32, (&mut [0u32][..], [1, 1])))
            .unwrap(),
        kernel(include_str!("../../examples/kernels/tiled.uop"))
            .typed((matrix, matrix, (&mut [0f32][..], [1, 1])))
            .unwrap(),
        kernel(
            "kernel fn voted(x: f32[n]) {
                let s = local(f32, [1]);
                s[0] = x[0];
                barrier();
                while s[0] > 0.0 { barrier(); if local_id(0) == 0 { s[0] -= 1.0; } barrier(); }
                if s[0] == 0.0 { barrier(); x[local_id(0)] = 1.0; }
            }",
        ),
    ];
    sources.extend(
        kernels.iter().map(|kernel| (format!("{kernel:?}"), compiler.emit_kernel(kernel, Stage::Source).unwrap())),
    );
    sources.push(("control".into(), "fn f() -> i64 { return 1; }".into()));
    if let Some(refused) = refusals(&sources) {
        assert!(refused.starts_with("control: ") && !refused.contains(" | "), "{refused}");
    }
}
