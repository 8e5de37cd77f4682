//! Ports' names, which people, LLDP and switches each spell their own way.

/// Each kind's full word, and its short forms.
const KINDS: [(&str, &[&str]); 12] = [
    ("ethernet", &["e", "et", "eth"]),
    ("fastethernet", &["fa"]),
    ("gigabitethernet", &["gi", "gig", "gige", "ge"]),
    ("tengigabitethernet", &["te", "ten", "tengig", "tengige", "xge", "xgigabitethernet"]),
    ("twentyfivegige", &["twe", "tf", "twentyfivegigabitethernet"]),
    ("fortygigabitethernet", &["fo", "fortygige"]),
    ("hundredgige", &["hu", "hundredgigabitethernet"]),
    ("fourhundredgige", &["fh"]),
    ("management", &["ma", "mgmt"]),
    ("portchannel", &["po"]),
    ("bundleether", &["be"]),
    ("vlan", &["vl"]),
];
const AGGREGATES: [&str; 10] = [
    "portchannel",
    "bundleether",
    "ae",
    "bond",
    "lag",
    "ethtrunk",
    "trk",
    "bridgeaggregation",
    "routeaggregation",
    "reth",
];
const VIRTUAL: [&str; 15] = [
    "vlan",
    "vlanif",
    "vlaninterface",
    "defaultvlan",
    "irb",
    "bvi",
    "lo",
    "loopback",
    "inloopback",
    "null",
    "tunnel",
    "vxlan",
    "nve",
    "br",
    "system",
];

/// The word that a name starts with, in full, and the numbers after it.
fn parts(name: &str) -> (String, String) {
    let name = name.trim().to_lowercase();
    let name = name.strip_prefix("phys-[").and_then(|inner| inner.strip_suffix(']')).unwrap_or(&name);
    let (start, numbers) = name.split_at(name.find(|c: char| c.is_ascii_digit()).unwrap_or(name.len()));
    // eth0 manages a switch that runs Linux, where Ethernet0 may be another port. Junos's et-0/0/0 and ge-0/0/0 are whole.
    if name == "eth0" || ["et-", "ge-"].contains(&start) {
        return (start.into(), numbers.into());
    }
    let word = start.replace([' ', '-', '_'], "");
    match KINDS.iter().find(|(_, short)| short.contains(&word.as_str())) {
        Some((whole, _)) if word == "e" => ((*whole).into(), numbers.replace('-', "/")),
        Some((whole, _)) => ((*whole).into(), numbers.into()),
        None => (word, numbers.into()),
    }
}

/// The same for every spelling of one port's name. It is for comparing, not for showing.
pub fn key(name: &str) -> String {
    let (word, numbers) = parts(name);
    word + &numbers
}

/// The one among `names` that `wanted` is a spelling of.
pub fn find<'a>(wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    names.clone().find(|name| *name == wanted).or_else(|| {
        let wanted = key(wanted);
        crate::only(names.filter(|name| key(name) == wanted))
    })
}

/// The one among `names` that a port was likely renamed to: the first of its breakout, the whole that it was the first
/// of, or the one with its numbers under another word.
pub fn renamed<'a>(old: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let (old_word, old_numbers) = parts(old);
    let is_part =
        |part: &str, whole: &str| part.strip_prefix(whole).is_some_and(|rest| rest.starts_with(['/', ':', 's']));
    let rank = |name: &'a str| {
        let (word, numbers) = parts(name);
        let is_breakout = word == old_word && (is_part(&numbers, &old_numbers) || is_part(&old_numbers, &numbers));
        let is_reworded = numbers == old_numbers && !numbers.is_empty() && word != "management";
        (is_breakout || is_reworded).then_some((!is_breakout, name.len(), name))
    };
    names.filter(|name| is_logical(name) == is_logical(old)).filter_map(rank).min().map(|(.., name)| name)
}

/// The port that a subinterface is on.
pub fn parent(name: &str) -> Option<&str> {
    let (parent, unit) = name.rsplit_once('.')?;
    // Extreme's and F5's 1.1 is a port.
    (!unit.is_empty() && unit.bytes().all(|byte| byte.is_ascii_digit()) && parent.contains(['/', 'e', 'E', 'o', 'p']))
        .then_some(parent)
}

pub fn is_aggregate(name: &str) -> bool {
    parent(name).is_none() && AGGREGATES.contains(&parts(name).0.as_str())
}

/// Whether the bytes that it counts are those of other ports.
pub fn is_logical(name: &str) -> bool {
    let word = parts(name).0;
    parent(name).is_some() || AGGREGATES.iter().chain(&VIRTUAL).any(|known| *known == word)
}

/// A port for managing the switch, which carries none of the hosts' traffic.
pub fn is_management(name: &str) -> bool {
    name.starts_with(['M', 'm', 'f']) && ["management", "mgmteth", "fxp"].contains(&parts(name).0.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_port_are_one_and_of_two_are_two() {
        let ports: [&[&str]; 11] = [
            &["Ethernet49/1", "Et49/1", "eth49/1", "ETHERNET 49/1", "ethernet-49/1", "e49-1", "phys-[eth49/1]"],
            &["Ethernet4/91"],
            &["Ethernet491"],
            &["Ethernet49/1.5", "Et49/1.5"],
            &["Ethernet0", "Et0"],
            &["eth0"],
            &["et-0/0/1"],
            &["Ethernet0/0/1"],
            &["Port-Channel10", "Po10", "PortChannel10"],
            &["HundredGigE0/0/0/1", "Hu0/0/0/1"],
            &["Ten-GigabitEthernet1/0/49", "Te1/0/49", "XGE1/0/49"],
        ];
        let all = || ports.iter().enumerate().flat_map(|(port, names)| names.iter().map(move |name| (port, name)));
        for ((one, a), (other, b)) in all().flat_map(|a| all().map(move |b| (a, b))) {
            assert_eq!(key(a) == key(b), one == other, "{a} and {b}");
        }
    }

    #[test]
    fn a_spelling_that_fits_two_ports_finds_only_its_own() {
        let names = ["eth1", "Ethernet1", "Ethernet2"];
        let found = ["eth1", "Et1", "et2"].map(|wanted| find(wanted, names.into_iter()));
        assert_eq!(found, [Some("eth1"), None, Some("Ethernet2")]);
    }

    #[test]
    fn a_renamed_port_is_never_taken_for_its_neighbour() {
        let names = ["Ethernet8", "Ethernet90", "Ethernet9/2", "Ethernet9/1", "Vlan7", "Ma7", "xe-0/0/3", "swp4s0"];
        let found = ["Et9", "Ethernet8/1", "Ethernet7", "ge-0/0/3", "swp4"].map(|old| renamed(old, names.into_iter()));
        assert_eq!(found, [Some("Ethernet9/1"), Some("Ethernet8"), None, Some("xe-0/0/3"), Some("swp4s0")]);
    }

    #[test]
    fn aggregates_subinterfaces_and_vlans_are_logical() {
        let logical = [
            "Po1",
            "ae0",
            "Bundle-Ether10",
            "Eth-Trunk5.1234",
            "xe-0/0/1.0",
            "swp1.10",
            "Vlan50",
            "lo",
            "bond0",
            "Route-Aggregation2",
            "Vlan-interface1",
        ];
        assert_eq!(logical.iter().find(|name| !is_logical(name)), None);
        assert_eq!(
            ["Ethernet1", "xe-0/0/0:0", "1/1/c1/1", "17", "1.1", "swp1s0"].iter().find(|name| is_logical(name)),
            None
        );
    }
}
