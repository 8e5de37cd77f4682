//! Last week is explained with last week's cabling.

use ledger::model::time::{Span, Time};
use ledger::topology::history::{Dated, History, Version};
use ledger::topology::{Entry, Link, Port};

use crate::network::*;

fn version(adopted: i64, cable: Link, since: Option<i64>) -> Version {
    let others = Network { links: Vec::new(), ..Network::new([]) }.entries().into_iter();
    let cable = Dated { entry: Entry::Link(cable), since: since.map(Time::from_secs) };
    Version {
        adopted: Time::from_secs(adopted),
        entries: others.map(|entry| Dated { entry, since: None }).chain([cable]).collect(),
    }
}

fn on_the_port(history: &History, at: i64) -> Option<String> {
    history.at(Time::from_secs(at)).link_at(&Port::parse("ny-sw:1").unwrap()).map(|link| link.name.clone())
}

#[test]
fn a_change_applies_from_its_adoption_or_else_from_its_since() {
    let (old, new) = (link("old", "ny-sw:1", "a:eth0"), link("new", "ny-sw:1", "b:eth0"));
    for (since, turn) in [(None, 200), (Some(150), 150), (Some(250), 250)] {
        let history = History::from(vec![version(100, old.clone(), None), version(200, new.clone(), since)]);
        assert_eq!([0, turn - 1, turn, 999].map(|at| on_the_port(&history, at).unwrap()), ["old", "old", "new", "new"]);
        let topology = history.at(Time::from_secs(999));
        let changes =
            history.changes(&new.clone().into(), &topology, Span::new(Time::from_secs(0), Time::from_secs(999)));
        let changes: Vec<_> = changes.iter().map(|change| (change.at, change.what.as_str())).collect();
        assert_eq!(changes, ["link new was added", "link old was removed"].map(|what| (Time::from_secs(turn), what)));
    }
}

#[test]
fn a_correction_outlives_the_configuration_that_made_it() {
    let [wrong, right, later] =
        [("wrong", "a:0"), ("right", "b:0"), ("later", "c:0")].map(|(name, end)| link(name, "ny-sw:1", end));
    let history =
        History::from(vec![version(100, wrong, None), version(200, right, Some(50)), version(300, later, None)]);
    assert_eq!([40, 60, 250, 350].map(|at| on_the_port(&history, at).unwrap()), ["wrong", "right", "right", "later"]);
}

#[test]
fn a_stored_topology_still_opens() {
    let entries: Vec<Dated> = serde_json::from_str(include_str!("../../../fixtures/format-1/topology.json")).unwrap();
    let topology =
        History::from(vec![Version { adopted: Time::from_secs(0), entries }]).at(Time::from_secs(2_000_000_000));
    let link = topology.find("ny-sw:1").unwrap();
    assert_eq!(
        (link.encapsulation, link.circuit.as_deref(), topology.sites_of(link)),
        (50, Some("WAN-1"), Some(["ny", "aws"]))
    );
    assert_eq!(
        (topology.routes.len(), topology.ports.len(), topology.switches["ny-sw"].habits.cache_age.as_secs()),
        (1, 1, 30)
    );
}
