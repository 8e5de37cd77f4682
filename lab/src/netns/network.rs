//! Three sites in a line, oslo - ny - chi, each with a switch and a few hosts.

use std::fmt::Write;

use anyhow::{Context, Result};

use crate::harness::process::{Launch, Running};
use crate::harness::sandbox::{Sandbox, binary};

/// In order: site `n`, from 1, has 198.18.n.0/24 and 2001:db8:n::/48.
pub const SITES: [&str; 3] = ["ny", "chi", "oslo"];
/// The link between ny and chi is shaped to this, in Mb/s.
pub const WAN_MEGABITS: u32 = 100;
/// Room in chi for thousands of addresses.
const CROWD: &str = "198.18.64.0/21";

#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub name: &'static str,
    pub(super) site: usize,
    /// The third byte of its address.
    pub(super) subnet: usize,
    /// On its switch.
    pub(super) port: usize,
    pub has_agent: bool,
}

pub(super) const fn host(name: &'static str, site: usize, port: usize, has_agent: bool) -> Host {
    Host { name, site, subnet: site, port, has_agent }
}

pub const NY_STORE: Host = host("ny-store1", 1, 1, true);
pub const NY_MIRROR: Host = host("ny-mirror1", 1, 2, true);
pub const NY_NAS: Host = host("ny-nas3", 1, 3, false);
pub const CHI_GPU: Host = host("chi-gpu1", 2, 1, true);
pub const CHI_CACHE: Host = host("chi-cache1", 2, 2, true);
pub const CHI_NAS: Host = host("chi-nas1", 2, 3, false);
pub const OSLO_LAB: Host = host("oslo-lab1", 3, 1, true);
pub const HOSTS: [Host; 7] = [NY_STORE, NY_MIRROR, NY_NAS, CHI_GPU, CHI_CACHE, CHI_NAS, OSLO_LAB];

impl Host {
    /// One that Reconcile is not told of, for [`plug_in`].
    pub fn without_agent(name: &'static str, site: &str, port: usize) -> Self {
        host(name, 1 + SITES.iter().take_while(|other| **other != site).count(), port, false)
    }

    pub fn v4(self) -> String {
        format!("198.18.{}.{}", self.subnet, 10 + self.port)
    }

    /// In brackets, to go before a port.
    pub fn v6(self) -> String {
        format!("[2001:db8:{}::{}]", self.site, 10 + self.port)
    }

    pub fn switch_port(self) -> (String, String) {
        (switch(self.site), format!("Ethernet{}", self.port))
    }
}

fn switch(site: usize) -> String {
    format!("{}-sw", SITES[site - 1])
}

/// Each link between sites: its name, and each end's site and port. ny is the hub.
const WANS: [(&str, [(usize, &str); 2]); 2] =
    [("ny-chi", [(1, "Ethernet49"), (2, "Ethernet49")]), ("oslo-ny", [(3, "Ethernet49"), (1, "Ethernet50")])];

pub const FORWARD: &str = "echo 1 > /proc/sys/net/ipv4/ip_forward; echo 1 > /proc/sys/net/ipv6/conf/all/forwarding";

pub struct Network {
    /// Each switch's gNMI target and its address, in the order of the sites.
    pub targets: Vec<(Running, String)>,
}

/// A gNMI target on loopback that serves the ports of `node`.
pub fn start_target(sandbox: &Sandbox, node: &str, listen: &str) -> Result<(Running, String)> {
    start_target_with(sandbox, node, &format!("--listen {listen}"))
}

/// `options` are those of `lab target`.
pub fn start_target_with(sandbox: &Sandbox, node: &str, options: &str) -> Result<(Running, String)> {
    start_target_as(sandbox, sandbox.launch(binary("lab")?), node, options)
}

/// `launch` is of the lab's program, in the namespace where the target is to listen.
pub fn start_target_as(sandbox: &Sandbox, launch: Launch, node: &str, options: &str) -> Result<(Running, String)> {
    let launch = launch.arg("target").args(options).arg("--namespace");
    let mut target = launch.arg(sandbox.namespace_path(node)).start()?;
    let address = target.await_line("listening on ")?;
    Ok((target, address))
}

pub fn plug_in(sandbox: &Sandbox, host: Host) -> Result<()> {
    let (switch, port) = host.switch_port();
    cable_to_its_switch(sandbox, host)?;
    sandbox.sh(&switch, &format!("ip link set {port} master lan"))
}

/// Makes the host, with its addresses and its cable. The switch's port is in no bridge yet.
pub(super) fn cable_to_its_switch(sandbox: &Sandbox, host: Host) -> Result<()> {
    let ((switch, port), site) = (host.switch_port(), host.site);
    sandbox.add_node(host.name)?;
    sandbox.cable((&switch, &port), (host.name, "eth0"))?;
    let script = format!(
        "ip address add {}/24 dev eth0; ip route add default via 198.18.{site}.1
         ip address add {}/64 dev eth0; ip route add default via 2001:db8:{site}::1",
        host.v4(),
        host.v6().trim_matches(['[', ']']),
    );
    sandbox.sh(host.name, &script)
}

/// Cables ny-chi anew through a carrier, who drops what goes to chi above this rate.
pub fn police(sandbox: &Sandbox, megabits: u32) -> Result<()> {
    sandbox.add_node("carrier")?;
    sandbox.sh(
        "carrier",
        "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6; ip link add span up type bridge mcast_snooping 0",
    )?;
    sandbox.sh("ny-sw", "ip link delete Ethernet49")?;
    for site in &SITES[..2] {
        sandbox.cable((&format!("{site}-sw"), "Ethernet49"), ("carrier", site))?;
        sandbox.sh("carrier", &format!("ip link set {site} master span"))?;
    }
    sandbox.sh("carrier", &format!("tc qdisc add dev chi root tbf rate {megabits}mbit burst 64k limit 64k"))?;
    address_wan(sandbox, 0, WANS[0].1)
}

fn address_wan(sandbox: &Sandbox, number: usize, ends: [(usize, &str); 2]) -> Result<()> {
    for (side, (site, port)) in ends.into_iter().enumerate() {
        let (own, other, far) = (side + 1, 2 - side, ends[1 - side].0);
        let (v4, v6) = if far == 1 {
            ("198.18.0.0/16".into(), "2001:db8::/32".into())
        } else {
            (format!("198.18.{far}.0/24"), format!("2001:db8:{far}::/48"))
        };
        let script = format!(
            "ip address add 198.19.{number}.{own}/30 dev {port}; ip route add {v4} via 198.19.{number}.{other}
             ip address add fe80::{own}/64 dev {port}; ip route add {v6} via fe80::{other} dev {port}"
        );
        sandbox.sh(&switch(site), &script)?;
    }
    Ok(())
}

impl Network {
    pub fn build(sandbox: &Sandbox) -> Result<Self> {
        for site in 1..=SITES.len() {
            sandbox.add_node(&switch(site))?;
            let script = format!(
                "{FORWARD}; ip link add lan up type bridge mcast_snooping 0
                 ip address add 198.18.{site}.1/24 dev lan; ip address add 2001:db8:{site}::1/64 dev lan"
            );
            sandbox.sh(&switch(site), &script)?;
        }
        HOSTS.into_iter().try_for_each(|host| plug_in(sandbox, host))?;
        for (number, (_, ends)) in WANS.into_iter().enumerate() {
            sandbox.cable((&switch(ends[0].0), ends[0].1), (&switch(ends[1].0), ends[1].1))?;
            address_wan(sandbox, number, ends)?;
        }
        for (site, port) in WANS[0].1 {
            let shape = format!("tc qdisc add dev {port} root tbf rate {WAN_MEGABITS}mbit burst 256k latency 30ms");
            sandbox.sh(&switch(site), &shape).context("cannot shape the WAN; this kernel may lack sch_tbf")?;
        }
        sandbox.sh("ny-sw", &format!("ip route add {CROWD} via 198.19.0.2"))?;
        let targets = (1..=SITES.len()).map(|site| start_target(sandbox, &switch(site), "127.0.0.1:0"));
        Ok(Self { targets: targets.collect::<Result<_>>()? })
    }

    /// The sites, switches and links, as Reconcile is told of them.
    pub fn configuration(&self) -> Result<String> {
        let mut text = String::new();
        for ((name, (_, address)), site) in SITES.iter().zip(&self.targets).zip(1..) {
            let mut prefixes = vec![format!("198.18.{site}.0/24"), format!("2001:db8:{site}::/48")];
            prefixes.extend((*name == "chi").then(|| CROWD.into()));
            writeln!(text, "[[site]]\nname = \"{name}\"\nprefixes = {prefixes:?}\n")?;
            writeln!(
                text,
                "[[switch]]\nname = \"{name}-sw\"\nsite = \"{name}\"\ngnmi = \"{address}\"\ntls = \"off\"\nprofile = \"linux\"\n"
            )?;
        }
        for (name, ends) in WANS {
            let ends = ends.map(|(site, port)| format!("{}:{port}", switch(site)));
            let capacity = if name == WANS[0].0 { format!("capacity = \"{WAN_MEGABITS}M\"\n") } else { String::new() };
            writeln!(text, "[[link]]\nname = \"{name}\"\nends = {ends:?}\n{capacity}")?;
        }
        for host in HOSTS {
            let (switch, port) = host.switch_port();
            writeln!(text, "[[link]]\nends = [\"{switch}:{port}\", \"{}:eth0\"]\n", host.name)?;
        }
        Ok(text)
    }
}
