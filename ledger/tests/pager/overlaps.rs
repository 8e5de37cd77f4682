//! One fault, silence or acknowledgement on top of another, with the default policy.

use std::time::Duration;

use ledger::findings::{FindingKind, Paging};

use crate::world::What::*;
use crate::world::World;

#[test]
fn a_silence_on_one_member_hides_nothing_of_the_other() {
    for (name, what, page) in
        [("east2", Lossy(0.3), "LOSSY 5m: ny-edge:Ethernet3 drops 30%"), ("ny-ams", Full, "FULL 5m")]
    {
        let faults = || World::new().with("east1", ShutDown, 100..3000).with(name, what, 600..2000);
        for (scope, is_paged) in [("east1", true), ("east2", false), ("ny-ams", false)] {
            let mut world = faults();
            world.silence(&format!("link:{scope}"), 0..4000);
            let pages = world.run_until(4000).pages();
            assert!(
                pages.len() == usize::from(is_paged) && pages.iter().all(|own| own.contains(page)),
                "{scope}: {pages:?}"
            );
        }
    }
}

#[test]
fn another_member_that_drops_pages_beside_one_that_is_acknowledged() {
    let mut world = World::new().with("east1", Lossy(0.02), 100..1000).with("east2", Lossy(0.03), 1000..2000);
    world.run_until(600).acknowledge(0);
    let pages = world.run_until(4000).pages();
    assert!(
        pages.len() == 2 && pages[0].contains("Ethernet2 drops 2") && pages[1].contains("Ethernet3 drops 3"),
        "{pages:?}"
    );
}

#[test]
fn a_switch_that_has_long_been_silent_accounts_for_nothing_new() {
    let mut world =
        World::new().with("ny-leaf1", Silent, 100..9000).with("l1-s1", Cut, 2000..4000).with("l1-s2", Cut, 2000..4000);
    world.run_until(600).acknowledge(0);
    assert_eq!(world.run_until(6000).pages()[1..], ["l1-s1, l1-s2 DOWN 5m: ny-leaf1 has lost both uplinks"]);
}

#[test]
fn a_dead_switch_stays_one_page_through_a_restart() {
    let dead = |world: World, link| world.with(link, Cut, 100..9000);
    let mut world = ["l1-s1", "l1-s2"].into_iter().fold(World::new().with("ny-leaf1", Silent, 100..9000), dead);
    world.downtime = vec![1000..1030, 2000..3000];
    assert_eq!(world.run_until(6000).pages().len(), 1, "{:#?}", world.findings);
}

#[test]
fn a_dead_hub_is_one_page_and_not_one_for_each_site() {
    let dead = |world: World, link| world.with(link, Cut, 100..2000);
    let cuts = || ["ny-chi", "east1", "east2"].into_iter().fold(World::new(), dead);
    let page = "Reconcile is BLIND in ny for 5m: switch ny-edge silent; the links to ny-edge are DOWN";
    assert_eq!(cuts().with("ny-edge", Silent, 100..2000).run_until(4000).pages(), [page]);
    let mut world = cuts().with("chi-edge", Silent, 100..2000);
    let pages = world.run_until(4000).pages();
    assert!(pages.len() == 2 && pages.iter().all(|page| page.ends_with("call carrier")), "{pages:?}");
}

#[test]
fn a_link_that_is_shut_down_stays_so_while_its_switch_is_silent() {
    let mut world = World::new().with("ny-chi", ShutDown, 100..5000).with("ny-edge", Silent, 1000..3000);
    assert_eq!(world.run_until(6000).pages(), ["Reconcile is BLIND in ny for 5m: switch ny-edge silent"]);
    assert_eq!(world.findings.len(), 1);
}

#[test]
fn a_port_that_vanishes_with_its_link_is_one_page() {
    let mut world = World::new().with("ny-chi", Cut, 100..2000).with("ny-chi", Renamed, 100..2000);
    let pages = world.run_until(4000).pages();
    assert!(pages.len() == 1 && pages[0].ends_with("a port of it is gone; check the line card"), "{pages:?}");
}

#[test]
fn loss_pages_again_when_it_is_much_worse_even_if_it_was_heavy_or_in_another_page() {
    let mut heavy = World::new().with("ny-chi", Lossy(0.3), 100..1000).with("ny-chi", Lossy(0.9), 1000..3000);
    let mut folded = World::new().with("l1-s1", Cut, 100..3000).with("l1-s2", Lossy(0.02), 110..1000).with(
        "l1-s2",
        Lossy(0.6),
        1000..3000,
    );
    for world in [&mut heavy, &mut folded] {
        let paged = world.run_until(600).findings.iter().position(|one| one.paging == Paging::Paged).unwrap();
        world.acknowledge(paged);
        assert_eq!(world.run_until(5000).pages().len(), 2, "{:#?}", world.findings);
    }
}

#[test]
fn a_link_that_was_acknowledged_as_flapping_pages_again_if_it_stays_down() {
    for (last, pages) in [(1030, 1), (3000, 2)] {
        let flaps = [100..130, 400..430, 700..730, 1000..last];
        let mut world = flaps.into_iter().fold(World::new(), |all, time| all.with("ny-chi", Cut, time));
        world.run_until(800).acknowledge(0);
        assert_eq!(world.run_until(5000).pages().len(), pages, "{:#?}", world.findings);
        assert!(world.incidents.is_empty());
    }
}

#[test]
fn a_lost_bundle_is_one_finding_when_the_silence_of_a_member_ends() {
    let mut world = World::new().with("east1", Cut, 100..5000).with("east2", Cut, 600..5000);
    world.silence("link:east1", 0..2000);
    assert_eq!(world.run_until(4000).pages(), ["ny-ams DOWN 5m: both members; call carrier"]);
    assert_eq!(world.findings.iter().filter(|one| one.subject.kind == FindingKind::Down).count(), 1);
}

#[test]
fn a_site_that_was_named_in_anothers_page_does_not_page_once_it_is_back() {
    for back in (1540..1600).step_by(10) {
        let mut world = World::new().with("ny-leaf1", Silent, 100..1000).with("chi-leaf", Silent, 110..back);
        assert_eq!(world.run_until(3000).pages().len(), 1, "{back}");
    }
}

#[test]
fn an_uplink_that_stays_down_is_not_flapping_because_the_other_is() {
    let flaps = (1..6).map(|number| number * 400..number * 400 + 60);
    let mut world = flaps.fold(World::new().with("l1-s1", Cut, 100..3000), |all, time| all.with("l1-s2", Cut, time));
    let own: Vec<_> = world.run_until(5000).findings.iter().filter(|one| one.key.starts_with("down/l1-s1")).collect();
    assert!(own.len() == 1 && own[0].summary.starts_with("l1-s1 DOWN"), "{own:#?}");
}

#[test]
fn a_finding_and_a_silence_follow_a_link_that_is_renamed() {
    let mut world = World::new().with("ny-chi", Cut, 100..3000);
    world.run_until(1000).rename(&[("ny-chi", "wan-1")]).run_until(2900);
    assert!(world.pages().len() == 1 && world.incidents.contains_key("down/ny-chi"), "{:#?}", world.findings);
    assert!(world.findings.len() == 1 && world.findings[0].summary.starts_with("wan-1 DOWN"), "{:#?}", world.findings);
    assert!(world.run_until(4000).incidents.is_empty());
    let mut world = World::new().with("ny-chi", Cut, 100..3000);
    world.silence("link:ny-chi", 0..4000);
    assert!(world.run_until(1000).rename(&[("ny-chi", "wan-1")]).run_until(4000).pages().is_empty());
}

#[test]
fn a_slow_switch_elsewhere_holds_up_no_resolve_and_no_page() {
    let mut world = World::new().with_a_slow_switch().with("ny-chi", Cut, 100..200).with("ny-chi", Cut, 300..400);
    world.policy.all.after = Some(Duration::from_secs(30));
    world.policy.all.clear_after = Some(Duration::from_secs(30));
    assert!(world.run_until(280).incidents.is_empty());
    assert_eq!(world.run_until(360).pages().len(), 2);
}

#[test]
fn a_page_names_no_site_that_has_a_page_of_its_own_or_went_blind_after_it() {
    let mut world =
        World::new().with_a_slow_switch().with("ny-leaf1", Silent, 100..900).with("chi-leaf", Silent, 200..900);
    world.policy.all.after = Some(Duration::from_secs(30));
    assert_eq!(world.run_until(800).pages().len(), 2);
    for said in world.pages().into_iter().chain(world.findings.iter().map(|one| one.summary.as_str())) {
        assert_ne!(said.contains("ny-leaf1"), said.contains("chi-leaf"), "{said}");
    }
}

#[test]
fn a_host_that_had_recovered_pages_anew_though_the_server_was_down_meanwhile() {
    let faults = [("ny-h1", 100..9000), ("ny-h2", 100..1000), ("ny-h2", 3300..5000)];
    let mut world = faults.into_iter().fold(World::new(), |all, (host, time)| all.with(host, Overflow, time));
    world.downtime.push(1800..3000);
    world.run_until(600).acknowledge(0);
    let pages = world.run_until(6000).pages();
    assert!(pages.len() == 2 && pages[1].starts_with("ny-h2 LOSING"), "{pages:?}");
}

#[test]
fn a_host_joins_no_page_whose_hosts_in_its_site_were_only_passing_or_have_recovered() {
    for earlier in [vec![("chi-h1", 100..9000), ("ny-h1", 100..120)], vec![("ny-h1", 100..600)]] {
        let faults = earlier.into_iter().chain([("ny-h2", 1000..3000)]);
        let mut world = faults.fold(World::new(), |all, (host, time)| all.with(host, Overflow, time));
        assert_eq!(world.run_until(1330).pages()[1..], ["ny-h2 LOSING packets for 5m: the ring of ny-h2 was full"]);
    }
}

#[test]
fn an_update_that_was_refused_is_made_again() {
    let mut world = World::new().with("ny-h1", Overflow, 100..5000).with("ny-h2", Overflow, 600..5000);
    world.refusals.push(800..1000);
    let names: Vec<_> = world.run_until(4000).received.iter().map(|letter| letter.names.join(" ")).collect();
    assert_eq!(names, ["ny-h1", "ny-h1 ny-h2"]);
}

#[test]
fn a_silence_stays_with_its_circuit_when_its_name_goes_to_another_or_its_switch_is_renamed() {
    let mut world = World::new().with("ny-chi", Cut, 100..3000).with("east1", Cut, 1500..3000);
    world.silence("link:ny-chi", 0..4000);
    let pages = world.run_until(1000).rename(&[("ny-chi", "old"), ("east1", "ny-chi")]).run_until(4000).pages();
    assert_eq!(pages, ["ny-ams DEGRADED 5m: member ny-chi of 2 down; call carrier"]);
    let mut world = World::new().with("ny-chi", Cut, 100..3000);
    world.silence("switch:chi-edge", 0..4000);
    assert!(world.run_until(1000).rename(&[("chi-edge", "chi-core")]).run_until(4000).pages().is_empty());
}

#[test]
fn drops_that_move_between_members_are_one_page() {
    let turns = [("east1", 100..300), ("east2", 300..500), ("east1", 500..700)];
    let mut world = turns.into_iter().fold(World::new(), |all, (link, time)| all.with(link, Lossy(0.2), time));
    assert_eq!(world.run_until(430).pages().len(), 1);
    assert_eq!(world.run_until(3000).pages().len(), 1);
    let mut world = World::new().with("east1", Lossy(0.2), 100..2000).with("east2", Lossy(0.2), 1000..2000);
    assert_eq!(world.run_until(3000).pages().len(), 1);
    assert_eq!(world.received[1].names, ["east1", "east2"]);
}

#[test]
fn a_full_member_that_is_acknowledged_hides_no_later_drops_on_another() {
    for (start, pages) in [(100, 1), (1000, 2)] {
        let faults =
            [("east1", Full, 100..3000), ("east1", Lossy(0.05), 100..3000), ("east2", Lossy(0.09), start..3000)];
        let mut world = faults.into_iter().fold(World::new(), |all, (link, what, time)| all.with(link, what, time));
        let full = world.run_until(600).findings.iter().position(|one| one.subject.kind == FindingKind::Full).unwrap();
        world.acknowledge(full);
        assert_eq!(world.run_until(2900).pages().len(), pages, "{:?}", world.pages());
    }
}

#[test]
fn a_brief_loss_in_transit_does_not_page_however_far_its_proof_stretches() {
    for (end, pages) in [(1004, 0), (1100, 1)] {
        let mut world = World::new().with("ny-chi", LostInTransit, 1000..end);
        world.policy.all.after = Some(Duration::from_secs(60));
        assert_eq!(world.run_until(3000).pages().len(), pages, "{:#?}", world.findings);
        assert!(world.findings.len() == 1 && world.incidents.is_empty());
    }
}

#[test]
fn a_spine_is_not_blamed_for_two_leaves_that_die_one_after_the_other() {
    let faults = [("ny-leaf1", "l1-s1", "l1-s2", 100), ("ny-leaf2", "l2-s1", "l2-s2", 2000)];
    let mut world = faults.into_iter().fold(World::new(), |all, (leaf, one, other, start)| {
        all.with(leaf, Silent, start..5000).with(one, Cut, start..5000).with(other, Cut, start..5000)
    });
    let pages = world.run_until(7000).pages();
    assert!(pages.len() == 2 && pages.iter().all(|page| page.contains("BLIND")), "{pages:?}");
}
