//! Invented switches, in the shapes that real ones have.

use ledger::model::port_sample::Field;
use ledger::model::time::Time;

use super::names::Names;
use super::tables::*;

const ID_KIND: Column = LOCAL_PORTS[0];
const ID: Column = LOCAL_PORTS[1];
const DESCRIPTION: Column = LOCAL_PORTS[2];
const STATUS: Column = &[1, 3, 6, 1, 2, 1, 2, 2, 1, 8];

#[derive(Default)]
struct Switch(Table);

impl Switch {
    /// Each interface is up, with its index, name and type, and has counted as many bytes as its index.
    fn of(ports: &[(u32, &str, u64)]) -> Self {
        ports.iter().fold(Self::default(), |switch, &(index, name, kind)| {
            let switch = switch.text(NAME, index, name).number(TYPE, index, kind).number(STATUS, index, 1);
            switch.cell(OCTETS[0], &[index], Datum::Wide(index.into()))
        })
    }

    fn cell(mut self, column: Column, row: &[u32], datum: Datum) -> Self {
        self.0.insert(column, row.into(), Cell { at: Time::default(), datum });
        self
    }

    fn text(self, column: Column, index: u32, text: impl AsRef<[u8]>) -> Self {
        self.cell(column, &[index], Datum::Bytes(text.as_ref().into()))
    }

    fn number(self, column: Column, index: u32, number: u64) -> Self {
        self.cell(column, &[index], Datum::Number(number))
    }

    fn stacks(self, higher: u32, lower: u32) -> Self {
        self.cell(STACK, &[higher, lower], Datum::Number(1))
    }

    fn hears(self, number: u32) -> Self {
        self.cell(NEIGHBOURS[5], &[0, number, 1], Datum::Bytes(b"peer".into()))
    }

    /// The ports with a neighbour, once for each.
    fn places(&self) -> Vec<String> {
        labels(&self.0).into_iter().flat_map(|port| vec![port.name; port.neighbours.len()]).collect()
    }

    fn members(&self) -> Vec<String> {
        labels(&self.0).into_iter().filter_map(|port| Some(format!("{} in {}", port.name, port.lag?))).collect()
    }

    /// One poll.
    fn counted(&mut self) -> Vec<String> {
        let ports = counters(&self.0).into_iter();
        self.0.holders = Names::of(&self.0).holders;
        ports.map(|(_, port)| format!("{}={}", port.name, port.sample.get(Field::InOctets).unwrap())).collect()
    }

    fn warnings(&self) -> String {
        labels_and_warnings(&self.0).1.join("\n")
    }

    #[track_caller]
    fn assert_unplaced(&self, why: &str) {
        assert_eq!(self.places(), [""; 0]);
        let said = self.warnings();
        assert!(said.starts_with("1 of 1 LLDP neighbour could not be placed (peer)") && said.contains(why), "{said}");
    }
}

/// LLDP's port 1 is Et1 as an ifIndex, and Et2 as a bridge's port.
fn two_readings() -> Switch {
    Switch::of(&[(1, "Et1", 6), (2, "Et2", 6), (3, "Et3", 6)]).number(BRIDGE_PORTS, 1, 2).hears(1)
}

#[test]
fn a_number_with_two_readings_is_not_guessed() {
    two_readings().assert_unplaced("one of several");
    two_readings().text(ID, 1, "1").assert_unplaced("one of several");
    two_readings().text(DESCRIPTION, 1, "Et3").assert_unplaced("one of several");
}

#[test]
fn a_name_a_mac_an_alias_or_a_description_decides_between_readings() {
    let address = [2, 0, 0, 0, 0, 3];
    for (switch, port) in [
        (two_readings().text(ID, 1, "Ethernet3"), "Et3"),
        (two_readings().text(ID, 1, address).text(ADDRESS, 3, address), "Et3"),
        (two_readings().text(ID, 1, "02:00:00:00:00:03").text(ADDRESS, 3, address), "Et3"),
        (two_readings().number(ID_KIND, 1, 1).text(ID, 1, "to core").text(ALIAS, 3, "to core"), "Et3"),
        (two_readings().text(DESCRIPTION, 1, "Et2"), "Et2"),
        // People describe a port by the far port's name.
        (two_readings().text(DESCRIPTION, 1, "Et3").text(ALIAS, 1, "Et3"), "Et1"),
    ] {
        assert_eq!(switch.places(), [port]);
        assert_eq!(switch.warnings(), "");
    }
}

#[test]
fn the_other_local_ports_show_how_the_switch_numbers_them() {
    assert_eq!(two_readings().text(ID, 1, "1").text(ID, 3, "3").places(), ["Et1"], "the bridge has no port 3");
    let named_elsewhere = two_readings().text(ID, 1, "?").text(ID, 2, "Et3").number(BRIDGE_PORTS, 2, 3);
    assert_eq!(named_elsewhere.places(), ["Et2"], "port 2 is not ifIndex 2");
}

#[test]
fn a_number_is_not_taken_for_a_vlan_nor_for_an_index_that_fits_by_chance() {
    let switch = || Switch::of(&[(1, "Vlan1", 53), (2, "Gi1", 6), (3, "Gi2", 6)]);
    switch().hears(1).assert_unplaced("not known");
    switch().text(ID, 1, "a").text(ID, 2, "b").hears(2).assert_unplaced("not known");
    assert_eq!(switch().number(BRIDGE_PORTS, 1, 2).hears(1).places(), ["Gi1"]);
}

#[test]
fn the_chassis_mac_as_every_id_places_nothing_on_the_port_that_has_it() {
    let address = [2, 0, 0, 0, 0, 1];
    let switch = Switch::of(&[(1, "Et1", 6), (2, "Et2", 6)]).text(ADDRESS, 1, address);
    assert_eq!(switch.text(ID, 1, address).text(ID, 2, address).hears(2).places(), ["Et2"]);
}

#[test]
fn a_neighbour_on_a_port_without_counters_is_told_and_not_moved_to_another() {
    Switch::of(&[(1, "Et1", 6)]).text(NAME, 9, "Ma1").text(ID, 1, "Ma1").hears(1).assert_unplaced("64-bit");
}

#[test]
fn a_neighbour_at_two_time_marks_is_one() {
    let switch = Switch::of(&[(1, "Et1", 6)]).hears(1).cell(NEIGHBOURS[5], &[700, 1, 1], Datum::Bytes(b"peer".into()));
    assert_eq!(switch.places(), ["Et1"]);
}

#[test]
fn the_units_of_junos_stand_for_their_ports() {
    let switch = Switch::of(&[(1, "xe-0/0/1", 6), (2, "xe-0/0/1.0", 161), (3, "ae0", 161), (4, "ae0.0", 161)]);
    let switch = switch.stacks(2, 1).stacks(4, 2).stacks(4, 3).hears(2);
    assert_eq!(switch.members(), ["xe-0/0/1 in ae0"]);
    assert_eq!(switch.places(), ["xe-0/0/1"]);
    assert_eq!(switch.warnings(), "");
}

#[test]
fn an_aggregate_is_known_by_its_type_or_its_name_and_a_vlan_is_none() {
    let ports = [(1, "a", 6), (2, "b", 6), (3, "c", 6), (7, "core", 161), (8, "Po1", 53), (9, "users", 53)];
    let switch = Switch::of(&ports).stacks(7, 1).stacks(8, 2).stacks(9, 3).stacks(9, 7).stacks(7, 0);
    assert_eq!(switch.members(), ["a in core", "b in Po1"]);
    let attached_to_a_port = switch.number(ATTACHED_TO, 3, 1).number(CONNECTOR, 1, 1);
    assert_eq!(attached_to_a_port.members(), ["a in core", "b in Po1"]);
}

#[test]
fn an_aggregate_without_members_is_marked_and_told_while_it_is_up() {
    let switch = Switch::of(&[(1, "a", 161), (7, "core", 161)]).number(CONNECTOR, 1, 1);
    assert_eq!(switch.members(), ["core in core"]);
    assert!(switch.warnings().starts_with("it names no member of 1 aggregate in use (core)"));
    assert_eq!(switch.number(STATUS, 7, 2).warnings(), "");
}

#[test]
fn ports_that_share_a_name_are_all_kept_and_the_name_never_passes_between_them() {
    let mut switch = Switch::of(&[(10, "Et1", 6), (11, "Et1", 6), (20, "", 6)]);
    assert_eq!(switch.counted(), ["Et1#10=10", "Et1#11=11", "ifIndex#20=20"], "both are up");
    for (status, expected) in [([1, 2], "Et1=10"), ([2, 2], "Et1=10"), ([2, 1], "Et1#10=10"), ([1, 1], "Et1=10")] {
        switch = switch.number(STATUS, 10, status[0]).number(STATUS, 11, status[1]);
        assert_eq!(switch.counted()[..2], [expected, "Et1#11=11"]);
        assert!(switch.warnings().contains("ifIndex 11 as \"Et1#11\""));
    }
}

#[test]
fn a_long_name_tells_ports_apart_but_never_takes_the_name_of_another() {
    let switch = Switch::of(&[(1, "x", 6), (2, "x", 6), (3, "y", 6)]);
    let mut switch = switch.text(LONG_NAME, 1, "first").text(LONG_NAME, 2, "y");
    assert_eq!(switch.counted(), ["first=1", "x=2", "y=3"]);
    assert_eq!(switch.warnings(), "");
}

#[test]
fn thousands_of_clashes_and_ports_past_the_limit_are_told_in_a_few_lines() {
    let names: Vec<String> = (0..5000).map(|index| format!("{:x>128}", index / 2)).collect();
    let switch = Switch::of(&Vec::from_iter((1..).zip(&names).map(|(index, name)| (index, name.as_str(), 6))));
    let kept: std::collections::BTreeSet<String> = labels(&switch.0).into_iter().map(|port| port.name).collect();
    assert_eq!(kept.len(), 4096);
    let said = switch.warnings();
    assert!(said.contains("first 4096") && said.contains("share 2,048 names") && said.len() < 1200, "{said}");
}
