//! The commands about findings, silences and reports.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Subcommand;
use jiff::Zoned;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use ledger::daily_report::Report;
use ledger::model::traffic::Rate;
use serde_json::json;
use terminal::{BadInput, now, print, units};

use super::when::{self, When};
use super::{Cli, Time};
use crate::answers::test_pages::Tested;
use crate::api::silences::{Request, Silences};
use crate::render::report::{Format, Shown};
use crate::render::{self};

#[derive(Subcommand)]
pub enum Command {
    /// List the open findings, and those of the last 24 hours unless a time is given
    Findings {
        /// Only those that are open or acknowledged
        #[arg(long)]
        open: bool,
        #[command(flatten)]
        time: Time,
    },
    /// Show a finding, with its explanation from when it opened and the latest one. `finding test` lists the test pages
    Finding { id: String },
    /// Acknowledge a finding, here and in PagerDuty
    #[command(visible_alias = "acknowledge")]
    Ack { id: String },
    /// Resolve a finding, here and in PagerDuty. If the problem lasts, a new one opens
    Resolve { id: String },
    /// Keep the findings of a site, switch, host or link from paging for a time. They are still recorded
    Silence {
        /// A site, switch, host or link, or all; write switch:NAME and so on if several have the name
        scope: String,
        /// How long the silence lasts; at most 30d
        #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
        duration: Duration,
        /// When the silence starts: a date and time, or a time of day such as 22:00 for the next one [default: now]
        #[arg(long, value_name = "TIME")]
        start: Option<String>,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Accept a link's known gap (traffic with no known owner), so that it does not page for a time
    Accept {
        link: String,
        /// The rate to accept, such as 500M; above this rate the gap can page again
        #[arg(long, value_name = "RATE", value_parser = units::rate)]
        up_to: Rate,
        /// How long to accept the gap; at most 366d
        #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
        duration: Duration,
        /// Only the direction from this site or switch
        #[arg(long, value_name = "END")]
        from: Option<String>,
        #[arg(long)]
        reason: Option<String>,
    },
    /// List the silences and accepted gaps
    Silences,
    /// End a silence or an acceptance now
    Unsilence { id: String },
    /// Send a real page that resolves itself in a minute, and say whether it was delivered
    TestPage {
        /// Page as this team's policy says
        #[arg(long)]
        team: Option<String>,
        /// Page as this link's policy says
        #[arg(long, conflicts_with = "team")]
        link: Option<String>,
    },
    /// Print the report for a day, or for any span of time
    Report {
        /// A date in the server's report zone, today, yesterday, or A..B of dates or times [default: yesterday]
        #[arg(value_name = "DATE")]
        when: Vec<String>,
        #[arg(long, default_value = "text")]
        format: Format,
        /// An earlier revision of a day's report
        #[arg(long, value_name = "N")]
        revision: Option<u16>,
        /// The time zone to show times in, such as America/Chicago [default: the report's zone if DATE is in dates, or else this machine's]
        #[arg(long, value_parser = time_zone)]
        zone: Option<TimeZone>,
    },
}

fn user() -> Option<String> {
    ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok())
}

fn time_zone(name: &str) -> Result<TimeZone, &'static str> {
    let found = TimeZone::get(name).or_else(|_| TimeZoneDatabase::bundled().get(name));
    found.map_err(|_| "it is not a zone; write it like America/Chicago or UTC")
}

/// Dates are left to the server, which knows the zone of its reports.
fn report_span(text: &str, now: &Zoned) -> Result<Vec<(&'static str, String)>> {
    let is_a_day = |part: &str| matches!(when::parse(part, None, now), Ok(When::Span(..)));
    if text.is_empty() {
        return Ok(Vec::new());
    } else if !text.contains("..") || text.split("..").all(is_a_day) {
        return Ok(vec![("date", text.into())]);
    }
    Ok(match when::parse(text, None, now).map_err(BadInput)? {
        When::Span(start, end) => vec![("start", start.to_string()), ("end", end.to_string())],
        When::Now | When::At(_) => vec![("date", text.into())],
    })
}

impl Command {
    pub async fn run(&self, cli: &Cli, zone: &TimeZone) -> Result<()> {
        let silence = async |request: Request| {
            cli.tell("silences", &request, |made| render::silence(made, zone, now())).await.map(drop)
        };
        match self {
            Self::Findings { open, time } => {
                let query =
                    [time.explicit_query()?, open.then(|| ("live", "true".into())).into_iter().collect()].concat();
                cli.ask("findings", &query, |answer| render::findings(answer, zone)).await
            }
            Self::Finding { id } if id.trim().eq_ignore_ascii_case("test") => {
                cli.ask("test-pages", &[], |answer| render::test_pages(answer, zone)).await
            }
            Self::Finding { id } => {
                cli.ask("finding", &[("id", id.clone())], |answer| render::finding(answer, zone, now())).await
            }
            Self::Ack { id } => cli
                .tell("finding/acknowledge", &json!({ "id": id, "by": user() }), render::finding_line)
                .await
                .map(drop),
            Self::Resolve { id } => {
                cli.tell("finding/resolve", &json!({ "id": id, "by": user() }), render::finding_line).await.map(drop)
            }
            Self::Silence { scope, duration, start, reason } => {
                let start = start
                    .as_ref()
                    .map(|text| when::upcoming(text, &Zoned::now()))
                    .transpose()
                    .map_err(BadInput)?
                    .map(Into::into);
                let end = start.unwrap_or_else(now) + *duration;
                silence(Request {
                    scope: scope.clone(),
                    start,
                    end,
                    reason: reason.clone(),
                    by: user(),
                    ..Request::default()
                })
                .await
            }
            Self::Accept { link, up_to, duration, from, reason } => {
                let (scope, from, reason) = (link.clone(), from.clone(), reason.clone());
                silence(Request {
                    scope,
                    start: None,
                    end: now() + *duration,
                    ceiling_bps: Some(up_to.0),
                    from,
                    reason,
                    by: user(),
                })
                .await
            }
            Self::Silences => {
                cli.ask("silences", &[], |all: &Silences| render::silences(&all.silences, zone, now())).await
            }
            Self::Unsilence { id } => {
                let words = |ended: &ledger::findings::silence::Silence| render::silence(ended, zone, ended.end);
                cli.tell("silence/end", &json!({ "id": id }), words).await.map(drop)
            }
            Self::TestPage { team, link } => {
                let answer: Tested = cli
                    .tell("test-page", &json!({ "team": team, "link": link }), |answer| render::tested(answer, zone))
                    .await?;
                ensure!(answer.page.sent.iter().all(|sent| sent.delivered), "the test page was not delivered");
                Ok(())
            }
            Self::Report { when, format, revision, zone: chosen } => {
                let now = Zoned::now().with_time_zone(chosen.as_ref().unwrap_or(zone).clone());
                let mut query = report_span(when.join(" ").trim(), &now)?;
                let is_of_times = query.iter().any(|(key, _)| *key == "start");
                query.extend(revision.map(|number| ("revision", number.to_string())));
                if cli.json {
                    return cli.ask("report", &query, |_: &Report| String::new()).await;
                }
                let report: Report = cli.client()?.get("report", &query).await?;
                print(&Shown::new(&report, chosen.clone().or(is_of_times.then(|| zone.clone()))).render(*format)?)
            }
        }
    }
}
