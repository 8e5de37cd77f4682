//! The links, and the routes over them.

use std::collections::BTreeMap;

use ledger::balance::encapsulation::KNOWN;
use ledger::model::text::{self, printable};
use ledger::model::traffic::Rate;
use ledger::topology::routes::Map;
use ledger::topology::{End, Entry, Link, Port, Route, Switch, Topology};
use terminal::units;

use super::Config;
use super::lookalikes::Lookalikes;
use super::names::{Once, label, name, one_of, well_formed};
use super::reader::{At, File, Table};

fn end(text: &str, sites: &[String], switches: &BTreeMap<String, Switch>) -> Result<End, String> {
    if !text.contains(':') {
        return one_of("site", sites, text)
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
    lookalikes: &Lookalikes,
    ports: &mut Once<Port>,
) -> Option<[End; 2]> {
    table.require("ends", "[\"ny-sw:Ethernet49\", \"chi-sw:Ethernet49\"]");
    let At { value: listed, line } = table.list("ends", |text| end(text, sites, switches))?;
    let file = table.file;
    let [a, b] = <[_; 2]>::try_from(listed).map_err(|_| file.refuse(line, "ends: a link has exactly two")).ok()?;
    let ends = [a?, b?];
    let outside = ends.iter().find_map(|end| if let End::Site(site) = &end.value { Some(site.clone()) } else { None });
    let mut like_a_switch = None;
    for At { value: end, line } in &ends {
        match (end.key(), &outside) {
            (Some(key), Some(site)) if ports.0.contains_key(&key) => file.refuse(
                *line,
                format!(
                    "the port {end} is already on {}; for one more network behind it, remove this link and give the site {site} `behind = \"SITE\"`",
                    file.place(ports.0[&key])
                ),
            ),
            (Some(key), _) => ports.add_as(file, &format!("the port {end}"), key, *line),
            (None, _) => {}
        }
        if let End::Host(Port { device, .. }) = end {
            let like = lookalikes.find(device);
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

/// `vxlan`, or several joined by `+`, in bytes a frame.
fn encapsulation(text: &str) -> Result<i32, String> {
    let size = |part: &str| {
        let known = KNOWN.iter().find(|(name, _)| part.trim().eq_ignore_ascii_case(name));
        let names = KNOWN.map(|(name, _)| name).join(", ");
        known.map(|(_, size)| *size).ok_or_else(|| format!("\"{part}\" is none of {names}; for any other, set framing"))
    };
    text.split('+').take(8).map(size).sum()
}

fn capacity(table: &mut Table) -> Option<Rate> {
    let At { value: (rate, doubt), line } =
        table.text("capacity", |text| Ok((units::rate(text)?, units::doubt_of_rate(text))))?;
    if let Some(doubt) = doubt {
        table.file.warn(line, format!("capacity: it is taken as {}, but {doubt}", text::rate(rate)));
    }
    Some(rate)
}

/// The links, each with its line.
pub fn read(top: &mut Table, config: &mut Config, switches: &BTreeMap<String, Switch>) -> Vec<At<Link>> {
    let (mut names, mut ports, mut links) = (Once::default(), Once::default(), Vec::new());
    let lookalikes = Lookalikes::of(switches.keys());
    for mut table in top.sections("link") {
        let name = name(&mut table, "the link", &mut names);
        let ends = ends(&mut table, &config.sites, switches, &lookalikes, &mut ports);
        let capacity = capacity(&mut table);
        let framing = table.integer("framing", -14..=200);
        let encapsulation = table.text("encapsulation", encapsulation).map_or(0, |at| at.value);
        let (bundle, circuit) =
            (table.text("bundle", well_formed).map(|at| at.value), table.text("circuit", label).map(|at| at.value));
        let team = table.text("team", well_formed);
        let cost = table.amount("monthly_cost");
        let Some(ends) = ends else {
            table.time("since");
            continue;
        };
        let unnamed =
            ends.iter().find(|end| matches!(end, End::Host(_))).or(ends.iter().find(|end| end.port().is_some()));
        let name = name.or(unnamed.map(End::to_string)).unwrap_or_default();
        config.telling.policy.owners.extend(team.map(|team| (name.clone(), team.value)));
        config.telling.monthly_costs.extend(cost.map(|cost| (name.clone(), cost.into())));
        let link = Link { name, ends, capacity, framing, encapsulation, bundle, circuit, ..Link::default() };
        config.add(&mut table, Entry::Link(link.clone()));
        links.push(At { value: link, line: table.line });
    }
    links
}

/// A subinterface's bytes are its port's too, so only one of them can be in a link.
pub fn check_subinterfaces(file: &File, topology: &Topology, links: &[At<Link>]) {
    for (port, line) in links.iter().flat_map(|link| link.value.switch_ports().map(|port| (port, link.line))) {
        let parent =
            ledger::model::port_names::parent(&port.name).map(|name| Port { name: name.into(), ..port.clone() });
        if let Some(other) = parent.and_then(|parent| topology.link_at(&parent)) {
            file.refuse(
                line,
                format!(
                    "ends: {port} is a part of a port that is in the link {}; its bytes would count twice",
                    other.name
                ),
            );
        }
    }
}

/// The members of a bundle must join the same two sites, or be of one host.
pub fn check_bundles(file: &File, topology: &Topology, links: &[At<Link>]) {
    let joins = |link: &Link| {
        let mut sites = topology.sites_of(link).map(|both| both.map(String::from));
        sites.iter_mut().for_each(|both| both.sort());
        (link.host().map(|port| port.device.clone()), sites)
    };
    let mut first_members: BTreeMap<&String, &At<Link>> = BTreeMap::new();
    for (member, bundle) in links.iter().filter_map(|link| Some((link, link.value.bundle.as_ref()?))) {
        let first = *first_members.entry(bundle).or_insert(member);
        if joins(&first.value) != joins(&member.value) {
            file.refuse(
                member.line,
                format!("bundle: this link does not join the same places as {bundle}'s on {}", file.place(first.line)),
            );
        }
    }
    for link in links.iter().filter(|link| link.value.bundle.as_ref() != Some(&link.value.name)) {
        if let Some(member) = first_members.get(&link.value.name) {
            file.refuse(
                link.line,
                format!("name: {} is also that of the bundle on {}", link.value.name, file.place(member.line)),
            );
        }
    }
}

pub fn read_routes(top: &mut Table, config: &mut Config, topology: &Topology) {
    let names = topology.links().iter().flat_map(|link| [Some(&link.name), link.bundle.as_ref()]).flatten();
    let (names, map, mut ways): (Vec<String>, _, _) = (names.cloned().collect(), Map::of(topology), Once::default());
    for mut table in top.sections("route") {
        [("from", "\"ny\""), ("to", "\"chi\""), ("links", "[\"ny-chi\"]")]
            .iter()
            .for_each(|(key, example)| table.require(key, example));
        let [from, to] =
            ["from", "to"].map(|key| table.text(key, |text| one_of("site", &config.sites, text)).map(|at| at.value));
        let (listed, both_ways) = (table.list("links", |text| one_of("link", &names, text)), table.flag("both_ways"));
        let since = table.time("since");
        let Some(((from, to), At { value: links, line })) = from.zip(to).zip(listed) else { continue };
        let Some(links) = links.into_iter().map(|link| Some(link?.value)).collect::<Option<Vec<String>>>() else {
            continue;
        };
        let back = Route { from: to.clone(), to: from.clone(), links: links.iter().rev().cloned().collect() };
        let route = Route { from, to, links };
        if let Some(cause) =
            if route.links.is_empty() { Some("it names no link".into()) } else { map.hops(&route).err() }
        {
            table.file.refuse(line, format!("links: {cause}"));
            continue;
        }
        for route in [route].into_iter().chain(both_ways.then_some(back)) {
            ways.add(
                table.file,
                "the route",
                &At { value: format!("from {} to {}", route.from, route.to), line: table.line },
            );
            config.entries.push(ledger::topology::history::Dated { entry: Entry::Route(route), since });
        }
    }
}

pub fn warn_of_unjudged(file: &File, topology: &Topology, links: &[At<Link>]) {
    for unjudged in topology.unjudged() {
        let line = links.iter().find(|link| unjudged.bundle.has(&link.value.name)).map_or(1, |link| link.line);
        file.warn(line, unjudged.words());
    }
}
