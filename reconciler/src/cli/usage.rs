//! The commands `usage`, `diff` and `growth`.

use std::time::Duration;

use anyhow::Result;
use clap::{Subcommand, ValueEnum};
use jiff::Zoned;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use ledger::model::time::{Span, Time};
use ledger::usage::months;
use terminal::{BadInput, units};

use super::Cli;
use super::when::{self, When};
use crate::render;

const GROUPINGS: [&str; 5] = ["user", "team", "program", "job", "port"];
const SPANS: &str = "write 2026-12, this month, last month, 30d, yesterday, 2026-12-15, or A..B";
const TEXT_ROWS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Csv,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say who used the links between sites over a long span: bytes, share, 95th percentile and cost
    Usage {
        /// 2026-12, this month, last month, 30d, yesterday, 2026-12-15, or A..B [default: this month]
        span: Vec<String>,
        /// Length of the span: it starts where SPAN starts, or ends now if SPAN is now
        #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
        duration: Option<Duration>,
        /// Group the rows by this
        #[arg(long, value_name = "WHAT", value_parser = GROUPINGS, default_value = "user")]
        by: String,
        /// Only this link [default: each link between sites, and all together]
        #[arg(long)]
        link: Option<String>,
        /// Rows to list; a last row sums the rest [default: 10, or 50 with --json; all with --by team or in CSV]
        #[arg(long, value_name = "N")]
        rows: Option<usize>,
        #[arg(long, default_value = "text")]
        format: Format,
    },
    /// Say what changed on a link: who is new, who grew and who left, and what changed in routes and configuration
    Diff {
        /// A link's or bundle's name, SWITCH:PORT or HOST:INTERFACE
        link: String,
        /// 14:05, "yesterday 14:05", 2026-12-15, 2026-12 or FROM..TO; an instant means the five minutes around it [default: now]
        a: Option<String>,
        /// The time to compare A with [default: the same time the day before]
        b: Option<String>,
        /// Length of both spans: each starts at its time, or ends now if that time is now
        #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
        duration: Option<Duration>,
        /// Group the rows by this
        #[arg(long, value_name = "WHAT", value_parser = GROUPINGS, default_value = "user")]
        by: String,
        /// Changes to list for each direction [default: 10, or 50 with --json]
        #[arg(long, value_name = "N")]
        rows: Option<usize>,
    },
    /// Say how each link's busy hour grows, when the link would be full, and whose growth that is
    Growth {
        /// The span to take the trend from, written as for `reconcile usage` [default: the last 90 days]
        span: Vec<String>,
        /// Break the growth down by this
        #[arg(long, value_name = "WHAT", value_parser = GROUPINGS, default_value = "user")]
        by: String,
        /// Only this link [default: each link between sites]
        #[arg(long)]
        link: Option<String>,
    },
}

type Query = Vec<(&'static str, String)>;

fn month(text: &str, now: &Zoned) -> Option<Span> {
    let day = match text.trim().to_lowercase().replace('-', " ").as_str() {
        "this month" | "month" => now.date(),
        "last month" => now.date().first_of_month().yesterday().ok()?,
        _ => Date::strptime("%Y-%m-%d", format!("{}-01", text.trim())).ok()?,
    };
    months::month(day, now.time_zone())
}

/// As any command reads a time, and also a month, several, or a length back from now.
fn parse(text: &str, length: Option<Duration>, now: &Zoned) -> Result<When, String> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let edge = |part: &str, end: fn(Span) -> Time| month(part, now).map_or(part.into(), |own| end(own).to_string());
    match (month(first, now).or(month(last, now)), units::duration(text), length) {
        (Some(_), _, Some(_)) if first == last => when::parse(&edge(first, |own| own.start), length, now),
        (Some(_), ..) => {
            when::parse(&format!("{}..{}", edge(first, |own| own.start), edge(last, |own| own.end)), length, now)
        }
        (None, Ok(back), None) if !text.contains(':') => when::parse("now", Some(back), now),
        _ => when::parse(text, length, now),
    }
}

fn span(words: &[String], length: Option<Duration>, now: &Zoned) -> Result<Query, String> {
    let text = if words.is_empty() { "now".into() } else { words.join(" ") };
    match parse(&text, length, now) {
        _ if words.is_empty() && length.is_none() => Ok(Vec::new()),
        Ok(When::Span(start, end)) => Ok(vec![("start", start.to_string()), ("end", end.to_string())]),
        Err(why) if text.contains("..") => Err(why),
        _ => Err(format!("\"{text}\" is not a span; {SPANS}")),
    }
}

/// `keys` are those of an instant, a start and an end.
fn time(when: When, keys: [&'static str; 3]) -> Query {
    match when {
        When::Now => vec![(keys[0], terminal::now().to_string())],
        When::At(at) => vec![(keys[0], at.to_string())],
        When::Span(start, end) => vec![(keys[1], start.to_string()), (keys[2], end.to_string())],
    }
}

fn two_times(a: Option<&str>, b: Option<&str>, length: Option<Duration>, now: &Zoned) -> Result<Query, String> {
    // "yesterday 14:05" without its quotes is one time.
    let joined = a.zip(b).map(|(day, clock)| format!("{day} {clock}"));
    let joined = joined.filter(|both| !both.contains("..") && when::parse(both, None, now).is_ok());
    let mut query = time(parse(joined.as_deref().or(a).unwrap_or("now"), length, now)?, ["at", "start", "end"]);
    if let Some(b) = b.filter(|_| joined.is_none()) {
        query.extend(time(parse(b, length, now)?, ["against_at", "against_start", "against_end"]));
    }
    Ok(query)
}

impl Command {
    pub async fn run(&self, cli: &Cli, zone: &TimeZone) -> Result<()> {
        let now = Zoned::now();
        let rest = |link: Option<&String>, by: &String, rows: Option<usize>| -> Query {
            let all = [
                ("link", link.cloned()),
                ("by", Some(by.clone())),
                ("rows", rows.map(|rows| rows.to_string())),
                ("zone", zone.iana_name().map(String::from)),
            ];
            all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
        };
        match self {
            Self::Usage { span: words, duration, by, link, rows, format } => {
                let is_short = *format == Format::Text && !cli.json && by != "team";
                let rest = rest(link.as_ref(), by, rows.or(is_short.then_some(TEXT_ROWS)));
                let query = [span(words, *duration, &now).map_err(BadInput)?, rest].concat();
                if *format == Format::Csv && !cli.json {
                    return cli.client()?.download("usage.csv", &query).await;
                }
                cli.ask("usage", &query, |answer| render::usage::text(answer, zone)).await
            }
            Self::Diff { link, a, b, duration, by, rows } => {
                let times = two_times(a.as_deref(), b.as_deref(), *duration, &now).map_err(BadInput)?;
                let query = [times, rest(Some(link), by, rows.or((!cli.json).then_some(TEXT_ROWS)))].concat();
                cli.ask("diff", &query, |answer| render::diff::text(answer, zone)).await
            }
            Self::Growth { span: words, by, link } => {
                let query = [span(words, None, &now).map_err(BadInput)?, rest(link.as_ref(), by, None)].concat();
                cli.ask("growth", &query, |answer| render::growth::text(answer, zone)).await
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chicago() -> Zoned {
        let now: jiff::Timestamp = "2026-12-15T16:00:00Z".parse().unwrap();
        now.to_zoned(TimeZone::posix("CST6CDT,M3.2.0,M11.1.0").unwrap())
    }

    fn values(query: Result<Query, String>) -> String {
        query.map_or_else(|why| why, |all| all.iter().map(|(_, value)| &value[..16]).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn a_span_is_a_month_a_length_or_any_that_explain_takes() {
        for (text, utc) in [
            ("2026-11", "2026-11-01T05:00 2026-12-01T06:00"),
            ("Last month", "2026-11-01T05:00 2026-12-01T06:00"),
            ("this-month", "2026-12-01T06:00 2027-01-01T06:00"),
            ("2026-10..2026-11", "2026-10-01T05:00 2026-12-01T06:00"),
            ("2026-10..now", "2026-10-01T05:00 2026-12-15T16:00"),
            ("30d", "2026-11-15T16:00 2026-12-15T16:00"),
            ("2026-12-01..2026-12-03", "2026-12-01T06:00 2026-12-04T06:00"),
            ("yesterday", "2026-12-14T06:00 2026-12-15T06:00"),
        ] {
            assert_eq!(values(span(&[text.into()], None, &chicago())), utc, "{text}");
        }
        for text in ["14:05", "now", "2026-13", "december", "30"] {
            assert!(values(span(&[text.into()], None, &chicago())).contains(SPANS), "{text}");
        }
    }

    #[test]
    fn a_day_and_a_time_without_quotes_are_one_time_and_not_two() {
        let read = |a, b| values(two_times(Some(a), Some(b), None, &chicago()));
        assert_eq!(read("yesterday", "09:05"), "2026-12-14T15:05");
        assert_eq!(read("08:00", "09:05"), "2026-12-15T14:00 2026-12-15T15:05");
        assert_eq!(read("2026-12-01", "today").len(), 4 * 17 - 1);
    }
}
