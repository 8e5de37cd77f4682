//! The agent alone, against its switch port's counters. Needs root.
//!
//! The ignored tests need kernel modules or habits that not every machine has; `make test-kernels` runs them.

mod cgroups;
mod daemonset;
mod drops;
mod guests;
mod hooks;
mod interfaces;
mod mix;
mod names;
mod nfs;
mod ports;
mod rdma;
mod real_guest;
mod tunnels;
mod volume;

use std::time::Duration;

use anyhow::Result;
use lab::harness::process::Running;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::until;
use serde_json::Value;

const FIELDS: [&str; 4] = ["rx_bytes", "rx_frames", "tx_bytes", "tx_frames"];

/// What the switch's ports counted, as the host would: bytes and frames received, then sent.
///
/// When a veth's peer has GRO or XDP, the kernel leaves the Ethernet header out of what it sent. A queue counts it,
/// so each port is given one, and that is where its sent bytes are read.
fn port_counters(sandbox: &Sandbox, ports: &[&str]) -> Result<[u64; 4]> {
    let mut sum = [0; 4];
    for port in ports {
        let script = format!(
            "tc qdisc add dev {port} root pfifo limit 10000 2> /dev/null || true; tc -s -j qdisc show dev {port} root"
        );
        let (queue, link): (Value, _) =
            (serde_json::from_str(&sandbox.sh_output("switch", &script)?)?, sandbox.counters("switch", port)?);
        let counted = [queue[0]["bytes"].as_u64().unwrap(), queue[0]["packets"].as_u64().unwrap(), link[0], link[1]];
        sum = std::array::from_fn(|n| sum[n] + counted[n]);
    }
    Ok(sum)
}

/// The counters once they stand still.
fn quiet(sandbox: &Sandbox, ports: &[&str]) -> Result<[u64; 4]> {
    let mut last = None;
    until("the link to fall quiet", || {
        std::thread::sleep(Duration::from_millis(if last.is_some() { 300 } else { 0 }));
        let now = port_counters(sandbox, ports)?;
        Ok(last.replace(now).filter(|&before| before == now))
    })
}

/// `reconcile-agent top` on the host, with the switch's counters from when it began.
struct Watch<'a> {
    sandbox: &'a Sandbox,
    top: Running,
    ports: &'a [&'a str],
    before: [u64; 4],
}

struct Seen {
    summary: Value,
    /// What the switch counted meanwhile.
    port: [u64; 4],
}

impl<'a> Watch<'a> {
    fn start(sandbox: &'a Sandbox, options: &str) -> Result<Self> {
        Self::on(sandbox, &["Ethernet1"], &format!("--interface eth0 {options}"))
    }

    fn on(sandbox: &'a Sandbox, ports: &'a [&'a str], options: &str) -> Result<Self> {
        let before = quiet(sandbox, ports)?;
        Ok(Self {
            sandbox,
            top: lab::harness::product::agent(sandbox, "host", "top --json")?.args(options).ready()?,
            ports,
            before,
        })
    }

    fn stop(self) -> Result<Seen> {
        quiet(self.sandbox, self.ports)?;
        let summary = serde_json::from_str(&self.top.stop()?)?;
        let after = port_counters(self.sandbox, self.ports)?;
        Ok(Seen { summary, port: std::array::from_fn(|n| after[n] - self.before[n]) })
    }
}

impl Seen {
    /// The sum of the claims that have all of `fields`.
    fn claimed(&self, fields: Value) -> [u64; 4] {
        let matches = |claim: &&Value| fields.as_object().unwrap().iter().all(|(key, value)| claim[key] == *value);
        FIELDS.map(|field| {
            self.summary["claims"].as_array().unwrap().iter().filter(matches).map(|c| c[field].as_u64().unwrap()).sum()
        })
    }

    #[track_caller]
    fn assert_exact(&self) {
        assert_eq!(self.claimed(serde_json::json!({})), self.port, "{:#}", self.summary);
    }

    /// The details of the hooks with this name and state.
    fn hook(&self, name: &str, state: &str) -> String {
        let hooks = self.summary["hooks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|hook| hook["name"] == name && hook["state"] == state);
        hooks.map(|hook| hook["detail"].as_str().unwrap()).collect()
    }
}

#[track_caller]
fn assert_within_a_hundredth(claimed: u64, truth: u64, what: &str, seen: &Seen) {
    eprintln!("{what}: {claimed} against {truth}");
    assert!(
        truth > 0 && claimed.abs_diff(truth) * 100 <= truth,
        "{what}: {claimed} against {truth}, in {:#}",
        seen.summary
    );
}

/// Has the switch count the frames that each of these rules of nftables matches, on their way to or from the host.
fn count_at_the_switch(sandbox: &Sandbox, rules: &[String]) -> Result<()> {
    let rules: String = rules.iter().map(|rule| format!("{rule} counter\n")).collect();
    let table = format!("table inet truth {{ chain passing {{ type filter hook forward priority 0;\n{rules}}}\n}}");
    sandbox.sh("switch", &format!("nft -f - <<END\n{table}\nEND"))
}

/// Each rule's bytes so far, with their Ethernet headers.
fn counted_at_the_switch(sandbox: &Sandbox) -> Result<Vec<u64>> {
    let listed: Value = serde_json::from_str(&sandbox.sh_output("switch", "nft -j list table inet truth")?)?;
    let counters =
        listed["nftables"].as_array().unwrap().iter().filter_map(|item| item["rule"]["expr"].as_array()?.last());
    let bytes = |counter: &Value| counter["bytes"].as_u64().unwrap() + 14 * counter["packets"].as_u64().unwrap();
    Ok(counters.map(|last| bytes(&last["counter"])).collect())
}

/// Runs a listening end on one node and then a connecting end on the other, and waits for the second.
fn exchange(sandbox: &Sandbox, uid: u32, on_host: &str, on_peer: &str) -> Result<()> {
    let mut ends = [sandbox.traffic("host", uid, "mover", on_host)?, sandbox.traffic("peer", 0, "far", on_peer)?];
    if on_host.contains("--connect") {
        ends.reverse();
    }
    let [listening, connecting] = ends;
    let listening = listening.ready()?;
    connecting.start()?.finish()?;
    if on_host.starts_with("tcp") { listening.finish().map(drop) } else { Ok(()) }
}

/// Sends 100 datagrams, which are 124,200 bytes on the wire, from the host.
fn send_datagrams(sandbox: &Sandbox, uid: u32) -> Result<()> {
    exchange(sandbox, uid, "udp --connect 198.19.0.1:9000 --send 120000", "udp --listen 198.19.0.1:9000")
}

const DATAGRAMS: [u64; 4] = [0, 0, 124_200, 100];
