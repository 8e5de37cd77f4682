//! Fabrics of many shapes, and routes that change. All of it is simulated.

use std::ops::Range;

use lab::simulator::LINE;
use lab::simulator::curve::Curve;
use lab::simulator::mesh::Mesh;
use lab::simulator::mesh::trial::{judge, triangle, troubled};
use ledger::answer::{Confidence, Direction, Explanation, Verdict};
use ledger::model::owner::Kind;
use ledger::query::figures::Options;
use ledger::query::in_memory::Pipeline;
use ledger::samples::books::Enrolment;
use ledger::summary::shards::SHARDS;

use crate::assert_within;

const ASKED: Range<f64> = 240.0..660.0;

fn burst(share: f64) -> Curve {
    Curve::constant(300.0..600.0, LINE * share)
}

fn ask(mesh: &Mesh, link: &str) -> Explanation {
    let topology = mesh.topology();
    let (books, link) = (mesh.play().books(&topology, 0.0..900.0), topology.find_bundle(link).unwrap());
    let [one, many] =
        [1, SHARDS].map(|shards| Pipeline::new(&books, shards).explain(&link, mesh.span(ASKED), &Options::default()));
    assert_eq!(figures(&many), figures(&one), "with many shards, and with one");
    many
}

fn figures(answer: &Explanation) -> Vec<(Verdict, Option<u64>, Option<u64>)> {
    answer
        .directions
        .iter()
        .map(|way| (way.verdict, way.measured_bytes, way.claimed_bytes.map(|bytes| bytes / 1000)))
        .collect()
}

/// From the first end of its first cable, which inside a site is the lower.
fn out(mesh: &Mesh, link: &str) -> Direction {
    ask(mesh, link).directions.remove(0)
}

fn bytes_of(way: &Direction, user: &str) -> u64 {
    way.claims.iter().filter(|row| row.owner.user.as_deref() == Some(user)).map(|row| row.bytes).sum()
}

#[track_caller]
fn assert_carries(mesh: &Mesh, link: &str, cables: &[&str], users: &[&str]) {
    let way = out(mesh, link);
    assert_eq!(way.verdict, Verdict::Balanced, "{link}: {}", way.reason);
    for user in users {
        let truth = cables.iter().map(|cable| mesh.play().truth(cable, user, ASKED)).sum();
        assert_within(0.5, &format!("{user} on {link}"), bytes_of(&way, user), truth);
    }
    let named: Vec<_> = way
        .claims
        .iter()
        .filter(|row| row.bytes > way.measured_bytes.unwrap() / 1000)
        .filter_map(|row| row.owner.user.as_deref())
        .collect();
    assert!(named.iter().all(|user| users.contains(user)), "{link}: {named:?}");
}

#[track_caller]
fn assert_unknown(mesh: &Mesh, link: &str, words: &[&str]) {
    let way = out(mesh, link);
    assert!(
        way.verdict == Verdict::Unknown && words.iter().all(|word| way.reason.contains(word)),
        "{link}: {:?}, {}",
        way.verdict,
        way.reason
    );
}

/// u1 stays under ny's first leaf, u2 goes to its second, and u3 to chi.
fn busy() -> Mesh {
    let mut mesh = Mesh { has_routes: true, ..triangle(1, 900.0) };
    for (to, user, share) in [("ny-b", "u1", 0.3), ("ny-c", "u2", 0.2), ("chi-a", "u3", 0.1)] {
        mesh.pull("ny-a", to, user, burst(share));
    }
    mesh
}

#[test]
fn each_book_has_what_crossed_it_whether_or_not_the_agents_fold_their_peers() {
    for folds in [false, true] {
        let mut mesh = busy();
        mesh.nodes.iter_mut().for_each(|node| node.folds = folds);
        mesh.pull("ny-filer", "ny-c", "u4", burst(0.1));
        mesh.pull("ny-filer", "chi-c", "u5", burst(0.1));
        let way = out(&mesh, "ny-leaf1");
        assert_eq!((way.verdict, bytes_of(&way, "u1")), (Verdict::Balanced, 0), "{}", way.reason);
        assert_carries(&mesh, "ny-leaf2", &["ny-leaf2~ny-spine"], &["u5"]);
        if !folds {
            assert_carries(&mesh, "ny-leaf1", &["ny-leaf1~ny-spine"], &["u2", "u3"]);
            assert_carries(&mesh, "ny-spine1", &["ny-spine1~ny-border", "ny-spine2~ny-border"], &["u3", "u5"]);
        }
    }
}

#[test]
fn an_mlag_pair_and_a_pod_each_keep_one_book() {
    let mut mesh = Mesh::new(2, 900.0);
    mesh.join(&["ny-leaf1a", "ny-leaf1b", "ny-leaf2"], &["ny-pod1a", "ny-pod1b"]);
    mesh.join(&["ny-leaf3", "ny-leaf4"], &["ny-pod2a", "ny-pod2b"]);
    mesh.join(&["ny-pod1a", "ny-pod1b", "ny-pod2a", "ny-pod2b"], &["ny-top1", "ny-top2"]);
    mesh.cable("ny-leaf1a", "ny-leaf1b");
    for leaf in ["1a", "1b", "2", "3", "4"] {
        mesh.host(&format!("ny-h{leaf}"), &format!("ny-leaf{leaf}"), true);
    }
    for (to, user) in [("ny-h2", "in-the-pod"), ("ny-h3", "beyond")] {
        mesh.pull("ny-h1a", to, user, burst(0.2));
    }
    assert_eq!(ask(&mesh, "ny-leaf1a~ny-leaf1b").verdict(), Verdict::Balanced, "nothing took the peer link");
    mesh.pull("ny-h1a", "ny-h1b", "in-the-pair", burst(0.2));
    let pair = ask(&mesh, "ny-leaf1b");
    assert_eq!((pair.link.as_str(), pair.directions[0].members.len()), ("ny-leaf1a+ny-leaf1b:uplinks", 4));
    assert_carries(&mesh, "ny-leaf1b", &["ny-leaf1a~ny-pod", "ny-leaf1b~ny-pod"], &["in-the-pod", "beyond"]);
    assert_carries(&mesh, "ny-pod1b~ny-top1", &["ny-pod1a~", "ny-pod1b~"], &["beyond"]);
    assert_unknown(&mesh, "ny-leaf1a~ny-leaf1b", &["MLAG peer link"]);
}

#[test]
fn one_flow_leaves_the_other_member_idle_and_is_not_divided() {
    let mut mesh = triangle(3, 900.0);
    mesh.pull("ny-a", "ny-c", "u1", burst(0.8));
    let way = out(&mesh, "ny-leaf1");
    assert_eq!(way.members.iter().filter(|member| member.idle && member.measured_bytes == Some(0)).count(), 1);
    assert!(way.from.starts_with("ny-leaf1:"), "{}", way.from);
    assert_within(0.5, "the one row", way.claims[0].bytes, way.measured_bytes.unwrap());
}

#[test]
fn vxlan_and_rdma_are_no_gap_and_hide_none_that_is_larger() {
    let mut mesh = Mesh { tunnel: 50, ..busy() };
    mesh.flows.iter_mut().for_each(|flow| flow.frame = 590);
    assert_carries(&mesh, "ny-leaf1", &["ny-leaf1~ny-spine"], &["u2", "u3"]);
    assert!(out(&mesh, "ny-leaf1").claims.iter().any(|row| row.owner.kind == Kind::Encapsulation));
    mesh.pull("ny-filer", "chi-filer", "nobody", burst(0.2));
    mesh.pull("ny-c", "ny-a", "u4", burst(0.2));
    let way = out(&mesh, "ny-leaf2");
    let suspect = &way.suspects[0];
    let filer = mesh.node("ny-filer");
    assert_eq!((way.verdict, suspect.confidence), (Verdict::Gap, Confidence::Strong), "{}", way.reason);
    assert_eq!(suspect.occupant.addresses, [mesh.address(filer)]);

    let mut mesh = busy();
    mesh.pull("ny-a", "ny-c", "rdma", burst(0.1)).is_rdma = true;
    assert_unknown(&mesh, "ny-leaf1", &["RDMA"]);
    assert_carries(&mesh, "ny-chi", &["ny-chi"], &["u3"]);
    let mut mesh = busy();
    mesh.pull("ny-c", "ny-a", "rdma", burst(0.02)).is_rdma = true;
    mesh.pull("ny-filer", "chi-filer", "nobody", burst(0.3));
    assert_eq!(out(&mesh, "ny-leaf2").verdict, Verdict::Gap);
}

#[test]
fn rdma_whose_peer_is_known_balances_the_uplinks_that_it_crosses_under_its_users_name() {
    let mut mesh = busy();
    // Each is beside a connection between the same two hosts.
    for (to, user) in [("ny-c", "u8"), ("chi-a", "u9")] {
        let flow = mesh.pull("ny-a", to, user, burst(0.1));
        flow.is_rdma = true;
        flow.owner.via = Some(ledger::model::owner::RDMA.into());
    }
    assert_carries(&mesh, "ny-leaf1", &["ny-leaf1~ny-spine"], &["u2", "u3", "u8", "u9"]);
    assert_carries(&mesh, "ny-chi", &["ny-chi"], &["u3", "u9"]);
}

#[test]
fn a_guest_behind_nat_that_has_an_agent_is_counted_once_on_uplinks() {
    for far in ["ny-c", "ny-filer", "chi-c", "chi-filer"] {
        let mut mesh = triangle(1, 900.0);
        let [host, guest] = ["ny-a", "ny-b"].map(|name| mesh.node(name));
        mesh.nodes[guest].behind = Some(host);
        mesh.pull("ny-b", far, "u1", burst(0.3));
        mesh.pull(far, "ny-b", "u2", burst(0.2));
        let links = ["ny-leaf1", if far.starts_with("ny") { "ny-leaf2" } else { "chi-leaf2" }];
        for (link, way) in links.iter().flat_map(|link| std::iter::repeat(link).zip(ask(&mesh, link).directions)) {
            assert_ne!(way.verdict, Verdict::Overclaimed, "{link}, with {far}");
            assert_within(0.5, &format!("{link}, with {far}"), way.claimed_bytes.unwrap(), way.measured_bytes.unwrap());
        }
    }
}

#[test]
fn a_loop_a_miscabled_leaf_and_a_silent_switch_touch_only_their_own_links() {
    let mut mesh = busy();
    mesh.cable("ny-leaf2", "ny-leaf2");
    assert_unknown(&mesh, "ny-leaf2~ny-leaf2", &["ny-leaf2", "loop", "remove the cable"]);
    assert_carries(&mesh, "ny-leaf1", &["ny-leaf1~ny-spine"], &["u2", "u3"]);

    let mut mesh = busy();
    mesh.cable("ny-leaf1", "ny-border");
    let faults: Vec<String> = mesh.topology().unjudged().iter().map(|one| one.words()).collect();
    assert!(
        !faults.is_empty() && faults.iter().all(|words| words.contains("ny-leaf1 is cabled both to")),
        "{faults:#?}"
    );
    for link in mesh.topology().bundles().filter(|link| !link.is_a_hosts()) {
        let verdict = ask(&mesh, &link.name).verdict();
        assert!(
            verdict == Verdict::Balanced || (verdict == Verdict::Unknown && link.name.contains("ny-leaf1")),
            "{}: {verdict:?}",
            link.name
        );
    }

    let mut mesh = busy();
    let spine = mesh.node("ny-spine1");
    mesh.nodes[spine].is_silent = true;
    assert_carries(&mesh, "ny-leaf1", &["ny-leaf1~ny-spine"], &["u2", "u3"]);
    let leaf = mesh.node("ny-leaf1");
    mesh.nodes[leaf].is_silent = true;
    assert_unknown(&mesh, "ny-leaf1", &["ny-leaf1"]);
    assert_carries(&mesh, "ny-chi", &["ny-chi"], &["u3"]);
}

#[test]
fn an_uplink_that_nobody_knows_of_is_named_and_is_no_overclaim() {
    let mut mesh = busy();
    (0..8).for_each(|flow| _ = mesh.pull("ny-a", "ny-c", &format!("w{flow}"), burst(0.05)));
    mesh.cable_named("ny-leaf1~ny-spine2").is_unknown = true;
    assert_unknown(&mesh, "ny-leaf1", &["ny-leaf1:Ethernet"]);
}

#[test]
fn traffic_is_followed_round_a_cut_and_a_one_way_reroute_however_late_the_routes_are() {
    for (late, is_cut) in [None, Some(0.0), Some(60.0)].into_iter().flat_map(|late| [(late, true), (late, false)]) {
        let mut mesh = Mesh { cache: 0.0, has_routes: late.is_none(), ..busy() };
        mesh.nodes.iter_mut().filter(|node| node.name.ends_with("border")).for_each(|node| node.tells_routes = late);
        mesh.pull("ny-c", "lon-a", "u4", burst(0.3));
        let direct = mesh.cable_named("ny-chi");
        if is_cut { &mut direct.down } else { &mut direct.avoided[0] }.push(403.0..517.0);
        for link in ["ny-chi", "ny-lon", "lon-chi"] {
            let way = out(&mesh, link);
            assert_eq!(way.verdict, Verdict::Balanced, "{link}, {late:?}, {is_cut}: {}", way.reason);
            assert_within(
                4.0,
                &format!("{link}, {late:?}, {is_cut}"),
                bytes_of(&way, "u3"),
                mesh.play().truth(link, "u3", ASKED),
            );
            assert_eq!(way.rerouted[0].detour.down.is_some(), is_cut);
        }
    }
}

#[test]
fn a_reroute_puts_a_users_bytes_where_they_went_wherever_in_a_window_it_begins() {
    for step in 0..10u8 {
        let mut mesh = Mesh { cache: 0.0, has_routes: true, ..triangle(step.into(), 900.0) };
        mesh.pull("ny-a", "chi-a", "u1", burst(0.2));
        let late = f64::from(step);
        mesh.cable_named("ny-chi").avoided[0].push(400.0 + late..500.0 - late);
        let truth = mesh.play().truth("ny-lon", "u1", ASKED);
        assert_within(0.05, &format!("u1, {step} s later"), bytes_of(&out(&mesh, "ny-lon"), "u1"), truth);
    }
}

#[test]
fn a_real_gap_is_still_one_during_a_failover() {
    let mut mesh = busy();
    mesh.cable_named("ny-chi").down.push(100.0..800.0);
    mesh.pull("ny-filer", "chi-filer", "nobody", burst(0.2));
    let way = out(&mesh, "lon-chi");
    assert_eq!(way.verdict, Verdict::Gap, "{}", way.reason);
    assert_within(
        1.0,
        "the gap",
        way.unclaimed_bytes.unwrap().unsigned_abs(),
        mesh.play().truth("lon-chi", "nobody", ASKED),
    );
}

#[test]
fn an_hour_of_troubles_has_no_false_verdict() {
    for seed in 0..6 {
        let outcome = judge(&troubled(seed, 4200.0));
        assert!(outcome.gaps.is_empty() && outcome.overclaims.is_empty(), "{outcome:#?}");
        assert!(outcome.judged * 100 >= outcome.minutes * 90, "{seed}: {outcome:#?}");
    }
}

/// The filer and ny-a send to chi without waiting, and the routers take 8 s to go round a cable.
fn losing_at(cables: &[&str], at: Range<f64>) -> Mesh {
    let mut mesh =
        Mesh { cache: 0.0, convergence: [8.0; 2], sends_blindly: true, has_routes: true, ..triangle(1, 900.0) };
    for flow in 0..8 {
        mesh.pull(["ny-filer", "ny-a"][flow % 2], "chi-a", "u1", Curve::constant(0.0..900.0, LINE * 0.05));
    }
    cables.iter().for_each(|cable| mesh.cable_named(cable).down.push(at.clone()));
    mesh
}

#[test]
fn what_is_sent_into_a_failed_cable_before_the_routes_change_is_no_gap_and_no_overclaim_on_any_link() {
    for cable in
        ["ny-leaf1~ny-spine1", "ny-spine1~ny-border", "ny-chi", "chi-spine1~chi-border", "chi-leaf1~chi-spine1"]
    {
        let mesh = losing_at(&[cable], 402.0..470.0);
        let outcome = judge(&mesh);
        assert!(outcome.gaps.is_empty() && outcome.overclaims.is_empty(), "{cable}: {outcome:#?}");
    }
    let mesh = losing_at(&["chi-leaf1~chi-spine1", "chi-leaf1~chi-spine2"], 402.0..412.0);
    assert_unknown(&mesh, "ny-leaf2", &["may have been lost", "chi-leaf1~chi-spine1"]);
}

#[test]
fn a_cable_that_flaps_hides_no_gap_of_traffic_that_it_does_not_carry() {
    let mut mesh = losing_at(&[], 0.0..0.0);
    mesh.pull("ny-filer", "lon-filer", "u2", burst(0.05));
    let flaps = (0..30).map(|flap| f64::from(flap) * 30.0).map(|at| at..at + 15.0);
    mesh.cable_named("chi-leaf2~chi-spine1").down.extend(flaps);
    assert_eq!(out(&mesh, "ny-leaf2").verdict, Verdict::Gap);
}

#[test]
fn a_flap_between_two_samples_and_a_tunnel_with_frames_of_all_sizes_are_no_gap_and_no_overclaim() {
    for (seed, link, start) in [
        (208, "ny-lon", 51_480.0),
        (200, "lon-spine1", 4380.0),
        (203, "lon-leaf2", 1200.0),
        (4_040_004, "chi-leaf2", 18_480.0),
        (4_040_004, "ny-spine1", 21_120.0),
        (4_040_087, "lon-spine1", 74_580.0),
        (4_040_101, "ny-leaf2", 23_400.0),
        (4_040_054, "chi-leaf1", 3000.0),
        (4_050_224, "lon-leaf2", 1200.0),
        (4_050_229, "lon-leaf2", 44_820.0),
    ] {
        let mesh = troubled(seed, 87_000.0);
        let topology = mesh.topology();
        let (books, link) =
            (mesh.play().books(&topology, start - 300.0..start + 300.0), topology.find_bundle(link).unwrap());
        let answer = Pipeline::new(&books, 1).explain(&link, mesh.span(start..start + 60.0), &Options::default());
        assert!(matches!(answer.verdict(), Verdict::Balanced | Verdict::Unknown), "{seed}");
    }
}

#[test]
fn a_reroute_is_no_gap_in_a_long_span_with_other_doubts_or_where_two_minutes_place_a_burst_differently() {
    for (seed, link, way, time) in
        [(4_050_419, "ny-lon", 1, 43_500.0..47_100.0), (4_060_187, "lon-chi", 0, 19_560.0..19_740.0)]
    {
        let mesh = troubled(seed, 87_000.0);
        let topology = mesh.topology();
        let (books, link) =
            (mesh.play().books(&topology, time.start - 300.0..time.end + 300.0), topology.find_bundle(link).unwrap());
        let answer = Pipeline::new(&books, 1).explain(&link, mesh.span(time), &Options::default());
        assert_eq!(answer.directions[way].verdict, Verdict::Unknown, "{seed}");
    }
}

#[test]
fn a_host_that_is_moved_is_no_gap_before_anything_tells_of_its_new_port() {
    for host in ["ny-filer", "ny-c"] {
        let mut mesh = Mesh { convergence: [0.0; 2], ..busy() };
        mesh.pull(host, "ny-a", "u4", burst(0.2));
        mesh.pull(host, "chi-a", "u5", burst(0.2));
        mesh.cable_named(&format!("ny-leaf2~{host}")).down.push(425.0..1000.0);
        let new = mesh.cable("ny-leaf1", host);
        (new.down, new.is_unknown) = (vec![-1.0..427.0; 1], true);
        for link in ["ny-leaf1", "ny-leaf2", "ny-spine1"] {
            let answer = ask(&mesh, link);
            assert!(matches!(answer.verdict(), Verdict::Balanced | Verdict::Unknown), "{host}, {link}: {answer:#?}");
        }
    }
}

#[test]
fn a_folded_peer_that_no_table_shows_yet_is_not_placed_under_the_only_leaf_with_a_nameless_port() {
    let mut mesh = busy();
    let (client, other) = (mesh.node("ny-a"), mesh.host("ny-new", "ny-leaf1", false));
    mesh.cable_named("ny-leaf1~ny-new").is_unknown = true;
    mesh.nodes[client].folds = true;
    mesh.pull("ny-a", &mesh.nodes[other].name.clone(), "u4", burst(0.1));
    mesh.pull("ny-a", "ny-filer", "u4", burst(0.2));
    // The agent was told of its peers before the filer was in any table.
    mesh.stale_maps = true;
    assert_unknown(&mesh, "ny-leaf1", &["ARP or MAC table"]);
    let inward = ask(&mesh, "ny-leaf2").directions.remove(1);
    assert!(inward.verdict == Verdict::Unknown && inward.reason.contains("ARP or MAC table"), "{inward:#?}");
}

#[test]
fn uplinks_that_lose_a_member_are_full_only_from_then_and_by_nobodys_doing() {
    let mut mesh = Mesh { cache: 0.0, ..triangle(1, 900.0) };
    (0..12).for_each(|flow| {
        _ = mesh.pull("ny-a", "ny-c", &format!("u{}", flow % 2), Curve::constant(0.0..900.0, LINE * 0.082))
    });
    mesh.cable_named("ny-leaf1~ny-spine1").down.push(465.0..900.0);
    let way = out(&mesh, "ny-leaf1");
    assert!(way.full[0].start >= mesh.time(450.0) && way.peak_utilisation < Some(1.1), "{way:#?}");
    assert_eq!((way.culprit(), way.missed_members().len()), (None, 1));
}

#[test]
fn in_a_large_fleet_small_claims_keep_their_users_and_add_up_and_large_ones_their_hosts() {
    let mut mesh = busy();
    for (from, to) in [("ny-c", "ny-a"), ("ny-c", "ny-b"), ("chi-a", "ny-b")] {
        mesh.pull(from, to, "small", burst(0.0002));
    }
    mesh.pull("ny-c", "ny-a", "large", burst(0.1));
    let topology = mesh.topology();
    let mut books = mesh.play().books(&topology, 0.0..900.0);
    let gone = Enrolment { reported: mesh.span(-500.0..-400.0), stopped: true, interfaces: Vec::new() };
    books.roster.extend((0..10_000).map(|number| (format!("gone{number}"), gone.clone())));
    let answer = Pipeline::new(&books, 1).explain(
        &topology.find_bundle("ny-leaf1").unwrap(),
        mesh.span(ASKED),
        &Options::default(),
    );
    let down = &answer.directions[1];
    let row = |user: &str| down.claims.iter().find(|row| row.owner.user.as_deref() == Some(user)).unwrap();
    assert_eq!(
        (down.verdict, row("small").host.as_deref(), row("large").host.as_deref()),
        (Verdict::Balanced, None, Some("ny-a"))
    );
    assert_within(0.5, "the small ones", row("small").bytes, row("large").bytes * 6 / 1000);
    assert_eq!(Some(down.claims.iter().map(|row| row.bytes).sum()), down.claimed_bytes);
}
