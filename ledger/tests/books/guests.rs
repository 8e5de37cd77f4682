//! Guests and routers on a link between sites. Host 2 of ny is the guest, and ny0 or ny1 counts its bytes.

use ledger::answer::{Direction, Verdict};
use ledger::collect::guests::by_address;
use ledger::model::host_sample::HostReport;
use ledger::model::owner::{Kind, Owner};

use crate::network::*;

const GUEST: Host = (NY, 2);
const BYTES: u64 = 300 * MB;

fn web1() -> Owner {
    let name = Some("web1".into());
    Owner { uid: Some(64_055), guest: name, guest_address: Some(address(GUEST)), ..Owner::of_kind(Kind::Process) }
}

/// The guest pushes to `far`. Each of `hosts` counts that under `owner` in the windows that `passes` picks for it.
fn east(far: Host, owner: &Owner, hosts: &[&str], has_an_agent: bool, passes: fn(&str, u64) -> bool) -> Direction {
    east_with(far, owner, hosts, has_an_agent, passes, false)
}

fn east_with(
    far: Host,
    owner: &Owner,
    hosts: &[&str],
    has_an_agent: bool,
    passes: fn(&str, u64) -> bool,
    is_behind_nat: bool,
) -> Direction {
    let mut network = Network::new(push(GUEST, far, 1001, BYTES).chain(push((NY, 1), (CHI, 1), 1002, BYTES / 10)));
    network.agents.push(GUEST);
    let mut samples = network.samples();
    let is_the_guests = |sample: &Sample| matches!(sample, Sample::Host(host, _) if *host == name(GUEST));
    let report_of = |sample: &Sample| if let Sample::Host(_, report) = sample { Some(report.clone()) } else { None };
    let own: Vec<HostReport> = samples.iter().filter(|sample| is_the_guests(sample)).filter_map(report_of).collect();
    samples.retain(|sample| has_an_agent || !is_the_guests(sample));
    for host in hosts {
        edit_host(&mut samples, host, |report| {
            let interface = &mut report.interfaces[0];
            let on_the_wire = owner.guest_address.filter(|_| !is_behind_nat);
            interface.addresses.extend(on_the_wire);
            interface.guests.extend(on_the_wire);
            let claims = &own[usize::try_from(report.sequence).unwrap()].interfaces[0].claims;
            for claim in claims.iter().filter(|_| passes(host, report.sequence)) {
                interface.claims.push(claim.clone());
                interface.claims.last_mut().unwrap().owner = report.owners.len();
            }
            report.owners.extend((is_behind_nat || passes(host, report.sequence)).then(|| owner.clone()));
        });
    }
    network.first_way(samples, "ny-chi")
}

/// The verdict, and the host, the workload and the bytes of the largest claim.
fn largest(way: &Direction) -> (Verdict, Option<&str>, Option<String>, u64) {
    assert!(way.claimed_bytes <= way.measured_bytes, "{way:#?}");
    let row = &way.claims[0];
    (way.verdict, row.host.as_deref(), row.owner.workload(), row.bytes)
}

#[test]
fn a_guest_is_charged_on_a_link_between_sites_whether_or_not_its_peer_has_an_agent() {
    for far in [(CHI, 0), (CHI, 2)] {
        for (owner, name) in [(web1(), "guest web1"), (by_address(address(GUEST)), "guest 198.18.1.12")] {
            let way = east(far, &owner, &["ny0"], false, |_, _| true);
            assert_eq!(largest(&way), (Verdict::Balanced, Some("ny0"), Some(name.into()), 10 * BYTES));
            assert!(way.claims[0].owner.is_named());
        }
    }
}

#[test]
fn an_agent_in_the_guest_comes_first_and_two_hosts_that_count_one_guest_count_it_once() {
    for far in [(CHI, 0), (CHI, 2)] {
        let inside = east(far, &web1(), &["ny0"], true, |_, _| true);
        assert_eq!(largest(&inside), (Verdict::Balanced, Some("ny2"), None, 10 * BYTES));
    }
    let nested = east((CHI, 2), &web1(), &["ny0", "ny1"], false, |_, _| true);
    assert_eq!(largest(&nested), (Verdict::Balanced, Some("ny0"), Some("guest web1".into()), 10 * BYTES));
}

#[test]
fn a_guest_behind_nat_is_counted_once_whether_or_not_it_has_an_agent() {
    let inside = east_with((CHI, 2), &web1(), &["ny0"], true, |_, _| true, true);
    assert_eq!(largest(&inside), (Verdict::Balanced, Some("ny2"), None, 10 * BYTES));
    let without = east_with((CHI, 2), &web1(), &["ny0"], false, |_, _| true, true);
    assert_eq!(largest(&without), (Verdict::Balanced, Some("ny0"), Some("guest web1".into()), 10 * BYTES));
}

#[test]
fn two_hosts_guests_behind_nat_are_both_counted_though_they_have_one_address() {
    // Each host's report names its guest in every window, and has its bytes in every other.
    let way =
        east_with((CHI, 2), &web1(), &["ny0", "ny1"], false, |host, window| (host == "ny0") == (window % 2 == 0), true);
    assert_eq!((way.verdict, way.unclaimed_bytes), (Verdict::Balanced, Some(0)));
    assert_eq!(charged(&way)[..2].iter().map(|row| row.2).collect::<Vec<_>>(), [5 * BYTES; 2]);
}

#[test]
fn a_guest_that_moves_is_counted_by_the_host_that_it_is_on() {
    let way = east((CHI, 2), &web1(), &["ny0", "ny1"], false, |host, window| (host == "ny0") == (window < 13));
    assert_eq!((way.verdict, way.unclaimed_bytes), (Verdict::Balanced, Some(0)));
    assert_eq!(charged(&way)[..2], [("ny1", 64_055, 7 * BYTES), ("ny0", 64_055, 3 * BYTES)]);
}

#[test]
fn a_routers_bytes_are_never_counted_beside_their_real_ends() {
    let router = Owner::of_kind(Kind::Forwarded);
    let way = east((CHI, 2), &router, &["ny0", "ny1"], true, |_, _| true);
    assert_eq!(largest(&way), (Verdict::Balanced, Some("ny2"), None, 10 * BYTES));
    let way = east((CHI, 2), &router, &["ny0", "ny1"], false, |_, _| true);
    assert_eq!(largest(&way), (Verdict::Unknown, Some("ny1"), None, BYTES));
}
