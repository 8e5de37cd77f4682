//! The switches, and what is declared of their ports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ledger::topology::{Entry, Port, PortRole, PortUse, Switch};
use switch_clients::target::Target;
use switch_clients::tunnel::Identity;

use super::names::{Once, label, name, one_of};
use super::reader::Table;
use super::{Config, SwitchSource, access, flows};

fn framing(table: &mut Table) -> Option<i32> {
    table.integer("framing", -14..=200)
}

fn check_tunnel(table: &Table, target: &Target, config: &Config, earlier: &mut Once<String>) {
    let Some((identity, line)) = target.tunnel().zip(table.own("tunnel")) else { return };
    earlier.add_as(table.file, &format!("the tunnel {identity}"), identity.to_string(), line);
    match (&config.tunnel_listen, identity) {
        (None, _) => table.file.refuse(line, "tunnel: nothing listens for it; set tunnel_listen and [tunnel_tls]"),
        (Some(listen), Identity::Name(_)) if listen.tls.client_ca_file.is_none() => table.file.refuse(
            line,
            "tunnel: a name needs an authority that vouches for it; set client_ca_file in [tunnel_tls], or write the \
             certificate's SHA-256 here",
        ),
        _ => {}
    }
}

pub fn read(top: &mut Table, config: &mut Config) -> BTreeMap<String, Switch> {
    let (mut names, mut switches, mut defaults) = (Once::default(), BTreeMap::new(), top.section("switch_defaults"));
    let mut tunnels = Once::default();
    let mut exporters = Once::default();
    if let Some(defaults) = &mut defaults {
        defaults.text("site", |text| one_of("site", &config.sites, text));
        defaults.flag("read_tables");
        framing(defaults);
        flows::sampling(defaults);
        access::check_defaults(defaults);
    }
    for mut table in top.sections("switch") {
        table.require("name", "\"ny-sw\"");
        let name = name(&mut table, "the switch", &mut names).unwrap_or_default();
        table.fall_back_on(defaults.as_ref());
        table.require("site", "\"ny\"");
        let site =
            table.text("site", |text| one_of("site", &config.sites, text)).map(|at| at.value).unwrap_or_default();
        let target = access::target(&mut table, config.timing.window);
        check_tunnel(&table, &target, config, &mut tunnels);
        let read_tables = table.flag("read_tables") || !table.has("read_tables");
        let flows = flows::read(&mut table, config.flow_listen.is_some(), &mut exporters);
        let source = SwitchSource { name: name.clone(), target, read_tables, framing: framing(&mut table), flows };
        let switch = Switch { site, habits: source.habits(None) };
        config.add(&mut table, Entry::Switch(name.clone(), switch.clone()));
        switches.insert(name, switch);
        config.switches.push(source);
    }
    switches
}

fn role(text: &str) -> Result<PortRole, String> {
    serde_json::from_value(text.trim().to_lowercase().into())
        .map_err(|_| format!("\"{text}\" is none of agent, appliance, uplink, mirror and ignored"))
}

pub fn read_ports(top: &mut Table, config: &mut Config, switches: &BTreeMap<String, Switch>) {
    let (mut ports, names): (_, Vec<String>) = (Once::default(), switches.keys().cloned().collect());
    for mut table in top.sections("port") {
        table.require("at", "\"ny-sw:Ethernet7\"");
        table.require("role", "\"appliance\"");
        let at = table.text("at", |text| {
            let port = Port::parse(text.trim()).ok_or_else(|| format!("\"{text}\" is not SWITCH:PORT"))?;
            one_of("switch", &names, &port.device).map(|_| port)
        });
        at.iter().for_each(|at| ports.add_as(table.file, &format!("the port {}", at.value), at.value.key(), at.line));
        let address = |text: &str| {
            text.trim().parse::<IpAddr>().map_err(|_| format!("\"{text}\" is not one address, such as 198.18.1.13"))
        };
        let (role, addresses) = (table.text("role", role), table.items("addresses", address));
        let [name, team] = ["name", "team"].map(|key| table.text(key, label).map(|at| at.value));
        if let Some(first) =
            addresses.first().filter(|_| role.as_ref().is_some_and(|role| role.value != PortRole::Appliance))
        {
            table.file.refuse(first.line, "addresses: only an appliance has them; an agent reports its own");
        }
        let addresses = addresses.into_iter().map(|address| address.value).collect();
        match at.zip(role) {
            Some((at, role)) => {
                config.add(&mut table, Entry::Port(PortUse { at: at.value, role: role.value, name, addresses, team }))
            }
            None => drop(table.time("since")),
        }
    }
}
