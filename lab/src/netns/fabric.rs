//! Three sites in a triangle, each with a border, two spines and two leaves. FRR chooses the routes, with ECMP.
//!
//! Site `n`, from 1, has 198.18.(16 n).0/20, and its leaf `l` has 198.18.(16 n + l).0/24.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};

use super::frr::Router;
use super::network::{self, FORWARD, Host, SITES, WAN_MEGABITS, host, start_target_with};
use crate::harness::process::Running;
use crate::harness::sandbox::Sandbox;
use crate::harness::waiting::until;

const fn under(leaf: usize, host: Host) -> Host {
    Host { subnet: host.site * 16 + leaf, ..host }
}

pub const NY_STORE: Host = under(1, network::NY_STORE);
pub const NY_GPU: Host = under(1, host("ny-gpu1", 1, 4, true));
pub const NY_MIRROR: Host = under(2, network::NY_MIRROR);
pub const NY_NAS: Host = under(2, network::NY_NAS);
pub const CHI_GPU: Host = under(1, network::CHI_GPU);
pub const CHI_CACHE: Host = under(2, network::CHI_CACHE);
pub const CHI_NAS: Host = under(2, network::CHI_NAS);
pub const OSLO_LAB: Host = under(1, network::OSLO_LAB);
pub const HOSTS: [Host; 8] = [NY_STORE, NY_GPU, NY_MIRROR, NY_NAS, CHI_GPU, CHI_CACHE, CHI_NAS, OSLO_LAB];

/// Each link between sites, with the site and the border's port at each end. A carrier is in the middle of each.
const WANS: [(&str, [(&str, &str); 2]); 3] = [
    ("ny-chi", [("ny", "Ethernet49"), ("chi", "Ethernet49")]),
    ("oslo-ny", [("oslo", "Ethernet49"), ("ny", "Ethernet50")]),
    ("oslo-chi", [("oslo", "Ethernet50"), ("chi", "Ethernet50")]),
];
const ROLES: [&str; 5] = ["border", "spine1", "spine2", "leaf1", "leaf2"];
const QUIET: &str = "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6";

type End = (String, String);

/// The cables inside a site, each from its lower end.
fn cables(site: &str) -> Vec<[End; 2]> {
    let end = |role: String, port: usize| (format!("{site}-{role}"), format!("Ethernet{port}"));
    let of_spine = |spine: usize| {
        let own = move |port| end(format!("spine{spine}"), port);
        let down = [1, 2].map(|leaf| [end(format!("leaf{leaf}"), 48 + spine), own(leaf)]);
        down.into_iter().chain([[own(49), end("border".into(), spine)]])
    };
    (1..=2).flat_map(of_spine).collect()
}

fn leaf_of(host: Host) -> String {
    format!("{}-leaf{}", SITES[host.site - 1], host.subnet % 16)
}

fn plug_in(sandbox: &Sandbox, host: Host) -> Result<()> {
    let (leaf, port) = (leaf_of(host), format!("Ethernet{}", host.port));
    sandbox.add_node(host.name)?;
    sandbox.sh(host.name, QUIET)?;
    sandbox.cable((&leaf, &port), (host.name, "eth0"))?;
    // A filer speaks no LLDP.
    let alias = if host.has_agent { format!("alias lldp={}:eth0", host.name) } else { String::new() };
    sandbox.sh(&leaf, &format!("ip link set {port} master lan {alias}"))?;
    sandbox.sh(
        host.name,
        &format!("ip address add {}/24 dev eth0; ip route add default via 198.18.{}.1", host.v4(), host.subnet),
    )
}

pub struct Fabric<'a> {
    sandbox: &'a Sandbox,
    routers: BTreeMap<String, Router>,
    /// Each switch's gNMI target and its address.
    pub targets: BTreeMap<String, (Running, String)>,
}

impl<'a> Fabric<'a> {
    /// Returns once every site has routes to the others.
    pub fn build(sandbox: &'a Sandbox, gives_routes: bool) -> Result<Self> {
        sandbox.add_node("carrier")?;
        sandbox.sh("carrier", QUIET)?;
        for (site, number) in SITES.iter().zip(1..) {
            for role in ROLES {
                let node = format!("{site}-{role}");
                sandbox.add_node(&node)?;
                let lan = role.strip_prefix("leaf").and_then(|leaf| leaf.parse::<usize>().ok()).map(|leaf| {
                    format!(
                        "ip link add lan up type bridge mcast_snooping 0; ip address add 198.18.{}.1/24 dev lan",
                        number * 16 + leaf
                    )
                });
                let ecmp = "cd /proc/sys/net/ipv4; echo 1 > fib_multipath_hash_policy; echo 0 > conf/all/rp_filter; echo 0 > conf/default/rp_filter";
                sandbox.sh(&node, &format!("{FORWARD}; {QUIET}; {ecmp}; {}", lan.unwrap_or_default()))?;
            }
        }
        HOSTS.into_iter().try_for_each(|host| plug_in(sandbox, host))?;
        let mut all: Vec<[End; 2]> = SITES.iter().flat_map(|site| cables(site)).collect();
        all.iter().try_for_each(|[a, b]| sandbox.cable((&a.0, &a.1), (&b.0, &b.1)))?;
        for (name, ends) in WANS {
            sandbox.sh("carrier", &format!("ip link add {name} up type bridge mcast_snooping 0"))?;
            let ends = ends.map(|(site, port)| (format!("{site}-border"), port.to_owned()));
            for ((border, port), side) in ends.iter().zip(0..) {
                sandbox.cable((border, port), ("carrier", &format!("{name}.{side}")))?;
                sandbox.sh("carrier", &format!("ip link set {name}.{side} master {name}"))?;
                shape(sandbox, border, port, WAN_MEGABITS)?;
            }
            all.push(ends);
        }
        let mut ports: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (number, ends) in all.iter().enumerate() {
            for (side, (node, port)) in ends.iter().enumerate() {
                let (far, far_port) = &ends[1 - side];
                let address = format!("ip address add 198.19.{number}.{}/30 dev {port}", side + 1);
                sandbox.sh(node, &format!("{address}; ip link set {port} alias lldp={far}:{far_port}"))?;
                ports.entry(node.clone()).or_default().push(port.clone());
            }
        }
        let mut fabric = Self { sandbox, routers: BTreeMap::new(), targets: BTreeMap::new() };
        let options = format!("--listen 127.0.0.1:0 {}", if gives_routes { "" } else { "--no-routes" });
        for ((node, own), number) in ports.into_iter().zip(1..) {
            fabric.routers.insert(node.clone(), Router::start(sandbox, &node, number, &own)?);
            fabric.targets.insert(node.clone(), start_target_with(sandbox, &node, &options)?);
        }
        fabric.await_usual_routes().map(|()| fabric)
    }

    /// The ports by which a switch sends to a host.
    fn ports_towards(&self, switch: &str, host: Host) -> Result<Vec<String>> {
        let shown = self.sandbox.sh_output(switch, &format!("ip route show 198.18.{}.0/24", host.subnet))?;
        Ok(shown.split_whitespace().filter(|word| word.starts_with("Ethernet")).map(String::from).collect())
    }

    /// Until `site`'s border sends to `host` by that link alone.
    pub fn await_route(&self, site: &str, host: Host, link: &str) -> Result<()> {
        let port = border_port(link, site)?;
        until(&format!("{site} to route to {} by {link}", host.name), || {
            Ok((self.ports_towards(&format!("{site}-border"), host)? == [port]).then_some(()))
        })
    }

    fn await_usual_routes(&self) -> Result<()> {
        for host in [NY_STORE, NY_MIRROR, CHI_GPU, CHI_CACHE, OSLO_LAB] {
            let home = SITES[host.site - 1];
            for (name, ends) in WANS.iter().filter(|(_, ends)| ends.iter().any(|(site, _)| *site == home)) {
                ends.iter()
                    .filter(|(site, _)| *site != home)
                    .try_for_each(|(site, _)| self.await_route(site, host, name))?;
            }
            let leaves = self.routers.keys().filter(|switch| switch.contains("leaf") && **switch != leaf_of(host));
            for switch in leaves.chain([&format!("{home}-border")]) {
                until("both spines to be used", || Ok((self.ports_towards(switch, host)?.len() == 2).then_some(())))?;
            }
        }
        Ok(())
    }

    /// The carrier's span of a link between sites fails, or is mended. Neither port is shut down.
    pub fn set_carrier(&self, link: &str, is_up: bool) -> Result<()> {
        let state = if is_up { "up" } else { "down" };
        self.sandbox.sh("carrier", &format!("ip link set {link}.0 {state}; ip link set {link}.1 {state}"))
    }

    /// OSPF's cost of a link, for what leaves `site` by it. The usual one is 10.
    pub fn set_cost(&self, link: &str, site: &str, cost: u16) -> Result<()> {
        self.routers[&format!("{site}-border")].set_cost(border_port(link, site)?, cost)
    }

    /// The sites and the switches, and a name and a capacity for the links between sites. LLDP tells the rest.
    pub fn configuration(&self) -> Result<String> {
        let mut text = String::from("[switch_defaults]\ntls = \"off\"\nprofile = \"linux\"\n\n");
        for (site, number) in SITES.iter().zip(1..) {
            writeln!(text, "[[site]]\nname = \"{site}\"\nprefixes = [\"198.18.{}.0/20\"]\n", number * 16)?;
            for name in ROLES.map(|role| format!("{site}-{role}")) {
                writeln!(
                    text,
                    "[[switch]]\nname = \"{name}\"\nsite = \"{site}\"\ngnmi = \"{}\"\n",
                    self.targets[&name].1
                )?;
            }
        }
        for (name, ends) in WANS {
            let ends = ends.map(|(site, port)| format!("{site}-border:{port}"));
            writeln!(text, "[[link]]\nname = \"{name}\"\nends = {ends:?}\ncapacity = \"{WAN_MEGABITS}M\"\n")?;
        }
        Ok(text)
    }
}

fn border_port(link: &str, site: &str) -> Result<&'static str> {
    let mut ends = WANS.iter().filter(|(name, _)| *name == link).flat_map(|(_, ends)| ends);
    ends.find(|(own, _)| *own == site).map(|(_, port)| *port).with_context(|| format!("{link} has no end in {site}"))
}

/// Limits what leaves a port.
pub fn shape(sandbox: &Sandbox, switch: &str, port: &str, megabits: u32) -> Result<()> {
    let script = format!("tc qdisc replace dev {port} root tbf rate {megabits}mbit burst 256k latency 30ms");
    sandbox.sh(switch, &script).context("cannot shape a link; this kernel may lack sch_tbf")
}

/// The `[[route]]`s that say what the routers do while all is well.
pub fn usual_routes() -> String {
    let route = |(name, [(from, _), (to, _)]): (&str, [(&str, &str); 2])| {
        format!("[[route]]\nfrom = \"{from}\"\nto = \"{to}\"\nlinks = [\"{name}\"]\nboth_ways = true\n")
    };
    WANS.map(route).concat()
}
