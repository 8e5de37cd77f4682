//! Bundles, routes, translation, encapsulation, loss on the way, and the roles of ports.

use ledger::answer::{Condition, Confidence, Direction, Side, Verdict};
use ledger::model::host_sample::Peer;
use ledger::model::owner::Kind;
use ledger::model::port_sample::{Field, PortSample};
use ledger::model::traffic::Framing;
use ledger::query::in_memory::coverage;
use ledger::topology::{End, Entry, Link, PortRole, Route};

use crate::network::*;

fn route(from: &str, to: &str, links: &[&str]) -> Entry {
    Entry::Route(Route { from: from.into(), to: to.into(), links: links.iter().map(|&link| link.into()).collect() })
}

/// ny-chi with a second link beside it, which takes this many hundredths of the bytes.
fn doubled(network: &mut Network, hundredths: u64) -> Vec<Sample> {
    network.links.push(link("spare", "chi-sw:west2", "ny-sw:east2"));
    let mut samples = network.samples();
    for (port, copy) in [("ny-sw:east", "east2"), ("chi-sw:west", "west2")] {
        copy_port(&mut samples, port, copy);
        scale_port(&mut samples, port, 100 - hundredths);
        scale_port(&mut samples, &format!("{port}2"), hundredths);
    }
    samples
}

fn count_frames(samples: &mut [Sample], port: &str, size: u64) {
    edit_port(samples, port, |_, sample| {
        for (bytes, frames) in [(Field::InOctets, Field::InPackets), (Field::OutOctets, Field::OutPackets)] {
            sample.set(frames, sample.get(bytes).unwrap() / size);
        }
    });
}

fn sending(direction: &Direction) -> Vec<(&str, Confidence)> {
    let own = direction.suspects.iter().filter(|suspect| suspect.side == Side::Sending);
    own.map(|suspect| (suspect.occupant.port.as_str(), suspect.confidence)).collect()
}

#[test]
fn parallel_links_keep_one_book_and_their_members_add_up_whichever_way_they_are_written() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 500 * MB));
    let samples = doubled(&mut network, 30);
    let east = network.first_way(samples, "ny-chi");
    assert_eq!((east.verdict, east.unclaimed_bytes, east.capacity_bps), (Verdict::Balanced, Some(0), Some(2_000 * MB)));
    let members: Vec<_> = east.members.iter().map(|one| (one.from.as_str(), one.measured_bytes.unwrap())).collect();
    assert_eq!(members, [("ny-sw:east", 3500 * MB), ("ny-sw:east2", 1500 * MB)]);
}

#[test]
fn one_full_member_makes_a_half_empty_bundle_full_and_one_that_is_down_degrades_it() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, LINE));
    let samples = doubled(&mut network, 2);
    let east = network.first_way(samples, "ny-chi");
    assert_eq!(
        [east.condition, east.members[0].condition, east.members[1].condition],
        [Condition::Full, Condition::Full, Condition::Ok]
    );
    assert!(east.utilisation.unwrap() < 0.5);

    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 100 * MB));
    let mut samples = doubled(&mut network, 0);
    edit_port(&mut samples, "ny-sw:east2", |_, sample| sample.set(Field::Up, 0));
    let east = network.first_way(samples, "ny-chi");
    assert_eq!(
        (east.condition, east.verdict, east.capacity_bps),
        (Condition::Degraded, Verdict::Balanced, Some(1000 * MB))
    );
}

#[test]
fn a_silent_member_is_not_taken_for_an_idle_one() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 100 * MB));
    network.links.push(link("spare", "ny-sw:east2", "chi-sw:west2"));
    let east = network.first_way(network.samples(), "ny-chi");
    assert_eq!((east.verdict, east.measured_bytes), (Verdict::Unknown, None));
    assert!(east.reason.starts_with("the member spare is not measured"), "{}", east.reason);
}

#[test]
fn a_bond_over_two_switches_is_one_bundle_by_its_hosts_name() {
    let mut network = Network::new(pull((CHI, 1), (CHI, 0), 1001, 100 * MB));
    network.more.push(Entry::Switch("chi2-sw".into(), network.topology().switches["chi-sw"].clone()));
    network.links.push(link("leg", "chi2-sw:0", "chi0:eth1"));
    let mut samples = network.samples();
    scale_port(&mut samples, "chi-sw:0", 50);
    let twin = |sample: &Sample| match sample {
        Sample::Switch(name, report) if name == "chi-sw" => Some(Sample::Switch("chi2-sw".into(), report.clone())),
        _ => None,
    };
    samples.extend(samples.iter().filter_map(twin).collect::<Vec<_>>());
    edit_claims(&mut samples, "chi0", |claim| claim.rx.bytes /= 2);
    edit_host(&mut samples, "chi0", |report| {
        report.interfaces.push(report.interfaces[0].clone());
        report.interfaces[1].name = "eth1".into();
    });
    network.links[2].name = "other-leg".into();
    let down = network.first_way(samples, "chi0");
    assert_eq!(
        (down.verdict, down.members.len(), charged(&down)),
        (Verdict::Balanced, 2, vec![("chi0", 1001, 1000 * MB)])
    );
}

#[test]
fn a_ring_is_unknown_with_the_line_to_add_until_routes_say_which_way_each_direction_goes() {
    let mut network =
        Network::new(pull((NY, 0), (CHI, 0), 1001, 50 * MB).chain(pull((CHI, 1), (NY, 1), 1002, 20 * MB)));
    network.links.push(link("chi-oslo", "chi-sw:round", "oslo-sw:round"));
    let mut samples = network.samples();
    let east = network.first_way(samples.clone(), "ny-chi");
    assert_eq!((east.verdict, east.measured_bytes, east.claimed_bytes), (Verdict::Unknown, Some(500 * MB), None));
    assert_eq!(east.suggestion.unwrap().add, "[[route]]\nfrom = \"ny\"\nto = \"chi\"\nlinks = [\"ny-chi\"]");

    // The way back is round by oslo.
    network.more = vec![route("ny", "chi", &["ny-chi"]), route("chi", "ny", &["chi-oslo", "oslo-ny"])];
    network.more.push(route("chi", "oslo", &["chi-oslo"]));
    copy_port(&mut samples, "chi-sw:west", "round");
    edit_port(&mut samples, "chi-sw:round", |_, sample| sample.set(Field::InOctets, 0));
    edit_port(&mut samples, "chi-sw:west", |_, sample| sample.set(Field::OutOctets, 0));
    edit_port(&mut samples, "ny-sw:east", |_, sample| sample.set(Field::InOctets, 0));
    let [east, west] = &network.explain_from(samples.clone(), "ny-chi", windows(5, 25)).directions[..] else {
        panic!()
    };
    assert_eq!((east.verdict, charged(east)), (Verdict::Balanced, vec![("chi0", 1001, 500 * MB)]));
    assert_eq!((west.verdict, west.claimed_bytes), (Verdict::Balanced, Some(0)));
    let round = network.first_way(samples, "chi-oslo");
    assert_eq!((round.verdict, charged(&round)), (Verdict::Balanced, vec![("ny1", 1002, 200 * MB)]));
}

#[test]
fn a_link_whose_far_end_is_only_a_site_is_read_at_its_one_port() {
    let mut network =
        Network::new(pull((NY, 0), (CHI, 0), 1001, 50 * MB).chain(pull((CHI, 2), (NY, 1), 1002, 20 * MB)));
    network.links[1].ends[1] = End::Site("chi".into());
    let [east, west] = &network.explain("ny-chi").directions[..] else { panic!() };
    assert_eq!((east.verdict, east.transit, west.verdict), (Verdict::Balanced, None, Verdict::Balanced));
    assert_eq!((west.measured_at.as_deref(), charged(west)), (Some("ny-sw:east"), vec![("ny1", 1002, 200 * MB)]));
}

#[test]
fn in_a_stretched_subnet_cables_place_the_hosts_and_a_peer_that_nothing_places_is_no_gap() {
    let stretched = |flows: Vec<Flow>| {
        let mut network = Network::new(flows);
        network.links.push(link("ny0", "ny-sw:0", "ny0:eth0"));
        let sites = vec!["chi".to_owned(), "ny".to_owned()];
        let subnet = |n| Entry::Stretched { prefix: format!("198.18.{n}.0/25").parse().unwrap(), sites: sites.clone() };
        network.more = vec![subnet(NY), subnet(CHI)];
        network.first_way(network.samples(), "ny-chi")
    };
    let east = stretched(pull((NY, 0), (CHI, 0), 1001, 50 * MB).collect());
    assert_eq!((east.verdict, charged(&east)), (Verdict::Balanced, vec![("chi0", 1001, 500 * MB)]));
    let crossing = stretched(pull((NY, 2), (CHI, 0), 1001, 50 * MB).collect());
    let local = stretched(pull((CHI, 2), (CHI, 0), 1001, 50 * MB).collect());
    assert_eq!((crossing.verdict, local.verdict, local.claimed_bytes), (Verdict::Unknown, Verdict::Balanced, Some(0)));
}

#[test]
fn bytes_sent_to_a_load_balancer_count_once_whether_or_not_an_agent_is_behind_it() {
    for behind in [(CHI, 0), (CHI, 2)] {
        let mut network = Network::new(push((NY, 0), behind, 1001, 50 * MB));
        let mut samples = network.samples();
        edit_claims(&mut samples, "ny0", |claim| claim.peer = Peer::Address([198, 18, CHI, 200].into()));
        let undeclared = network.first_way(samples.clone(), "ny-chi").verdict;
        assert_eq!(undeclared, if behind.1 == 0 { Verdict::Overclaimed } else { Verdict::Balanced });
        let translated = vec!["198.18.2.200/32".parse().unwrap()];
        network.more.push(Entry::Site { name: "chi".into(), prefixes: Vec::new(), translated });
        let east = network.first_way(samples, "ny-chi");
        assert_eq!((east.verdict, charged(&east)), (Verdict::Balanced, vec![("ny0", 1001, 500 * MB)]));
    }
}

#[test]
fn an_undeclared_encapsulation_is_suggested_and_never_adopted_but_a_real_gap_suggests_none() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 600_000 * 1514));
    network.habits.framing = Framing { per_frame: 50, padded: false };
    let mut samples = network.samples();
    ["ny-sw:east", "chi-sw:west"].iter().for_each(|port| count_frames(&mut samples, port, 1564));
    network.habits.framing.per_frame = 0;
    let east = network.first_way(samples.clone(), "ny-chi");
    assert_eq!((east.verdict, east.suspects.len()), (Verdict::Gap, 0));
    assert!(east.suggestion.unwrap().add.starts_with("encapsulation = \"vxlan\""));
    network.links[1] = Link { encapsulation: 50, ..network.links[1].clone() };
    assert_eq!(network.first_way(samples, "ny-chi").unclaimed_bytes, Some(0));

    let network =
        Network::new(pull((NY, 0), (CHI, 0), 1001, 600_000 * 1514).chain(push((NY, 2), (CHI, 2), 0, 20_000 * 1514)));
    let mut samples = network.samples();
    ["ny-sw:east", "chi-sw:west"].iter().for_each(|port| count_frames(&mut samples, port, 1514));
    let east = network.first_way(samples, "ny-chi");
    assert_eq!((east.verdict, east.suggestion), (Verdict::Gap, None));
}

#[test]
fn what_the_far_port_never_got_is_a_row_of_its_own_and_no_gap() {
    let network = Network::new(pull((NY, 0), (CHI, 0), 1001, 500 * MB));
    let mut samples = network.samples();
    scale_port(&mut samples, "ny-sw:east", 110);
    ["ny-sw:east", "chi-sw:west"].iter().for_each(|port| count_frames(&mut samples, port, 1514));
    let east = network.first_way(samples, "ny-chi");
    assert_eq!((east.verdict, east.condition, east.suspects.len()), (Verdict::Balanced, Condition::Lossy, 0));
    let lost = east.claims.last().unwrap();
    assert_eq!((lost.owner.kind, lost.bytes, east.unclaimed_bytes), (Kind::LostInTransit, 500 * MB, Some(0)));
}

#[test]
fn a_hosts_link_says_at_which_step_the_bytes_are_lost() {
    for (by_driver, step) in [(50 * MB, "switch_to_driver"), (100 * MB, "driver_to_ebpf")] {
        let network = Network::new(pull((CHI, 1), (CHI, 0), 1001, 100 * MB));
        let mut samples = network.samples();
        edit_claims(&mut samples, "chi0", |claim| claim.rx.bytes /= 2);
        edit_host(&mut samples, "chi0", |report| {
            let bytes = (report.sequence.clamp(9, 19) - 9) * by_driver;
            let sample =
                PortSample::new(report.span.end).with(Field::InOctets, bytes).with(Field::InPackets, bytes / 1514);
            report.interfaces[0].samples = vec![sample];
        });
        let steps = network.first_way(samples, "chi0").steps.unwrap();
        assert_eq!(
            [steps.switch_bytes, steps.driver_bytes, steps.ebpf_bytes],
            [1000 * MB, 10 * by_driver, 500 * MB].map(Some)
        );
        assert_eq!(steps.differs_at.as_deref(), Some(step));
    }
}

#[test]
fn a_port_without_an_agent_is_a_gap_only_if_one_is_expected() {
    let mut network = Network::new(pull((CHI, 0), (CHI, 2), 1001, 50 * MB));
    for (role, verdict) in [(PortRole::Agent, Verdict::Gap), (PortRole::Appliance, Verdict::Unknown)] {
        network.more = vec![declare("chi-sw:2", role, &[])];
        assert_eq!(network.first_way(network.samples(), "chi2").verdict, verdict);
    }
}

#[test]
fn a_gap_is_traced_to_both_its_ports_and_a_mirror_port_is_no_rival_once_declared() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 300 * MB).chain(push((NY, 2), (CHI, 2), 0, 400 * MB)));
    network.links.extend([link("ny0", "ny-sw:0", "ny0:eth0"), link("ny1", "ny-sw:1", "ny1:eth0")]);
    let mut samples = network.samples();
    let east = network.first_way(samples.clone(), "ny-chi");
    let ports: Vec<_> =
        east.suspects.iter().map(|one| (one.occupant.port.as_str(), one.confidence, one.bytes)).collect();
    assert_eq!(ports, ["ny-sw:2", "chi-sw:2"].map(|port| (port, Confidence::Strong, 4000 * MB)));

    copy_port(&mut samples, "ny-sw:2", "span");
    let tied = network.first_way(samples.clone(), "ny-chi");
    assert_eq!(sending(&tied), ["ny-sw:2", "ny-sw:span"].map(|port| (port, Confidence::Possible)));
    assert_eq!(tied.suspects[0].tied_with, ["ny-sw:span"]);
    for role in [PortRole::Mirror, PortRole::Uplink, PortRole::Ignored] {
        network.more = vec![declare("ny-sw:span", role, &[])];
        assert_eq!(sending(&network.first_way(samples.clone(), "ny-chi")), [("ny-sw:2", Confidence::Strong)]);
    }
}

#[test]
fn a_busy_filer_is_not_blamed_once_what_its_clients_claim_is_taken_off_and_coverage_ranks_the_culprit() {
    // ny1 is the filer. Its client's reading starts and stops with the gap, and is as large.
    let mut network = Network::new(pull((NY, 1), (NY, 0), 1001, 400 * MB).chain(push((NY, 2), (CHI, 2), 0, 400 * MB)));
    network.agents.retain(|&host| host != (NY, 1));
    network.links.push(link("ny0", "ny-sw:0", "ny0:eth0"));
    assert_eq!(
        sending(&network.first_way(network.samples(), "ny-chi")),
        ["ny-sw:1", "ny-sw:2"].map(|port| (port, Confidence::Possible))
    );
    network.more.push(declare("ny-sw:1", PortRole::Appliance, &[(NY, 1)]));
    for folding in [vec![], vec![(NY, 0)]] {
        network.folding = folding;
        assert_eq!(sending(&network.first_way(network.samples(), "ny-chi")), [("ny-sw:2", Confidence::Strong)]);
    }
    let topology = network.topology();
    let openings = coverage(&network.books(&topology, network.samples()), windows(5, 25)).openings;
    let ranked: Vec<_> =
        openings.iter().map(|one| (one.occupant.port.as_str(), one.unnamed_bytes, one.gap_bytes)).collect();
    assert_eq!(ranked, ["chi-sw:2", "ny-sw:2"].map(|port| (port, 4000 * MB, 4000 * MB)));
}
