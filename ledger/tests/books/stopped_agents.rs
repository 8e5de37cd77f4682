//! Whose the bytes are that a server moves for a host whose agent is not running.

use ledger::answer::{Direction, Grouping, Verdict};
use ledger::query::figures::{Asked, Options};
use ledger::samples::books::Distrust;
use ledger::summary::link_samples::Links;
use ledger::summary::summarise::Summariser;
use ledger::usage::diff::{How, Question, Then, diff};
use ledger::usage::names::By;
use ledger::usage::new_agents::NewAgents;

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
                let Direction { named_bytes, not_seen, .. } = &answer.directions[way];
                assert_eq!(*named_bytes, Some(800 * MB));
                assert!(
                    not_seen.concat().contains("300 MB was served to chi0 while its agent was not"),
                    "{not_seen:?}"
                );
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
    books.retired.insert("chi0".into(), known);
    let bundle = topology.find_bundle("ny-chi").unwrap();
    let answer = explain_every_way(&books, &bundle, windows(5, 25), &Options::default());
    assert_eq!(rows(&answer.directions[0]), [(SERVER_UID, 1000, 1000)]);
}

#[test]
fn a_host_whose_database_worker_is_down_is_named_and_its_bytes_are_no_gap() {
    let network = Network::new(pull(SERVER, CLIENT, 1001, 100 * MB));
    let topology = network.topology();
    let bundle = topology.find_bundle("ny-chi").unwrap();
    for held_up in [&["chi0"][..], &["chi0", "ny0"]] {
        let mut samples = network.samples();
        samples.retain(|one| !matches!(one, Sample::Host(host, _) if held_up.contains(&host.as_str())));
        let mut books = network.books(&topology, samples);
        books.roster = network.books(&topology, network.samples()).roster;
        held_up.iter().for_each(|host| books.distrust(host, windows(0, 30), Distrust::WorkerDown));
        let answer = explain_every_way(&books, &bundle, windows(5, 25), &Options::default());
        assert!(answer.provisional && answer.held_up_agents == held_up, "{answer:?}");
        let Direction { verdict, reason, .. } = &answer.directions[0];
        assert_eq!(*verdict, if held_up.len() == 1 { Verdict::Balanced } else { Verdict::Unknown }, "{reason}");
    }
}

/// How each user changed from before window 15 to after it, by name.
fn changes(network: &Network, samples: Vec<Sample>) -> Vec<(String, How)> {
    let topology = network.topology();
    let books = network.books(&topology, samples);
    let bundle = topology.find_bundle("ny-chi").unwrap();
    let links = Links::of(&books, windows(5, 25));
    let samples = links.samples(&bundle, true);
    let spans = [windows(11, 14), windows(17, 20)];
    let records = spans.map(|span| Summariser::of(&samples).record(span));
    let [before, after] = [0, 1].map(|at| Then { span: spans[at], record: &records[at] });
    let new_agents = &NewAgents::since(before.span.start, &books.roster);
    let question = Question { by: By::User, teams: &Default::default(), new_agents, rows: 10 };
    let asked = Asked { topology: &topology, bundle: &bundle, timing: books.timing, now: books.now };
    let rows = diff(asked, &before, &after, &[], &question).directions.remove(0).rows;
    let mut all: Vec<_> =
        rows.into_iter().filter(|row| row.change != How::Rest).map(|row| (row.name.name, row.change)).collect();
    all.sort_by(|a, b| a.0.cmp(&b.0));
    all
}

fn stop(samples: &mut Vec<Sample>, name: &str) {
    samples.retain(|one| !matches!(one, Sample::Host(host, report) if host == name && report.sequence > 15));
    edit_host(samples, name, |report| report.last = report.sequence == 15);
}

#[test]
fn nobody_is_new_or_has_left_when_one_agent_stops_and_another_is_installed() {
    let steady =
        |to, uid, bytes| (0..WINDOWS).map(move |window| Flow { from: SERVER, to, pulled: true, uid, window, bytes });
    let flows =
        steady(CLIENT, 1001, 100 * MB).chain(steady((CHI, 1), 1002, 60 * MB)).chain(steady((CHI, 2), 1003, 200 * MB));
    let network = Network::new(flows);
    let mut samples = network.samples();
    stop(&mut samples, "chi0");
    samples.retain(|one| !matches!(one, Sample::Host(host, report) if host == "chi1" && report.sequence < 15));
    edit_host(&mut samples, "chi1", |report| report.sequence -= 15);
    let names = ["no owner: agent not running", "u1001", "u1002", "u7"];
    assert_eq!(changes(&network, samples), names.map(|name| (name.into(), How::Unsure)));
}

#[test]
fn a_server_whose_agent_stops_has_not_left_although_the_books_still_balance() {
    // Under the tolerance of the link.
    let flows =
        (0..WINDOWS).map(|window| Flow { from: SERVER, to: (CHI, 2), pulled: true, uid: 1001, window, bytes: 4 * MB });
    let network = Network::new(flows);
    let mut samples = network.samples();
    stop(&mut samples, "ny0");
    assert_eq!(changes(&network, samples), [("u7".into(), How::Unsure)]);
}
