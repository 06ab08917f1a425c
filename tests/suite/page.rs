//! The page that `upat trace` writes, in a browser, and `upat compare`.
#![cfg(feature = "cli")]

use crate::command::Folder;
use crate::onnx::write::{FLOAT, floats, graph, input, model, node, save};
use serde_json::{Value, json};
use upat::{Compiler, Program, Stage};

/// What a script may use, to do as a reader does.
const READER: &str = r##"
    const all = (query) => [...document.querySelectorAll(query)];
    const texts = (query) => all(query).map((element) => element.textContent);
    const hit = (key, target = document.body) => target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    const type = (id, text) => { $(id).value = text; $(id).dispatchEvent(new Event("input")); };
    const search = (text) => { type("find", text); hit("Enter", $("find")); };
    const tap = (element) => element.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
    const click = (query, text) => tap(all(query).find((element) => element.textContent.includes(text)));
    const visit = (place) => new Promise((done) => {
        addEventListener("popstate", done, { once: true });
        if (place) location.hash = place; else history.back();
    });
    const panel = (row) => texts(`[data-row="${row}"] a`);
    const table = () => all("#view tr").slice(1).map((row) => [...row.cells].map((cell) => cell.textContent));
"##;

/// Runs the body of an async function in the folder's `trace.html`, and gives what it returns.
fn browse(folder: &Folder, script: &str) -> Option<Value> {
    let page = std::fs::read_to_string(folder.path().join("trace.html")).unwrap();
    let path = folder.path().join("driven.html");
    let driver = format!(
        "<script>{READER}
        const report = (value) => document.body.setAttribute('outcome', new TextEncoder().encode(JSON.stringify(value)));
        addEventListener('error', (event) => {{ report({{ error: event.message }}); document.body.setAttribute = () => {{}}; }});
        addEventListener('load', () => setTimeout(() => (async () => {{ {script} }})().then(report, (error) => report({{ error: error.stack }}))));
        </script>"
    );
    std::fs::write(&path, page + &driver).unwrap();
    let mut browser = crate::browser::chromium(folder.path())?;
    browser.args(["--disable-gpu", "--window-size=1500,1000", "--virtual-time-budget=100000", "--dump-dom"]);
    let dom = String::from_utf8(browser.arg(format!("file://{}", path.display())).output().unwrap().stdout).unwrap();
    let bytes = dom.split_once("<body outcome=\"").expect("the script ends").1.split('"').next().unwrap();
    let outcome: Value =
        serde_json::from_slice(&bytes.split(',').map(|byte| byte.parse().unwrap()).collect::<Vec<u8>>()).unwrap();
    assert!(outcome.get("error").is_none(), "{}", outcome["error"]);
    Some(outcome)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

#[test]
fn it_lists_each_firing_that_the_statistics_count() {
    let folder = Folder::with(
        "fn main(i: index in 0..=99, x: f32[3, 6]) {
            (floormod(i, 3) * 3 + floordiv(i, 3), permute(reshape(permute(x, [1, 0]), [9, 2]), [1, 0]))
        }",
    );
    let statistics = folder.run("trace a.uop --target cpu:avx2 -o trace.html").unwrap();
    let rows = statistics.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let fired: serde_json::Map<_, _> =
        rows.filter(|row| row[0].contains("::") && row[2] != "0").map(|row| (row[0].into(), row[2].into())).collect();
    let trade = fired.keys().find(|rule| rule.ends_with("::trade_mod")).unwrap();
    let script = r##"
        const listed = {};
        for (const rule of Object.keys(FIRED)) {
            type("filter", rule);
            listed[rule] = $("listed").textContent.split(" ")[0];
        }
        type("filter", "");
        const alike = [];
        const seen = new Set();
        for (let count = 0; count < stepTotal; count++) {
            hit("ArrowDown", $("filter"));
            seen.add(addressOf(here));
            if (new Set(texts("#sides code")).size < 2 && !$("difference")) alike.push(addressOf(here));
        }
        await visit("#tensor/1/statistics");
        click("#view a", "trade_mod");
        const trade = [$("place").textContent, ...texts("#sides code")];
        const [dividend, divisor] = all("#sides section:first-child text").slice(1).sort((a, b) => a.getAttribute("x") - b.getAttribute("x"));
        click("#view a", "See which form");
        return { listed, alike, unseen: stepTotal - seen.size, trade, order: [dividend.textContent, divisor.textContent], classes: table() };"##;
    let Some(seen) = browse(&folder, &script.replace("FIRED", &json!(fired).to_string())) else { return };
    assert_eq!(seen["listed"], json!(fired));
    assert_eq!([&seen["alike"], &seen["unseen"]], [&json!([]), &json!(0)]);
    assert!(text(&seen["trade"][0]).contains(trade), "{}", seen["trade"]);
    assert_eq!(seen["trade"][1], "floormod(i, 3)");
    assert_eq!(seen["order"], json!(["i", "3"]));
    let classes = seen["classes"].as_array().unwrap();
    assert!(classes.iter().any(|row| row[6] == **trade), "{classes:?}");
}

#[test]
fn its_keys_and_addresses_have_no_dead_ends() {
    let folder = Folder::with("fn main(x: f32[3, 6]) { permute(x, [1, 0]) * 1.0 }");
    folder.run("trace a.uop --target cpu:avx2 -o trace.html").unwrap();
    let script = r##"
        await visit("#schedule/2/rewrite");
        click("#stages button", "source");
        const there = location.hash;
        await visit();
        const back = $("place").textContent.split(" of")[0];
        await visit("#fuse/9999/rewrite");
        const missing = [$("notice").textContent.split(",")[0], $("place") === null];
        await visit("#nowhere/1/result/line:9:9");
        const other = $("notice").textContent;
        const stuck = [];
        for (const stage of data.stages) {
            for (const view of VIEWS) {
                for (const key of ["ArrowUp", "ArrowDown", "ArrowLeft", "ArrowRight"]) {
                    go({ stage, step: 0, view: view.name, pick: "" }, { replaces: true });
                    const before = addressOf(here);
                    hit(key);
                    if (addressOf(here) === before) stuck.push(before + key);
                }
            }
        }
        return { there, back, missing, other, stuck };"##;
    let wanted = json!({
        "there": "#source/1/result",
        "back": "Step 2",
        "missing": ["There is no step 9999 in fuse", true],
        "other": "There is no stage \"nowhere\". There is nothing to select as \"line:9:9\".",
        "stuck": [],
    });
    browse(&folder, script).into_iter().for_each(|seen| assert_eq!(seen, wanted));
}

#[test]
fn e_classes_have_the_names_of_the_result_and_each_stage_the_text_that_emit_gives() {
    let folder = Folder::with(include_str!("../../examples/conv3x3.uop"));
    folder.run("trace a.uop --target cuda:sm_90 -o trace.html").unwrap();
    let script = r##"
        await visit("#simplify/1/e-classes");
        return { classes: table(), results: data.stages.map((stage) => stage.text) };"##;
    let Some(seen) = browse(&folder, script) else { return };
    let program = upat::Source::new(include_str!("../../examples/conv3x3.uop")).file("a.uop").parse().unwrap();
    for (stage, shown) in Stage::ALL.iter().zip(seen["results"].as_array().unwrap()) {
        assert_eq!(text(shown), Compiler::for_target("cuda:sm_90").unwrap().emit(&program, *stage).unwrap());
    }
    let result = text(&seen["results"][Stage::Simplify as usize]);
    let rows = seen["classes"].as_array().unwrap();
    let is_sum_of_axes = |form: &&str| form.len() == "i2 + i4".len() && form.matches('i').count() == 2;
    let extracted = rows.iter().filter(|row| row[2] == "extracted").map(|row| text(&row[7]));
    let sums: Vec<&str> = extracted.filter(is_sum_of_axes).collect();
    assert!(sums.len() == 2 && sums.iter().all(|sum| result.contains(sum)), "{sums:?} in {result}");
    assert!(text(&rows[0][0]).ends_with("root"));
    assert!(rows.iter().all(|row| !text(&row[5]).starts_with('-')), "a form that lost is cheaper");
}

#[test]
fn the_graph_has_the_names_of_the_result() {
    let folder = Folder::with(crate::ordered::TWO_COUNTERS);
    folder.run("trace a.uop --target cpu:avx2 -o trace.html").unwrap();
    let Some(seen) = browse(&folder, r##"return texts("#canvas .box text");"##) else { return };
    let lines: Vec<&str> = seen.as_array().unwrap().iter().map(text).collect();
    for wanted in ["shrink(x, [[0, t], [0, 4]])", "shrink(x, [[0, t0], [0, 4]])", "f32[t0, 4]"] {
        assert!(lines.contains(&wanted), "{wanted} in {lines:?}");
    }
}

#[test]
fn it_shows_the_forms_that_lost_the_actions_and_the_times() {
    let folder = Folder::with("fn main(a: f32[64, 64], b: f32[64, 64], v: f32[64, 1]) { matmul(matmul(a, b), v) }");
    folder.run("trace a.uop --math fast --time -o trace.html").unwrap();
    let script = r##"
        await visit("#tensor/1/e-classes");
        const forms = table().slice(0, 2);
        hit("5");
        const kernels = table();
        const actions = [];
        while (actions.length < 2) {
            actions.push([$("action").textContent, texts("#change .added").join()]);
            hit("ArrowDown");
        }
        return { forms, kernels, actions };"##;
    let Some(seen) = browse(&folder, script) else { return };
    // A product costs 1 for each term, and 2,000 for its kernel.
    let forms = json!([
        ["lost", "6,096", "270,240", "+258,048", "as written", "matmul(matmul(a, b), v)"],
        ["extracted", "6,096", "12,192", "", "products::associate", "matmul(a, matmul(b, v))"],
    ]);
    let shown: Vec<&[Value]> = [0, 1].map(|row| &seen["forms"][row].as_array().unwrap()[2..]).into();
    assert_eq!(json!(shown), forms);
    let kernels = seen["kernels"].as_array().unwrap();
    let times: Vec<f64> = kernels.iter().map(|row| text(&row[1]).parse().unwrap()).collect();
    assert!(times.len() == 2 && times[0] >= times[1], "{kernels:?}");
    assert!(kernels.iter().all(|row| text(&row[5]).ends_with('%') && row[7] == "[64; 64]" && row[8] == "a.uop:1"));
    assert!(
        seen["actions"][0] != seen["actions"][1] && text(&seen["actions"][0][1]).contains("for "),
        "{}",
        seen["actions"]
    );
}

#[test]
fn a_line_of_code_leads_to_its_line_of_source_and_back() {
    let folder = Folder::with(
        "fn main(x: f32[64, 64], y: f32[64, 64]) {
            let roots = sqrt(x);
            let parts = roots / y;
            reduce_add(parts, [1])
        }",
    );
    let script = r##"
        await visit("#source/1/result");
        search(ROOT);
        const root = panel("source");
        const chain = [panel("tensor op"), panel("formula"), panel("loop")];
        click('[data-row="source"] a', "");
        const token = texts("#view .current");
        click("#view a", "reduce_add");
        click('[data-row="code"] a', "");
        return { root, chain, token, sums: texts("#view .related") };"##;
    for (target, root, sum) in [("x86:avx2", "vsqrtps", "vaddps"), ("llvm:sm_90", "= call float @llvm.sqrt", "fadd")] {
        folder.run(&format!("trace a.uop --target {target} -o trace.html")).unwrap();
        let Some(seen) = browse(&folder, &script.replace("ROOT", &format!("{root:?}"))) else { return };
        assert_eq!([&seen["root"], &seen["token"]], [&json!(["a.uop:2 sqrt"]), &json!(["sqrt"])], "{target}");
        assert_eq!([&seen["chain"][0], &seen["chain"][1]], [&json!(["sqrt(x)"]), &json!(["out[i0 in 0..64]"])]);
        assert!(text(&seen["chain"][2][0]).contains("sqrt(x["), "{seen}");
        let sums = seen["sums"].as_array().unwrap();
        assert!(text(&sums[0]).contains(sum) && sums.iter().all(|line| !text(line).contains(root)), "{seen}");
    }
}

#[test]
fn a_model_folds_and_its_names_stay_text() {
    const MARKUP: &str = "</script><img id=injected>\u{3}<!--";
    let mut nodes = Vec::new();
    for (layer, from, to) in [("first", "x", "f"), ("second", "f", "g"), (MARKUP, "g", "h"), ("last", "h", "y")] {
        for (op, call) in [("MatMul", format!("{to}0 = MatMul {from} {to}w")), ("Sqrt", format!("{to} = Sqrt {to}0"))] {
            nodes.push(upat_onnx::proto::Node { name: format!("/{layer}/{op}"), ..node(&call, []) });
        }
    }
    let weights = ["fw", "gw", "hw", "yw"].map(|name| floats(name, &[256, 256], &vec![0.5; 256 * 256]));
    let folder = Folder::with("");
    save(&model(graph([input("x", FLOAT, "64 256")], "y", weights, nodes)), folder.path());
    folder.run("trace m.onnx --target cpu:avx2 -o trace.html").unwrap();
    let script = r##"
        const titles = () => texts(".box text:nth-child(2)");
        const graphs = {};
        for (const folding of ["by kernel", "by layer 1", "unfolded"]) {
            click("#folds button", folding);
            graphs[folding] = titles().slice(0, 5);
        }
        search("first/Sqrt");
        const found = texts(".current text");
        await visit("#source/1/result");
        search("/second/MatMul");
        const sqrt = linesOf(here.stage).findIndex((line, number) => number > picked.line && line.includes("sqrt"));
        await visit(`#source/1/result/line:6:${sqrt - 1}`);
        click("#view .current + div", "sqrt");
        const nodes = [panel("source")];
        click('[data-row="kernel"] a', "MatMul");
        nodes.push(panel("source"));
        for (const stage of data.stages) for (const { name } of VIEWS) {
            go({ stage, view: name }, { replaces: true });
            if (document.images.length) throw new Error(`an image in ${name}`);
        }
        return { graphs, found, nodes };"##;
    let Some(seen) = browse(&folder, script) else { return };
    let graphs = json!({
        "by kernel": ["x", "m_k0", "m_k1", "m_k1", "m_k2"],
        "by layer 1": ["x", "first", "second", "<", "last"],
        "unfolded": ["x", "matmul(x, fw)", "sqrt(·)", "matmul(·, gw)", "sqrt(·)"],
    });
    assert_eq!(seen["graphs"], graphs);
    assert_eq!(seen["found"], json!(["sqrt(·)", "f32[64, 256]", "/first/Sqrt"]));
    assert_eq!(seen["nodes"], json!([["/second/Sqrt (Sqrt)"], [format!("/{MARKUP}/Sqrt (Sqrt)")]]));
}

#[test]
fn a_long_trace_keeps_a_small_page() {
    let folder =
        Folder::with(&format!("fn main(x: f32[2]) {{ {}x{} }}", "sqrt(".repeat(11_000), " * 1.0)".repeat(11_000)));
    folder.run("trace a.uop -o trace.html").unwrap();
    let script = r##"
        await visit("#tensor/10500");
        hit("PageDown");
        const current = texts("#steps .current")[0].split(" ")[1];
        const largest = Math.max(...VIEWS.map(({ name }) => { go({ view: name }); return all("*").length; }));
        return [current, largest < 3000];"##;
    browse(&folder, script).into_iter().for_each(|seen| assert_eq!(seen, json!(["10520", true])));
}

#[test]
fn a_trace_saturates_only_what_compiling_does() {
    let program = Program::parse("fn f(x: f32[8, 8]) { reduce_add(x * x, [1]) }").unwrap();
    let trace = Compiler::for_target("cpu:avx2").unwrap().trace(&program).unwrap();
    assert_eq!(trace.statistics().stops().len(), 1);
    assert!(trace.timed(&[]).err().unwrap().message().contains("no device"));
}

#[test]
fn a_comparison_names_the_kernels_that_a_rule_changes() {
    let folder = Folder::with(
        "fn main(a: f32[64, 64], b: f32[64, 64], v: f32[64, 1], x: f32[9]) {
            let product = matmul(matmul(a, b), v);
            (product, x + 1.0)
        }",
    );
    let report = folder.run("compare a.uop --math fast --rule products::associate").unwrap();
    assert!(report.contains("\n1 of 2 kernels changed") && report.contains("the results agree"), "{report}");
    assert!(report.contains("us before  us after") && report.contains("a.uop:2") && !report.contains("a.uop:3"));
    assert!(report.contains("\n--- main_k0") && report.contains("\n-"));
    let same = folder.run("compare a.uop --rule trade_mod --target cuda:sm_90").unwrap();
    assert!(same.ends_with("\n0 of 3 kernels changed, and there are now 3\n"), "{same}");
    assert!(folder.run("compare a.uop --rule no_such_rule").unwrap_err().contains("no_such_rule"));
    assert!(folder.run("compare a.uop --rule trade_mod --device null").unwrap_err().contains("runs nothing"));
    let twice = folder.run("compare a.uop --rule products::associate --without associate");
    assert!(twice.unwrap_err().contains("on both sides"));
}

#[test]
fn a_kernel_that_only_gets_another_origin_has_not_changed() {
    upat::upat! {
        rules mine {
            times_one: (x: f32) * 1.0 => x;
        }
    }
    let program = Program::parse("fn f(x: f32[64]) {\n    let y = x + 2.0;\n    y * 1.0\n}").unwrap();
    let usual = Compiler::for_target("cpu:avx2").unwrap();
    let with_mine = usual.clone().rules(Stage::Tensor, mine());
    let comparison = usual.compare(&with_mine, &program).unwrap();
    assert!(comparison.is_same() && comparison.results_agree().is_none(), "{comparison}");
    let statistics = with_mine.trace(&program).unwrap().statistics();
    assert_eq!(["mine::times_one", "other::times_one"].map(|name| statistics.firings(name)), [1, 0]);
}

#[test]
fn profiles_comments_and_errors_have_origins() {
    let folder = Folder::with("fn main(a: f32[8, 32], b: f32[32, 16]) {\n    let c = matmul(a, b);\n    c\n}");
    let table = folder.run("run a.uop --profile t.json -o y.npy").unwrap();
    assert!(table.trim_end().ends_with("[8, 16; 32]  a.uop:2"), "{table}");
    assert!(folder.run("emit ./a.uop").unwrap().contains("// `a.uop:2`\n"));

    upat::upat! {
        check no_roots {
            root: sqrt(_) => deny "no roots";
        }
    }
    let compiler = Compiler::for_target("cpu:avx2").unwrap().rules(Stage::Lower, no_roots());
    let program = Program::parse("fn f(x: f32[64]) {\n    1.0 + sqrt(x)\n}").unwrap();
    assert_eq!(compiler.emit(&program, Stage::Lower).unwrap_err().line_and_column(), Some((2, 11)));
    let path = save(&model(graph([input("x", FLOAT, "64")], "y", [], [node("y = Sqrt x", [])])), folder.path());
    let error = compiler.emit(&upat::Model::open(path).unwrap().program().unwrap(), Stage::Lower).unwrap_err();
    assert!(error.message().ends_with("in the node `/y/Sqrt` (Sqrt)"), "{error}");
}
