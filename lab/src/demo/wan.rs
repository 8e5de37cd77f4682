//! A network with Reconcile running on it, and the traffic that the demo and the tests send over it.

use anyhow::Result;
use serde::Deserialize;

use crate::harness::process::Running;
use crate::harness::product::{FILES_UID, MIRROR_UID, Server};
use crate::harness::sandbox::Sandbox;
use crate::harness::waiting::until;
use crate::netns::fabric::{self, Fabric};
use crate::netns::network::{CHI_CACHE, CHI_GPU, CHI_NAS, HOSTS, Host, NY_MIRROR, NY_NAS, NY_STORE, Network, SITES};

/// What one end of a transfer says that it moved.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Moved {
    pub payload_bytes: u64,
    /// With the headers of every segment, by the socket's own count of segments.
    pub wire_rx_bytes: u64,
    pub wire_tx_bytes: u64,
    pub rx_frames: u64,
    pub tx_frames: u64,
    pub sockets: u64,
}

impl Moved {
    /// The wire bytes that got from this sender to `receiver`: retransmissions count, and what was dropped does not.
    /// The receiver's own byte count would leave out segments that arrived twice.
    pub fn delivered_to(self, receiver: Self) -> u64 {
        self.wire_tx_bytes * receiver.rx_frames / self.tx_frames.max(1)
    }
}

/// A whole network, with a server and every agent reporting.
pub struct Site<'a, N = Network> {
    pub agents: Vec<(Host, Running)>,
    pub network: N,
    pub server: Server<'a>,
}

impl<'a, N> Site<'a, N> {
    /// The server listens on `listen`, or on any port if that is taken.
    fn watch(sandbox: &'a Sandbox, network: N, hosts: &[Host], listen: &str, configuration: &str) -> Result<Self> {
        let serve = |listen| Server::start(sandbox, listen, configuration);
        let taken = |error: &anyhow::Error| error.to_string().contains("cannot listen on");
        let server = serve(listen).or_else(|error| if taken(&error) { serve("127.0.0.1:0") } else { Err(error) })?;
        let hosts = hosts.iter().filter(|host| host.has_agent);
        let agents: Vec<_> = hosts.map(|&host| Ok((host, server.agent(host.name)?.start()?))).collect::<Result<_>>()?;
        Ok(Self { agents, network, server })
    }
}

impl<'a> Site<'a> {
    pub fn start(sandbox: &'a Sandbox, listen: &str) -> Result<Self> {
        Self::start_with(sandbox, listen, "")
    }

    /// `more` continues the configuration.
    pub fn start_with(sandbox: &'a Sandbox, listen: &str, more: &str) -> Result<Self> {
        let network = Network::build(sandbox)?;
        let configuration = network.configuration()? + more;
        let site = Self::watch(sandbox, network, &HOSTS, listen, &configuration)?;
        site.server.await_sources(SITES.len() + site.agents.len()).map(|()| site)
    }
}

impl<'a> Site<'a, Fabric<'a>> {
    /// Returns once LLDP has told of every link. `more` continues the configuration.
    pub fn on_a_fabric(sandbox: &'a Sandbox, listen: &str, gives_routes: bool, more: &str) -> Result<Self> {
        let fabric = Fabric::build(sandbox, gives_routes)?;
        let configuration = fabric.configuration()? + more;
        let site = Self::watch(sandbox, fabric, &fabric::HOSTS, listen, &configuration)?;
        site.server.await_sources(site.network.targets.len() + site.agents.len())?;
        // Each site has one link between sites, and the uplinks of two leaves and of all that is under its border.
        let links = SITES.len() * 4 + site.agents.len();
        until("LLDP to tell of every link", || {
            Ok((site.server.json("links --rows 0")?["total"] == links).then_some(()))
        })?;
        Ok(site)
    }
}

/// Who pulls from whom.
pub struct Pull {
    pub from: (Host, u32, &'static str),
    pub to: (Host, u32, &'static str),
    pub cgroup: &'static str,
    pub streams: u32,
    /// How the server sends.
    pub pace: &'static str,
    pub port: u16,
}

impl Pull {
    /// The same between other hosts.
    pub const fn between(self, from: Host, to: Host) -> Self {
        Self { from: (from, self.from.1, self.from.2), to: (to, self.to.1, self.to.2), ..self }
    }

    /// The server, then the client.
    pub fn start(&self, sandbox: &Sandbox) -> Result<[Running; 2]> {
        let ((source, source_uid, server), (sink, uid, client), streams) = (self.from, self.to, self.streams);
        let (address, plenty) = (format!("{}:{}", source.v4(), self.port), 1_000_000_000);
        // Reno, which every kernel has, shares a link by the number of streams.
        sandbox.sh(
            source.name,
            "cd /proc/sys/net/ipv4; echo 0 > ip_unprivileged_port_start; echo reno > tcp_congestion_control",
        )?;
        let serve = format!("tcp --listen {address} --send {plenty} --streams {streams} {}", self.pace);
        let server = sandbox.traffic(source.name, source_uid, server, &serve)?.ready()?;
        let client =
            sandbox.traffic(sink.name, uid, client, &format!("tcp --connect {address} --streams {streams}"))?;
        Ok([server, client.cgroup(&format!("{}/{}", sink.name, self.cgroup)).start()?])
    }
}

pub const MIRROR: Pull = Pull {
    from: (NY_MIRROR, MIRROR_UID, "mirrord"),
    to: (CHI_CACHE, MIRROR_UID, "mirrord"),
    cgroup: "system.slice/mirror.service",
    streams: 1,
    pace: "--megabits 35 --for 26",
    port: 873,
};
pub const COPY: Pull = Pull {
    from: (NY_STORE, FILES_UID, "rsyncd"),
    to: (CHI_GPU, 1001, "rsync"),
    cgroup: "system.slice/slurmstepd.scope/job_884213/step_0",
    streams: 8,
    pace: "--for 20",
    port: 873,
};
pub const FILERS: Pull = Pull {
    from: (NY_NAS, 0, "replicate"),
    to: (CHI_NAS, 0, "replicate"),
    cgroup: "",
    streams: 2,
    pace: "--megabits 8 --for 20",
    port: 873,
};
