//! Durations and rates as people write them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use ledger::model::traffic::Rate;

/// `10s`, `5 min`, `1h30m` or `7d`; more than nothing.
pub fn duration(text: &str) -> Result<Duration, String> {
    let span = text.trim().parse::<Span>().ok();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let duration = signed.and_then(|signed| Duration::try_from(signed).ok()).filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| format!("\"{text}\" is not a duration; write it like 10s, 5m, 1h30m or 7d"))
}

/// What may follow a unit's prefix, in lower case and without spaces.
const PER_SECOND: [&str; 11] = ["", "b", "bps", "b/s", "b/sec", "/s", "bit", "bits", "bit/s", "bits/s", "bit/sec"];
/// Each power of a thousand, from the first, as a letter and as words.
const PREFIXES: [&[&str]; 4] = [&["k", "kilo"], &["m", "meg", "mega"], &["g", "gig", "giga"], &["t", "tera"]];

/// The zeros that a unit adds, if it is one of bits a second.
pub fn zeros_of_rate(unit: &str) -> Option<usize> {
    let unit = unit.to_lowercase().replace(char::is_whitespace, "");
    let fits = |prefix: &&str| {
        // 10GE, 10GbE and 10GBASE-LR
        let is_ethernet = |rest: &str| ["e", "be"].contains(&rest) || rest.starts_with("base");
        unit.strip_prefix(prefix).is_some_and(|rest| PER_SECOND.contains(&rest) || is_ethernet(rest))
    };
    match PREFIXES.iter().position(|spellings| spellings.iter().any(fits)) {
        Some(place) => Some(3 * (place + 1)),
        None if unit.starts_with("base") => Some(6),
        None => PER_SECOND.contains(&unit.as_str()).then_some(0),
    }
}

/// A rate's number and its unit.
pub fn split_rate(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()))
}

/// What to say of a number without a unit that is also a link's speed in Mb/s, as switches give it, or in kb/s, as NetBox
/// does.
pub fn doubt_of_rate(text: &str) -> Option<String> {
    let number = text.trim().parse::<u64>().ok().filter(|number| (1..1_000_000_000).contains(number))?;
    Some(format!("\"{number}\" has no unit; write {number}M for Mb/s, {number}k for kb/s or {number} b/s"))
}

/// `10G`, `10GbE`, `2.5 Gbps` or `100 Mb/s`, in decimal bits a second. Under a million it needs its unit.
pub fn rate(text: &str) -> Result<Rate, String> {
    let wrong = || format!("\"{text}\" is not a rate; write bits a second like 100M, 10G or 2.5 Gb/s");
    let (number, unit) = split_rate(text);
    // GBps is bytes, but GBPS is only in capitals.
    let is_bits = unit.ends_with("BPS") || ["bit", "be", "base"].iter().any(|word| unit.to_lowercase().contains(word));
    if unit.contains('B') && !is_bits {
        return Err(format!("\"{text}\" reads as bytes; write bits a second, like 10G or 10 Gb/s"));
    }
    let zeros = zeros_of_rate(unit).ok_or_else(wrong)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let bits =
        format!("{whole}{fraction:0<zeros$}").parse::<u64>().ok().filter(|&bits| bits > 0 && fraction.len() <= zeros);
    match bits.ok_or_else(wrong)? {
        ..8000 => Err(format!("\"{text}\" is too slow for a link; add the unit, like {whole}M or {whole}G")),
        ..1_000_000 if unit.is_empty() => Err(doubt_of_rate(whole).unwrap_or_else(wrong)),
        bits => Ok(Rate(bits)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_in_any_usual_spelling() {
        for text in ["2.5G", "2.5 Gbps", "2500M", " 2.5gbit/s", "2.5GbE", "2500000000", "0.0025 Tb/s"] {
            assert_eq!(rate(text), Ok(Rate(2_500_000_000)), "{text}");
        }
    }

    #[test]
    fn a_rate_may_be_named_as_ethernet_is() {
        let spellings =
            ["10GE", "10 GbE", "10GBE", "10 GBPS", "10GigE", "10 Gig", "10GBASE-LR", "10 Gigabit", "10\u{a0}Gbit/sec"];
        for text in spellings {
            assert_eq!(rate(text), Ok(Rate(10_000_000_000)), "{text}");
        }
        assert_eq!(["1000BASE-T", "100 Gbps"].map(rate), [Ok(Rate(1_000_000_000)), Ok(Rate(100_000_000_000))]);
    }

    #[test]
    fn a_number_that_could_be_megabits_needs_its_unit() {
        for text in ["10000", "25000", " 800000 ", "10000."] {
            assert!(rate(text).is_err_and(|why| why.contains("has no unit")), "{text}");
        }
        assert_eq!(["10000 b/s", "100000000"].map(rate), [Ok(Rate(10_000)), Ok(Rate(100_000_000))]);
        assert_eq!(["100000000", "1000000000", "100M"].map(|text| doubt_of_rate(text).is_some()), [true, false, false]);
    }

    #[test]
    fn a_rate_that_could_be_misread_is_refused() {
        for text in [
            "10GB",
            "10 GBps",
            "10 GB/s",
            "10",
            "0G",
            "-1G",
            "2,5G",
            "G",
            "1.2.3G",
            "fast",
            "99999999999T",
            "",
            "1E+10",
            "2x10G",
        ] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit_and_a_length() {
        assert_eq!(duration("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert!(["10", "0s", "-5m", "1 month"].into_iter().all(|text| duration(text).is_err()));
    }
}
