//! Phrases that the diagnoses share.

use tpusim_machine::{Enclosure, Position};

use crate::units::count;

/// With thousands of cores, the first few lines tell the story.
const MOST_LINES: usize = 4;

/// To start a sentence with: a core, its instruction, where the user wrote that, and the loops and branches around it.
pub(super) fn place(at: &Position) -> String {
    let mut text = format!("core {} at `{}` ({}", at.core, at.instruction, at.opcode);
    if !at.source.op_name.is_empty() {
        text += &format!(", for `{}`", at.source.op_name);
    }
    if !at.source.source_file.is_empty() {
        text += &format!(", {}:{}", at.source.source_file, at.source.source_line);
    }
    text.push(')');
    for enclosure in at.within.iter().rev() {
        text += &match enclosure {
            Enclosure::Loop { name, trip } => in_loop(name, *trip),
            Enclosure::Branch { name, index, on_predicate } => {
                format!(", in {} of `{name}`", branch_name(*index, *on_predicate))
            }
        };
    }
    if at.within.is_empty() { text } else { text + "," }
}

pub(crate) fn in_loop(name: &str, trips_done: u64) -> String {
    format!(", in `{name}` after {}", count(trips_done, "trip"))
}

pub(crate) fn branch_name(index: usize, on_predicate: bool) -> String {
    match (on_predicate, index) {
        (true, 0) => "the then branch".into(),
        (true, _) => "the else branch".into(),
        (false, _) => format!("branch {index}"),
    }
}

/// The first few lines, each indented on a line of its own, and how many more there are.
pub(super) fn some_of(lines: Vec<String>) -> String {
    abridged(lines.into_iter(), MOST_LINES, "").map(|line| format!("\n    {line}")).collect()
}

/// At most so many lines, then one that counts the rest and ends in `hint`.
pub(crate) fn abridged(
    lines: impl ExactSizeIterator<Item = String>,
    most: usize,
    hint: &str,
) -> impl Iterator<Item = String> {
    let more = (lines.len() > most).then(|| format!("and {} more{hint}", lines.len() - most));
    lines.take(most).chain(more)
}
