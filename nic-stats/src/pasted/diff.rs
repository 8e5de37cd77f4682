//! A diff of two outputs, back to its two sides.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::tidy::{Line, regex};

#[derive(Default)]
pub struct Sides {
    /// What is no part of a diff.
    pub rest: Vec<Line>,
    pub before: Vec<Line>,
    pub after: Vec<Line>,
}

/// A diff's own lines: where a hunk is, what divides it, and the files' names.
static FRAME: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:\d+(?:,\d+)?[acd]\d+(?:,\d+)?$|---|\+\+\+ |@@ -\d)"));
/// A row of `diff -y`.
static BESIDE: LazyLock<Regex> = LazyLock::new(|| regex(r"^(.+: \d+) (?:\| )?(.+: \d+)$"));

/// A row that somebody wrote as "rx_dropped: 10 -> 900".
static ARROW: LazyLock<Regex> = LazyLock::new(|| regex(r"^(.+:) ?([\d,]+) ?(?:-+>|=>|→) ?([\d,]+)(?: .*)?$"));

fn line(text: &str) -> Line {
    Line { text: text.trim_start().into(), ..Line::default() }
}

fn is_frame(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit() || "-+@".contains(c)) && FRAME.is_match(text)
}

/// `-` and `+` also begin the items of a list, so a text is a diff only if some line has both, but for its numbers.
fn is_unified(lines: &[Line]) -> bool {
    let shapes = |mark| {
        let marked = lines.iter().filter_map(move |line| line.text.strip_prefix(mark));
        marked.filter(|rest| rest.contains(|c: char| c.is_ascii_digit())).map(crate::drivers::shape)
    };
    let removed: std::collections::HashSet<String> = shapes('-').collect();
    shapes('+').any(|added| removed.contains(&added))
}

fn beside(text: &str) -> Option<[Line; 2]> {
    if let Some(parts) =
        text.contains(['>', '→']).then(|| ARROW.captures(text)).flatten().filter(|parts| parts[1].len() < 60)
    {
        return Some([2, 3].map(|side| line(&format!("{} {}", &parts[1], &parts[side]))));
    }
    let parts = text.matches(": ").nth(1).and_then(|_| BESIDE.captures(text))?;
    let name = |side: &str| side.rsplit_once(':').map(|(name, _)| name.to_owned());
    (name(&parts[1]) == name(&parts[2])).then(|| [line(&parts[1]), line(&parts[2])])
}

pub fn sides(lines: Vec<Line>, is_command: impl Fn(&str) -> bool) -> Sides {
    let unified = is_unified(&lines);
    let mut sides = Sides::default();
    // A line with `>` is a diff's only if it follows one with `<`.
    let mut after_removed = false;
    let mut in_hunk = false;
    for own in lines {
        let text = own.text.as_str();
        if is_frame(text) {
            in_hunk |= text.starts_with("@@");
        } else if is_command(text) {
            after_removed = false;
            in_hunk = false;
            sides.rest.push(own);
        } else if let Some(removed) = text.strip_prefix("< ") {
            after_removed = true;
            sides.before.push(line(removed));
        } else if after_removed && own.quoted {
            sides.after.push(own);
        } else if let Some(removed) = text.strip_prefix('-').filter(|_| unified) {
            sides.before.push(line(removed));
        } else if let Some(added) = text.strip_prefix('+').filter(|_| unified) {
            sides.after.push(line(added));
        } else if let Some([before, after]) = beside(text) {
            sides.before.push(before);
            sides.after.push(after);
        } else if in_hunk {
            sides.before.push(own.clone());
            sides.after.push(own);
        } else {
            after_removed = false;
            let item = text.strip_prefix("- ").or(text.strip_prefix("* ")).map(line);
            sides.rest.push(item.unwrap_or(own));
        }
    }
    sides
}
