//! Undoes what mail, chat, tickets and terminals do to pasted text.

use std::sync::LazyLock;

use regex_lite::Regex;

/// From UTF-8, or from the UTF-16 that a Windows shell writes.
pub fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16, bytes: &[u8]| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => wide(u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => wide(u16::from_be_bytes, rest),
        [first, 0, ..] if *first != 0 => wide(u16::from_le_bytes, bytes),
        // What is not UTF-8 is as a rule Windows-1252, in which these are a fixed space and an apostrophe.
        _ if std::str::from_utf8(bytes).is_err() => {
            bytes.iter().map(|&byte| if byte == 0x92 { '\'' } else { char::from(byte) }).collect()
        }
        _ => String::from_utf8_lossy(bytes).into_owned(),
    }
}

/// Each line without its colours, quoting and indentation, and with plain spaces and apostrophes.
pub fn lines(text: &str) -> impl Iterator<Item = String> {
    static COLOUR: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*[mK]").expect("it is a valid pattern"));
    text.split(['\n', '\r', '\u{2028}']).map(|line| {
        let plain = if line.contains('\x1b') { COLOUR.replace_all(line, "") } else { line.into() };
        let plain = plain.replace("&gt;", ">").replace("&nbsp;", " ").replace("&#39;", "'");
        let plain = plain.replace(['\0', '\u{feff}', '\u{200b}', '`'], "").replace(['\u{2018}', '\u{2019}'], "'");
        let words: Vec<&str> = plain
            .trim_start_matches(|c: char| c.is_whitespace() || matches!(c, '>' | '|'))
            .split_whitespace()
            .collect();
        words.join(" ")
    })
}
