//! Undoes what mail, chat, tickets and terminals do to pasted text.

use std::sync::LazyLock;

use regex_lite::Regex;

/// Each line without its colours, quoting and indentation, and with plain spaces and apostrophes.
pub fn lines(text: &str) -> impl Iterator<Item = String> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[mK]").expect("it is a valid pattern"));
    text.split(['\n', '\r', '\u{2028}']).map(|line| {
        let plain = if line.contains('\x1b') { COLOUR.replace_all(line, "") } else { line.into() };
        let plain = plain.replace("&gt;", ">").replace("&nbsp;", " ").replace("&#39;", "'");
        let plain = plain.replace(['\0', '\u{200b}', '`'], "").replace(['\u{2018}', '\u{2019}'], "'");
        let words: Vec<&str> = plain
            .trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '>' | '|'))
            .split_whitespace()
            .collect();
        words.join(" ")
    })
}
