//! What people read, from invented figures.

use ledger::answer::{ClaimRow, Explanation, Member, PeerShare, Squeezed, WhileFull};
use ledger::model::owner::{Kind, Owner};
use ledger::model::service_port::{ServicePort, TCP};
use ledger::query::talkers::{PortShare, Talker};
use ledger::topology::LinkKind;

use jiff::tz::TimeZone;
use ledger::model::time::{Span, Time};

use super::*;

const GB: u64 = 1_000_000_000;
const SPAN: Span = Span::new(Time::from_secs(1_797_324_660), Time::from_secs(1_797_325_620));

fn row(user: &str, program: &str, job: Option<&str>, bytes: u64) -> ClaimRow {
    let name = |text: &str| Some(text.to_owned());
    ClaimRow {
        owner: Owner {
            uid: Some(1),
            user: name(user),
            program: name(program),
            job: job.and_then(name),
            ..Owner::of_kind(Kind::Process)
        },
        host: name("chi-gpu1"),
        received: true,
        bytes,
        peers: vec![PeerShare { peer: "ny-store1".into(), bytes }],
        peer_count: 1,
        owners: 1,
        ..ClaimRow::default()
    }
}

fn direction(from: &str, to: &str, claims: Vec<ClaimRow>, unclaimed: u64) -> Direction {
    let claimed: u64 = claims.iter().map(|row| row.bytes).sum();
    let load = (claimed + unclaimed) as f64 / 1.2e12;
    Direction {
        from: format!("{from}-sw:Ethernet49"),
        to: format!("{to}-sw:Ethernet49"),
        from_site: Some(from.into()),
        to_site: Some(to.into()),
        start: SPAN.start,
        end: SPAN.end,
        seconds: SPAN.seconds(),
        verdict: Verdict::Balanced,
        condition: Condition::Ok,
        measured_bytes: Some(claimed + unclaimed),
        measured_frames: Some((claimed + unclaimed) / 1500),
        claimed_bytes: Some(claimed),
        named_bytes: Some(claims.iter().filter(|row| row.owner.is_named()).map(|row| row.bytes).sum()),
        unclaimed_bytes: Some(unclaimed.cast_signed()),
        uncertainty_bytes: Some(6 * GB),
        capacity_bps: Some(10 * GB),
        utilisation: Some(load),
        peak_utilisation: Some(load + 0.01),
        dropped_frames: Some(0),
        claims,
        ..Direction::default()
    }
}

fn shown(east: Direction, late: &[&str]) -> String {
    let west = direction("chi", "ny", vec![row("u1001", "rsync", None, 9 * GB)], 0);
    let west = if east.measured_bytes.is_some() {
        west
    } else {
        Direction { claimed_bytes: Some(0), claims: vec![], ..east.clone() }
    };
    let answer = Explanation {
        link: "ny-chi".into(),
        kind: LinkKind::Wan,
        start: SPAN.start,
        end: SPAN.end,
        provisional: !late.is_empty(),
        late_agents: late.iter().map(ToString::to_string).collect(),
        agents: 40,
        directions: vec![east, west],
        ..Explanation::default()
    };
    let text = explain(&answer, &TimeZone::posix("CST6CDT,M3.2.0,M11.1.0").unwrap(), SPAN.end);
    assert!(text.lines().all(|line| ledger::model::text::width(line) <= WIDTH), "{text}");
    text
}

fn full(claims: Vec<ClaimRow>, unclaimed: u64) -> Direction {
    let verdict = if unclaimed > 0 { Verdict::Gap } else { Verdict::Balanced };
    let claimed_bytes = claims.iter().map(|row| row.bytes).sum();
    let while_full = WhileFull {
        seconds: SPAN.seconds(),
        measured_bytes: claimed_bytes + unclaimed,
        claimed_bytes,
        claims: claims.clone(),
        largest_user: None,
    };
    Direction {
        verdict,
        while_full: Some(while_full),
        condition: Condition::Full,
        full: vec![SPAN],
        dropped_frames: Some(2_100_000),
        ..direction("ny", "chi", claims, unclaimed)
    }
}

#[test]
fn a_full_link_opens_with_who_filled_it() {
    let rest = ClaimRow { bytes: 36 * GB, owners: 41, ..ClaimRow::default() };
    let claims =
        vec![row("u1001", "rsync", Some("884213"), 732 * GB), row("svc-mirror", "mirrord", None, 216 * GB), rest];
    insta::assert_snapshot!(shown(Direction { framing_bytes: 4, ..full(claims, 192 * GB) }, &[]));
}

#[test]
fn a_healthy_link_says_so_in_one_line() {
    insta::assert_snapshot!(shown(direction("ny", "chi", vec![row("u1001", "rsync", None, 480 * GB)], GB), &[]));
}

#[test]
fn names_that_a_workers_outage_puts_in_doubt_are_called_so_before_any_ok() {
    let way = |from, to| direction(from, to, vec![row("svc-mirror", "mirrord", None, 9 * GB)], 0);
    let answer = Explanation {
        link: "ny-chi".into(),
        held_up_agents: vec!["chi-gpu1".into()],
        directions: vec![way("ny", "chi"), way("chi", "ny")],
        ..Explanation::default()
    };
    let text = explain(&answer, &TimeZone::UTC, SPAN.end);
    assert!(
        text.starts_with("ny-chi  NAMES IN DOUBT: a database worker was down, so the reports of chi-gpu1"),
        "{text}"
    );
}

#[test]
fn a_link_that_is_no_longer_measured_says_that_first() {
    let end = SPAN.start + std::time::Duration::from_mins(6);
    let cut_short = Direction { end, unmeasured: vec![Span::new(end, SPAN.end)], ..direction("ny", "chi", vec![], 0) };
    let text = shown(cut_short, &[]);
    assert!(text.starts_with("ny-chi  NOT MEASURED from 02:57:00 to 03:07:00. Before that, OK both ways."), "{text}");
}

#[test]
fn unmeasured_claims_are_called_unchecked() {
    let known = direction("ny", "chi", vec![row("u1001", "rsync", None, 948 * GB)], 0);
    let Direction { from, to, start, end, seconds, claimed_bytes, claims, .. } = known;
    let reason = "neither switch reported".into();
    insta::assert_snapshot!(shown(
        Direction { from, to, start, end, seconds, claimed_bytes, claims, reason, ..Direction::default() },
        &["gpu9"]
    ));
}

#[test]
fn nobody_is_told_to_stop_when_more_is_unclaimed_or_the_books_are_unknown_or_they_only_served() {
    let rsync = || row("u1001", "rsync", None, 500 * GB);
    assert!(shown(full(vec![rsync()], 0), &[]).contains("Ask u1001"));
    assert!(!shown(full(vec![rsync()], 600 * GB), &[]).contains("Ask"));
    assert!(!shown(Direction { verdict: Verdict::Unknown, ..full(vec![rsync()], 0) }, &["gpu9"]).contains("Ask"));
    assert!(!shown(full(vec![ClaimRow { served: true, ..rsync() }], 0), &[]).contains("Ask"));
}

#[test]
fn hostile_and_long_names_stay_text_within_the_width() {
    let text = shown(full(vec![row("a\x1b[2Jb\nc", &"数".repeat(42), Some(&"9".repeat(128)), 900 * GB)], 0), &[]);
    assert!(text.contains("a\\u{1b}[2Jb\\nc") && !text.contains('\x1b'));
}

/// The last `count` words of the line of the claims table that has `label`.
fn figures(direction: &Direction, label: &str, count: usize) -> String {
    let table = claims::table(direction, None);
    let words: Vec<&str> = table.lines().find(|line| line.contains(label)).unwrap().split_whitespace().collect();
    words[words.len() - count..].join(" ")
}

#[test]
fn each_claim_is_rounded_by_itself() {
    let sizes = [("large", 528_390), ("first", 1_390), ("second", 1_390), ("third", 1_390), ("fourth", 1_340)];
    let rows = sizes.map(|(user, megabytes)| row(user, "rsync", None, megabytes * 1_000_000));
    let east = direction("ny", "chi", rows.into(), 0);
    let printed = sizes.map(|(user, _)| figures(&east, user, 2));
    assert_eq!(printed, ["4403.3 528.4", "11.6 1.4", "11.6 1.4", "11.6 1.4", "11.2 1.3"]);
}

#[test]
fn what_is_unclaimed_and_its_uncertainty_are_rounded_by_themselves() {
    let known = direction("ny", "chi", vec![row("u1001", "rsync", None, 100_040_000_000)], 0);
    for (measured, expected) in [(100_060_000_000, "0.0"), (100_020_000_000, "0.0"), (99_880_000_000, "-0.2")] {
        let east =
            Direction { measured_bytes: Some(measured), uncertainty_bytes: Some(1_210_000_000), ..known.clone() };
        assert_eq!(figures(&east, "Unclaimed", 2), format!("{expected} +/-1.2"));
    }
}

#[test]
fn a_rate_of_a_few_bits_a_second_keeps_its_tenths() {
    let east = direction("ny", "chi", vec![row("u1001", "rsync", None, 167)], 0);
    assert_eq!(figures(&east, "u1001", 2), "1.4 167.0");
}

#[test]
fn a_claim_that_prints_as_zero_is_not_marked_new() {
    let new = |user, bytes| ClaimRow { new: true, usual_bps: Some(0), ..row(user, "rsync", None, bytes) };
    let rows = vec![new("large", 960 * GB), new("small", GB), new("tiny", 1000)];
    let east = Direction { usual_bps: Some(GB), ..direction("ny", "chi", rows, 0) };
    let printed = ["large", "small", "tiny"].map(|user| figures(&east, user, 3));
    assert_eq!(printed, ["8.0 new 960.0", "0.0 0.0 1.0", "0.0 0.0 0.0"]);
}

#[test]
fn a_link_that_was_down_says_when_and_still_names_who_filled_it() {
    let down = vec![Span::new(SPAN.start, SPAN.start + std::time::Duration::from_secs(35))];
    let rsync = || vec![row("u1001", "rsync", None, 500 * GB)];
    let both = shown(Direction { condition: Condition::Down, down: down.clone(), ..full(rsync(), 0) }, &[]);
    assert!(
        both.contains("was DOWN for 35 s, 02:51:00 to 02:51:35, and is FULL") && both.contains("rsync on"),
        "{both}"
    );
    let only = shown(Direction { condition: Condition::Down, down, ..direction("ny", "chi", rsync(), 0) }, &[]);
    assert!(!only.contains("takes"), "{only}");
}

#[test]
fn a_span_too_short_to_tell_whether_it_was_full_is_not_ok() {
    let east = direction("ny", "chi", vec![row("u1001", "rsync", None, 1190 * GB)], 0);
    assert!(shown(Direction { condition: Condition::Unknown, ..east }, &[]).contains("may have been FULL"));
}

#[test]
fn a_link_that_has_not_come_back_is_down_and_only_the_members_that_have_not() {
    let minutes = |count| SPAN.start + std::time::Duration::from_mins(count);
    let down_since = |start| {
        let down = vec![Span::new(start, SPAN.end)];
        shown(Direction { condition: Condition::Down, down, ends_down: true, ..direction("ny", "chi", vec![], 0) }, &[])
    };
    assert!(down_since(minutes(11)).contains("is DOWN, since 03:02:00 (5 min, ongoing)"));
    assert!(down_since(SPAN.start).contains("is DOWN, since 02:51:00 or earlier (at least 16 min, ongoing)"));
    let member =
        |link: &str, condition, ends_down| Member { link: link.into(), condition, ends_down, ..Member::default() };
    let members = vec![
        member("a", Condition::Down, true),
        member("b", Condition::Down, false),
        member("c", Condition::Ok, false),
    ];
    let text = shown(Direction { condition: Condition::Degraded, members, ..direction("ny", "chi", vec![], 0) }, &[]);
    assert!(text.contains("has 1 of 3 members DOWN: a, and had 1 of 3 members DOWN: b"), "{text}");
}

#[test]
fn what_is_over_is_in_the_past_tense() {
    let rsync = ClaimRow { new: true, ..row("u1001", "rsync", None, 500 * GB) };
    let over = vec![Span::new(SPAN.start, SPAN.start + std::time::Duration::from_mins(5))];
    let text = shown(Direction { full: over, squeezed: vec![Squeezed::default()], ..full(vec![rsync], 0) }, &[]);
    assert!(text.contains("was new and took 100% of the traffic. 1 workload was squeezed."), "{text}");
}

#[test]
fn a_figure_far_from_its_columns_unit_has_its_own() {
    let idle = direction("ny", "chi", vec![row("u1001", "rsync", None, 167)], 0);
    let idle = Direction { uncertainty_bytes: Some(36_544_742), usual_bps: Some(3 * GB), ..idle };
    assert_eq!([figures(&idle, "Unclaimed", 2), figures(&idle, "Measured", 3)], ["+/-36.5 MB", "3 Gb/s 167.0"]);
}

#[test]
fn squeezed_workloads_that_differ_only_by_their_host_keep_it() {
    let on = |host: &str| Squeezed {
        row: ClaimRow { host: Some(host.into()), ..row("svc-mirror", "a-program-with-a-long-name", None, GB) },
        ..Squeezed::default()
    };
    let table = harm::squeezed_table("SQUEEZED", &[on("chi-cache1"), on("chi-cache2")]);
    assert!(table.contains(" on chi-cache1\n") && table.contains(" on chi-cache2\n"), "{table}");
}

#[test]
fn the_ports_of_a_scan_are_told_in_words() {
    let ports = |shares: &[(u16, u64)]| {
        let share = |&(port, bytes): &(u16, u64)| PortShare { port: Some(ServicePort { protocol: TCP, port }), bytes };
        talkers::ports(&Talker { tx_bytes: 100, ports: shares.iter().map(share).collect(), ..Talker::default() })
    };
    let all = [&[(0, 80), (22, 1)][..], &[(0, 100)], &[(22, 60), (0, 40)], &[(22, 100)]].map(ports);
    assert_eq!(all, ["several", "TCP, not known", "TCP 22 and more", "TCP 22 (SSH)"]);
}

#[test]
fn none_at_risk_is_not_mentioned_and_more_needs_some_before() {
    let all = [(2, 0), (0, 1), (2, 1200)].map(|(affected, at_risk)| hosts::and_at_risk(affected, at_risk));
    assert_eq!(all, ["", ", but 1 is at risk", ", and 1,200 more are at risk"]);
}
