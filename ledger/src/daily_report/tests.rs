//! Invented findings and records, on a report of the minutes from 600 to 660.

use serde_json::json;

use super::*;
use crate::answer::{ClaimRow, Condition, Direction, Explanation, WhileFull};
use crate::attribute::grouping::Teams;
use crate::diagnose::diagnosis::Loss;
use crate::diagnose::fleet_correlation::Occurrence;
use crate::findings::{State, Subject};
use crate::model::intervals::Intervals;
use crate::model::owner::{Kind, Owner};
use crate::summary::attendance::Attendance;
use crate::summary::record::Record;

const SPAN: Span = minutes(600, 660);

const fn minute(number: i64) -> Time {
    Time::from_secs(number * 60)
}

const fn minutes(start: i64, end: i64) -> Span {
    Span::new(minute(start), minute(end))
}

/// About a link of its own.
fn open(id: u32, severity: Severity, held: Span) -> Finding {
    let finding = Finding {
        id: format!("F-{id}"),
        subject: Subject { kind: FindingKind::Full, link: Some(format!("link-{id}")), ..Subject::default() },
        severity,
        summary: "ny-chi FULL all its time, dropping".into(),
        start: held.start,
        end: held.end,
        spells: Intervals::from_iter([held]),
        ..Finding::default()
    };
    finding.with_memory(serde_json::from_value(json!({ "headline": ["ny-chi FULL ", ", dropping"] })).unwrap())
}

fn resolved(id: u32, severity: Severity, held: Span) -> Finding {
    Finding { state: State::Resolved, closed_at: Some(held.end), ..open(id, severity, held) }
}

fn sources(findings: &[Finding]) -> Sources<'_> {
    Sources {
        span: SPAN,
        now: minute(900),
        known_until: minute(900),
        links: Vec::new(),
        tally: Tally { seen: SPAN.seconds(), ..Tally::default() },
        findings,
        lasting: Duration::from_mins(5),
        hosts: &[],
        downtime: Duration::ZERO,
    }
}

fn ids<'a>(all: impl Iterator<Item = &'a Exception>) -> Vec<&'a str> {
    all.map(|one| one.finding.as_str()).collect()
}

#[test]
fn the_open_and_critical_come_first_and_the_resolved_are_not_to_act_on() {
    let findings = [
        resolved(1, Severity::Critical, minutes(550, 560)),
        resolved(2, Severity::Critical, minutes(605, 615)),
        open(3, Severity::Warning, minutes(640, 900)),
        Finding { state: State::Acknowledged, ..open(4, Severity::Critical, minutes(650, 900)) },
        open(5, Severity::Critical, minutes(100, 900)),
    ];
    let report = Report::of(sources(&findings));
    assert_eq!(ids(report.exceptions.iter()), ["F-5", "F-4", "F-3", "F-2", "F-1"]);
    assert_eq!(ids(report.resolved()), ["F-2", "F-1"]);
    assert_eq!(report.exceptions[3].resolved_at, Some(minute(615)));
    assert!(report.summary.starts_with("3 to act on (2 critical); 1 resolved;"), "{}", report.summary);
    assert!(Report::of(sources(&findings[..2])).summary.starts_with("nothing to act on; 1 resolved;"));
}

#[test]
fn a_problem_that_came_back_is_shown_by_its_open_finding() {
    let first = resolved(1, Severity::Critical, minutes(600, 630));
    let again = Finding { id: "F-2".into(), ..open(1, Severity::Warning, minutes(650, 660)) };
    let [only] = &Report::of(sources(&[first, again])).exceptions[..] else { panic!() };
    assert_eq!((only.finding.as_str(), only.is_open(), only.episodes, only.seconds), ("F-2", true, 2, 2400.0));
}

#[test]
fn an_open_finding_that_the_data_could_not_show_is_not_cleared() {
    let findings = [open(1, Severity::Critical, minutes(550, 590)), open(2, Severity::Critical, minutes(100, 200))];
    let report = Report::of(sources(&findings));
    assert!(report.to_act_on().map(|one| (one.trend, one.episodes)).eq([(Trend::Ongoing, 0); 2]));
}

#[test]
fn resolving_a_finding_later_makes_no_revision() {
    let [before, after] = [open, resolved].map(|make| Report::of(sources(&[make(1, Severity::Critical, SPAN)])));
    assert!(before.agrees_with(&after) && !before.agrees_with(&Report::of(sources(&[]))));
}

#[test]
fn a_summary_has_the_time_within_the_span() {
    let summary = |held| Report::of(sources(&[open(1, Severity::Critical, held)])).exceptions.remove(0).summary;
    assert_eq!(summary(minutes(100, 900)), "ny-chi FULL 60m, dropping");
    assert_eq!(summary(minutes(650, 900)), "ny-chi FULL 10m, dropping");
    assert_eq!(summary(minutes(610, 620)), "ny-chi FULL all its time, dropping");
}

#[test]
fn only_the_hosts_that_had_the_cause_in_the_span_are_counted() {
    let cause = CauseKind::NAMES[0].0;
    let mut finding = open(1, Severity::Critical, minutes(610, 900));
    finding.subject.cause = Some(cause);
    finding.hosts = ["early", "late", "later"].map(String::from).into();
    let had = Occurrence {
        cause,
        root: cause,
        loss: Loss::Seen,
        warning: false,
        start: minute(610),
        end: minute(620),
        summary: String::new(),
        minor: false,
        facts: Default::default(),
        instances: Vec::new(),
    };
    let hosts = [
        Host { name: "early".into(), causes: vec![had], ..Host::default() },
        Host { name: "late".into(), ..Host::default() },
    ];
    assert_eq!(Report::of(Sources { hosts: &hosts, ..sources(&[finding]) }).exceptions[0].hosts, 1);
}

#[test]
fn a_finding_is_on_its_second_day_only_after_24_hours() {
    let day =
        |start| Report::of(sources(&[open(1, Severity::Critical, minutes(start, 9000))])).exceptions[0].day(SPAN.end);
    assert_eq!([day(590), day(660 - 1439), day(660 - 1441), day(660 - 3 * 1441)], [1, 1, 2, 4]);
}

#[test]
fn sites_that_went_blind_together_are_one_problem() {
    let blind = |id, site: &str, other: &str, held| {
        let subject = Subject { kind: FindingKind::Blind, site: Some(site.into()), ..Subject::default() };
        let memory = serde_json::from_value(json!({ "mentions": [format!("site:{other}")] })).unwrap();
        Finding { subject, ..open(id, Severity::Critical, held) }.with_memory(memory)
    };
    let count = |end| {
        let both = [blind(1, "ny", "chi", minutes(610, 620)), blind(2, "chi", "ny", minutes(610, end))];
        Report::of(sources(&both)).exceptions.len()
    };
    assert_eq!([count(620), count(650)], [1, 2]);
}

#[test]
fn a_span_with_no_data_gives_no_all_clear() {
    let summary = |findings: &[Finding]| Report::of(Sources { tally: Tally::default(), ..sources(findings) }).summary;
    assert_eq!(summary(&[]), "no data");
    assert_eq!(summary(&[resolved(1, Severity::Critical, minutes(550, 560))]), "no data");
    assert_eq!(summary(&[open(1, Severity::Critical, SPAN)]), "no data; 1 to act on (1 critical)");
}

#[test]
fn a_span_is_divided_into_whole_five_minutes_and_what_is_left() {
    let parts = |start, end| (ends::middle(minutes(start, end)), ends::ends(minutes(start, end)));
    assert_eq!(parts(2, 62), (Some(minutes(5, 60)), vec![minutes(2, 5), minutes(60, 62)]));
    assert_eq!(parts(0, 60), (Some(minutes(0, 60)), vec![]));
    assert_eq!(parts(1, 3), (None, vec![minutes(1, 3)]));
    assert_eq!(parts(0, 3), (None, vec![minutes(0, 3)]));
    assert_eq!(parts(3, 7), (None, vec![minutes(3, 5), minutes(5, 7)]));
}

#[test]
fn silence_outside_the_span_is_not_counted() {
    let slot = Attendance {
        span: minutes(0, 5),
        switches: 1,
        silent_switches: [("ny-sw".into(), Intervals::from_iter([minutes(0, 4)]))].into(),
        ..Attendance::default()
    };
    let none = Intervals::default();
    let of = |by_minute| ends::tally_of_end(minutes(3, 5), Tally::of(slot.clone(), &none), by_minute, &none);
    let exact = of(slot.clone());
    assert_eq!((exact.silent_switches["ny-sw"], exact.seen), (60.0, 60.0));
    let expired = of(Attendance::default());
    assert_eq!((expired.silent_switches["ny-sw"], expired.seen), (96.0, 24.0));
}

#[test]
fn an_end_in_which_no_link_was_judged_does_not_balance_the_unknown() {
    let judged = Tally { links: 1, unknown: ["ny-chi".into()].into(), ..Tally::default() };
    assert_eq!(ends::join(vec![Tally::default(), judged]).unknown.len(), 1);
}

fn way(record: &Record, direction: Direction, teams: &Teams) -> WanWay {
    let answer = Explanation { link: "ny-chi".into(), directions: vec![direction], ..Explanation::default() };
    let last_week = &Record::default();
    wan_ways(LinkSources { span: SPAN, record, answer: &answer, last_week, teams, window: Duration::from_secs(10) })
        .remove(0)
}

fn claim(user: &str, bytes: u64) -> ClaimRow {
    let owner = Owner { uid: Some(1), user: Some(user.into()), ..Owner::of_kind(Kind::Process) };
    ClaimRow { owner, bytes, ..ClaimRow::default() }
}

#[test]
fn every_team_is_listed_and_the_rows_add_up_to_what_was_measured() {
    let teams: Teams = (1..=8).map(|n| (format!("u{n}"), format!("team-{n}"))).collect();
    let mut claims: Vec<ClaimRow> = (1..=8).map(|n| claim(&format!("u{n}"), n * 100)).collect();
    let nobodys = |kind, bytes| ClaimRow { owner: Owner::of_kind(kind), bytes, ..ClaimRow::default() };
    claims.extend([claim("guest", 30), claim("visitor", 20), nobodys(Kind::Kernel, 7), nobodys(Kind::Other, 3)]);
    let mut record = Record::default();
    record.ways[0].claimed.owners = claims.into();
    record.ways[0].full.owners = vec![claim("u1", 90)].into();
    for measured in [4000, 3000] {
        let direction = Direction {
            measured_bytes: Some(measured),
            claimed_bytes: Some(3665),
            while_full: Some(WhileFull { measured_bytes: 100, ..WhileFull::default() }),
            ..Direction::default()
        };
        let rows = way(&record, direction, &teams).teams;
        let unclaimed = measured.cast_signed() - 3665;
        let rest: Vec<_> = rows[8..].iter().map(|row| (row.whose, row.bytes)).collect();
        let expected = [
            (Whose::NoTeam, 50),
            (Whose::NoUser, 7),
            (Whose::SmallOwners, 3),
            (Whose::Overhead, 5),
            (Whose::Unclaimed, unclaimed),
        ];
        assert_eq!(rest, expected);
        assert_eq!(rows.iter().map(|row| row.bytes).sum::<i64>(), measured.cast_signed());
        assert_eq!((rows[7].team.as_deref(), rows[7].while_full_bytes), (Some("team-1"), Some(90)));
        assert_eq!(rows.iter().filter_map(|row| row.while_full_bytes).sum::<i64>(), 100);
    }
    assert_eq!(way(&record, Direction { measured_bytes: Some(1), ..Direction::default() }, &teams).teams, []);
}

#[test]
fn time_down_and_time_full_are_within_the_span_and_a_link_that_has_not_come_up_is_still_down() {
    let mut record = Record::default();
    record.ways[0].usage.measured.add(SPAN);
    let of = |times: Span| {
        let direction = Direction {
            down: vec![times],
            full: vec![times],
            utilisation: Some(0.5),
            condition: Condition::Down,
            ..Direction::default()
        };
        let way = way(&record, direction, &Teams::new());
        (way.down_seconds, way.full_seconds, way.still_down)
    };
    assert_eq!(of(minutes(599, 660)), (Some(3600.0), Some(3600.0), true));
    assert_eq!(of(minutes(599, 659)), (Some(3540.0), Some(3540.0), false));
}

#[test]
fn a_link_whose_samples_are_missing_is_not_said_never_to_have_been_full() {
    let direction = Direction { utilisation: Some(0.5), condition: Condition::Unknown, ..Direction::default() };
    assert_eq!(way(&Record::default(), direction, &Teams::new()).full_seconds, None);
}

#[test]
fn a_gap_that_only_the_whole_span_shows_is_counted_in_the_books() {
    let links = vec![WanWay { link: "ny-chi".into(), verdict: Verdict::Gap, ..WanWay::default() }];
    let books = Report::of(Sources { links, tally: Tally { links: 3, ..Tally::default() }, ..sources(&[]) }).books;
    assert_eq!((books.balanced, books.gap), (2, 1));
}
