//! Whose the bytes are that a server moves for a host whose agent is not running.

use ledger::answer::{Direction, Grouping};
use ledger::query::figures::Options;

use crate::network::*;
use crate::pipeline::explain_every_way;

const SERVER: Host = (NY, 0);
const CLIENT: Host = (CHI, 0);

/// Each row's user, its MB, and how many of those were for somebody who is not known.
fn rows(direction: &Direction) -> Vec<(u32, u64, u64)> {
    direction.claims.iter().map(|row| (row.owner.uid.unwrap(), row.bytes / MB, row.for_unknown_bytes / MB)).collect()
}

fn client_reports_only(network: &Network, windows: impl Fn(u64) -> bool) -> Vec<Sample> {
    let mut samples = network.samples();
    samples.retain(|one| !matches!(one, Sample::Host(host, report) if host == "chi0" && !windows(report.sequence)));
    samples
}

#[test]
fn they_are_set_apart_to_the_window_whichever_way_they_went_and_however_the_agent_ended() {
    for (flows, way) in
        [(Vec::from_iter(pull(SERVER, CLIENT, 1001, 100 * MB)), 0), (push(CLIENT, SERVER, 1001, 100 * MB).collect(), 1)]
    {
        // The same server also answers a host that never had an agent.
        let other = flows.iter().map(|flow| match way {
            0 => Flow { to: (CHI, 2), bytes: 10 * MB, ..*flow },
            _ => Flow { from: (CHI, 2), bytes: 10 * MB, ..*flow },
        });
        let network = Network { now: windows(0, 60).end, ..Network::new(flows.iter().copied().chain(other)) };
        let mut stopped = client_reports_only(&network, |window| window < 17);
        edit_host(&mut stopped, "chi0", |report| report.last = report.sequence == 16);
        let killed = client_reports_only(&network, |window| !(2..13).contains(&window));
        for samples in [stopped, killed] {
            for by in [None, Some(Grouping::User)] {
                let options = Options { by, ..Options::default() };
                let answer = network.explain_with(samples.clone(), "ny-chi", windows(5, 25), &options);
                assert_eq!(rows(&answer.directions[way]), [(1001, 700, 0), (SERVER_UID, 400, 300)]);
            }
        }
    }
}

#[test]
fn none_are_before_the_agents_first_report() {
    let network = Network::new(pull(SERVER, CLIENT, 1001, 100 * MB));
    let mut samples = client_reports_only(&network, |window| window >= 13);
    edit_host(&mut samples, "chi0", |report| report.sequence -= 13);
    assert_eq!(rows(&network.first_way(samples, "ny-chi")), [(1001, 700, 0), (SERVER_UID, 300, 0)]);
}

#[test]
fn an_agent_that_stopped_long_ago_is_remembered() {
    let network = Network::new(pull(SERVER, CLIENT, 1001, 100 * MB));
    let topology = network.topology();
    let known = network.books(&topology, client_reports_only(&network, |window| window == 0)).roster["chi0"].clone();
    let mut books = network.books(&topology, client_reports_only(&network, |_| false));
    books.retired.push(known);
    let bundle = topology.find_bundle("ny-chi").unwrap();
    let answer = explain_every_way(&books, &bundle, windows(5, 25), &Options::default());
    assert_eq!(rows(&answer.directions[0]), [(SERVER_UID, 1000, 1000)]);
}
