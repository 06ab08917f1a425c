//! The manual's links, and the output that it shows. Its Rust runs as doc tests.
#![cfg(feature = "cli")]

use crate::command::Folder;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

/// The contents of the blocks of code in this language.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

fn has_heading(page: &str, anchor: &str) -> bool {
    let mut headings = page.lines().filter_map(|line| line.strip_prefix('#'));
    headings.any(|heading| {
        heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace('`', "") == anchor
    })
}

#[test]
fn each_link_leads_somewhere_and_each_page_is_in_the_book() {
    let files = Path::new(ROOT).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = files.filter(|path| path.extension().is_some_and(|own| own == "md")).collect();
    let summary = read("docs/SUMMARY.md");
    for name in pages.iter().map(|path| path.file_name().unwrap().to_str().unwrap()) {
        assert!(name == "SUMMARY.md" || summary.contains(&format!("({name})")), "{name} is not in the book");
    }

    for path in pages.iter().chain([&Path::new(ROOT).join("README.md")]) {
        let prose: String = read(path).split("```").step_by(2).collect();
        let links = prose.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let is_there = target.exists() && (anchor.is_empty() || has_heading(&read(&target), anchor));
            assert!(is_there, "{}: `{link}` leads nowhere", path.display());
        }
    }
}

#[test]
fn the_stages_print_what_the_manual_shows() {
    let page = read("docs/pipeline.md");
    let folder = Folder::with("");
    std::fs::write(folder.path().join("centre.uop"), blocks(&page, "text")[0]).unwrap();
    let sessions = blocks(&page, "console");
    assert!(sessions.len() >= 6);
    for session in sessions {
        let (command, shown) = session.split_once('\n').unwrap();
        let printed = folder.run(command.strip_prefix("$ upat ").unwrap()).unwrap();
        for part in shown.split("...\n") {
            assert!(printed.contains(part), "`{command}` does not print\n{part}but\n{printed}");
        }
    }
}
