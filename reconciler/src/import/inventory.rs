//! The sites, switches and links that an import has found, checked as they come in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use ledger::model::text::printable;
use ledger::topology::Port;
use switch_clients::target::check_address;
use toml::Value;

use crate::config::sources::Source;

/// Keys of the configuration, with their values.
pub type Keys = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Inventory {
    pub default_site: Option<String>,
    sites: BTreeMap<String, BTreeSet<IpNet>>,
    switches: BTreeMap<String, Keys>,
    links: BTreeMap<[String; 2], Keys>,
    /// Each port that is in a link, by its key, with that link's other end.
    linked: BTreeMap<Port, String>,
    /// What the configuration has already.
    known_sites: Vec<String>,
    known_switches: Vec<String>,
    known_ports: BTreeSet<Port>,
    /// Each with what it is about.
    notes: BTreeMap<String, Vec<String>>,
}

/// `host`, with `port` if it has none. A prefix's length is dropped.
pub fn address(host: &str, port: Option<u16>) -> Result<String, String> {
    let ip = host.parse::<IpNet>().map(|net| net.addr()).or(host.parse::<IpAddr>());
    let whole = match (ip, port) {
        (Ok(ip), Some(port)) => SocketAddr::new(ip, port).to_string(),
        (Err(_), Some(port)) if !host.contains(':') || host.ends_with(']') => format!("{host}:{port}"),
        _ => host.into(),
    };
    check_address(&whole)
}

/// A name that the configuration allows, made of any text.
pub fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '.' | '_' | '-'));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-")
}

fn key_of(end: &str) -> Option<Port> {
    Port::parse(end).map(|port| port.key())
}

impl Inventory {
    pub fn beside(configuration: &[Source], default_site: Option<String>) -> Self {
        let tables: Vec<toml::Table> = configuration.iter().filter_map(|source| source.text.parse().ok()).collect();
        let values = |section: &'static str, key: &'static str| {
            tables
                .iter()
                .filter_map(move |table| table.get(section)?.as_array())
                .flatten()
                .filter_map(move |entry| entry.get(key))
        };
        let names = |section| values(section, "name").filter_map(Value::as_str).map(String::from).collect();
        let ends = values("link", "ends").filter_map(Value::as_array).flatten().filter_map(|end| key_of(end.as_str()?));
        Self {
            default_site,
            known_sites: names("site"),
            known_switches: names("switch"),
            known_ports: ends.collect(),
            ..Self::default()
        }
    }

    pub fn note(&mut self, about: &str, what: &str) {
        let all = self.notes.entry(what.into()).or_default();
        all.extend((!all.iter().any(|known| known == about)).then(|| about.into()));
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.iter().map(|(what, about)| format!("{}: {what}", ledger::model::text::some_of(about))).collect()
    }

    fn site_name(&self, text: &str) -> String {
        let name = slug(text);
        self.known_sites.iter().find(|known| known.eq_ignore_ascii_case(&name)).cloned().unwrap_or(name.to_lowercase())
    }

    /// Only a site that has a switch takes it.
    pub fn add_prefix(&mut self, site: &str, prefix: IpNet) {
        self.sites.entry(self.site_name(site)).and_modify(|prefixes| _ = prefixes.insert(prefix.trunc()));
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
            Some(None) => self.note(name, "left out, since the configuration has it"),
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
            self.note(&ends[0], "left out, since the configuration has a link there");
            return Ok(());
        }
        for side in 0..2 {
            match ports[side].as_ref().and_then(|port| self.linked.get(port)) {
                Some(other) if key_of(other) == ports[1 - side] => return Ok(()),
                Some(other) => return Err(format!("{} is already in a link to {other}", ends[side])),
                None => {}
            }
        }
        self.linked.extend([0, 1].into_iter().filter_map(|side| Some((ports[side].clone()?, ends[1 - side].clone()))));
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
