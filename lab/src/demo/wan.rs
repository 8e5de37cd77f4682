//! The full WAN link: a mirror and a cache account for their part, a user's copy fills the rest, and some of it no agent sees.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use crate::harness::process::Running;
use crate::harness::product::{FILES_UID, MIRROR_UID, Server};
use crate::harness::sandbox::{Sandbox, binary};
use crate::harness::waiting::pause;
use crate::netns::network::{
    CHI_CACHE, CHI_GPU, CHI_NAS, HOSTS, Host, NY_MIRROR, NY_NAS, NY_STORE, Network, SITES, WAN_MEGABITS,
};

const USUAL_ADDRESS: &str = "127.0.0.1:8470";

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

/// The whole network, with a server and every agent reporting.
pub struct Site<'a> {
    pub agents: Vec<(Host, Running)>,
    pub network: Network,
    pub server: Server<'a>,
}

impl<'a> Site<'a> {
    /// The server listens on `listen`, or on any port if that is taken.
    pub fn start(sandbox: &'a Sandbox, listen: &str) -> Result<Self> {
        Self::start_with(sandbox, listen, "")
    }

    /// `more` continues the configuration.
    pub fn start_with(sandbox: &'a Sandbox, listen: &str, more: &str) -> Result<Self> {
        let network = Network::build(sandbox)?;
        let serve = |listen| Server::start(sandbox, listen, &(network.configuration()? + more));
        let taken = |error: &anyhow::Error| error.to_string().contains("cannot listen on");
        let server = serve(listen).or_else(|error| if taken(&error) { serve("127.0.0.1:0") } else { Err(error) })?;
        let hosts = HOSTS.into_iter().filter(|host| host.has_agent);
        let agents: Vec<_> = hosts.map(|host| Ok((host, server.agent(host.name)?.start()?))).collect::<Result<_>>()?;
        server.await_sources(SITES.len() + agents.len())?;
        Ok(Self { agents, network, server })
    }
}

/// Who pulls from whom.
pub struct Pull {
    from: (Host, u32, &'static str),
    to: (Host, u32, &'static str),
    cgroup: &'static str,
    streams: u32,
    /// How the server sends.
    pace: &'static str,
    port: u16,
}

impl Pull {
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
const CACHE: Pull = Pull {
    from: (NY_MIRROR, FILES_UID, "httpd"),
    to: (CHI_CACHE, FILES_UID, "cached"),
    cgroup: "system.slice/cache.service",
    streams: 1,
    pace: "--megabits 3 --for 26",
    port: 80,
};
const SERVICES: &str =
    "[[service]]\nname = \"mirror\"\nunit = \"mirror\"\n[[service]]\nname = \"cache\"\nunit = \"cache\"\n";
pub const FILERS: Pull = Pull {
    from: (NY_NAS, 0, "replicate"),
    to: (CHI_NAS, 0, "replicate"),
    cgroup: "",
    streams: 2,
    pace: "--megabits 8 --for 20",
    port: 873,
};

fn tell(text: &str) {
    eprintln!("lab: {text}");
}

pub fn demo() -> Result<()> {
    let sandbox = Sandbox::new()?;
    tell(&format!("building sites oslo, ny and chi in network namespaces; ny-chi is shaped to {WAN_MEGABITS} Mb/s"));
    let site = Site::start_with(&sandbox, USUAL_ADDRESS, SERVICES)?;
    tell(&format!("the dashboard is at {}", site.server.url));
    tell("a mirror copies from New York to Chicago for u1002, and a cache fetches for u1003, as they always do");
    let (start, mirror, cache) = (crate::harness::waiting::now(), MIRROR.start(&sandbox)?, CACHE.start(&sandbox)?);
    pause(Duration::from_secs(6))?;
    tell("u1001 starts a copy, and two filers without agents start to replicate (20 s)");
    let (copy, filers) = (COPY.start(&sandbox)?, FILERS.start(&sandbox)?);
    let all = [
        ("u1001's rsync", copy, None),
        ("the filers", filers, None),
        ("the mirror, in all 26 s,", mirror, Some(["mirror", "u1002", "imagenet"])),
        ("the cache", cache, Some(["cache", "u1003", "wheels"])),
    ];
    for (who, [_server, client], service) in all {
        let moved: Moved = client.json()?;
        tell(&format!("the truth: {who} received {:.1} MB on the wire", moved.wire_rx_bytes as f64 / 1e6));
        if let Some([service, user, dataset]) = service {
            let row = serde_json::json!([{
                "host": CHI_CACHE.name, "user": user, "dataset": dataset, "direction": "receive", "peer_site": "ny",
                "start": start, "end": crate::harness::waiting::now(), "bytes": moved.payload_bytes,
            }]);
            let (status, said) = crate::harness::http::post_json(
                &format!("{}/api/v1/services/{service}/usage", site.server.url),
                None,
                &row,
            )?;
            anyhow::ensure!(status == 200, "the {service}'s figures were refused: {said}");
        }
    }
    pause(Duration::from_millis(3500))?;
    println!("\n$ reconcile explain ny-chi\n{}", site.server.ask("explain ny-chi")?);
    if std::io::stdout().is_terminal() && std::io::stdin().is_terminal() {
        let server = if site.server.url.ends_with(USUAL_ADDRESS) {
            String::new()
        } else {
            format!(" --server {}", site.server.url)
        };
        tell(&format!("still up until Ctrl-C. The dashboard is at {}", site.server.url));
        tell(&format!("or, in another terminal: {} links{server}", binary("reconcile")?.display()));
        pause(Duration::MAX).ok();
    }
    tell("removing the lab");
    Ok(())
}
