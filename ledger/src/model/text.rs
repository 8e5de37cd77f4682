//! Names that other people chose, and quantities in words.

use std::borrow::Cow;
use std::time::Duration;

use comfy_table::{CellAlignment, ColumnConstraint, Table, presets};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::traffic::Rate;

/// The longest name of a user, program, unit, job or pod that is kept, in bytes.
pub const NAME_LIMIT: usize = 128;

/// Characters that move the cursor, reorder the line or hide in it.
fn misleads(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// `text` with everything that a terminal would obey written as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if misleads(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// UTF-8 or, with its byte-order mark, UTF-16. The mark is dropped, and a bad byte becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// `text`, cut to [`NAME_LIMIT`].
pub fn bounded(text: &str) -> String {
    text[..text.floor_char_boundary(NAME_LIMIT)].to_owned()
}

/// `text` with dots in place of `secret`, unless that is so short that it would be found in any word.
pub fn hide(text: &str, secret: &str) -> String {
    if secret.len() > 3 { text.replace(secret, "...") } else { text.into() }
}

/// The columns that `text` takes on a terminal.
pub fn width(text: &str) -> usize {
    text.width()
}

/// Printable `text` in at most `columns` columns.
pub fn fit(text: &str, columns: usize) -> String {
    let text = printable(text);
    if text.width() <= columns {
        return text;
    }
    let mut used = 2;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used <= columns
    };
    text.chars().take_while(fits).chain("..".chars()).collect()
}

/// Rows of cells as aligned lines. `right` lists the columns that hold numbers.
pub fn table(rows: &[Vec<String>], right: &[usize]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (at, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if right.contains(&at) { CellAlignment::Right } else { CellAlignment::Left });
        if rows.iter().filter_map(|row| row.get(at)).all(|cell| cell.width() == 0) {
            column.set_constraint(ColumnConstraint::Hidden);
        }
    }
    table.lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Up to five of `known` that look like `wanted`, best first. `wanted` itself is no help, and is never among them.
pub fn near_matches(wanted: &str, known: impl IntoIterator<Item = String>) -> Vec<String> {
    let others = known.into_iter().filter(|name| name != wanted);
    let wanted = bounded(wanted).to_lowercase();
    let parts = |name: &str| {
        let mut parts: Vec<String> = name.split(['-', ':', '_']).map(str::to_owned).collect();
        parts.sort();
        parts
    };
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let related = name.contains(&wanted) || parts(&name) == parts(&wanted);
        strsim::normalized_damerau_levenshtein(&wanted, &name) + if related { 0.5 } else { 0.0 }
    };
    let mut scored: Vec<(f64, String)> = others.map(|name| (likeness(&name), name)).collect();
    scored.retain(|(score, _)| *score >= 0.5);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    scored.dedup();
    scored.into_iter().take(5).map(|(_, name)| name).collect()
}

/// The decimal prefix that suits `value`, and what it divides by.
fn prefix(value: u64) -> (&'static str, f64) {
    let prefixes = [("P", 1e15), ("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
    prefixes.into_iter().find(|(_, size)| value as f64 >= size * 0.9995).unwrap_or(("", 1.0))
}

fn quantity(value: u64, unit: &str) -> String {
    let (prefix, size) = prefix(value);
    let value = value as f64 / size;
    let text = if value < 99.95 { format!("{value:.1}") } else { format!("{value:.0}") };
    format!("{} {prefix}{unit}", text.trim_end_matches(".0"))
}

/// "1.2 GB", in decimal bytes.
pub fn volume(bytes: u64) -> String {
    quantity(bytes, "B")
}

/// "9.8 Gb/s".
pub fn rate(rate: Rate) -> String {
    quantity(rate.0, "b/s")
}

/// "45 s", "16 min" or "3 h 5 min".
pub fn duration(duration: Duration) -> String {
    let nearest = |unit_seconds: u128| (duration.as_millis() + unit_seconds * 500) / (unit_seconds * 1000);
    let minutes = nearest(60);
    match nearest(1) {
        seconds @ ..120 => format!("{seconds} s"),
        120..7200 => format!("{minutes} min"),
        7200..172_800 if minutes % 60 > 0 => format!("{} h {} min", minutes / 60, minutes % 60),
        7200..172_800 => format!("{} h", minutes / 60),
        _ => format!("{} days", nearest(86_400)),
    }
}

/// "62%" or "0.27%". Only all is "100%", and only nothing is "0%".
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        value @ ..0.005 if value > 0.0 => "<0.01%".into(),
        value @ ..0.995 => format!("{value:.2}%"),
        value @ ..9.95 => format!("{value:.1}%"),
        value @ 99.5..100.0 => format!("{:.1}%", value.min(99.9)),
        value => format!("{value:.0}%"),
    }
}

/// "68,680".
pub fn number(value: u64) -> String {
    let digits = value.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// "6.6 s" or "8 ms", where [`duration`] would round too much.
pub fn brief(length: Duration) -> String {
    match (length.as_micros() + 500) / 1000 {
        milliseconds @ ..950 => format!("{milliseconds} ms"),
        ..20_000 => format!("{:.1} s", length.as_secs_f64()).replace(".0 ", " "),
        _ => duration(length),
    }
}

/// "1 agent", "3 agents" or "2 switches".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", self::number(number))
}

/// "once", "twice" or "3 times".
pub fn times(number: impl TryInto<u64>) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => "once".into(),
        2 => "twice".into(),
        number => count(number, "time"),
    }
}

/// "both uplinks" or "all 3 uplinks", of two or more.
pub fn all_of(number: usize, noun: &str) -> String {
    let counted = count(number, noun);
    counted.strip_prefix("2 ").map_or_else(|| format!("all {counted}"), |nouns| format!("both {nouns}"))
}

/// "1 of 1 switch" or "3 of 1,200 agents".
pub fn out_of(part: usize, whole: usize, noun: &str) -> String {
    format!("{} of {}", number(part as u64), count(whole, noun))
}

/// The form of a verb that goes with so many.
pub fn verb<'a>(number: usize, of_one: &'a str, of_several: &'a str) -> &'a str {
    if number == 1 { of_one } else { of_several }
}

/// "a, b, c and 4 more".
pub fn some_of<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    let names: Vec<T> = names.into_iter().collect();
    let first = names.iter().take(3).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > 3 { format!("{first} and {} more", number(names.len() as u64 - 3)) } else { first }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_reordering_marks_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}ø\u{9b}"), "a\\u{1b}[2J\\n\\u{202e}ø\\u{9b}");
    }

    #[test]
    fn one_bad_byte_costs_only_that_character() {
        assert_eq!(decode(&["Tromsø ".as_bytes(), b"\xff", " 数据".as_bytes()].concat()), "Tromsø \u{fffd} 数据");
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_is_dropped() {
        for bytes in [&b"\xef\xbb\xbf\xc3\xb8"[..], b"\xff\xfe\xf8\0", b"\xfe\xff\0\xf8"] {
            assert_eq!(decode(bytes), "ø");
        }
    }

    #[test]
    fn wide_characters_are_cut_by_columns_and_long_names_between_characters() {
        assert_eq!(fit("数据同步工具", 7), "数据..");
        assert_eq!(bounded(&"数".repeat(50)).len(), 126);
    }

    #[test]
    fn a_table_aligns_by_columns_on_screen_and_leaves_out_an_empty_one() {
        let rows = [&["WHO", "", "GB"][..], &["数据", "", "528.4"], &["u1"]];
        let rows = rows.map(|row| row.iter().map(ToString::to_string).collect());
        assert_eq!(table(&rows, &[2]), "WHO      GB\n数据  528.4\nu1\n");
    }

    #[test]
    fn near_matches_include_typos_and_swapped_ends() {
        let known = || ["ny-chi", "oslo-ny", "lab-uplink"].map(String::from);
        assert_eq!(near_matches("ny-chj", known()), ["ny-chi"]);
        assert_eq!(near_matches("CHI-NY", known()), ["ny-chi"]);
        assert!(near_matches("tokyo", known()).is_empty());
    }

    #[test]
    fn the_name_that_was_typed_is_no_near_match_but_its_other_case_is() {
        let known = || ["ny-chi", "ny-chj"].map(String::from);
        assert_eq!(near_matches("ny-chi", known()), ["ny-chj"]);
        assert_eq!(near_matches("NY-CHI", known())[0], "ny-chi");
    }

    #[test]
    fn nouns_agree_with_their_numbers() {
        assert_eq!([1, 2, 3].map(times), ["once", "twice", "3 times"]);
        assert_eq!([2, 12, 2000].map(|all| all_of(all, "link")), ["both links", "all 12 links", "all 2,000 links"]);
        assert_eq!([1, 1200].map(|all| out_of(1, all, "switch")), ["1 of 1 switch", "1 of 1,200 switches"]);
        assert_eq!(some_of(["a"; 1503]), "a, a, a and 1,500 more");
    }

    #[test]
    fn lengths_of_time_round_to_the_nearest_of_their_last_unit() {
        let lengths = [149.6, 7250.0, 10_790.0, 250_000.0, 200_000.0].map(Duration::from_secs_f64);
        assert_eq!(lengths.map(duration), ["2 min", "2 h 1 min", "3 h", "3 days", "2 days"]);
        assert_eq!([8400, 8900].map(Duration::from_micros).map(brief), ["8 ms", "9 ms"]);
    }

    #[test]
    fn quantities_round_into_the_next_prefix() {
        assert_eq!([volume(999), volume(999_600), volume(1_250_000_001)], ["999 B", "1 MB", "1.3 GB"]);
        assert_eq!([percent(0.9999), percent(1.0), percent(0.0027)], ["99.9%", "100%", "0.27%"]);
    }
}
