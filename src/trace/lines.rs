//! A stage's text, with what each line does and where each formula or kernel starts.

use rustc_hash::FxHashMap;
use serde::Serialize;
use upat_backends::Rendered;
use upat_engine::Mark;

#[derive(Default, Serialize)]
pub struct Text {
    text: String,
    /// For each line, a place in [`Marks::all`].
    marks: Vec<usize>,
    /// The first line of each formula, each run or each kernel, as the stage has them.
    sections: Vec<usize>,
}

/// The distinct marks of all lines.
#[derive(Default)]
pub struct Marks {
    pub all: Vec<[Vec<u32>; 2]>,
    places: FxHashMap<Mark, usize>,
}

impl Marks {
    fn add_line(&mut self, text: &mut Text, line: &str, mark: Mark) {
        text.text += line;
        text.text.push('\n');
        text.marks.push(*self.places.entry(mark).or_insert_with_key(|mark| {
            self.all.push([mark.origins.clone(), mark.buffers.clone()]);
            self.all.len() - 1
        }));
    }

    pub fn of_listing(&mut self, marked: &str) -> Text {
        let mut text = Text::default();
        for line in marked.lines() {
            text.sections.extend(line.matches(Mark::SECTION).map(|_| text.marks.len()));
            let (line, mark) = Mark::take(line);
            self.add_line(&mut text, &line, mark);
        }
        text
    }

    /// The code that runs, with the marks of a second rendering. Marks keep equal kernels apart, so that one may name
    /// them otherwise. A line gets a mark only if it is the same there in all else.
    pub fn of_source(&mut self, rendered: &Rendered, marked: Option<&Rendered>) -> Text {
        let mut text = Text::default();
        let head = rendered.source.head.clone() + if rendered.source.kernels.is_empty() { "" } else { "\n" };
        head.lines().for_each(|line| self.add_line(&mut text, line, Mark::default()));
        for (number, kernel) in rendered.source.kernels.iter().enumerate() {
            if number > 0 {
                self.add_line(&mut text, "", Mark::default());
            }
            text.sections.push(text.marks.len());
            let first_run = rendered.kernels.iter().position(|own| *own == number);
            let twin = marked.zip(first_run).map(|(marked, run)| &marked.source.kernels[marked.kernels[run]]);
            let twin = twin.map_or(String::new(), |twin| twin.text.replace(&twin.name, &kernel.name));
            let mut twin_lines = twin.lines().map(Mark::take);
            for line in kernel.text.lines() {
                let same = twin_lines.next().filter(|twin| twin.0.trim() == line.trim());
                self.add_line(&mut text, line, same.map(|twin| twin.1).unwrap_or_default());
            }
        }
        text
    }
}
