//! Two sites, where ny's switch is Open vSwitch and can export flows. chi's is the router for both, and exports none.
//!
//! The server runs in the node `noc`, which has a cable to the management port of ny's switch.

use std::fmt::Write;

use anyhow::Result;

use super::network::{CHI_GPU, CHI_NAS, FORWARD, Host, NY_NAS, NY_STORE, WAN_MEGABITS};
use super::network::{cable_to_its_switch, host, plug_in, start_target_as};
use super::open_vswitch::OpenVswitch;
use super::pmacct::{Probe, Sampling};
use crate::harness::process::Running;
use crate::harness::product::Server;
use crate::harness::sandbox::{Sandbox, binary};

pub const NY_BACKUP: Host = host("ny-backup1", 1, 4, false);
pub const NY_CAMERA: Host = host("ny-camera1", 1, 5, false);
const NY_HOSTS: [Host; 4] = [NY_STORE, NY_NAS, NY_BACKUP, NY_CAMERA];
const CHI_HOSTS: [Host; 2] = [CHI_GPU, CHI_NAS];

/// The port at each end of the link ny-chi.
pub const WAN_PORT: &str = "Ethernet49";
/// Where the server listens for flows.
pub const COLLECTOR: &str = "198.19.1.2:6343";
/// Where ny's switch is read, and where its datagrams come from.
pub const EXPORTER: &str = "198.19.1.11";
const MANAGEMENT_PORT: &str = "Management1";

pub struct Sampled<'a> {
    sandbox: &'a Sandbox,
    switch: OpenVswitch<'a>,
    /// The gNMI targets and their addresses: ny's, then chi's.
    targets: [(Running, String); 2],
}

fn fill_in_checksums(sandbox: &Sandbox, node: &str, port: &str) -> Result<()> {
    sandbox.sh(node, &format!("ethtool -K {port} tx off"))
}

impl<'a> Sampled<'a> {
    pub fn build(sandbox: &'a Sandbox) -> Result<Self> {
        ["noc", "ny-sw", "chi-sw"].into_iter().try_for_each(|node| sandbox.add_node(node))?;
        sandbox.sh("ny-sw", "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6")?;
        sandbox.cable(("noc", "eth0"), ("ny-sw", MANAGEMENT_PORT))?;
        sandbox.sh("noc", "ip address add 198.19.1.2/24 dev eth0")?;
        sandbox.sh("ny-sw", &format!("ip address add {EXPORTER}/24 dev {MANAGEMENT_PORT}"))?;

        sandbox.cable(("ny-sw", WAN_PORT), ("chi-sw", WAN_PORT))?;
        let router = format!(
            "{FORWARD}; ip link add lan up type bridge mcast_snooping 0
             ip address add 198.18.1.1/24 dev {WAN_PORT}; ip address add 2001:db8:1::1/64 dev {WAN_PORT}
             ip address add 198.18.2.1/24 dev lan; ip address add 2001:db8:2::1/64 dev lan"
        );
        sandbox.sh("chi-sw", &router)?;
        fill_in_checksums(sandbox, "chi-sw", WAN_PORT)?;
        CHI_HOSTS.into_iter().try_for_each(|host| plug_in(sandbox, host))?;

        let mut ports = vec![WAN_PORT.to_owned()];
        for host in NY_HOSTS {
            cable_to_its_switch(sandbox, host)?;
            fill_in_checksums(sandbox, host.name, "eth0")?;
            ports.push(host.switch_port().1);
        }
        let switch = OpenVswitch::start(sandbox, "ny-sw", &ports)?;

        let target = |switch: &str, listens_on: &str, address: &str| {
            let launch = sandbox.launch(binary("lab")?).on(listens_on);
            start_target_as(sandbox, launch, switch, &format!("--listen {address}:0"))
        };
        let targets = [target("ny-sw", "ny-sw", EXPORTER)?, target("chi-sw", "noc", "127.0.0.1")?];
        Ok(Self { sandbox, switch, targets })
    }

    pub fn export_sflow(&self, rate: u32) -> Result<()> {
        self.switch.export_sflow(MANAGEMENT_PORT, COLLECTOR, rate)
    }

    pub fn export_ipfix(&self, rate: u32) -> Result<()> {
        self.switch.export_ipfix(COLLECTOR, rate)
    }

    /// Of the link between the sites alone.
    pub fn export_netflow(&self, sampling: Sampling) -> Result<Probe> {
        Probe::start(self.sandbox, "ny-sw", WAN_PORT, COLLECTOR, sampling)
    }

    /// The sites, switches and links, as Reconcile is told of them. `keys` are more of those of ny's switch.
    pub fn configuration(&self, keys: &str) -> Result<String> {
        let mut text = format!("flow_listen = \"{COLLECTOR}\"\n");
        for (number, (site, keys)) in [("ny", keys), ("chi", "")].into_iter().enumerate() {
            let address = &self.targets[number].1;
            let prefixes = [format!("198.18.{}.0/24", number + 1), format!("2001:db8:{}::/48", number + 1)];
            writeln!(text, "[[site]]\nname = \"{site}\"\nprefixes = {prefixes:?}")?;
            writeln!(text, "[[switch]]\nname = \"{site}-sw\"\nsite = \"{site}\"\ngnmi = \"{address}\"")?;
            writeln!(text, "tls = \"off\"\nprofile = \"linux\"\n{keys}")?;
        }
        writeln!(text, "[[link]]\nname = \"ny-chi\"\nends = [\"ny-sw:{WAN_PORT}\", \"chi-sw:{WAN_PORT}\"]")?;
        writeln!(text, "capacity = \"{WAN_MEGABITS}M\"")?;
        for host in NY_HOSTS.into_iter().chain(CHI_HOSTS) {
            let (switch, port) = host.switch_port();
            writeln!(text, "[[link]]\nends = [\"{switch}:{port}\", \"{}:eth0\"]", host.name)?;
        }
        Ok(text)
    }

    /// Starts a server in `noc`. `keys` are as for [`Self::configuration`].
    pub fn serve(&self, keys: &str) -> Result<Server<'a>> {
        let configuration = Server::configuration(self.sandbox, "127.0.0.1:0", &self.configuration(keys)?);
        Server::start_on(self.sandbox, Some("noc"), &configuration)
    }
}
