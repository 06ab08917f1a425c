//! The page that `upat trace` writes, in a browser.
#![cfg(feature = "cli")]

use crate::command::Folder;

/// Runs `script` in the page, and gives what it leaves in the title.
fn browse(folder: &Folder, place: &str, script: &str) -> Option<String> {
    let page = std::fs::read_to_string(folder.path().join("trace.html")).unwrap();
    assert!(!page.contains("src=") && !page.contains("href="));
    let path = folder.path().join("driven.html");
    let press = "const press = (key) => dispatchEvent(new KeyboardEvent('keydown', { key })), count = (query) => document.querySelectorAll(query).length;";
    std::fs::write(&path, format!("{page}<script>{press} document.title = (() => {{ {script} }})();</script>"))
        .unwrap();
    let mut browser = crate::browser::chromium(folder.path())?;
    browser.args(["--disable-gpu", "--dump-dom"]);
    let dom =
        String::from_utf8(browser.arg(format!("file://{}#{place}", path.display())).output().unwrap().stdout).unwrap();
    Some(dom.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0.into())
}

#[test]
fn it_steps_through_rewrites_classes_and_code() {
    let folder = Folder::with("fn main(x: f32[3, 6]) { permute(reshape(permute(x, [1, 0]), [9, 2]), [1, 0]) }");
    assert!(folder.run("trace a.uop -o trace.html").unwrap().contains("elements::at_permute"));
    let script = "
        const seen = [$('place').textContent.replace(/ of.*?:|:\\d+/g, ''), $('rule').textContent.split(':')[0], count('.gone') > 0, count('.new') > 0];
        press('ArrowDown');
        seen.push(location.hash);
        press('ArrowRight');
        $('views').children[2].click();
        seen.push(count('tr.chosen') > 0, count('tr:not(.chosen) td') > 0);
        $('stages').lastChild.click();
        return [...seen, $('view').textContent.includes('static void main_k0_task')].join(' ');";
    let wanted = "Step 1 at_permute, rules/src/tensor/indexing.rs at_permute true true #fuse/2/rewrite true true true";
    browse(&folder, "fuse/1", script).into_iter().for_each(|title| assert_eq!(title, wanted));
}

#[test]
fn a_long_trace_keeps_a_small_page() {
    let folder =
        Folder::with(&format!("fn main(x: f32[2]) {{ {}x{} }}", "sin(".repeat(11_000), " * 1.0)".repeat(11_000)));
    folder.run("trace a.uop -o trace.html").unwrap();
    let script = "press('PageDown'); return [stage.steps.length > 10000, document.querySelector('.current').textContent.trim().split(' ')[0], count('*') < 1000].join(' ');";
    browse(&folder, "tensor/10500", script).into_iter().for_each(|title| assert_eq!(title, "true 10520 true"));
}
