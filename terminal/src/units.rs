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

/// `10G`, `2.5 Gbps` or `100 Mb/s`, in decimal bits a second.
pub fn rate(text: &str) -> Result<Rate, String> {
    let wrong = || format!("\"{text}\" is not a rate; write bits a second like 100M, 10G or 2.5 Gb/s");
    let (number, unit) =
        text.trim().split_at(text.trim().find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.trim().len()));
    if unit.contains('B') && !unit.to_lowercase().contains("bit") {
        return Err(format!("\"{text}\" reads as bytes; write bits a second, like 10G or 10 Gb/s"));
    }
    let unit = unit.trim().to_lowercase();
    let prefix = ["bit/s", "bits/s", "b/s", "bps", "bit", "be", "b"]
        .iter()
        .find_map(|end| unit.strip_suffix(end))
        .unwrap_or(&unit);
    let zeros = 3 * ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix).ok_or_else(wrong)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let bits =
        format!("{whole}{fraction:0<zeros$}").parse::<u64>().ok().filter(|&bits| bits > 0 && fraction.len() <= zeros);
    match bits.ok_or_else(wrong)? {
        ..8000 => Err(format!("\"{text}\" is too slow for a link; add the unit, like {whole}M or {whole}G")),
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
    fn a_rate_that_could_be_misread_is_refused() {
        for text in ["10GB", "10 GB/s", "10", "0G", "-1G", "2,5G", "G", "1.2.3G", "fast", "99999999999T", ""] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_a_unit_and_a_length() {
        assert_eq!(duration("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert!(["10", "0s", "-5m", "1 month"].into_iter().all(|text| duration(text).is_err()));
    }
}
