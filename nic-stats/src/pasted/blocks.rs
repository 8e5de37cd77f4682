//! Divides a text into the outputs of its commands.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::diff;
use super::tidy::{self, Line, regex};
use crate::kernel_log::device::is_like_an_interface;

const TOOLS: &str = "ethtool|ip|ifconfig|nstat|netstat|tc|conntrack|cat|dmesg|journalctl|grep|diff|date|sleep";

/// What one command printed, or what grep found in one file.
#[derive(Debug, Default)]
pub struct Block {
    /// Empty if it was not pasted.
    pub command: String,
    /// The interface that the command, a heading or a prefix names.
    pub interface: Option<String>,
    pub lines: Vec<Line>,
}

impl Block {
    /// The lines that no reader has understood yet.
    pub fn open(&mut self) -> impl Iterator<Item = &mut Line> {
        self.lines.iter_mut().filter(|line| !line.taken)
    }
}

struct Shapes {
    command: Regex,
    argument: Regex,
    file: Regex,
    label: Regex,
    stamped: Regex,
}

static SHAPES: LazyLock<Shapes> = LazyLock::new(|| Shapes {
    command: regex(&format!(
        r"^(?:.{{0,80}}[$#%] ?(?:sudo |watch .*)?(?:{TOOLS})(?: |$)|(?:sudo )?(?:{TOOLS})(?: [-/]|$))|ethtool -S "
    )),
    argument: regex(r"(?:ethtool (?:-[a-zA-Z]|--[a-z-]+)|\bdev|ifconfig|link (?:show|ls|list)(?: dev)?) (\w[\w.@-]*)"),
    // As grep prints it: with no space of its own after the colon.
    file: regex(r"^([\w@~./-]*[./][\w@~.-]*|[\w@.-]*ethtool[\w@.-]*):(?:\d+:)? ?([A-Za-z\[].*)$"),
    label: regex(r"^([A-Za-z][\w@.-]*)(:| \||) ?((?:\[\d+\]: |[rt]xq\d+: )?[a-z][\w-]*[_.][\w.\[\]-]*: ?\d+)$"),
    stamped: regex(r"^\[?(?:[\d/-]+[ T])?\d\d:\d\d:\d\d\S* ([a-z][\w.\[\]-]*: ?\d+)$"),
});

fn is_command(text: &str) -> bool {
    TOOLS.split('|').any(|tool| text.contains(tool)) && SHAPES.command.is_match(text)
}

/// The first word that is like an interface's name, as in `ethtool_-S_eth0` or `=== eth0 ===`.
fn interface_in(text: &str) -> Option<String> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).find(|word| is_like_an_interface(word)).map(String::from)
}

fn heading(text: &str) -> Option<String> {
    let words = text.split(' ').filter(|word| word.contains(char::is_alphanumeric));
    let is_bare = !text.trim_end_matches(':').contains(':') || text.to_lowercase().starts_with("interface");
    (words.count() <= 4 && is_bare && !text.contains('=') || text.starts_with("==")).then(|| interface_in(text))?
}

/// The file or interface that a line is prefixed with, and the rest.
fn prefixed(text: &str) -> Option<(&str, &str)> {
    let (first, rest) = text.split_once([':', ' '])?;
    if first.contains(['.', '/']) || first.contains("ethtool") {
        let parts = SHAPES
            .file
            .captures(text)
            .filter(|_| rest.contains(|c: char| c.is_ascii_digit()) || rest.ends_with(':'))?;
        return Some((parts.get(1)?.as_str(), parts.get(2)?.as_str()));
    }
    let parts = rest.contains(':').then(|| SHAPES.label.captures(text))??;
    let (label, counter) = (parts.get(1)?.as_str(), parts.get(3)?.as_str());
    // be2net's own names begin with their queue.
    let is_queue = label.get(..3).is_some_and(|start| matches!(start, "rxq" | "txq"));
    (label == first && !is_queue && (!parts[2].is_empty() || is_like_an_interface(label))).then_some((label, counter))
}

/// What a prefix says its lines are of. One that is neither a file's name nor a time is a device's.
fn subject(prefix: &str) -> Option<String> {
    let is_a_time =
        ["before", "after", "old", "new", "pre", "post"].iter().any(|word| prefix.to_lowercase().contains(word));
    interface_in(prefix).or_else(|| (!is_a_time && !prefix.contains(['.', '/'])).then(|| prefix.into()))
}

/// A counter without the time of day that a loop printed before it.
fn unstamped(line: Line) -> Line {
    let parts =
        (line.text.len() < 100 && line.text.matches(':').count() > 2).then(|| SHAPES.stamped.captures(&line.text));
    parts.flatten().map(|parts| Line { text: parts[1].into(), ..Line::default() }).unwrap_or(line)
}

fn divide(lines: Vec<Line>, blocks: &mut Vec<Block>) {
    let mut current = blocks.len();
    blocks.push(Block::default());
    let mut by_prefix: HashMap<String, usize> = HashMap::new();
    for line in lines.into_iter().map(unstamped) {
        if is_command(&line.text) {
            let interface = SHAPES.argument.captures(&line.text).map(|parts| parts[1].to_owned());
            by_prefix.clear();
            current = blocks.len();
            blocks.push(Block { command: line.text, interface, lines: Vec::new() });
        } else if let Some((prefix, rest)) = prefixed(&line.text) {
            let place = *by_prefix.entry(prefix.into()).or_insert_with(|| {
                blocks.push(Block { interface: subject(prefix), ..Block::default() });
                blocks.len() - 1
            });
            blocks[place].lines.push(Line { text: rest.into(), ..Line::default() });
        } else if let Some(interface) = heading(&line.text) {
            current = blocks.len();
            blocks.push(Block { command: String::new(), interface: Some(interface), lines: vec![line] });
        } else {
            blocks[current].lines.push(line);
        }
    }
}

pub fn blocks(text: &str) -> Vec<Block> {
    let sides = diff::sides(tidy::lines(text).collect(), is_command);
    let mut blocks = Vec::new();
    for lines in [sides.rest, sides.before, sides.after] {
        divide(lines, &mut blocks);
    }
    blocks.retain(|block| !block.lines.is_empty());
    blocks
}
