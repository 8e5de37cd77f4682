//! How the work is dealt among servers.

use std::collections::{BTreeMap, BTreeSet};

use ledger::leases::{Access, Failures, Leases, ServerId, Work, deal};
use ledger::model::port_sample::Habits;
use ledger::model::time::Time;
use ledger::topology::{Entry, Switch, Topology};

fn switches(count: usize) -> Topology {
    let switch = |number| Entry::Switch(format!("sw{number}"), Switch { site: "ny".into(), habits: Habits::LINUX });
    Topology::of((0..count).map(switch))
}

fn alike(servers: impl IntoIterator<Item = ServerId>) -> BTreeMap<ServerId, Access> {
    servers.into_iter().map(|server| (server, Access::default())).collect()
}

fn switches_of(leases: &Leases, server: ServerId) -> BTreeSet<&Work> {
    let own = leases.iter().filter(|(work, holder)| matches!(work, Work::Switch(_)) && **holder == server);
    own.map(|(work, _)| work).collect()
}

#[test]
fn all_work_is_dealt_evenly_and_only_as_many_switches_move_as_must() {
    for count in [0, 1, 2, 7, 100] {
        let topology = switches(count);
        let mut held = Leases::new();
        for alive in [vec![5], vec![5, 2], vec![5, 2, 9], vec![2, 9], vec![2, 9, 1, 7], vec![7]] {
            let dealt = deal(&topology, &alike(alive.clone()), alive[0], &held);
            assert_eq!(dealt.len(), 2 + 256 + count);
            assert!(
                dealt
                    .iter()
                    .all(|(work, server)| alive.contains(server)
                        && Work::parse(&work.to_string()).as_ref() == Some(work))
            );
            for &server in &alive {
                let [before, after] = [&held, &dealt].map(|leases| switches_of(leases, server));
                assert!(
                    after.len().abs_diff(count / alive.len()) <= 1,
                    "{} of {count} for one of {alive:?}",
                    after.len()
                );
                assert!(before.is_subset(&after) || after.is_subset(&before), "it both gained and lost");
            }
            assert_eq!(deal(&topology, &alike(alive.clone()), alive[0], &dealt), dealt);
            held = dealt;
        }
    }
}

#[test]
fn with_three_servers_each_job_has_its_own_and_the_leader_has_the_fewest_shards() {
    let dealt = deal(&switches(500), &alike([1, 2, 3]), 2, &Leases::new());
    assert_eq!([dealt[&Work::Merge], dealt[&Work::Fold]], [1, 3]);
    let shards = |server| dealt.iter().filter(|(work, own)| matches!(work, Work::Shard(_)) && **own == server).count();
    assert!(shards(2) > 0 && shards(2) < shards(3));
}

#[test]
fn a_switch_goes_where_it_can_be_read_and_then_where_its_flows_come() {
    let names = |all: &[&str]| all.iter().map(|name| name.to_string()).collect();
    let mut servers = alike([1, 2]);
    servers.insert(1, Access { hears: names(&["sw0", "sw1", "sw2", "sw3"]), cannot_read: names(&["sw3"]) });
    let dealt = deal(&switches(5), &servers, 1, &Leases::new());
    assert_eq!([0, 1, 2, 3, 4].map(|number| dealt[&Work::Switch(format!("sw{number}"))]), [1, 1, 1, 2, 2]);
}

#[test]
fn a_server_gives_a_switch_up_after_ten_seconds_and_tries_again_ever_less_often() {
    let mut failures = Failures::default();
    let is_given_up = |failures: &Failures, second| !failures.cannot_read(Time::from_secs(second)).is_empty();
    let fail = |failures: &mut Failures, seconds: std::ops::RangeInclusive<i64>| {
        seconds.for_each(|second| failures.note_failure("sw", Time::from_secs(second)));
    };
    fail(&mut failures, 0..=9);
    assert!(!is_given_up(&failures, 9));
    fail(&mut failures, 10..=10);
    assert_eq!([10, 69, 70].map(|second| is_given_up(&failures, second)), [true, true, false]);
    fail(&mut failures, 71..=81);
    assert_eq!([81, 200, 201].map(|second| is_given_up(&failures, second)), [true, true, false]);
    failures.note_success("sw");
    assert!(!is_given_up(&failures, 82));
}
