//! Who was squeezed, what is new, how rows are grouped, and what is said of one owner.

use ledger::answer::Grouping;
use ledger::answer::{Baseline, Direction};
use ledger::model::traffic::Fare;
use ledger::query::figures::Options;
use ledger::query::in_memory::Pipeline;
use ledger::query::owner_usage::{near_names, who};

use crate::network::*;

fn steady(from: Host, to: Host, uid: u32, time: std::ops::Range<i64>, bytes: u64) -> impl Iterator<Item = Flow> {
    time.map(move |window| Flow { from, to, pulled: true, uid, window, bytes })
}

/// u1001 fills the link from window 10 on. u990 keeps trying, u1002 has just ended, and u1003 carries on as before.
fn crowded() -> Network {
    let mirror =
        steady((NY, 1), (CHI, 1), 990, 0..10, 400 * MB).chain(steady((NY, 1), (CHI, 1), 990, 10..30, 100 * MB));
    let others =
        steady((NY, 0), (CHI, 1), 1002, 0..11, 100 * MB).chain(steady((NY, 0), (CHI, 1), 1003, 0..30, 20 * MB));
    Network::new(mirror.chain(others).chain(steady((NY, 0), (CHI, 0), 1001, 10..30, LINE - 220 * MB)).chain(steady(
        (NY, 0),
        (CHI, 0),
        1001,
        11..30,
        100 * MB,
    )))
}

fn during(network: &Network, samples: Vec<Sample>, options: &Options) -> Direction {
    network.explain_with(samples, "ny-chi", windows(11, 25), options).directions.remove(0)
}

#[test]
fn the_squeezed_are_those_who_kept_trying_and_got_less_and_the_newcomer_is_marked() {
    let network = crowded();
    let east = during(&network, network.samples(), &Options::default());
    let [mirror] = &east.squeezed[..] else { panic!("{:#?}", east.squeezed) };
    assert_eq!(
        (mirror.row.owner.uid, mirror.rate_shift_bps.before, mirror.rate_shift_bps.during),
        (Some(990), 320 * MB, 80 * MB)
    );
    let rows: Vec<_> = east
        .claims
        .iter()
        .map(|row| (row.owner.uid.unwrap(), row.new, row.squeezing, row.usual_bps.unwrap()))
        .collect();
    assert_eq!(rows[..3], [(1001, true, true, 0), (990, false, false, 320 * MB), (1003, false, false, 16 * MB)]);
    assert_eq!(east.baseline, Some(Baseline::JustBefore));
}

#[test]
fn the_same_workloads_are_squeezed_however_the_claims_are_grouped() {
    use Grouping::*;
    let network = crowded();
    // One team has the victim and the culprit, and so as a whole gets no less.
    let teams = ["u990", "u1001"].map(|user| (user.to_owned(), "vision".to_owned())).into();
    let options = Options { teams, ..Options::default() };
    let grouped = |by| during(&network, network.samples(), &Options { by, ..options.clone() });
    let plain = grouped(None);
    assert_eq!((plain.squeezed.len(), plain.squeezed_groups.len()), (1, 0));
    for by in [User, Program, Job, Host, Team, Service, Port] {
        assert_eq!(grouped(Some(by)).squeezed, plain.squeezed, "{by:?}");
    }
    let by_user = grouped(Some(User));
    assert_eq!(
        [&by_user.squeezed_groups[0].row, by_user.filler().unwrap()].map(|row| row.owner.who()),
        ["u990", "u1001"]
    );
}

#[test]
fn a_name_of_another_sort_is_suggested_with_its_sort_and_the_typed_one_never() {
    let known = || [("user", "u1001"), ("user", "u1002"), ("job", "77")].map(|(kind, name)| (kind, name.to_owned()));
    assert_eq!(near_names("Job u1001", known()), ["user:u1001", "u1002"]);
    assert_eq!(near_names("user:u1001", known()), ["u1002"]);
    assert_eq!(near_names("u1001", known()), ["u1002"]);
}

#[test]
fn a_flow_that_waits_no_longer_and_loses_no_more_was_not_squeezed() {
    for (later_rtt, squeezed) in [(20_000, 0), (70_000, 1)] {
        let (network, mut samples) = (crowded(), crowded().samples());
        edit_host(&mut samples, "ny1", |report| {
            let rtt_micros = if report.sequence < 10 { 20_000 } else { later_rtt };
            report.interfaces[0].claims[0].fare = Fare { samples: 1, rtt_micros, retransmits: 0 };
        });
        let east = during(&network, samples, &Options::default());
        assert_eq!(east.squeezed.len(), squeezed);
        assert!(
            east.squeezed.iter().all(|one| one.rtt_shift_ms.map(|rtt| (rtt.before, rtt.during)) == Some((20.0, 70.0)))
        );
    }
}

#[test]
fn a_job_is_one_row_over_its_hosts_and_every_grouping_keeps_the_total() {
    let tasks = [0, 1].into_iter().flat_map(|host| pull((NY, 0), (CHI, host), 1001, 50 * MB));
    let network = Network::new(tasks.chain(pull((NY, 1), (CHI, 1), 1002, 30 * MB)));
    let mut samples = network.samples();
    for host in ["chi0", "chi1"] {
        edit_host(&mut samples, host, |report| {
            for owner in &mut report.owners {
                (owner.program, owner.job) = (Some("train".into()), (owner.uid == Some(1001)).then(|| "7".into()));
            }
        });
    }
    let teams = [("u1002".to_owned(), "vision".to_owned())].into();
    let options = Options { teams, ..Options::default() };
    let rows = |by| {
        network
            .explain_with(samples.clone(), "ny-chi", windows(5, 25), &Options { by, ..options.clone() })
            .directions
            .remove(0)
            .claims
    };
    let job = &rows(None)[0];
    assert_eq!((job.owner.job.as_deref(), &job.host, job.host_count, job.bytes), (Some("7"), &None, 2, 1000 * MB));
    use Grouping::*;
    for (by, expected) in
        [(User, &[1000, 300][..]), (Program, &[1300]), (Job, &[1000, 300]), (Host, &[800, 500]), (Team, &[1000, 300])]
    {
        assert_eq!(rows(Some(by)).iter().map(|row| row.bytes / MB).collect::<Vec<_>>(), expected, "{by:?}");
    }
    assert_eq!(rows(Some(Team))[1].team.as_deref(), Some("vision"));
}

#[test]
fn the_working_adds_up_from_the_raw_counters() {
    let mut network = Network::new(pull((NY, 0), (CHI, 0), 1001, 1000 * 1514));
    network.habits.framing.per_frame = 4;
    let options = Options { working: true, ..Options::default() };
    let working = network
        .explain_with(network.samples(), "ny-chi", windows(5, 25), &options)
        .directions
        .remove(0)
        .working
        .unwrap();
    assert_eq!([&working.counters[0].first, &working.counters[0].last], ["5000000", "20180000"]);
    assert_eq!((working.agent_bytes, working.agent_frames, working.framing_bytes), (15_140_000, 10_000, 40_000));
}

#[test]
fn who_says_whom_an_owner_squeezed_and_was_squeezed_by_and_what_was_checked() {
    let (network, topology) = (crowded(), crowded().topology());
    let books = network.books(&topology, network.samples());
    let ask = |name| who(&books, name, windows(11, 25), Pipeline::new(&books, 1).between_sites(windows(11, 25)));
    let wan = |name| ask(name).unwrap().links.into_iter().find(|used| used.link == "ny-chi").unwrap();
    assert_eq!(wan("u1001").squeezed[0].row.owner.uid, Some(990));
    assert!(matches!(&wan("990").squeezed_by[..], [only] if only.contains("u1001")));
    let bystander = ask("user:u1003").unwrap();
    assert_eq!((bystander.hosts[0].host.as_str(), bystander.hosts[0].rx_bytes), ("chi1", 280 * MB));
    assert!(wan("u1003").was_squeezed.is_empty() && wan("u1003").squeezed.is_empty());
    assert!(bystander.checked[0].contains("ny-chi"));
    assert!(ask("u1004").unwrap_err().contains(&"u1001".to_owned()));
}
