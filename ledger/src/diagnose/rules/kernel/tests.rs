//! What the lab cannot stage: a whole machine's log, and faults side by side.

use super::super::{Case, diagnose};
use crate::diagnose::diagnosis::CauseKind::{self, *};
use crate::diagnose::diagnosis::Diagnosis;
use crate::model::host_health::fault::Basis;
use crate::model::host_health::{Event, KernelDrops, Level, LogLine, Nic, Set, Source, Table, Vitals, reasons, stack};
use crate::model::owner::Owner;
use crate::model::time::{Span, Time};

fn seconds(start: i64, end: i64) -> Span {
    Span::new(Time::from_secs(start), Time::from_secs(end))
}

fn counted(counter: &str, total: u64, packets: u64) -> KernelDrops {
    KernelDrops {
        span: seconds(100, 110),
        reason: counter.into(),
        total,
        worst: total.div_ceil(10),
        packets,
        ..KernelDrops::default()
    }
}

fn traced(reason: &str, total: u64, program: &str, peer: u8) -> KernelDrops {
    let owner = Some(Owner { program: Some(program.into()), ..Owner::default() });
    KernelDrops {
        traced: true,
        wanted: true,
        owner,
        peer: Some([198, 19, 0, peer].into()),
        ..counted(reason, total, 5000)
    }
}

fn line(event: Event) -> LogLine {
    let (interface, queue, core, stuck, process, pid, text) = Default::default();
    LogLine { at: Time::from_secs(105), event, interface, queue, core, stuck, process, pid, text, lines: 1 }
}

fn on(driver: &str, vitals: Vitals) -> Diagnosis {
    let nics = vec![Nic { name: "eth0".into(), driver: driver.into(), ..Nic::default() }];
    let seen: Set = [Source::StackCounters, Source::DropReasons, Source::Conntrack].into_iter().collect();
    let vitals = Vitals { watched: vec![seconds(0, 300)], nics, seen, ..vitals };
    diagnose(&Case { span: seconds(0, 300), vitals, ..Case::default() })
}

fn of(drops: Vec<KernelDrops>) -> Diagnosis {
    on("ice", Vitals { drops, ..Vitals::default() })
}

fn kinds(diagnosis: &Diagnosis) -> Vec<CauseKind> {
    diagnosis.causes.iter().map(|cause| cause.cause).collect()
}

#[test]
fn timeouts_with_no_cause_are_unexplained_and_a_busy_hosts_trickle_is_not() {
    for counter in ["TcpExtTCPTimeouts", "TcpExtTCPAbortOnTimeout"] {
        let answer = of(vec![counted(counter, 72, 2000)]);
        assert_eq!(kinds(&answer), [Unexplained]);
        assert!(answer.causes[0].effect.contains("72"));
        assert!(!answer.ruled_out.contains(&"MTU mismatches".into()));
    }
    assert_eq!(kinds(&of(vec![counted("TcpExtTCPTimeouts", 72, 9_000_000)])), []);
}

#[test]
fn a_firewall_accounts_for_its_own_victims_timeouts_and_for_nobody_elses() {
    let blocked = traced("NETFILTER_DROP", 50, "mailer", 1);
    assert_eq!(kinds(&of(vec![blocked.clone(), traced(reasons::STALLED, 2, "mailer", 1)])), [FirewallDrop]);
    assert_eq!(kinds(&of(vec![blocked, traced(reasons::STALLED, 2, "backup", 2)])), [FirewallDrop, Unexplained]);
}

#[test]
fn a_peer_that_small_segments_do_not_reach_either_is_no_black_hole() {
    let large = traced(reasons::BLACK_HOLE, 2, "backup", 1);
    assert_eq!(kinds(&of(vec![large.clone()])), [MtuMismatch]);
    assert_eq!(kinds(&of(vec![large, traced(reasons::UNANSWERED, 1, "probe", 1)])), [Unexplained]);
}

#[test]
fn a_reason_that_no_rule_knows_is_shown_by_its_name_and_pages_nobody() {
    let answer = of(vec![traced("XFRM_POLICY", 900, "vpn", 1)]);
    assert_eq!((kinds(&answer), answer.causes[0].minor), (vec![Unexplained], true));
    assert!(answer.causes[0].summary.contains("XFRM_POLICY"));
}

#[test]
fn conntracks_drops_are_a_full_table_only_if_it_was_nearly_full() {
    let level = Level { table: Table::Conntrack, at: Time::from_secs(105), used: 990, limit: 1000, namespace: None };
    let drops = vec![counted("conntrack drop", 500, 5000)];
    assert_eq!(kinds(&of(drops.clone())), [Unexplained]);
    assert_eq!(kinds(&on("ice", Vitals { drops, levels: vec![level], ..Vitals::default() })), [ConntrackFull]);
}

#[test]
fn the_machines_log_alone_names_a_cause_on_a_host_and_not_in_a_container() {
    for (event, kind) in [
        (Event::ConntrackFull, ConntrackFull),
        (Event::NeighbourTableFull, NeighbourFailure),
        (Event::NoMemoryToReceive, MemoryPressure),
        (Event::TcpOutOfMemory, MemoryPressure),
        (Event::OverMtu, MtuMismatch),
    ] {
        let vitals = Vitals { log: vec![line(event)], ..Vitals::default() };
        assert_eq!([on("ice", vitals.clone()), on("veth", vitals)].each_ref().map(kinds), [vec![kind], vec![]]);
    }
}

#[test]
fn a_pasted_clash_of_connections_or_probe_for_ipv6_is_not_a_full_table_or_a_missing_route() {
    let pasted = |rises: &[(&str, u64)]| {
        let rises = rises.iter().map(|&(name, rise)| (name.to_owned(), rise)).collect();
        kinds(&diagnose(&Case {
            basis: Basis::Lifetime,
            vitals: stack::pasted(&rises, seconds(0, 1)),
            ..Case::default()
        }))
    };
    assert_eq!(pasted(&[("conntrack drop", 5000)]), [ConntrackFull]);
    assert_eq!(pasted(&[("conntrack drop", 5000), ("conntrack insert_failed", 5000)]), [Unexplained]);
    assert_eq!(pasted(&[("Ip6OutNoRoutes", 90_000)]), []);
}

#[test]
fn a_flood_of_kinds_leaves_a_report_bounded_with_its_total_and_its_victim() {
    let mut window = Vitals::default();
    for second in 0..10 {
        let stray = |n: u16| KernelDrops {
            span: seconds(second, second + 1),
            peer: Some([198, 19, n.to_be_bytes()[0], n.to_be_bytes()[1]].into()),
            port: Some(n.into()),
            traced: true,
            ..counted("NETFILTER_DROP", 200, 0)
        };
        let victim = KernelDrops { span: seconds(second, second + 1), ..traced("NETFILTER_DROP", 1, "mailer", 1) };
        let mut one = Vitals { drops: (0..4000).map(stray).chain([victim]).collect(), ..Vitals::default() };
        one.bound_drops();
        window.join(one);
    }
    window.bound();
    assert!(window.drops.len() <= 48);
    assert_eq!(window.drops.iter().map(|one| one.total).sum::<u64>(), 10 * (4000 * 200 + 1));
    assert_eq!(of(window.drops).causes.iter().map(|cause| cause.dropped).collect::<Vec<_>>(), [Some(10)]);
}

#[test]
fn heavy_resending_is_harm_that_pages_nobody_unless_a_cause_accounts_for_it() {
    let resent = |segments: u64| {
        let rises = [("TcpOutSegs".into(), 50_000), ("TcpRetransSegs".into(), segments)].into();
        stack::drops(&rises, seconds(100, 110))
    };
    let answer = of(resent(5000));
    assert_eq!((kinds(&answer), answer.causes[0].minor), (vec![Unexplained], true));
    assert_eq!(answer.causes[0].effect, "TCP RESENT 5,000 segments");
    assert_eq!(kinds(&of(resent(1000))), []);
    assert_eq!(kinds(&of([resent(5000), vec![traced("NETFILTER_DROP", 5000, "mailer", 1)]].concat())), [FirewallDrop]);
}

#[test]
fn a_run_of_overdue_transmissions_keeps_its_longest_wait() {
    let overdue = |wait: u64| Vitals {
        log: vec![LogLine { stuck: std::time::Duration::from_secs(wait), ..line(Event::TxOverdue) }],
        ..Vitals::default()
    };
    let mut run = overdue(1);
    [9, 2].into_iter().for_each(|wait| run.join(overdue(wait)));
    assert_eq!(run.log.iter().map(|line| (line.stuck.as_secs(), line.lines)).collect::<Vec<_>>(), [(9, 3)]);
}

#[test]
fn a_few_filtered_packets_or_any_number_of_datagrams_account_for_no_outage_of_tcp() {
    for (protocol, packets, explained) in [(6, 100, true), (6, 5, false), (17, 100, false)] {
        let filtered = KernelDrops { protocol, ..traced("NETFILTER_DROP", packets, "mailer", 1) };
        let all = kinds(&of(vec![filtered, counted("TcpExtTCPTimeouts", 80, 200)]));
        assert_eq!((all.contains(&FirewallDrop), all.contains(&Unexplained)), (true, !explained));
    }
}

#[test]
fn a_black_hole_points_at_the_hosts_own_firewall_if_that_dropped_icmp() {
    let icmp = KernelDrops { traced: true, protocol: 1, ..counted("NETFILTER_DROP", 10, 0) };
    let large = traced(reasons::BLACK_HOLE, 2, "backup", 1);
    let blames_it = |drops| of(drops).causes[0].remedy.contains("this host's firewall");
    assert_eq!([vec![large.clone(), icmp], vec![large]].map(blames_it), [true, false]);
}
