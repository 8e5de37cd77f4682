//! One host, its switch and a peer with many addresses: the network for testing and timing the agent alone.
//!
//! `host` is 198.18.1.2 and 2001:db8:1::2 on eth0. `peer` answers on 198.19.0.0/17 and 2001:db8:2::/64.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::tc::TcAttachOptions;
use aya::programs::{
    CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, CgroupSockAddr, LinkOrder, SchedClassifier, TcAttachType,
};

use super::network::FORWARD;
use crate::harness::sandbox::Sandbox;

const FOREIGN: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/foreign.bpf.o"));

/// Neighbours are fixed, so the link is silent when the programs are.
fn address(sandbox: &Sandbox, (node, device): (&str, &str), [own, other]: [u8; 2]) -> Result<()> {
    let script = format!(
        "ip -batch - <<END
         link set {device} address 02:00:00:00:01:0{own} up
         address add 198.18.1.{own}/24 dev {device}
         address add 2001:db8:1::{own}/64 dev {device}
         neighbour add 198.18.1.{other} lladdr 02:00:00:00:01:0{other} dev {device}
         neighbour add 2001:db8:1::{other} lladdr 02:00:00:00:01:0{other} dev {device}\nEND"
    );
    sandbox.sh(node, &script)
}

/// Gives the host its addresses on `device`.
pub fn address_host(sandbox: &Sandbox, device: &str) -> Result<()> {
    address(sandbox, ("host", device), [2, 1])?;
    sandbox.sh("host", "ip route add default via 198.18.1.1; ip route add default via 2001:db8:1::1")
}

/// Gives the switch its addresses on the `device` that faces the host.
pub fn address_switch(sandbox: &Sandbox, device: &str) -> Result<()> {
    address(sandbox, ("switch", device), [1, 2])
}

/// The three nodes, with the host's cable in place but no addresses on it.
pub fn unaddressed() -> Result<Sandbox> {
    let sandbox = Sandbox::new()?;
    for node in ["host", "switch", "peer"] {
        sandbox.add_node(node)?;
        // Multicast listeners are announced at once, and not again in the middle of a measurement.
        sandbox.sh(
            node,
            "cd /proc/sys/net; echo 1 > ipv6/conf/default/mldv2_unsolicited_report_interval; echo 1 > ipv4/igmp_qrv",
        )?;
    }
    sandbox.cable(("host", "eth0"), ("switch", "Ethernet1"))?;
    sandbox.cable(("peer", "eth0"), ("switch", "Ethernet2"))?;
    let switch = "address add 198.19.255.1/30 dev Ethernet2\naddress add fe80::1/64 dev Ethernet2
        route add 198.19.0.0/17 via 198.19.255.2\nroute add 2001:db8:2::/64 via fe80::2 dev Ethernet2";
    sandbox.sh("switch", &format!("{FORWARD}; ip -batch - <<END\n{switch}\nEND"))?;
    let peer = "address add 198.19.255.2/30 dev eth0\naddress add fe80::2/64 dev eth0
        route add default via 198.19.255.1\nroute add default via fe80::1 dev eth0
        route add local 198.19.0.0/17 dev lo\nroute add local 2001:db8:2::/64 dev lo";
    sandbox.sh("peer", &format!("echo 1 > /proc/sys/net/ipv6/ip_nonlocal_bind; ip -batch - <<END\n{peer}\nEND"))?;
    Ok(sandbox)
}

pub fn build() -> Result<Sandbox> {
    let sandbox = unaddressed()?;
    address_host(&sandbox, "eth0")?;
    address_switch(&sandbox, "Ethernet1")?;
    Ok(sandbox)
}

/// The object file of `lab/bpf/foreign.bpf.c`, for `tc` and `ip` to load.
pub fn foreign_object(sandbox: &Sandbox) -> Result<PathBuf> {
    let path = sandbox.folder.join("foreign.bpf.o");
    Ok(std::fs::write(&path, FOREIGN).map(|()| path)?)
}

/// Puts a program that ends the chain first on the host's eth0, both ways, by tcx. It goes when the result does.
pub fn foreign_tcx(sandbox: &Sandbox) -> Result<Ebpf> {
    sandbox.within("host", || {
        let mut ebpf = Ebpf::load(FOREIGN)?;
        let program: &mut SchedClassifier =
            ebpf.program_mut("foreign_verdict").context("no foreign_verdict")?.try_into()?;
        program.load()?;
        for side in [TcAttachType::Ingress, TcAttachType::Egress] {
            program.attach_with_options("eth0", side, TcAttachOptions::TcxOrder(LinkOrder::first()))?;
        }
        Ok(ebpf)
    })
}

/// Puts programs that do nothing on the hooks that the agent's packets pass on a host without containers.
pub fn empty_programs(sandbox: &Sandbox) -> Result<Ebpf> {
    let mut ebpf = foreign_tcx(sandbox)?;
    let cgroup = File::open(sandbox.cgroup.join("host"))?;
    let receiving: &mut CgroupSkb = ebpf.program_mut("foreign_receive").context("no foreign_receive")?.try_into()?;
    receiving.load()?;
    receiving.attach(&cgroup, CgroupSkbAttachType::Ingress, CgroupAttachMode::Single)?;
    let reading: &mut CgroupSockAddr = ebpf.program_mut("foreign_read").context("no foreign_read")?.try_into()?;
    reading.load()?;
    reading.attach(&cgroup, CgroupAttachMode::Single)?;
    Ok(ebpf)
}
