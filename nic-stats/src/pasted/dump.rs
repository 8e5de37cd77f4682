//! The output of `ethtool -S`, as people paste it.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::tidy;
use crate::drivers::TABLE;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dump {
    /// From the command, if that was pasted too.
    pub interface: Option<String>,
    /// From `ethtool -i`, likewise.
    pub driver: Option<String>,
    /// Unique, and in the driver's order.
    pub names: Vec<String>,
    pub values: Vec<u64>,
    /// Lines that look like a counter, but whose value is no count.
    pub unreadable: Vec<String>,
}

struct Shapes {
    command: Regex,
    counter: Regex,
    grouped: Regex,
}

static SHAPES: LazyLock<Shapes> = LazyLock::new(|| {
    let regex = |pattern| Regex::new(pattern).expect("it is a valid pattern");
    Shapes {
        command: regex(r"ethtool (?:-S|--statistics) ([\w.@-]+)"),
        // A name, with the queue's number in front on bnxt_en. Anything else before a colon is prose or a header.
        counter: regex(r"^(?:\[\d+\]: |[rt]xq\d+: )?[A-Za-z][\w.#\[\]/ -]{0,47}$"),
        grouped: regex(r"^\d{1,3}(?:[,. ']\d{3})+$"),
    }
});

fn count(text: &str) -> Option<u64> {
    let digits = || text.chars().filter(char::is_ascii_digit).collect::<String>().parse().ok();
    text.parse().ok().filter(|_| !text.starts_with('+')).or_else(|| SHAPES.grouped.is_match(text).then(digits)?)
}

/// Every dump in `text`. A header, a command, or the first name coming round again starts the next.
pub fn parse(text: &str) -> Vec<Dump> {
    let (mut dumps, mut open) = (Vec::new(), Dump::default());
    let mut close = |open: &mut Dump| {
        if !open.names.is_empty() {
            let driver = open.driver.clone();
            dumps.push(std::mem::replace(open, Dump { driver, ..Dump::default() }));
        }
    };
    for line in tidy::lines(text) {
        if let Some(command) =
            Some(&line).filter(|line| line.contains("ethtool")).and_then(|line| SHAPES.command.captures(line))
        {
            close(&mut open);
            open.interface = Some(command[1].into());
        } else if line.to_lowercase().ends_with("nic statistics:") {
            close(&mut open);
        } else if let Some(driver) = line.strip_prefix("driver: ") {
            open.driver = Some(driver.into());
        } else if let Some((name, value)) = line.rsplit_once(':').map(|(name, value)| (name.trim_end(), value.trim())) {
            // "Sent at 14:05" has no space after its colon, and a name with spaces always has.
            let is_prose = name.contains(' ') && !line[name.len()..].trim_start().starts_with(": ");
            if is_prose || !SHAPES.counter.is_match(name) {
                continue;
            }
            // People point at a line: "bw_in_allowance_exceeded: 1042 <-- here".
            let first_word = value.split_once(' ').filter(|(_, rest)| !rest.starts_with(|c: char| c.is_ascii_digit()));
            match count(value).or_else(|| count(first_word?.0)) {
                Some(value) => {
                    if open.names.first().is_some_and(|first| first == name) && name.contains('_') {
                        close(&mut open);
                    }
                    open.names.push(name.into());
                    open.values.push(value);
                }
                None if name.contains('_') => open.unreadable.push(line.clone()),
                None => {}
            }
        }
    }
    close(&mut open);
    dumps.iter_mut().for_each(|dump| dump.names = TABLE.qualify(std::mem::take(&mut dump.names)));
    dumps
}
