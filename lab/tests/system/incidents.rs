//! Which incident an instant stands for, and who is named for it. All of it is simulated.

use std::ops::Range;
use std::time::Duration;

use lab::simulator::curve::Curve;
use lab::simulator::{CHI, Fleet, LINE, NY, owner};
use ledger::answer::{Condition, Direction, Grouping};
use ledger::model::time::Span;
use ledger::query::figures::Options;
use ledger::query::in_memory::Pipeline;
use ledger::summary::shards::SHARDS;

/// Each flow is a user's share of the link for a time.
fn fleet(flows: &[(&str, f64, Range<f64>)]) -> Fleet {
    let mut fleet = Fleet { cache: 0.0, framing: 0, ..Fleet::new(1, 1800.0) };
    let [store, gpu] = [("store", NY), ("gpu", CHI)].map(|(name, site)| fleet.add(name, site, true));
    for (user, share, time) in flows {
        fleet.flow(store, Some(gpu), Curve::constant(time.clone(), LINE * share), owner(user, user, None));
    }
    fleet
}

/// From ny to chi, with a profile that allows for this cache age. An empty time is an instant.
fn ask(fleet: &Fleet, time: Range<f64>, cache_age: u64, by: Option<Grouping>) -> Direction {
    let mut topology = fleet.topology();
    topology.switches.values_mut().for_each(|switch| switch.habits.cache_age = Duration::from_secs(cache_age));
    let (books, link) = (fleet.books(&topology), topology.find_bundle("ny-chi").unwrap());
    let (pipeline, options) = (Pipeline::new(&books, SHARDS), Options { by, ..Options::default() });
    let mut answer = if time.is_empty() {
        pipeline.explain_instant(&link, fleet.time(time.start), &options)
    } else {
        pipeline.explain(&link, fleet.span(time), &options)
    };
    answer.directions.remove(0)
}

fn culprit(way: &Direction) -> Option<&str> {
    way.culprit()?.owner.user.as_deref()
}

#[test]
fn an_instant_stands_for_its_own_incident_or_hole_and_is_always_in_the_span() {
    let mut fleet =
        fleet(&[("long", 0.98, 300.0..600.0), ("short", 0.98, 650.0..720.0), ("unread", 0.7, 750.0..850.0)]);
    fleet.silent.iter_mut().for_each(|silent| silent.push(740.0..860.0));
    for (at, user) in [(400.0, "long"), (610.0, "long"), (660.0, "short"), (760.0, "unread")] {
        let way = ask(&fleet, at..at, 0, None);
        assert!(Span::new(way.start, way.end).contains(fleet.time(at)), "{at}");
        assert_eq!(culprit(&way).or(way.claims[0].owner.user.as_deref()), Some(user), "{at}");
    }
}

#[test]
fn a_short_incident_is_never_ok_because_the_profile_allows_for_an_old_counter() {
    let fleet = fleet(&[("mirror", 0.2, 0.0..1800.0), ("bulk", 0.79, 600.0..680.0)]);
    let way = ask(&fleet, 500.0..800.0, 30, None);
    assert_eq!((way.condition, culprit(&way)), (Condition::Full, Some("bulk")), "the counter rose at each reading");

    let cached = Fleet { cache: 30.0, ..fleet };
    for start in (600..660).step_by(10).map(f64::from) {
        let way = ask(&cached, start..start + 60.0, 30, None);
        assert!(way.utilisation < Some(0.9) || way.condition != Condition::Ok, "{start}");
    }
    let half = Fleet { cache: 30.0, ..self::fleet(&[("mirror", 0.6, 0.0..1800.0)]) };
    assert_eq!(ask(&half, 200.0..1700.0, 30, None).full, []);
}

#[test]
fn the_one_who_came_is_named_before_a_larger_one_who_kept_its_rate() {
    let fleet = fleet(&[("steady", 0.6, 500.0..1800.0), ("newcomer", 0.38, 700.0..900.0)]);
    for by in [None, Some(Grouping::User)] {
        assert_eq!(culprit(&ask(&fleet, 800.0..800.0, 0, by)), Some("newcomer"));
    }
}

#[test]
fn the_row_of_all_who_are_in_no_team_is_no_culprit() {
    let mut fleet = fleet(&[("bulk", 0.7, 700.0..900.0), ("other", 0.14, 700.0..900.0)]);
    let second = fleet.add("second", CHI, true);
    fleet.flow(0, Some(second), Curve::constant(700.0..900.0, LINE * 0.14), owner("third", "third", None));
    assert_eq!(culprit(&ask(&fleet, 800.0..800.0, 0, Some(Grouping::Team))), Some("bulk"));
}
