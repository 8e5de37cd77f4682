//! The switches, and what is declared of their ports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ledger::topology::{Entry, Port, PortRole, PortUse, Switch};
use switch_clients::gnmi::{self, Login, Target, Tls};
use switch_clients::profile::Profile;

use super::names::{Once, label, name, one_of};
use super::reader::{At, Table};
use super::{Config, SwitchSource};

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

pub fn read(top: &mut Table, config: &mut Config) -> BTreeMap<String, Switch> {
    let (mut names, mut switches) = (Once::default(), BTreeMap::new());
    for mut table in top.sections("switch") {
        table.require("name", "\"ny-sw\"");
        table.require("site", "\"ny\"");
        let name = name(&mut table, "the switch", &mut names).unwrap_or_default();
        let site =
            table.text("site", |text| one_of("site", &config.sites, text)).map(|at| at.value).unwrap_or_default();
        let target = target(&mut table, config);
        let profile = table.text("profile", Profile::named).map_or(Profile::standard(), |at| at.value);
        let switch = Switch { site, habits: profile.habits() };
        config.add(&mut table, Entry::Switch(name.clone(), switch.clone()));
        switches.insert(name.clone(), switch);
        config.switches.push(SwitchSource { name, profile: &profile.name, target });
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
        at.iter().for_each(|at| ports.add(table.file, "the port", at));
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
