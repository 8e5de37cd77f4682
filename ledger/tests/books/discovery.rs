//! Links from LLDP, and ports under other names.

use std::collections::BTreeMap;

use ledger::model::host_sample::KnownInterface;
use ledger::model::port_sample::{Field, Habits, Labels, Neighbour, PortSample, PortSamples, SwitchReport};
use ledger::model::time::{Span, Time};
use ledger::samples::books::{Books, Timing};
use ledger::topology::discovery::{Agents, Heard, Outlets, without_members};
use ledger::topology::history::{Dated, History, Version};
use ledger::topology::{End, Entry, Link, Port, Switch};

fn port(text: &str) -> Port {
    Port::parse(text).unwrap()
}

/// The switches ny and chi, and the agents gpu1.example and gpu2, each with an eth0 and an eth1.
struct Fabric {
    history: History,
    outlets: Outlets,
    now: i64,
}

impl Fabric {
    fn new(links: &[[&str; 2]]) -> Self {
        let end = |text: &str| if text.starts_with("gpu") { End::Host(port(text)) } else { End::Switch(port(text)) };
        let switches =
            ["ny", "chi"].map(|name| Entry::Switch(name.into(), Switch { site: name.into(), habits: Habits::LINUX }));
        let links =
            links.iter().map(|ends| Entry::Link(Link { name: ends[0].into(), ends: ends.map(end), ..Link::default() }));
        let entries = switches.into_iter().chain(links).map(|entry| Dated { entry, since: None }).collect();
        let ports = || {
            ["Ethernet1", "Ethernet2", "Ethernet49/1", "Ethernet50/1", "Port-Channel1"]
                .map(|name| (name.into(), Default::default()))
                .into()
        };
        let outlets = [("ny".into(), ports()), ("chi".into(), ports())].into();
        Self { history: vec![Version { adopted: Time::default(), entries }].into(), outlets, now: 0 }
    }

    fn outlet(&mut self, at: &str) -> &mut ledger::topology::discovery::Outlet {
        self.outlets.get_mut(&port(at).device).unwrap().get_mut(&port(at).name).unwrap()
    }

    /// Each neighbour is its system name, port id and port description.
    fn hears(&mut self, at: &str, neighbours: &[[&str; 3]]) -> &mut Self {
        let neighbour = |said: &[&str; 3]| {
            let [system, port, port_description] =
                said.map(|text| Some(text.to_owned()).filter(|text| !text.is_empty()));
            Neighbour { system, port, port_description, chassis: None }
        };
        self.outlet(at).neighbours = neighbours.iter().map(neighbour).collect();
        self
    }

    /// The links after one more look, and the disagreements.
    fn look(&mut self) -> (Vec<String>, Vec<String>) {
        let interfaces = |host: u8| {
            [0, 1].map(|n| KnownInterface {
                name: format!("eth{n}"),
                mac: Some([2, 0, 0, 0, host, n]),
                ..Default::default()
            })
        };
        let (one, two) = (interfaces(1), interfaces(2));
        let agents: Agents = [("gpu1.example", &one[..]), ("gpu2", &two[..])].into();
        self.now += 10;
        let (heard, now) = (Heard::new(&self.outlets, &agents), Time::from_secs(self.now));
        let news = heard.news(&self.history.cables, now);
        self.history.cables.extend(news);
        assert_eq!(heard.news(&self.history.cables, now), [], "the same was news twice");
        let configured = History::from(self.history.versions.clone()).at(now);
        let links =
            self.history.at(now).links().iter().map(|link| format!("{} {}", link.ends[0], link.ends[1])).collect();
        (links, heard.disagreements(&configured).into_iter().map(|one| format!("{}: {}", one.port, one.what)).collect())
    }
}

#[test]
fn a_host_is_found_by_its_name_or_its_mac_and_never_by_a_guess() {
    let found = |neighbours: &[[&str; 3]]| Fabric::new(&[]).hears("ny:Ethernet1", neighbours).look().0.concat();
    for said in [
        ["GPU1", "eth1", ""],
        ["gpu1.example", "b0:0b:00:00:00:09", "eth1"],
        ["", "0200.0000.0101", ""],
        ["localhost", "02-00-00-00-01-01", ""],
    ] {
        assert_eq!(found(&[said]), "ny:Ethernet1 gpu1.example:eth1", "{said:?}");
    }
    assert_eq!(found(&[["gpu2", "eth0", ""], ["", "b0:0b:00:00:00:09", ""]]), "ny:Ethernet1 gpu2:eth0");
    let doubtful: [&[[&str; 3]]; 5] = [
        &[["gpu1.elsewhere", "eth1", ""]],
        &[["gpu2", "02:00:00:00:01:01", "eth1"]],
        &[["gpu2", "eno3", ""]],
        &[["gpu2", "eth0", ""], ["gpu1", "eth0", ""]],
        &[["gpu2", "eth0", ""], ["printer", "1", ""]],
    ];
    doubtful.iter().for_each(|neighbours| assert_eq!(found(neighbours), "", "{neighbours:?}"));
}

#[test]
fn a_switch_is_found_from_either_end_once_however_it_names_its_port() {
    let mut fabric = Fabric::new(&[]);
    fabric.hears("ny:Ethernet49/1", &[["chi.example", "Et50/1", ""]]);
    assert_eq!(fabric.look().0, ["ny:Ethernet49/1 chi:Ethernet50/1"]);
    assert_eq!(fabric.hears("chi:Ethernet50/1", &[["ny", "611", ""]]).look().0, ["ny:Ethernet49/1 chi:Ethernet50/1"]);

    let mut fabric = Fabric::new(&[]);
    fabric.hears("ny:Ethernet49/1", &[["chi", "Ten-GigabitEther", ""]]).hears("chi:Ethernet50/1", &[["ny", "611", ""]]);
    assert_eq!(fabric.look().0, ["chi:Ethernet50/1 ny:Ethernet49/1"]);

    let mut fabric = Fabric::new(&[]);
    fabric.hears("ny:Ethernet1", &[["chi", "Et1", ""]]).hears("ny:Ethernet2", &[["chi", "Et1", ""]]);
    assert_eq!(fabric.look().0, [""; 0]);
}

#[test]
fn a_link_outlives_its_neighbour_and_ends_only_when_another_is_there() {
    let mut fabric = Fabric::new(&[]);
    assert_eq!(fabric.hears("ny:Ethernet1", &[["gpu2", "eth0", ""]]).look().0, ["ny:Ethernet1 gpu2:eth0"]);
    assert_eq!(fabric.hears("ny:Ethernet1", &[]).look().0, ["ny:Ethernet1 gpu2:eth0"]);
    assert_eq!(fabric.hears("ny:Ethernet1", &[["", "b0:0b:00:00:00:09", ""]]).look().0, ["ny:Ethernet1 gpu2:eth0"]);
    assert_eq!(fabric.hears("ny:Ethernet2", &[["gpu2", "eth0", ""]]).look().0, ["ny:Ethernet2 gpu2:eth0"]);
    assert_eq!(fabric.hears("ny:Ethernet2", &[["nas3", "e0a", ""]]).look().0, [""; 0]);
    assert_eq!(
        fabric.history.at(Time::from_secs(25)).find("gpu2:eth0").unwrap().ends[0],
        End::Switch(port("ny:Ethernet1"))
    );
    let changes = fabric.history.all_changes(Span::new(Time::default(), Time::from_secs(99)));
    let words: Vec<&str> = changes.iter().map(|change| change.what.trim_start_matches("link gpu2:eth0 was ")).collect();
    assert_eq!(words, ["found by LLDP", "changed", "removed"]);
}

#[test]
fn the_configuration_wins_and_a_disagreement_is_told() {
    let mut fabric = Fabric::new(&[["ny:Et1", "gpu2:eth0"], ["ny:Et2", "gpu2:eth1"], ["ny:Ethernet49", "chi:Et49/1"]]);
    let (links, disagreements) =
        fabric.hears("ny:Ethernet1", &[["gpu1", "eth0", ""]]).hears("ny:Ethernet2", &[["gpu2", "eth1", ""]]).look();
    assert_eq!(links, ["ny:Et1 gpu2:eth0", "ny:Et2 gpu2:eth1", "ny:Ethernet49 chi:Et49/1"]);
    let expected = [
        "ny:Et1: it is configured to reach gpu2:eth0, but LLDP says gpu1.example:eth0; correct the link or the cabling",
        "ny:Ethernet49: the switch has no such port; did you mean Ethernet49/1?",
    ];
    assert_eq!(disagreements, expected);
}

#[test]
fn members_are_not_added_to_their_aggregate_nor_a_port_to_its_subinterface() {
    let mut fabric = Fabric::new(&[["ny:Po1", "chi:Po1"], ["ny:Et50/1.7", "chi:Et50/1.7"]]);
    fabric.outlet("ny:Ethernet49/1").lag = Some("Port-Channel1".into());
    fabric.hears("ny:Ethernet49/1", &[["chi", "Et49/1", ""]]).hears("ny:Ethernet50/1", &[["chi", "Et50/1", ""]]);
    assert_eq!(fabric.look().0, ["ny:Po1 chi:Po1", "ny:Et50/1.7 chi:Et50/1.7"]);

    let mut fabric = Fabric::new(&[["ny:Po1", "chi:Po1"], ["ny:Et49/1", "chi:Et49/1"]]);
    fabric.outlet("ny:Ethernet49/1").lag = Some("Port-Channel1".into());
    without_members(
        &mut fabric.history.versions[0].entries,
        &BTreeMap::from([(port("ny:Ethernet49/1"), port("ny:Port-Channel1"))]),
    );
    assert_eq!(fabric.look().0, ["ny:Po1 chi:Po1"]);
}

#[test]
fn an_aggregate_of_any_name_is_no_second_link_beside_its_member_and_no_member_of_itself() {
    let mut fabric = Fabric::new(&[]);
    fabric.outlets.get_mut("ny").unwrap().insert("to-chi".into(), Default::default());
    fabric.outlet("ny:Ethernet1").lag = Some("to-chi".into());
    fabric.hears("ny:Ethernet1", &[["chi", "Et1", ""]]).hears("ny:to-chi", &[["chi", "Et1", ""]]);
    assert_eq!(fabric.look().0, ["ny:Ethernet1 chi:Ethernet1"]);

    let mut fabric = Fabric::new(&[["ny:to-chi", "chi:Po1"]]);
    fabric.outlets.get_mut("ny").unwrap().insert("to-chi".into(), Default::default());
    fabric.outlet("ny:to-chi").lag = Some("to-chi".into());
    without_members(&mut fabric.history.versions[0].entries, &BTreeMap::from([(port("ny:to-chi"), port("ny:to-chi"))]));
    assert_eq!(fabric.look(), (vec!["ny:to-chi chi:Po1".into()], vec![]));
}

#[test]
fn samples_reach_a_link_under_any_spelling_and_count_once_towards_coverage() {
    let topology = Fabric::new(&[["ny:et49/1", "chi:Eth49/1"]]).history.at(Time::default());
    let mut books = Books::new(&topology, Timing::default(), Time::from_secs(1000));
    for second in (0..=100).step_by(10) {
        let sample = PortSample::new(Time::from_secs(second))
            .with(Field::InOctets, 0)
            .with(Field::OutOctets, second.cast_unsigned() * 1000);
        let port = |(name, lag): (&str, Option<&str>)| PortSamples {
            name: name.into(),
            samples: vec![sample],
            labels: Labels { lag: lag.map(String::from), ..Labels::default() },
        };
        let ports = [
            ("Ethernet49/1", None),
            ("Ethernet1", Some("filer")),
            ("filer", None),
            ("no-known-members", Some("no-known-members")),
            ("Ethernet1.5", None),
            ("Vlan5", None),
        ];
        books.add_switch(
            "ny",
            SwitchReport { span: Span::new(sample.at, sample.at), ports: ports.map(port).into(), routes: None },
        );
    }
    let span = Span::new(Time::from_secs(20), Time::from_secs(80));
    let answer = ledger::query::in_memory::explain(
        &books,
        &topology.find_bundle("ny:Ethernet49/1").unwrap(),
        span,
        &Default::default(),
    );
    assert_eq!(answer.directions.iter().filter_map(|way| way.measured_bytes).max(), Some(60_000));
    let coverage = ledger::query::in_memory::coverage(&books, span);
    assert_eq!((coverage.ports, coverage.bytes), (1, 60_000));
}
