//! What a manager reads, from invented figures and from a report that an earlier release stored.

use ledger::answer::Verdict;
use ledger::daily_report::{BookCounts, Exception, Pages, Share, TeamRow, Trend, WanWay, Whose};
use ledger::findings::{Severity, State};
use ledger::model::time::Span;

use super::*;

const GB: i64 = 1_000_000_000;

/// From midnight UTC on Tue 2026-12-15.
fn hour(number: i64) -> Time {
    Time::from_secs(1_797_292_800 + number * 3600)
}

fn in_zone<'a>(report: &'a Report, zone: &str) -> Shown<'a> {
    Shown::new(report, Some(TimeZone::get(zone).unwrap()))
}

fn exception(id: &str, summary: &str, severity: Severity, since: Time, last_seen: Time) -> Exception {
    Exception {
        trend: if since < hour(0) { Trend::Ongoing } else { Trend::New },
        finding: id.into(),
        summary: summary.into(),
        severity,
        state: Some(State::Open),
        since,
        last_seen: Some(last_seen),
        episodes: 1,
        seconds: last_seen.min(hour(24)).since(since.max(hour(0))).as_secs_f64(),
        ..Exception::default()
    }
}

fn way() -> WanWay {
    let row = |whose, team: Option<&str>, bytes: i64, while_full: i64| TeamRow {
        whose,
        team: team.map(String::from),
        bytes: bytes * GB,
        while_full_bytes: Some(while_full * GB),
    };
    let teams = [
        ("platform", 500, 10),
        ("speech", 200, 5),
        ("storage", 100, 0),
        ("=search", 60, 0),
        ("<b>", 50, 0),
        ("vision", 40, 35),
    ];
    let mut teams = teams.map(|(team, bytes, while_full)| row(Whose::Team, Some(team), bytes, while_full)).to_vec();
    teams.extend([row(Whose::NoTeam, None, 30, 0), row(Whose::Unclaimed, None, 20, 0)]);
    let share =
        |name: &str, bytes: i64| Share { name: name.into(), bytes: (bytes * GB).unsigned_abs(), ..Share::default() };
    WanWay {
        link: "ny-chi".into(),
        way: "NY -> CHI".into(),
        capacity_bps: Some(10_000_000_000),
        verdict: Verdict::Gap,
        measured_seconds: 86_400.0,
        measured_bytes: Some(1_000_000_000_000),
        claimed_bytes: Some(980_000_000_000),
        named_bytes: Some(980_000_000_000),
        unclaimed_bytes: Some(20 * GB),
        dropped_frames: Some(1200),
        full_seconds: Some(3600.0),
        p95_bps: Some(7_800_000_000),
        teams,
        top_users: vec![share("svc-mirror", 500)],
        top_user_while_full: Some(share("u1001", 35)),
        ..WanWay::default()
    }
}

fn day() -> Report {
    let blind = exception("F-2", "Reconcile is BLIND in chi for 60m", Severity::Critical, hour(2), hour(3));
    Report {
        date: Some("2026-12-15".into()),
        zone: "UTC".into(),
        start: hour(0),
        end: hour(24),
        revision: Some(1),
        made_at: hour(30),
        summary: "2 to act on (1 critical); 1 resolved; ny-chi full 60 min; 98% of WAN bytes named".into(),
        completeness: 1.0,
        exceptions: vec![
            exception("F-3", "ny-chi NY->CHI FULL 60m: 70% u1001 rsync", Severity::Critical, hour(23), hour(30)),
            exception("F-1", "ny-chi NY->CHI GAP 24h: 2 Mb/s unclaimed", Severity::Warning, hour(-30), hour(24)),
            Exception { state: Some(State::Resolved), resolved_at: Some(hour(4)), ..blind },
        ],
        links: vec![way()],
        books: BookCounts { links: 9, balanced: 8, gap: 1, ..BookCounts::default() },
        pages: Pages { sent: 2, ..Pages::default() },
        ..Report::default()
    }
}

#[test]
fn a_day_opens_with_what_is_open_and_lists_every_team() {
    insta::assert_snapshot!(Shown::new(&day(), None).text());
}

#[test]
fn a_span_with_no_data_says_only_that() {
    let links = vec![WanWay { link: "ny-chi".into(), ..WanWay::default() }];
    let times = Report { start: hour(0), end: hour(1), made_at: hour(30), ..Report::default() };
    let report = Report { summary: "no data".into(), links, ..times };
    insta::assert_snapshot!(Shown::new(&report, None).text());
    assert!(Shown::new(&report, None).html().contains(heading::NO_DATA));
}

#[test]
fn a_report_of_an_earlier_release_is_shown_with_what_it_has() {
    let report: Report = serde_json::from_str(include_str!("../../../../fixtures/format-1/report.json")).unwrap();
    let shown = in_zone(&report, "UTC");
    insta::assert_snapshot!(shown.text());
    assert!(shown.html().contains("vision 52%, platform 22%, speech 12%"));
    assert!(sheet::csv(&report).unwrap().lines().nth(1).unwrap().ends_with(",vision,1041095695902,,,,,"));
}

#[test]
fn a_stored_report_does_not_put_a_finding_of_the_same_hour_on_its_second_day() {
    let report: Report = serde_json::from_str(include_str!("../../../../fixtures/format-2/report.json")).unwrap();
    let shown = in_zone(&report, "UTC");
    for words in [shown.text(), shown.html()] {
        assert!(words.contains("F-11: began 2027-01-02 09:07.") && !words.contains("day 2"), "{words}");
    }
    assert_eq!((report.to_act_on().count(), report.resolved().count()), (2, 2));
}

#[test]
fn a_span_has_the_dates_of_the_readers_zone_and_a_day_keeps_its_own() {
    let span = Report { date: None, revision: None, start: hour(6), end: hour(30), ..day() };
    let shown = in_zone(&span, "America/Chicago");
    assert!(in_zone(&span, "UTC").subject().starts_with("Reconcile Tue 15 Dec to Wed 16 Dec: "));
    for words in [shown.text(), shown.html()] {
        let all = ["Reconcile Tue 15 Dec: ", "Tue 2026-12-15 00:00:00 to", "began 2026-12-15 17:00"];
        assert!(all.iter().all(|part| words.contains(part)), "{words}");
    }
    let text = in_zone(&day(), "America/Chicago").text().replace('\n', " ");
    assert!(text.starts_with("Reconcile Tue 15 Dec: ") && text.contains("Days begin at midnight in UTC."), "{text}");
}

#[test]
fn each_span_and_revision_has_its_own_file_name() {
    let span = Report { date: None, revision: None, end: hour(48), made_at: hour(50), ..day() };
    let all = [
        (day(), "reconcile-2026-12-15.csv"),
        (Report { revision: Some(2), ..day() }, "reconcile-2026-12-15-revision-2.csv"),
        (Report { revision: None, made_at: hour(9), ..day() }, "reconcile-2026-12-15-so-far.csv"),
        (Report { whole_days: true, ..span.clone() }, "reconcile-2026-12-15-to-2026-12-16.csv"),
        (span, "reconcile-2026-12-14T180000-to-2026-12-16T180000-CST.csv"),
    ];
    for (report, name) in all {
        assert_eq!(in_zone(&report, "America/Chicago").file_name(Format::Csv), name);
    }
}

#[test]
fn the_sheet_has_a_column_for_each_team_and_its_row_adds_up() {
    let sheet = sheet::csv(&day()).unwrap();
    let [heading, row] = [0, 1].map(|line| sheet.lines().nth(line).unwrap().split(',').collect::<Vec<_>>());
    let first = heading.iter().position(|column| *column == "no_team_bytes").unwrap();
    let unclaimed = heading.iter().position(|column| *column == "unclaimed_bytes").unwrap();
    let sum: i64 = row[first..].iter().chain([&row[unclaimed]]).map(|cell| cell.parse::<i64>().unwrap()).sum();
    assert_eq!((sum, heading.len() - first), (1000 * GB, 4 + 6));
    assert_eq!((heading.last(), row.last()), (Some(&"team_bytes:vision"), Some(&"40000000000")));
    assert!(Shown::new(&day(), None).html().contains("<td>&lt;b&gt;</td>"));
}

#[test]
fn a_link_that_has_not_come_up_is_not_said_to_have_been_down() {
    let says = |still_down, made_at| {
        let down = vec![Span::new(hour(23), hour(24))];
        let report =
            Report { links: vec![WanWay { down, down_seconds: Some(3600.0), still_down, ..way() }], made_at, ..day() };
        Shown::new(&report, None).notes().remove(0).1.concat()
    };
    assert_eq!(says(false, hour(24)), "ny-chi was down 60 min, from 2026-12-15 23:00");
    assert_eq!(says(true, hour(24)), "ny-chi is still down: 60 min, from 2026-12-15 23:00");
    assert_eq!(says(true, hour(30)), "ny-chi was still down at the end of the span: 60 min, from 2026-12-15 23:00");
}

#[test]
fn parallel_links_are_told_apart_by_name() {
    let report = Report { links: vec![way(), WanWay { link: "ny-chi-backup".into(), ..way() }], ..day() };
    let text = Shown::new(&report, None).text();
    assert!(text.lines().any(|line| line.starts_with("ny-chi-backup ") && line.contains("10 Gb/s")), "{text}");
}
