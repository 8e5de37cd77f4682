//! Lines of at most 100 columns, with nothing that a terminal would obey.

use jiff::tz::TimeZone;
use ledger::model::text::printable;
use ledger::model::time::{Span, Time};

pub const WIDTH: usize = 100;

/// `text` in lines, the first after `label` and the others under it.
pub fn labelled(label: &str, indent: usize, text: &str) -> String {
    let (first, rest) = (format!("{label:<indent$}"), " ".repeat(indent));
    let options = textwrap::Options::new(WIDTH).initial_indent(&first).subsequent_indent(&rest);
    textwrap::fill(&printable(text), options.word_splitter(textwrap::WordSplitter::NoHyphenation)) + "\n"
}

pub fn sentence(text: &str) -> String {
    labelled("", 0, text)
}

pub fn clock(at: Time, zone: &TimeZone) -> String {
    at.timestamp().to_zoned(zone.clone()).strftime("%H:%M:%S").to_string()
}

/// "Tue 2026-12-15 02:51:00 to 03:07:00 CST (08:51 to 09:07 UTC)".
pub fn span(span: Span, zone: &TimeZone) -> String {
    let [start, end] = [span.start, span.end].map(|at| at.timestamp().to_zoned(zone.clone()));
    let from = start.strftime(if start.offset() == end.offset() { "%a %F %T" } else { "%a %F %T %Z" });
    let local = format!("{from} to {}", end.strftime(if start.date() == end.date() { "%T %Z" } else { "%a %F %T %Z" }));
    let [from, to] = [span.start, span.end].map(|at| at.timestamp().strftime("%H:%M").to_string());
    if start.offset().is_zero() && end.offset().is_zero() { local } else { format!("{local} ({from} to {to} UTC)") }
}
