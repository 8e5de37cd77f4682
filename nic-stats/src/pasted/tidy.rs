//! Undoes what mail, chat, tickets and terminals do to pasted text.

use std::sync::LazyLock;

use regex_lite::Regex;

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("it is a valid pattern")
}

#[derive(Clone, Debug, Default)]
pub struct Line {
    pub text: String,
    /// It began with `>`, as in a reply or on the later side of a diff.
    pub quoted: bool,
    /// A reader has understood it.
    pub taken: bool,
}

/// The lines that are not blank, without colours, quoting and indentation, and with plain spaces and apostrophes.
pub fn lines(text: &str) -> impl Iterator<Item = Line> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| regex(r"\x1b\[[0-9;]*[mK]"));
    let tidy = |line: &str| {
        let plain = if line.contains('\x1b') { COLOUR.replace_all(line, "") } else { line.into() };
        let plain = plain
            .replace("&gt;", ">")
            .replace("&lt;", "<")
            .replace("&nbsp;", " ")
            .replace("&#39;", "'")
            .replace("**", "");
        let plain = plain.replace(['\0', '\u{200b}', '\u{feff}', '`'], "").replace(['\u{2018}', '\u{2019}'], "'");
        let bare = plain.trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '>' | '|'));
        // `grep -n` puts the line's number before its indentation.
        let unnumbered = bare.trim_start_matches(|c: char| c.is_ascii_digit());
        let numbered = unnumbered.strip_prefix([':', '-']).filter(|rest| unnumbered != bare && rest.starts_with("  "));
        let words: Vec<&str> = numbered.unwrap_or(bare).split_whitespace().collect();
        Line { text: words.join(" "), quoted: plain.trim_start().starts_with('>'), taken: false }
    };
    text.split(['\n', '\r', '\u{2028}']).map(tidy).filter(|line| !line.text.is_empty())
}

/// A count, with or without marks between its thousands.
pub fn count(text: &str) -> Option<u64> {
    static GROUPED: LazyLock<Regex> = LazyLock::new(|| regex(r"^\d{1,3}(?:[,. ']\d{3})+$"));
    let digits = || text.chars().filter(char::is_ascii_digit).collect::<String>().parse().ok();
    text.parse().ok().filter(|_| !text.starts_with('+')).or_else(|| GROUPED.is_match(text).then(digits)?)
}
