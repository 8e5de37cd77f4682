//! The policy, on simulated fleets in the ledger.

use std::time::Duration;

use lab::simulator::curve::Curve;
use lab::simulator::watching::{Watcher, healthy};
use lab::simulator::{CHI, Fleet, LINE, Loss, NY, Stage, owner};
use ledger::diagnose::diagnosis::{CauseKind, Loss as Lost};
use ledger::diagnose::fleet_correlation::{Host, Occurrence};
use ledger::findings::delivery::Action;
use ledger::findings::policy::Settings;
use ledger::findings::silence::Silence;
use ledger::findings::{FindingKind, Paging, Severity, State};

/// An hour in which a mirror takes 30% of the link. Devices: store, gpu, and two filers without agents.
fn hour() -> Fleet {
    let mut fleet = Fleet::new(1, 3600.0);
    let ends = [("store", NY, true), ("gpu", CHI, true), ("nas3", NY, false), ("nas1", CHI, false)]
        .map(|(name, site, agent)| fleet.add(name, site, agent));
    fleet.flow(ends[0], Some(ends[1]), Curve::constant(0.0..3600.0, LINE * 0.3), owner("svc-mirror", "mirrord", None));
    fleet
}

fn with_a_gap(share: f64, time: std::ops::Range<f64>) -> Fleet {
    let mut fleet = hour();
    fleet.flow(2, Some(3), Curve::constant(time, LINE * share), Default::default());
    fleet
}

fn watcher() -> Watcher {
    let mut watcher = Watcher::default();
    watcher.policy.all.route = Some("key".into());
    watcher
}

fn actions(watcher: &Watcher) -> Vec<(Action, FindingKind)> {
    watcher.sent.iter().map(|(_, action, finding)| (*action, finding.subject.kind)).collect()
}

fn silence(fleet: &Fleet, scope: &str, time: std::ops::Range<f64>) -> Silence {
    Silence {
        id: "S-1".into(),
        scope: scope.into(),
        start: fleet.time(time.start),
        end: fleet.time(time.end),
        ..Silence::default()
    }
}

fn reset(fleet: &Fleet, name: &str, at: f64) -> Host {
    let (start, end, root) = (fleet.time(at), fleet.time(at + 9.0), CauseKind::ZombieCgroups);
    let had = |cause, summary: &str| Occurrence {
        cause,
        root,
        loss: Lost::Seen,
        warning: false,
        start,
        end,
        summary: summary.into(),
        minor: false,
        facts: Default::default(),
        instances: Vec::new(),
    };
    let causes = vec![had(root, "leaked cgroups held a core"), had(CauseKind::DeviceReset, "the driver reset it")];
    Host { name: name.into(), facts: [("image".into(), "gpu-2026.11".into())].into(), causes, ..Host::default() }
}

#[test]
fn a_healthy_month_with_reboots_reloads_maintenance_and_restarts_sends_no_page() {
    let watcher = watcher().watch(&healthy(1, 30), 90.0);
    assert_eq!(watcher.pages(), [] as [&ledger::findings::Finding; 0]);
    assert!(
        watcher.findings.iter().any(|one| one.subject.kind == FindingKind::Blind),
        "the reload must have been seen"
    );
}

#[test]
fn a_full_link_is_one_page_although_its_culprit_changes_and_it_has_a_gap_too() {
    let mut fleet = with_a_gap(0.15, 900.0..2100.0);
    fleet.flow(0, Some(1), Curve::constant(900.0..1500.0, LINE * 0.55), owner("u1001", "rsync", Some("884213")));
    fleet.flow(0, Some(1), Curve::constant(1500.0..2100.0, LINE * 0.55), owner("u1002", "scp", None));
    fleet.losses.push(Loss { before: Stage::OnTheLink, share: 0.003, time: 900.0..2100.0 });
    let watcher = watcher().watch(&fleet, 10.0);
    assert_eq!(actions(&watcher), [(Action::Trigger, FindingKind::Full), (Action::Resolve, FindingKind::Full)]);
    let [(paged_at, _, page), (resolved_at, ..)] = &watcher.sent[..] else { panic!() };
    assert!((1200.0..1250.0).contains(paged_at) && (2690.0..2760.0).contains(resolved_at), "{paged_at} {resolved_at}");
    assert_eq!(page.summary, "ny-chi NY->CHI FULL 5m, dropping: 55% u1001 rsync job 884213 (new)");
    assert_eq!((page.key.as_str(), page.severity), ("full/ny-chi/ny-sw:Wan1", Severity::Critical));
    let gap = watcher.findings.iter().find(|one| one.subject.kind == FindingKind::Gap).unwrap();
    assert_eq!(
        (gap.paging, gap.timeline.iter().filter(|step| step.what.contains("part of")).count()),
        (Paging::Folded, 1)
    );
}

#[test]
fn a_gap_that_outlives_the_full_link_it_was_part_of_pages_only_if_it_lasts_by_itself() {
    let pages = |gap_ends: f64| {
        let mut fleet = with_a_gap(0.15, 900.0..gap_ends);
        fleet.flow(0, Some(1), Curve::constant(900.0..1500.0, LINE * 0.55), owner("u1001", "rsync", None));
        fleet.losses.push(Loss { before: Stage::OnTheLink, share: 0.003, time: 900.0..1500.0 });
        let mut watcher = watcher();
        watcher.policy.all.clear_after = Some(Duration::from_secs(60));
        watcher.watch(&fleet, 10.0).pages().iter().map(|page| page.subject.kind).collect::<Vec<_>>()
    };
    assert_eq!(pages(1620.0), [FindingKind::Full]);
    assert_eq!(pages(2400.0), [FindingKind::Full, FindingKind::Gap]);
}

#[test]
fn a_full_link_that_harms_nobody_is_no_finding() {
    let mut fleet = hour();
    fleet.flow(0, Some(1), Curve::constant(900.0..2100.0, LINE * 0.69), owner("u1001", "rsync", None));
    assert_eq!(watcher().watch(&fleet, 30.0).findings, []);
}

#[test]
fn a_gap_warns_only_if_it_is_large_and_lasts_and_without_a_routing_key_only_says_so() {
    let paging = |watcher: Watcher, fleet: &Fleet| {
        watcher.watch(fleet, 10.0).findings.iter().map(|one| (one.paging, one.severity)).collect::<Vec<_>>()
    };
    assert_eq!(paging(watcher(), &with_a_gap(0.07, 900.0..1500.0)), [(Paging::Paged, Severity::Warning)]);
    assert_eq!(
        paging(Watcher::default(), &with_a_gap(0.07, 900.0..1500.0)),
        [(Paging::WouldHavePaged, Severity::Warning)]
    );
    assert_eq!(paging(watcher(), &with_a_gap(0.6, 900.0..1020.0)), [(Paging::Brief, Severity::Warning)]);
    assert!(
        paging(watcher(), &with_a_gap(0.035, 900.0..3000.0)).iter().all(|one| *one == (Paging::Minor, Severity::Info))
    );
}

#[test]
fn a_gap_is_not_taken_to_have_lasted_since_the_load_rose_before_it() {
    let mut fleet = with_a_gap(0.1, 1020.0..1260.0);
    fleet.flow(0, Some(1), Curve::constant(900.0..2000.0, LINE * 0.45), owner("u1001", "rsync", None));
    assert_eq!(watcher().watch(&fleet, 10.0).findings[0].paging, Paging::Brief);
}

#[test]
fn a_links_policy_comes_before_its_teams() {
    let mut watcher = watcher();
    let severities = [(FindingKind::Gap, Severity::Critical)].into();
    watcher.policy.owners.insert("ny-chi".into(), "wan".into());
    watcher
        .policy
        .teams
        .insert("wan".into(), Settings { after: Some(Duration::from_mins(30)), severities, ..Settings::default() });
    watcher
        .policy
        .links
        .insert("ny-chi".into(), Settings { after: Some(Duration::from_mins(1)), ..Settings::default() });
    let watcher = watcher.watch(&with_a_gap(0.6, 900.0..1020.0), 10.0);
    assert_eq!(watcher.pages()[0].severity, Severity::Critical);
    assert!(
        watcher.pages()[0].summary.contains("likely nas3 (ny-sw:Ethernet3, no agent)"),
        "{}",
        watcher.pages()[0].summary
    );
}

#[test]
fn an_accepted_gap_pages_once_it_passes_its_ceiling_or_its_time() {
    for (ceiling, until, pages_after) in [(3.0, 3600.0, None), (1.0, 3600.0, Some(900.0)), (3.0, 1500.0, Some(1500.0))]
    {
        let (fleet, mut watcher) = (with_a_gap(0.2, 600.0..2400.0), watcher());
        let ceiling_bps = Some(format!("{ceiling}000000000").parse().unwrap());
        watcher.silences.push(Silence { ceiling_bps, ..silence(&fleet, "link:ny-chi", 0.0..until) });
        let paged_at = watcher.watch(&fleet, 30.0).sent.first().map(|(at, ..)| *at);
        assert_eq!(paged_at.is_some(), pages_after.is_some(), "{ceiling} {until}");
        assert!(paged_at >= pages_after && paged_at <= pages_after.map(|after| after + 360.0), "{paged_at:?}");
    }
}

#[test]
fn lasting_loss_in_transit_pages_and_stays_open_while_it_cannot_be_seen() {
    let mut fleet = hour();
    fleet.losses.push(Loss { before: Stage::Arrived, share: 0.2, time: 600.0..1300.0 });
    fleet.silent[CHI].push(1200.0..2400.0);
    let watcher = watcher().watch(&fleet, 30.0);
    let own: Vec<_> = watcher.sent.iter().filter(|(.., one)| one.subject.kind == FindingKind::LossInTransit).collect();
    assert!(
        own[0].2.summary.contains("in transit") && own[0].2.summary.contains("call carrier"),
        "{}",
        own[0].2.summary
    );
    assert!(own[1].1 == Action::Resolve && own[1].0 > 2900.0, "{}", own[1].0);
}

#[test]
fn many_hosts_with_one_cause_are_one_page_and_a_reset_need_not_last() {
    let (fleet, mut watcher) = (hour(), watcher());
    watcher.hosts = (0..6).map(|n| reset(&fleet, &format!("gpu-{n}"), 900.0 + f64::from(n) * 120.0)).collect();
    let watcher = watcher.watch(&fleet, 10.0);
    let sent: Vec<_> = watcher.sent.iter().map(|(_, action, one)| (*action, one.paged_for("host").count())).collect();
    let updates = (2..=6).map(|hosts| (Action::Update, hosts));
    assert_eq!(
        sent,
        [(Action::Trigger, 1)].into_iter().chain(updates).chain([(Action::Resolve, 6)]).collect::<Vec<_>>()
    );
    assert!(watcher.sent[0].0 < 970.0 && watcher.findings.len() == 1);
    assert_eq!(watcher.findings[0].summary, "6 hosts: NIC RESET, over 10m: leaked cgroups held a core");
}

#[test]
fn reloading_a_switch_with_40_hosts_is_one_page_and_none_under_a_silence() {
    let mut fleet = hour();
    let hosts: Vec<usize> = (0..40).map(|n| fleet.add(&format!("chi-{n}"), CHI, true)).collect();
    hosts.iter().for_each(|&host| {
        fleet.flow(0, Some(host), Curve::constant(0.0..900.0, LINE / 100.0), owner("u1002", "train", None))
    });
    (fleet.cabled, fleet.length) = (true, 2400.0);
    fleet.reload(CHI, 900.0..1400.0);
    for (scope, pages) in [("host:store", 1), ("switch:chi-sw", 0), ("site:chi", 0), ("all", 0)] {
        let mut watcher = watcher();
        // At worst, every NIC resets as its link comes back.
        watcher.hosts = hosts.iter().map(|&host| reset(&fleet, &fleet.devices[host].name, 1395.0)).collect();
        watcher.silences.push(silence(&fleet, scope, 840.0..1500.0));
        let watcher = watcher.watch(&fleet, 60.0);
        assert_eq!(watcher.pages().len(), pages, "{scope}: {:#?}", watcher.pages());
        let blind = watcher.findings.iter().find(|one| one.subject.kind == FindingKind::Blind).unwrap();
        assert_eq!(
            (blind.state, blind.paging),
            (State::Resolved, if pages == 0 { Paging::Silenced } else { Paging::Paged }),
            "{scope}"
        );
        assert!(
            watcher.pages().iter().all(|page| page.summary.ends_with("switch chi-sw and 41 agents silent")),
            "{:?}",
            watcher.pages()
        );
    }
}

#[test]
fn a_new_server_is_blind_only_to_a_switch_that_has_had_time_to_report() {
    let mut fleet = hour();
    fleet.length = 90.0;
    assert_eq!(watcher().watch(&fleet, 2.0).findings, []);
    fleet.reload(CHI, 0.0..90.0);
    let findings = watcher().watch(&fleet, 2.0).findings;
    assert!(findings.iter().map(|one| one.key.as_str()).eq(["blind/chi"]), "{findings:#?}");
}

#[test]
fn one_silent_agent_among_many_is_only_recorded() {
    let mut fleet = hour();
    let hosts: Vec<usize> = (0..12).map(|n| fleet.add(&format!("chi-{n}"), CHI, true)).collect();
    fleet.devices[hosts[0]].missing.push(300.0..3600.0);
    hosts[1..4].iter().for_each(|&host| fleet.devices[host].missing.push(1500.0..2100.0));
    let watcher = watcher().watch(&fleet, 60.0);
    assert_eq!(actions(&watcher), [(Action::Trigger, FindingKind::Blind), (Action::Resolve, FindingKind::Blind)]);
    assert!(
        watcher.sent[0].0 > 1700.0
            && watcher.findings.last().is_some_and(|rest| (rest.state, rest.paging) == (State::Open, Paging::Minor))
    );
}

#[test]
fn a_reset_that_is_learnt_of_late_pages_nobody() {
    let (fleet, mut watcher) = (hour(), watcher());
    watcher.hosts.push(reset(&fleet, "gpu", 100.0));
    let watcher = watcher.watch(&fleet, 1000.0);
    assert_eq!((watcher.sent.len(), watcher.findings[0].paging), (0, Paging::Late));
}
