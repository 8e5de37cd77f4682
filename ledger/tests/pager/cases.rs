//! With the default policy: a page after five minutes, and a resolve after ten without the fault.

use std::time::Duration;

use ledger::access::certificate::Validity;
use ledger::findings::delivery::Event;
use ledger::findings::policy::Settings;
use ledger::findings::{Finding, FindingKind, Paging, Severity, State};

use crate::world::What::*;
use crate::world::{World, time};

fn told(finding: &Finding, words: &str) -> bool {
    finding.timeline.iter().any(|step| step.what.contains(words))
}

fn events(world: &World) -> Vec<Event> {
    world.received.iter().map(|letter| letter.event).collect()
}

#[test]
fn a_cut_wan_link_is_one_critical_page_and_one_that_is_shut_down_is_none() {
    let mut world = World::new().with("ny-chi", Cut, 100..1000).with("ny-chi", ShutDown, 3000..4000);
    world.run_until(5000);
    assert_eq!(world.pages(), ["ny-chi DOWN 5m: ny-edge:Ethernet1 to chi-edge:Ethernet1; call carrier"]);
    assert_eq!(events(&world), [Event::Trigger, Event::Resolve]);
    let [only] = &world.findings[..] else { panic!("{:#?}", world.findings) };
    assert_eq!((only.key.as_str(), only.severity), ("down/ny-chi", Severity::Critical));
    assert!(only.start.distance(time(110)) <= Duration::from_millis(1), "the first sample to show it is that of 110 s");
}

#[test]
fn a_link_that_goes_down_three_times_is_flapping_and_twice_is_not() {
    let mut world = World::new().with("ny-chi", Cut, 100..130).with("ny-chi", Cut, 400..430);
    assert!(world.run_until(690).pages().is_empty());
    let mut world = world.with("ny-chi", Cut, 700..730);
    let pages = world.run_until(2000).pages();
    assert!(pages.len() == 1 && pages[0].starts_with("ny-chi FLAPPING, DOWN 40s of 10m, 3 times"), "{pages:?}");
}

#[test]
fn a_link_that_stays_down_through_restarts_is_one_page_and_not_flapping() {
    let mut world = World::new().with("ny-chi", Cut, 100..9000);
    world.downtime = vec![200..260, 1000..3000, 4000..4300];
    world.run_until(8000);
    assert_eq!(events(&world), [Event::Trigger]);
    assert!(world.findings.len() == 1 && world.findings[0].summary.starts_with("ny-chi DOWN"), "{:#?}", world.findings);
}

#[test]
fn a_cut_that_silences_the_far_switch_is_one_page_that_names_both() {
    let mut world = World::new().with("ny-chi", Cut, 100..1000).with("chi-edge", Silent, 90..1000);
    let pages = world.run_until(3000).pages();
    assert!(pages.len() == 1 && pages[0].starts_with("ny-chi DOWN 5m, and chi-edge silent"), "{pages:?}");
}

#[test]
fn a_lost_member_warns_and_the_last_one_pages_again_even_under_the_firsts_silence() {
    let faults = || World::new().with("east1", Cut, 100..3000).with("east2", Cut, 1000..2000);
    let mut world = faults();
    assert_eq!(
        world.run_until(5000).pages(),
        ["ny-ams DEGRADED 5m: member east1 of 2 down; call carrier", "ny-ams DOWN 5m: both members; call carrier"]
    );
    let mut world = faults();
    world.silence("link:east1", 0..4000);
    assert_eq!(world.run_until(5000).pages(), ["ny-ams DOWN 5m: both members; call carrier"]);
}

#[test]
fn inside_a_site_only_the_last_uplink_pages_or_one_whose_loss_does_harm() {
    let mut world = World::new().with("l1-s1", Cut, 100..3000).with("peer", Cut, 100..900);
    assert!(world.run_until(1000).pages().is_empty() && world.findings.len() == 2);
    let mut world = world.with("l1-s2", Cut, 1500..2500);
    assert_eq!(world.run_until(5000).pages(), ["l1-s1, l1-s2 DOWN 5m: ny-leaf1 has lost both uplinks"]);
    let mut world = World::new().with("l1-s1", Cut, 100..3000).with("l1-s2", Lossy(0.1), 110..3000);
    let pages = world.run_until(5000).pages();
    assert!(
        pages.len() == 1 && pages[0].starts_with("l1-s1 DOWN") && pages[0].contains("l1-s2 is dropping"),
        "{pages:?}"
    );
    assert!(World::new().with("l1-s2", Lossy(0.002), 100..3000).run_until(5000).pages().is_empty());
}

#[test]
fn a_dead_leaf_is_one_page_for_all_its_links() {
    let dead = |world: World, link| world.with(link, Cut, 100..2000);
    let mut world = ["l1-s1", "l1-s2", "peer"].into_iter().fold(World::new().with("ny-leaf1", Silent, 100..2000), dead);
    assert_eq!(
        world.run_until(4000).pages(),
        ["Reconcile is BLIND in ny for 5m: switch ny-leaf1 silent; the links to ny-leaf1 are DOWN"]
    );
}

#[test]
fn a_host_that_is_switched_off_is_no_outage_even_if_it_was_its_sites_only_one() {
    let mut world = World::new().with("ams-h1", Cut, 100..3000).with("ams-h1", Silent, 100..3000);
    assert!(world.run_until(5000).pages().is_empty());
    assert!(world.findings.iter().all(|one| (one.subject.kind, one.severity) == (FindingKind::Blind, Severity::Info)));
    assert_eq!(World::new().with("ams-h1", Silent, 100..3000).run_until(5000).pages().len(), 1);
}

#[test]
fn loss_in_bursts_pages_and_a_few_slight_drops_do_not() {
    let bursts = |share, every: i64| {
        (1..20).fold(World::new(), |all, n| all.with("ny-chi", Lossy(share), n * every..n * every + 10))
    };
    let mut world = bursts(0.41, 100);
    let pages = world.run_until(4000).pages();
    assert!(pages.len() == 1 && pages[0].starts_with("ny-chi ny-edge->chi-edge LOSSY 40s of 5m"), "{pages:?}");
    assert_eq!(events(&world), [Event::Trigger, Event::Resolve]);
    assert!(bursts(0.002, 200).run_until(5000).pages().is_empty());
}

#[test]
fn a_second_dead_switch_pages_whether_the_first_was_acknowledged_silenced_or_only_paged() {
    for how in ["acknowledged", "silenced", "paged"] {
        let mut world = World::new().with("ny-leaf1", Silent, 100..5000).with("ny-spine2", Silent, 1000..2000);
        world.run_until(600);
        match how {
            "acknowledged" => world.acknowledge(0),
            "silenced" => _ = world.silence("switch:ny-leaf1", 600..9000),
            _ => {}
        }
        assert_eq!(
            world.run_until(4000).pages()[1..],
            ["Reconcile is BLIND in ny for 5m: switch ny-spine2 silent"],
            "{how}"
        );
        assert_eq!(world.incidents.keys().collect::<Vec<_>>(), ["blind/ny"], "{how}");
        assert_eq!(told(&world.findings[0], "silenced by S-1, after it had paged"), how == "silenced");
        assert_eq!(world.findings[0].silenced_by.len(), usize::from(how == "silenced"));
    }
}

#[test]
fn a_switch_that_comes_back_and_dies_again_pages_again_beside_one_that_is_acknowledged() {
    let mut world = World::new().with("ny-leaf1", Silent, 100..9000).with("ny-leaf2", Silent, 100..700);
    world.run_until(600).acknowledge(0);
    let mut world = world.with("ny-leaf2", Silent, 3000..9000);
    let pages = world.run_until(6000).pages();
    assert!(pages.len() == 2 && pages[1].ends_with("5m: switch ny-leaf2 silent"), "{pages:?}");
}

#[test]
fn switches_that_are_each_silent_briefly_do_not_add_up_to_a_page() {
    let mut world = World::new().with("ny-leaf1", Silent, 100..300).with("ny-leaf2", Silent, 280..480);
    assert!(world.run_until(2000).pages().is_empty());
}

#[test]
fn a_page_does_not_take_its_age_from_an_agent_that_went_silent_long_before() {
    let mut world = World::new().with("ny-h1", Silent, 100..9000).with("ny-leaf1", Silent, 5000..9000);
    assert_eq!(world.run_until(6000).pages(), ["Reconcile is BLIND in ny for 5m: switch ny-leaf1 silent"]);
}

#[test]
fn another_host_joins_an_open_page_in_its_site_and_otherwise_pages_under_its_own_name() {
    let faults = [("ny-h1", 100), ("ny-h2", 600), ("chi-h1", 600), ("ny-h3", 1500)];
    let mut world = faults.into_iter().fold(World::new(), |all, (host, start)| all.with(host, Overflow, start..5000));
    world.run_until(1200).acknowledge(0);
    let pages = world.run_until(3000).pages();
    assert_eq!(
        pages,
        ["ny-h1", "chi-h1", "ny-h3"].map(|host| format!("{host} LOSING packets for 5m: the ring of {host} was full"))
    );
    let update = world.received.iter().find(|letter| letter.event == Event::Trigger && !letter.rang).unwrap();
    assert_eq!(update.names, ["ny-h1", "ny-h2"]);
}

#[test]
fn what_gets_much_worse_than_was_acknowledged_pages_again() {
    for (later, pages) in [(0.04, 1), (0.4, 2)] {
        let mut world = World::new().with("ny-chi", Lossy(0.02), 100..1000).with("ny-chi", Lossy(later), 1000..3000);
        world.run_until(600).acknowledge(0);
        assert_eq!(world.run_until(5000).pages().len(), pages, "{:#?}", world.findings);
        assert!(world.incidents.is_empty());
    }
}

#[test]
fn two_sites_that_go_blind_together_are_one_page_that_names_both_and_the_one_that_stays_so_pages() {
    let mut world = World::new().with("ny-leaf1", Silent, 100..1000).with("chi-leaf", Silent, 110..5000);
    assert_eq!(
        world.run_until(1200).pages(),
        ["Reconcile is BLIND in ny, chi for 5m: switches ny-leaf1, chi-leaf silent"]
    );
    assert_eq!(world.findings[1].paging, Paging::Folded);
    assert!(world.run_until(2000).pages()[1].ends_with("switch chi-leaf silent"), "{:?}", world.pages());
}

#[test]
fn renamed_ports_are_one_lasting_finding_for_their_switch() {
    let mut world = World::new().with("ny-chi", Renamed, 100..200_000).with("east1", Renamed, 100..200_000);
    let page = "ny-chi and 1 more link NOT MEASURED for 5m: ny-edge has no port Ethernet1; it is likely Ethernet1/1 now; correct the link's ends";
    assert_eq!(world.run_until(100_000).pages(), [page]);
    assert!(world.findings.len() == 1 && world.findings[0].state == State::Open);
}

#[test]
fn a_finding_that_is_open_when_the_routing_key_comes_pages_then() {
    let mut world = World::new().with("ny-chi", Cut, 100..3000).with("ny-leaf1", Silent, 100..700);
    let route = world.policy.all.route.take();
    world.run_until(1000);
    assert!(world.findings.iter().all(|one| one.paging == Paging::WouldHavePaged && one.sent.is_empty()));
    world.policy.all.route = route;
    assert!(world.run_until(1020).pages().len() == 1 && world.pages()[0].starts_with("ny-chi DOWN 15m"));
    assert_eq!(events(world.run_until(5000)), [Event::Trigger, Event::Resolve]);
}

#[test]
fn a_certificate_warns_in_its_last_month_pages_in_its_last_days_and_resolves_once_renewed() {
    let day = 86_400;
    let until = time(2000 + 3 * day).timestamp().as_second();
    let mut world = World::new();
    world.certificates = vec![("/etc/web.pem".into(), Validity { from: until - 365 * day, until })];
    world.run_until(3000).certificates[0].1.until += 365 * day;
    world.run_until(4000);
    let both: Vec<_> = world.findings.iter().map(|one| (one.severity, one.paging, one.state)).collect();
    assert_eq!(both, [Severity::Warning, Severity::Critical].map(|grave| (grave, Paging::Paged, State::Resolved)));
    assert!(world.pages()[0].starts_with("Reconcile's CERTIFICATE web.pem: it expires in 3 days"));
}

#[test]
fn the_servers_own_downtime_is_nobody_elses_fault() {
    let mut world = World::new();
    world.downtime = vec![100..130, 1000..5000];
    assert_eq!(world.run_until(6000).findings, []);
    let mut world = world.with("chi-leaf", Silent, 7200..9000);
    world.downtime.push(7000..8000);
    assert_eq!(world.run_until(9000).pages(), ["Reconcile is BLIND in chi for 5m: switch chi-leaf silent"]);
    assert_eq!(world.findings[0].start, time(8000));
}

#[test]
fn two_brief_overflows_are_not_one_long_one() {
    let mut world = World::new().with("ny-h1", Overflow, 100..102).with("ny-h1", Overflow, 200..202);
    world.policy.all.after = Some(Duration::from_secs(30));
    world.policy.all.clear_after = Some(Duration::from_secs(20));
    assert!(world.run_until(1000).pages().is_empty());
    let found: Vec<_> = world.findings.iter().map(|one| (one.start, one.summary.as_str())).collect();
    assert_eq!(found, [100, 200].map(|start| (time(start), "ny-h1 LOSING packets for 2s: the ring of ny-h1 was full")));
}

#[test]
fn a_programs_own_fault_is_only_recorded_unless_its_users_team_wants_it() {
    let mut world = World::new().with("ny-h1", SlowReader("u1", "sink"), 100..900).with(
        "chi-h1",
        SlowReader("u2", "feed"),
        100..900,
    );
    world.teams.insert("u2".into(), "vision".into());
    let own = Settings { program_cause: Some(Severity::Warning), route: Some("vision".into()), ..Settings::default() };
    world.policy.teams.insert("vision".into(), own);
    assert_eq!(world.run_until(2000).pages(), ["chi-h1 LOSING packets for 5m: u2's feed did not read its socket"]);
    assert_eq!(world.received[0].route.as_deref(), Some("vision"));
    assert_eq!((world.findings[0].severity, world.findings[0].paging), (Severity::Info, Paging::Minor));
}

#[test]
fn a_page_is_not_called_sent_until_it_is_taken_and_one_that_was_refused_is_made_again() {
    let mut world = World::new().with("ny-chi", Cut, 100..3000);
    world.outages.push(0..600);
    world.refusals.push(600..700);
    let mut seen = Vec::new();
    for end in [500, 800, 1400] {
        let finding = &world.run_until(end).findings[0];
        seen.push((finding.paging, finding.why.clone(), finding.has_paged()));
    }
    let wanted = [
        (Paging::Sending, "not paged yet: PagerDuty has not taken it; it answered 500".into(), false),
        (Paging::Refused, "not paged: PagerDuty refused it; it answered 400".into(), false),
        (Paging::Paged, "paged as critical".into(), true),
    ];
    assert_eq!(seen, wanted);
}

#[test]
fn a_finding_that_outlives_its_silence_briefly_keeps_that_as_its_reason() {
    let mut world = World::new().with("ny-leaf1", Silent, 100..2100);
    world.silence("site:ny", 0..2000);
    assert!(world.run_until(4000).pages().is_empty());
    assert!(world.findings[0].why == "not paged: silenced by S-1" && told(&world.findings[0], "S-1 ended"));
}

#[test]
fn accepting_a_gap_resolves_its_page_and_not_its_finding_which_pages_again_when_that_ends() {
    let mut world = World::new().with("ny-chi", Gap(0.2), 100..9000);
    world.run_until(600).silence("link:ny-chi", 600..3000).ceiling_bps = Some(500_000_000);
    assert_eq!(events(world.run_until(2900)), [Event::Trigger, Event::Resolve]);
    let [only] = &world.findings[..] else { panic!("{:#?}", world.findings) };
    assert!((only.state, only.paging) == (State::Open, Paging::Accepted) && !told(only, "without"));
    assert_eq!((world.run_until(3400).pages().len(), world.findings.len()), (2, 1));
}

#[test]
fn a_fault_that_goes_on_while_the_server_is_too_busy_to_look_is_one_page() {
    for (name, what) in [("ny-chi", Cut), ("ny-chi", Gap(0.2)), ("ny-chi", Lossy(0.05)), ("ny-leaf1", Silent)] {
        for length in [300, 700, 3000] {
            let mut world = World::new().with(name, what, 100..9000);
            world.stalls = vec![1000..1000 + length, 5000..5000 + length];
            world.run_until(8900);
            assert_eq!(events(&world), [Event::Trigger], "{what:?} for {length} s: {:#?}", world.findings);
            assert!(world.findings.iter().all(|one| !one.summary.contains("FLAPPING")), "{:#?}", world.findings);
        }
    }
}

#[test]
fn a_late_look_reaches_back_to_the_one_before() {
    let mut world = World::new().with("ny-chi", Cut, 1020..1100);
    world.stalls.push(1000..1500);
    let [only] = &world.run_until(1600).findings[..] else { panic!("{:#?}", world.findings) };
    assert_eq!((only.key.as_str(), only.end), ("down/ny-chi", time(1100)));
}
