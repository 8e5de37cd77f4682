//! Times as people type them, in their own zone.

use std::ops::Range;
use std::time::Duration;

use jiff::civil::{Date, DateTime, Time};
use jiff::{SignedDuration, Timestamp, Zoned};
use terminal::units;

const FORMS: &str = "write now, 14:05, yesterday 14:05, 10m ago, 2026-12-15 14:05, RFC 3339 (2026-12-15T20:05:00Z), \
                     epoch seconds, or two of them as A..B";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// By the server's clock.
    Now,
    At(Timestamp),
    Span(Timestamp, Timestamp),
}

fn clock(text: &str) -> Option<Time> {
    ["%H:%M", "%H:%M:%S%.f"].into_iter().find_map(|format| Time::strptime(format, text).ok())
}

/// Every instant at which the clocks show `time`, on the day of `near` and the days beside it.
fn showings(time: Time, near: &Zoned) -> impl Iterator<Item = Timestamp> {
    let days = [near.date().yesterday(), Ok(near.date()), near.date().tomorrow()];
    days.into_iter().flatten().flat_map(move |day| {
        let showing = near.time_zone().to_ambiguous_timestamp(day.to_datetime(time));
        let both = [showing.earlier(), showing.later()].into_iter().flatten();
        both.filter(move |&at| near.time_zone().to_datetime(at).time() == time)
    })
}

fn epoch(text: &str) -> Option<Timestamp> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, "0"));
    // 1405 is a time of day without its colon, not a moment in 1970.
    let plausible =
        (seconds.len() > 8 || seconds == "0") && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    Timestamp::new(seconds.parse().ok().filter(|_| plausible)?, format!("{fraction:0<9}").get(..9)?.parse().ok()?).ok()
}

/// The midnights that a date, `today` or `yesterday` starts and ends at.
fn whole_day(text: &str, now: &Zoned) -> Option<Range<Timestamp>> {
    let day = match text.to_lowercase().as_str() {
        "today" => now.date(),
        "yesterday" => now.date().yesterday().ok()?,
        _ => Date::strptime("%Y-%m-%d", text).ok()?,
    };
    let midnight = |day: Date| day.to_zoned(now.time_zone().clone()).ok().map(|start| start.timestamp());
    Some(midnight(day)?..midnight(day.tomorrow().ok()?)?)
}

fn instant(text: &str, now: &Zoned) -> Option<Timestamp> {
    let local = |time: DateTime| now.time_zone().to_timestamp(time).ok();
    let lower = text.to_lowercase();
    let on = |word: &str, day: Date| local(day.to_datetime(clock(lower.strip_prefix(word)?.trim_start())?));
    if lower == "now" {
        return Some(now.timestamp());
    }
    if let Some(day) = whole_day(text, now) {
        return Some(day.start);
    }
    if let Some(length) = lower.strip_suffix("ago") {
        return now.timestamp().checked_sub(units::duration(length).ok()?).ok();
    }
    if let Some(time) = clock(text) {
        return showings(time, now).filter(|&at| at <= now.timestamp()).max();
    }
    on("yesterday", now.date().yesterday().ok()?)
        .or_else(|| on("today", now.date()))
        .or_else(|| epoch(text))
        .or_else(|| text.parse().ok())
        .or_else(|| {
            text.split_once(' ')
                .and_then(|(day, time)| local(day.parse::<Date>().ok()?.to_datetime(clock(time.trim())?)))
        })
        .or_else(|| local(text.parse().ok().filter(|_| text.contains('-') && !text.contains('['))?))
}

/// A time to come: a bare time of day is the next one.
pub fn upcoming(text: &str, now: &Zoned) -> Result<Timestamp, String> {
    let (text, lower) = (text.trim(), text.trim().to_lowercase());
    let tomorrow = || {
        now.time_zone()
            .to_timestamp(now.date().tomorrow().ok()?.to_datetime(clock(lower.strip_prefix("tomorrow")?.trim())?))
            .ok()
    };
    let next = clock(text).and_then(|time| showings(time, now).filter(|&at| at >= now.timestamp()).min());
    let forms = "write 22:00, tomorrow 02:00, 2026-12-15 22:00 or RFC 3339";
    next.or_else(tomorrow).or_else(|| instant(text, now)).ok_or_else(|| format!("\"{text}\" is not a time; {forms}"))
}

/// `length` runs forward, but back from now.
pub fn parse(text: &str, length: Option<Duration>, now: &Zoned) -> Result<When, String> {
    let text = text.trim();
    let read =
        |part: &str| instant(part.trim(), now).ok_or_else(|| format!("\"{}\" is not a time; {FORMS}", part.trim()));
    let too_far = |_| "--for reaches too far".to_owned();
    match (text.split_once(".."), length) {
        (Some(_), Some(_)) => Err("give either A..B or --for, not both".into()),
        (Some((from, to)), None) => {
            let start = read(from)?;
            // A bare time of day ends on the start's day, or just after its midnight.
            let begun = start.to_zoned(now.time_zone().clone());
            let soon = |&end: &Timestamp| {
                end > start
                    && (now.time_zone().to_datetime(end).date() == begun.date()
                        || end.duration_since(start) <= SignedDuration::from_hours(12))
            };
            let end = if let Some(time) = clock(to.trim()) {
                showings(time, &begun).filter(soon).min()
            } else {
                let end = whole_day(to.trim(), now).map_or_else(|| read(to), |day| Ok(day.end))?;
                (end > start).then_some(end)
            };
            end.map(|end| When::Span(start, end))
                .ok_or_else(|| format!("\"{text}\" does not end after it starts; write the earlier time first"))
        }
        (None, None) if text.eq_ignore_ascii_case("now") => Ok(When::Now),
        (None, None) => match whole_day(text, now) {
            Some(day) => Ok(When::Span(day.start, day.end)),
            None => read(text).map(When::At),
        },
        (None, Some(length)) if text.eq_ignore_ascii_case("now") => {
            Ok(When::Span(now.timestamp().checked_sub(length).map_err(too_far)?, now.timestamp()))
        }
        (None, Some(length)) => {
            let start = read(text)?;
            Ok(When::Span(start, start.checked_add(length).map_err(too_far)?))
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn chicago(now: &str) -> Zoned {
        now.parse::<Timestamp>().unwrap().to_zoned(TimeZone::posix("CST6CDT,M3.2.0,M11.1.0").unwrap())
    }

    /// At 10:00 on 15 December in Chicago.
    fn read(text: &str, minutes: Option<u64>) -> Result<String, String> {
        let short = |at: Timestamp| at.strftime("%d %H:%M:%S%.f").to_string();
        Ok(match parse(text, minutes.map(Duration::from_mins), &chicago("2026-12-15T16:00:00Z"))? {
            When::Now => "now".into(),
            When::At(at) => short(at),
            When::Span(start, end) => format!("{} to {}", short(start), short(end)),
        })
    }

    #[test]
    fn every_accepted_form_is_read_in_the_clients_zone() {
        for (text, utc) in [
            ("now", "now"),
            ("3:05", "15 09:05:00"),
            ("14:05", "14 20:05:00"),
            ("Yesterday 09:05:30", "14 15:05:30"),
            ("10m ago", "15 15:50:00"),
            ("2026-12-01 14:05", "01 20:05:00"),
            ("2026-12-01T14:05", "01 20:05:00"),
            ("2026-12-01T14:05:00+01:00", "01 13:05:00"),
            ("2026-12-01 14:05:00Z", "01 14:05:00"),
            ("1797350400.25", "15 16:00:00.25"),
            ("1797350400.5..1797350460", "15 16:00:00.5 to 15 16:01:00"),
            ("09:55..10:05", "15 15:55:00 to 15 16:05:00"),
            ("23:50..00:10", "15 05:50:00 to 15 06:10:00"),
            ("1h ago .. now", "15 15:00:00 to 15 16:00:00"),
            ("2026-12-01", "01 06:00:00 to 02 06:00:00"),
        ] {
            assert_eq!(read(text, None).as_deref(), Ok(utc), "{text}");
        }
    }

    #[test]
    fn a_span_has_the_whole_of_a_day_at_either_end() {
        for (text, utc) in [
            ("2026-12-01..2026-12-03", "01 06:00:00 to 04 06:00:00"),
            ("2026-12-01..2026-12-01", "01 06:00:00 to 02 06:00:00"),
            ("2026-12-01 14:05 .. 2026-12-01", "01 20:05:00 to 02 06:00:00"),
            ("2026-12-01..2026-12-03 00:00", "01 06:00:00 to 03 06:00:00"),
            ("2026-12-13..yesterday", "13 06:00:00 to 15 06:00:00"),
            ("Yesterday..today", "14 06:00:00 to 16 06:00:00"),
            ("today..09:00", "15 06:00:00 to 15 15:00:00"),
            // The clocks go back, so the last day has 25 hours.
            ("2026-10-31..2026-11-01", "31 05:00:00 to 02 06:00:00"),
        ] {
            assert_eq!(read(text, None).as_deref(), Ok(utc), "{text}");
        }
        assert_eq!(read("yesterday", Some(5)).unwrap(), "14 06:00:00 to 14 06:05:00");
        assert!(read("2026-12-02..2026-12-01", None).unwrap_err().contains("earlier time first"));
    }

    #[test]
    fn a_length_runs_forward_but_back_from_now() {
        assert_eq!(read("09:00", Some(5)).unwrap(), "15 15:00:00 to 15 15:05:00");
        assert_eq!(read("now", Some(5)).unwrap(), "15 15:55:00 to 15 16:00:00");
    }

    #[test]
    fn a_bad_time_gets_the_accepted_forms() {
        for text in
            ["teatime", "25:00", "1405", "20261215", "12/01/2026", "2026-02-30 10:00", "", "..", "now..", "-5m ago"]
        {
            assert!(read(text, None).unwrap_err().contains("yesterday 14:05, 10m ago"), "{text}");
        }
        assert!(read("09:10..09:00", None).unwrap_err().contains("earlier time first"));
    }

    #[test]
    fn when_the_clocks_go_back_the_latest_past_showing_is_meant() {
        let at = |now| parse("01:30", None, &chicago(now));
        assert_eq!(at("2026-11-01T07:10:00Z"), Ok(When::At("2026-11-01T06:30:00Z".parse().unwrap())));
        assert_eq!(at("2026-11-01T09:00:00Z"), Ok(When::At("2026-11-01T07:30:00Z".parse().unwrap())));
    }
}
