//! The sites, switches and links.

use std::collections::BTreeMap;

use ipnet::IpNet;
use ledger::peers::Prefixes;
use ledger::routes::{self, NoRoute};
use ledger::text::{near_matches, printable};
use ledger::topology::{End, Link, Port, Switch, Topology};
use switch_clients::gnmi::{self, Login, Target, Tls};
use switch_clients::profile::Profile;
use terminal::units;

use super::reader::{At, File, Table};
use super::{Config, SwitchSource};

/// Things that must each be given once, with the line that gave them.
struct Once<T>(BTreeMap<T, usize>);

impl<T: Ord + Clone + std::fmt::Display> Once<T> {
    fn add(&mut self, file: &File, what: &str, item: &At<T>) {
        match self.0.get(&item.value) {
            Some(first) => file.refuse(item.line, format!("{what} {} is already on line {first}", item.value)),
            None => drop(self.0.insert(item.value.clone(), item.line)),
        }
    }
}

fn name(table: &mut Table, what: &str, names: &mut Once<String>) -> Option<String> {
    let name = table.text("name", |text| wire::check_name(text).map(|()| text.to_owned()).map_err(String::from))?;
    names.add(table.file, what, &name);
    Some(name.value)
}

fn known_site(sites: &[String], text: &str) -> Result<String, String> {
    sites.iter().find(|site| *site == text).cloned().ok_or_else(|| {
        let near = near_matches(text, sites.iter().cloned());
        format!(
            "there is no site \"{text}\"; {}",
            near.first().map_or("add a [[site]] for it".into(), |near| format!("did you mean {near}?"))
        )
    })
}

fn prefix(text: &str) -> Result<IpNet, String> {
    let prefix: IpNet = text
        .trim()
        .parse()
        .map_err(|_| format!("\"{text}\" is not a prefix, such as 198.18.1.0/24 or 2001:db8:1::/48"))?;
    if prefix == prefix.trunc() {
        Ok(prefix)
    } else {
        Err(format!("{text} has bits set beyond its length; did you mean {}?", prefix.trunc()))
    }
}

fn sites(top: &mut Table) -> (Vec<String>, Prefixes) {
    let (mut names, mut prefixes) = (Once(BTreeMap::new()), Vec::new());
    for mut table in top.sections("site") {
        table.require("name", "\"ny\"");
        let site = name(&mut table, "the site", &mut names).unwrap_or_default();
        let listed = table.list("prefixes", prefix).into_iter().flat_map(|list| list.value).flatten();
        prefixes.extend(listed.map(|prefix| (prefix.value, prefix.line, site.clone())));
    }
    prefixes.sort_by_key(|&(prefix, line, _)| (prefix.network(), prefix.prefix_len(), line));
    let mut around: Option<&(IpNet, usize, String)> = None;
    for entry @ (prefix, line, site) in &prefixes {
        // A default route is "everything else", and overlaps only another default route.
        match around.filter(|(outer, ..)| outer.contains(prefix) && (outer.prefix_len() > 0 || outer == prefix)) {
            Some((outer, first, other)) if other != site => {
                top.file.refuse(*line, format!("{prefix} overlaps {outer} of site {other}, on line {first}"));
            }
            Some(_) => {}
            None => around = Some(entry),
        }
    }
    (names.0.into_keys().collect(), Prefixes::new(prefixes.into_iter().map(|(prefix, _, site)| (prefix, site))))
}

fn target(table: &mut Table, config: &Config) -> Target {
    table.require("gnmi", "\"198.18.0.11:6030\"");
    let address = table.text("gnmi", gnmi::check_address).map(|at| at.value).unwrap_or_default();
    let verify = table.text("tls", |text| match text.to_lowercase().as_str() {
        "verify" => Ok(true),
        "off" => Ok(false),
        _ => Err(format!("\"{text}\" is neither \"verify\" nor \"off\"")),
    });
    let tls = match (verify, table.path("ca_file")) {
        (Some(At { value: false, line }), ca_file) => {
            ca_file.inspect(|_| table.file.refuse(line, "tls is off, so ca_file would not be used"));
            Tls::Off
        }
        (_, ca_file) => Tls::Verify { ca_file },
    };
    if table.has("username") || table.has("password_file") {
        table.require("username", "\"reconcile\"");
        table.require("password_file", "\"/etc/reconcile/switch.password\"");
    }
    let login = table.text("username", |text| Ok(text.to_owned())).zip(table.path("password_file"));
    let login = login.map(|(username, password_file)| Login { username: username.value, password_file });
    Target { address, tls, login, interval: config.timing.window }
}

fn switches(top: &mut Table, config: &mut Config) -> BTreeMap<String, Switch> {
    let (mut names, mut switches) = (Once(BTreeMap::new()), BTreeMap::new());
    for mut table in top.sections("switch") {
        table.require("name", "\"ny-sw\"");
        table.require("site", "\"ny\"");
        let name = name(&mut table, "the switch", &mut names).unwrap_or_default();
        let site = table.text("site", |text| known_site(&config.sites, text)).map(|at| at.value).unwrap_or_default();
        let target = target(&mut table, config);
        let profile = table.text("profile", Profile::named).map_or(Profile::standard(), |at| at.value);
        switches.insert(name.clone(), Switch { site, habits: profile.habits() });
        config.switches.push(SwitchSource { name, profile: &profile.name, target });
    }
    switches
}

fn end(text: &str, sites: &[String], switches: &BTreeMap<String, Switch>) -> Result<End, String> {
    if !text.contains(':') {
        return known_site(sites, text)
            .map(End::Site)
            .map_err(|_| format!("\"{text}\" is not SWITCH:PORT, HOST:INTERFACE or a site"));
    }
    let port = Port::parse(text).filter(|port| port.name == printable(port.name.trim()));
    let port =
        port.ok_or_else(|| format!("\"{text}\" needs a name on each side of the colon, with no space around it"))?;
    wire::check_name(&port.device).map_err(|why| format!("in \"{text}\", {why}"))?;
    Ok(if switches.contains_key(&port.device) { End::Switch(port) } else { End::Host(port) })
}

fn ends(
    table: &mut Table,
    sites: &[String],
    switches: &BTreeMap<String, Switch>,
    ports: &mut Once<Port>,
) -> Option<[End; 2]> {
    table.require("ends", "[\"ny-sw:Ethernet49\", \"chi-sw:Ethernet49\"]");
    let At { value: listed, line } = table.list("ends", |text| end(text, sites, switches))?;
    let file = table.file;
    let [a, b] = <[_; 2]>::try_from(listed).map_err(|_| file.refuse(line, "ends: a link has exactly two")).ok()?;
    let ends = [a?, b?];
    let mut like_a_switch = None;
    for At { value: end, line } in &ends {
        end.port().inspect(|&port| ports.add(file, "the port", &At { value: port.clone(), line: *line }));
        if let End::Host(Port { device, .. }) = end {
            let like = switches
                .keys()
                .find(|switch| strsim::osa_distance(&switch.to_lowercase(), &device.to_lowercase()) <= 1);
            like_a_switch = like
                .map(|switch| format!("{device} is taken for a host; did you mean the switch {switch}?"))
                .or(like_a_switch);
        }
    }
    if ends.iter().any(|end| matches!(end.value, End::Switch(_))) {
        like_a_switch.into_iter().for_each(|hint| file.warn(line, hint));
    } else {
        let hint = like_a_switch.unwrap_or_else(|| "add a [[switch]] for one of them".into());
        file.refuse(line, format!("ends: neither is a switch's port: {hint}"));
    }
    Some(ends.map(|end| end.value))
}

pub fn read(top: &mut Table, config: &mut Config) {
    let prefixes;
    (config.sites, prefixes) = sites(top);
    let switches = switches(top, config);
    let (mut names, mut ports) = (Once(BTreeMap::new()), Once(BTreeMap::new()));
    let (mut links, mut lines) = (Vec::new(), Vec::new());
    for mut table in top.sections("link") {
        let name = name(&mut table, "the link", &mut names);
        let ends = ends(&mut table, &config.sites, &switches, &mut ports);
        let (capacity, framing) =
            (table.text("capacity", units::rate).map(|at| at.value), table.integer("framing", -14..=200));
        if let Some(ends) = ends {
            let unnamed =
                ends.iter().find(|end| matches!(end, End::Host(_))).or(ends.iter().find(|end| end.port().is_some()));
            links.push(Link {
                name: name.or(unnamed.map(End::to_string)).unwrap_or_default(),
                ends,
                capacity,
                framing,
            });
            lines.push(table.line);
        }
    }
    config.topology = Topology::new(prefixes, switches, links);
    for (link, line) in
        config.topology.links().iter().zip(lines).filter(|(link, _)| routes::is_wan(&config.topology, link))
    {
        if let Err(why @ NoRoute::Ambiguous(..)) = routes::sides(&config.topology, link) {
            top.file.warn(line, format!("the books of {} will be unknown: {why}", link.name));
        }
    }
}
