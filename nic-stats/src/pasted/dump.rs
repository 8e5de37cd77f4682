//! The output of `ethtool -S`, as people paste it.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::blocks::{self, Block};
use super::tidy::{count, regex};
use crate::drivers::TABLE;

/// What grep leaves of one queue's rows is no longer than this.
const ROWS_OF_A_QUEUE: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dump {
    /// From the command, a heading or a prefix.
    pub interface: Option<String>,
    /// Unique, and in the driver's order.
    pub names: Vec<String>,
    pub values: Vec<u64>,
    /// Lines that look like a counter, but whose value is no count.
    pub unreadable: Vec<String>,
}

/// A name, with its queue in front on some drivers. Anything else before a colon is prose or a header.
static NAME: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(?:\[\w+\]:? |[rt]xq\d+: |\d+(?:_\d+)?: )?[A-Za-z][\w.#\[\]/() -]{0,47}$"));
/// What `ethtool` prints above its settings, which look like counters too.
static SETTINGS: LazyLock<Regex> = LazyLock::new(|| regex(r"^(?:\w+ parameters|Settings|Features) for \S+:$"));

/// A row whose colon was lost. Only a name that is plainly a NIC's is taken so.
static BARE: LazyLock<Regex> = LazyLock::new(|| regex(r"^((?:port\.)?[rt]x\d*[_-][\w.-]+)(?: ?= ?| )([\d,]+)$"));

/// A name, and its count if it has one.
fn row(line: &str) -> Option<(&str, Option<u64>)> {
    if !line.contains(':') {
        let parts = BARE.captures(line)?;
        return Some((parts.get(1)?.as_str(), count(&parts[2])));
    }
    let (name, value) = line.rsplit_once(':').map(|(name, value)| (name.trim_end(), value.trim()))?;
    // "Sent at 14:05" has no space after its colon, and a name with spaces always has.
    let is_prose = name.contains(' ') && !line[name.len()..].trim_start().starts_with(": ");
    if is_prose || !NAME.is_match(name) {
        return None;
    }
    // People point at a line: "bw_in_allowance_exceeded: 1042 <-- here".
    let first_word = value.split_once(' ').filter(|(_, rest)| !rest.starts_with(|c: char| c.is_ascii_digit()));
    Some((name, count(value).or_else(|| count(first_word?.0))))
}

/// The rows after one header. They are several readings if their first name comes round again, unless a count then
/// falls: those are the same rows of several queues.
fn readings(rows: &[(String, u64)]) -> Vec<&[(String, u64)]> {
    let Some((first, _)) = rows.first() else { return Vec::new() };
    let rounds: Vec<_> = rows.chunk_by(|_, (name, _)| name != first || !name.contains('_')).collect();
    let falls = |pair: &[&[(String, u64)]]| pair[0].iter().zip(pair[1]).any(|(then, now)| now.1 < then.1);
    let are_queues = rounds[0].len() <= ROWS_OF_A_QUEUE && rounds.len() > 2 && rounds.windows(2).any(falls);
    if are_queues { vec![rows] } else { rounds }
}

/// Rows of `name: number` that nothing marks as a NIC's could be anything's.
fn is_a_nics(names: &[String]) -> bool {
    let tells = |name: &String| name.contains("rx") || name.contains("tx") || TABLE.is_troubling(name);
    names.iter().any(tells) || TABLE.recognise(names).is_some()
}

#[derive(Default)]
struct Section {
    is_marked: bool,
    rows: Vec<(String, u64)>,
    unreadable: Vec<String>,
}

pub fn read(block: &mut Block) -> Vec<Dump> {
    let is_marked =
        block.command.contains("ethtool") && (block.command.contains(" -S") || block.command.contains("--stat"));
    let mut sections = vec![Section { is_marked, ..Section::default() }];
    let mut in_settings = false;
    for line in block.open() {
        if line.text.to_lowercase().ends_with("nic statistics:") {
            sections.push(Section { is_marked: true, ..Section::default() });
            in_settings = false;
        } else if line.text.ends_with(':') && SETTINGS.is_match(&line.text) {
            in_settings = true;
        } else if let Some(((name, value), section)) = row(&line.text).zip(sections.last_mut()) {
            in_settings &= !name.contains('_');
            match value {
                _ if in_settings => {}
                Some(value) => section.rows.push((name.into(), value)),
                None if name.contains('_') => section.unreadable.push(line.text.clone()),
                None => continue,
            }
            line.taken = in_settings || value.is_some();
        }
    }
    let mut dumps = Vec::new();
    for mut section in sections {
        for rows in readings(&section.rows) {
            let names = TABLE.qualify(rows.iter().map(|(name, _)| name.clone()));
            if section.is_marked || is_a_nics(&names) {
                let values = rows.iter().map(|(_, value)| *value).collect();
                let unreadable = std::mem::take(&mut section.unreadable);
                dumps.push(Dump { interface: block.interface.clone(), names, values, unreadable });
            }
        }
    }
    dumps
}

/// Every dump in a text that holds nothing else.
pub fn parse(text: &str) -> Vec<Dump> {
    blocks::blocks(text).iter_mut().flat_map(read).collect()
}
