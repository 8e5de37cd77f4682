//! The sites, switches and links that an import has found, checked as they come in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use ipnet::IpNet;
use ledger::model::text::printable;
use ledger::topology::Port;
use toml::Value;

use super::notes::Notes;
use super::prefixes::{Owners, around, own_parts};
use crate::config::sources::Source;

/// Keys of the configuration, with their values.
pub type Keys = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Inventory {
    pub default_site: Option<String>,
    sites: BTreeMap<String, BTreeSet<IpNet>>,
    switches: BTreeMap<String, Keys>,
    links: BTreeMap<[String; 2], Keys>,
    /// Each port that is in a link, by its key, with that link's ends.
    linked: BTreeMap<Port, [String; 2]>,
    /// What the configuration has already.
    known_sites: Vec<String>,
    known_switches: Vec<String>,
    known_ports: BTreeSet<Port>,
    known_prefixes: Owners,
    known_subnets: BTreeSet<IpNet>,
    known_defaults: Vec<String>,
    /// Whether something was left out only because the configuration has it.
    met_the_known: bool,
    pub notes: Notes,
}

/// A name that the configuration allows, made of any text.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '.' | '_' | '-'));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}

fn key_of(end: &str) -> Option<Port> {
    Port::parse(end).map(|port| port.key())
}

/// For a link that is given twice.
fn merge(first: &mut Keys, again: Keys) -> Result<(), String> {
    for (key, value) in again {
        match first.iter().find(|(known, _)| *known == key) {
            Some((_, known)) if *known != value => {
                return Err(format!("the link has been given already, with the {key} {known}"));
            }
            Some(_) => {}
            None => first.push((key, value)),
        }
    }
    Ok(())
}

impl Inventory {
    pub fn beside(configuration: &[Source], default_site: Option<String>) -> Self {
        let tables: Vec<toml::Table> = configuration.iter().filter_map(|source| source.text.parse().ok()).collect();
        let entries =
            |section: &'static str| tables.iter().filter_map(move |table| table.get(section)?.as_array()).flatten();
        let values = |section, key: &'static str| entries(section).filter_map(move |entry| entry.get(key));
        let prefix = |value: &Value| value.as_str()?.trim().parse::<IpNet>().ok();
        let mut known_prefixes = Owners::new();
        for site in entries("site") {
            let listed = ["prefixes", "translated"].into_iter().filter_map(|key| site.get(key)?.as_array()).flatten();
            for prefix in listed.filter_map(prefix) {
                known_prefixes
                    .entry(prefix)
                    .or_default()
                    .extend(site.get("name").and_then(Value::as_str).map(String::from));
            }
        }
        let defaults = tables.iter().filter_map(|table| table.get("switch_defaults")?.as_table());
        let names = |section| values(section, "name").filter_map(Value::as_str).map(String::from).collect();
        let ends = values("link", "ends").filter_map(Value::as_array).flatten().filter_map(|end| key_of(end.as_str()?));
        Self {
            default_site,
            known_sites: names("site"),
            known_switches: names("switch"),
            known_ports: ends.collect(),
            known_prefixes,
            known_subnets: values("subnet", "prefix").filter_map(prefix).collect(),
            known_defaults: defaults.flat_map(|table| table.keys().cloned()).collect(),
            ..Self::default()
        }
    }

    pub fn note(&mut self, about: &str, what: &str) {
        self.notes.add(about, what);
    }

    /// Whether the configuration's `[switch_defaults]` has this key.
    pub fn has_default(&self, key: &str) -> bool {
        self.known_defaults.iter().any(|known| known == key)
    }

    pub fn knows_switches(&self) -> bool {
        !self.known_switches.is_empty()
    }

    pub fn found_nothing(&self) -> bool {
        self.switches.is_empty() && self.links.is_empty() && !self.met_the_known
    }

    /// Here or in the configuration.
    pub fn has_site(&self, text: &str) -> bool {
        let name = self.site_name(text);
        self.sites.contains_key(&name) || self.known_sites.contains(&name)
    }

    fn site_name(&self, text: &str) -> String {
        let name = slug(text);
        self.known_sites.iter().find(|known| known.eq_ignore_ascii_case(&name)).cloned().unwrap_or(name.to_lowercase())
    }

    /// All at once, after the switches. Only a new site that has a switch takes any.
    pub fn add_prefixes(&mut self, found: &[(String, IpNet)]) {
        let found: Vec<_> = found.iter().map(|(site, prefix)| (self.site_name(site), prefix.trunc())).collect();
        let mut owners = self.known_prefixes.clone();
        found.iter().for_each(|(site, prefix)| _ = owners.entry(*prefix).or_default().insert(site.clone()));
        for (site, prefix) in found {
            let configured = around(prefix).find_map(|wider| self.known_prefixes.get(&wider));
            let is_stretched = around(prefix).any(|wider| self.known_subnets.contains(&wider));
            let note = match (configured, self.sites.get_mut(&site)) {
                _ if is_stretched || configured.is_some_and(|sites| sites.contains(&site)) => continue,
                (Some(_), _) => "left out, since the configuration gives it to another site",
                _ if self.known_sites.contains(&site) => "left out, since the configuration has its site, without it",
                (_, None) => "left out, since no switch was taken from its site",
                _ if owners[&prefix].len() > 1 => {
                    "left out, since several sites have it; if they share it, add a [[subnet]]"
                }
                (_, Some(own)) => {
                    let parts = own_parts(&owners, &site, prefix);
                    own.extend(&parts);
                    if parts == [prefix] {
                        continue;
                    }
                    "taken without the parts that other sites have"
                }
            };
            self.note(&prefix.to_string(), note);
        }
    }

    /// As it is spelt here or in the configuration.
    pub fn switch(&self, name: &str) -> Option<&String> {
        self.switches.keys().chain(&self.known_switches).find(|known| known.eq_ignore_ascii_case(name))
    }

    pub fn add_switch(&mut self, name: &str, site: Option<&str>, keys: Keys) -> Result<(), String> {
        wire::check_name(name).map_err(|why| format!("\"{name}\": {why}"))?;
        let site = self.site_name(
            site.or(self.default_site.as_deref())
                .ok_or_else(|| format!("{name} has no site; give it one, or pass --site"))?,
        );
        wire::check_name(&site).map_err(|why| format!("the site of {name}: {why}"))?;
        let keys = [vec![("site", site.clone())], keys].concat();
        match self.switch(name).map(|known| self.switches.get(known)) {
            Some(None) => {
                self.met_the_known = true;
                self.note(name, "left out, since the configuration has it");
            }
            Some(Some(first)) if *first == keys => {}
            Some(Some(_)) => return Err(format!("the switch {name} has been given already, with other values")),
            None => {
                self.sites.entry(site).or_default();
                self.switches.insert(name.into(), keys);
            }
        }
        Ok(())
    }

    /// Each end is a device and its port, or a site alone. The same link may be given from both its ends.
    pub fn add_link(&mut self, ends: [(&str, Option<&str>); 2], keys: Keys) -> Result<(), String> {
        let end = |(device, port): (&str, Option<&str>)| match port {
            None if self.switch(device).is_some() => Err(format!("the switch {device} needs a port")),
            None => Ok(self.site_name(device)),
            Some(port) if port.is_empty() || printable(port) != port => {
                Err(format!("\"{port}\" cannot be the name of a port"))
            }
            Some(port) => {
                wire::check_name(device).map_err(|why| format!("\"{device}\": {why}"))?;
                Ok(format!("{}:{port}", self.switch(device).map_or(device, String::as_str)))
            }
        };
        let ends = [end(ends[0])?, end(ends[1])?];
        let ports = [0, 1].map(|side| key_of(&ends[side]));
        if ports[0] == ports[1] {
            return Err(
                "a link needs a switch's port at one end and something else at the other, such as ny-sw:Ethernet49"
                    .into(),
            );
        } else if ports.iter().flatten().any(|port| self.known_ports.contains(port)) {
            self.met_the_known = true;
            self.note(&ends[0], "left out, since the configuration has a link there");
            return Ok(());
        }
        let identity = |ends: &[String; 2]| BTreeSet::from(ends.clone().map(|end| key_of(&end).ok_or(end)));
        for side in 0..2 {
            match ports[side].as_ref().and_then(|port| self.linked.get(port)) {
                Some(first) if identity(first) == identity(&ends) => {
                    return merge(self.links.entry(first.clone()).or_default(), keys);
                }
                Some([a, b]) => {
                    let other = if key_of(a) == ports[side] { b } else { a };
                    return Err(format!("{} is already in a link to {other}", ends[side]));
                }
                None => {}
            }
        }
        self.linked.extend(ports.into_iter().flatten().map(|port| (port, ends.clone())));
        self.links.insert(ends, keys);
        Ok(())
    }

    fn new_sites(&self) -> impl Iterator<Item = (&String, &BTreeSet<IpNet>)> {
        self.sites.iter().filter(|(name, _)| !self.known_sites.contains(name))
    }

    pub fn note_bare_sites(&mut self) {
        let bare: Vec<String> =
            self.new_sites().filter(|(_, prefixes)| prefixes.is_empty()).map(|(name, _)| name.clone()).collect();
        bare.iter().for_each(|name| {
            self.note(
                name,
                "no prefixes; give the site a [[site]] with them in your own file, and import again with --config",
            )
        });
    }

    /// Both would be given the counters of one.
    pub fn note_shared_addresses(&mut self) {
        let mut at: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
        for (name, keys) in &self.switches {
            let addresses = keys.iter().filter(|(key, _)| ["gnmi", "snmp"].contains(key));
            addresses.for_each(|(_, address)| at.entry(address).or_default().push(name));
        }
        for (address, names) in at.into_iter().filter(|(_, names)| names.len() > 1) {
            let note = format!("they have one address, {address}, so all would show one switch's ports; correct that");
            names.into_iter().for_each(|name| self.notes.add(name, &note));
        }
    }

    pub fn counts(&self) -> [usize; 3] {
        [self.new_sites().count(), self.switches.len(), self.links.len()]
    }

    pub fn toml(&self) -> String {
        let mut text = String::new();
        let mut section = |title: &str, first: Vec<(&str, Value)>, keys: &[(&'static str, String)]| {
            write!(text, "\n[[{title}]]\n").ok();
            let all = first.into_iter().chain(keys.iter().map(|(key, value)| (*key, value.as_str().into())));
            all.for_each(|(key, value)| _ = writeln!(text, "{key} = {value}"));
        };
        for (name, prefixes) in self.new_sites() {
            let prefixes: Vec<String> =
                IpNet::aggregate(&prefixes.iter().copied().collect()).iter().map(IpNet::to_string).collect();
            section("site", vec![("name", name.as_str().into()), ("prefixes", prefixes.into())], &[]);
        }
        self.switches.iter().for_each(|(name, keys)| section("switch", vec![("name", name.as_str().into())], keys));
        self.links.iter().for_each(|(ends, keys)| section("link", vec![("ends", ends.to_vec().into())], keys));
        text
    }
}

/// In the largest unit that keeps it exact.
pub fn capacity(bits: u64) -> String {
    let units = [(1_000_000_000, "G"), (1_000_000, "M"), (1000, "k"), (1, "")];
    units
        .iter()
        .find(|(unit, _)| bits.is_multiple_of(*unit))
        .map(|(unit, letter)| format!("{}{letter}", bits / unit))
        .unwrap_or_default()
}
