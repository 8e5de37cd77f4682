//! Real RDMA over soft RoCE. That works only in a machine's first network namespace, so this runs only under QEMU.
//!
//! Both ends are in that namespace, on eth0 and eth1, and reach each other through the switch.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use host_ebpf::{HostRoot, Names, QueuePairTracer};
use lab::harness::process::Running;
use lab::harness::product::agent;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::until;
use lab::netns::network::FORWARD;
use nic_stats::rdma::queue_pairs::Lister;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{Watch, assert_within_a_hundredth, count_at_the_switch, counted_at_the_switch};

/// RoCE's largest payload at an MTU of 1,500.
const PAYLOAD: u64 = 1024;
/// Ethernet, IP, UDP, the base transport header and its checksum.
const HEADERS: u64 = 14 + 20 + 8 + 12 + 4;
/// A new device numbers its queue pairs from 17.
const NUMBERS: usize = 24;
const PACKETS_IN_A_MESSAGE: u64 = 8;
const LOAD: &str = "modprobe rdma_rxe; modprobe rdma_ucm";
const ADD: &str = "for n in 0 1; do rdma link add rxe$n type rxe netdev eth$n; done; chmod 666 /dev/infiniband/*";
const DELETE: &str = "rdma link delete rxe0; rdma link delete rxe1";

fn build() -> Result<Sandbox> {
    ensure!(std::env::var_os("LAB_GUEST").is_some(), "this changes the whole machine; run `make test-kernels`");
    let sandbox = Sandbox::new()?;
    ["host", "switch"].into_iter().try_for_each(|node| sandbox.add_node(node))?;
    let first = format!("ip netns delete {0}; ip netns attach {0} 1", sandbox.namespace("host"));
    sandbox.launch("sh").arg("-ec").arg(first).start()?.finish()?;
    let quiet = "echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6";
    sandbox.sh("switch", &format!("{FORWARD}; {quiet}"))?;
    sandbox.sh("host", quiet)?;
    for (device, own, other) in [(0, 1, 2), (1, 2, 1)] {
        sandbox.cable(("host", &format!("eth{device}")), ("switch", &format!("Ethernet{own}")))?;
        let end = |name: String, own_end: u8, far_end: u8| {
            format!(
                "ip link set {name} address 02:00:00:00:0{own}:0{own_end}; ip address add 198.18.{own}.{own_end}/24 dev {name}
                 ip neighbour add 198.18.{own}.{far_end} lladdr 02:00:00:00:0{own}:0{far_end} dev {name}"
            )
        };
        sandbox.sh("switch", &end(format!("Ethernet{own}"), 1, 2))?;
        sandbox.sh("host", &format!(
            "{}; ip route add 198.18.{other}.2 via 198.18.{own}.1; echo 1 > /proc/sys/net/ipv4/conf/eth{device}/accept_local",
            end(format!("eth{device}"), 2, 1)
        ))?;
    }
    sandbox.sh("host", &format!("{LOAD}; {ADD}"))?;
    Ok(sandbox)
}

/// A job on eth0 that exchanges messages with root on eth1. It runs as user 1000 plus its number.
fn start_job(sandbox: &Sandbox, job: u32, messages: u64) -> Result<[Running; 2]> {
    let end = |device: u32, uid: u32, server: &str| {
        let gid = format!("$(cd /sys/class/infiniband/rxe{device}/ports/1/gids; grep -l 0000:ffff: *)");
        let size = PAYLOAD * PACKETS_IN_A_MESSAGE;
        let script = format!(
            "exec ibv_rc_pingpong -e -d rxe{device} -g {gid} -p {} -s {size} -n {messages} {server}",
            9000 + job
        );
        sandbox.launch("sh").on("host").user(uid).arg("-ec").arg(script)
    };
    let server = end(1, 0, "").start()?;
    let listeners = format!("ss -Hltn sport = :{}", 9000 + job);
    until("the job's other end", || Ok((!sandbox.sh_output("host", &listeners)?.is_empty()).then_some(())))?;
    Ok([end(0, 1000 + job, "127.0.0.1").cgroup(&format!("host/slurmstepd.scope/job_{job}")).start()?, server])
}

/// Returns what the job printed.
fn finish([job, far]: [Running; 2]) -> Result<String> {
    let printed = job.finish()?;
    far.finish().map(|_| printed)
}

/// The number of the queue pair at the `local` or the `remote` end, from what a job printed.
fn queue_pair(printed: &str, end: &str) -> Result<usize> {
    let line = printed.lines().find(|line| line.trim_start().starts_with(end)).context("the job printed no address")?;
    Ok(usize::from_str_radix(&line.split_once("QPN 0x").context("it printed no number")?.1[..6], 16)?)
}

/// Under emulation some packets are sent again, so the truth is what the switch counted for each queue pair.
fn each_job_has_its_own_bytes_once(sandbox: &Sandbox) -> Result<()> {
    let rule = |side: &str, number| format!("ip {side} 198.18.1.2 udp dport 4791 @th,104,24 {number}");
    let rules: Vec<String> = (0..NUMBERS).flat_map(|number| [rule("daddr", number), rule("saddr", number)]).collect();
    count_at_the_switch(sandbox, &rules)?;
    let mut watch = Watch::start(sandbox, "")?;
    let jobs = [(7, 400), (8, 200), (6, 10)];
    let running = [jobs[0], jobs[1]].map(|(job, messages)| start_job(sandbox, job, messages));
    let mut printed: Vec<String> = running.into_iter().map(|ends| finish(ends?)).collect::<Result<_>>()?;
    // No listing can have the last one.
    watch.top.signal(Signal::SIGSTOP)?;
    printed.push(finish(start_job(sandbox, jobs[2].0, jobs[2].1)?)?);
    watch.top.signal(Signal::SIGCONT)?;
    let (seen, counted) = (watch.stop()?, counted_at_the_switch(sandbox)?);
    seen.assert_exact();
    assert!(seen.hook("rdma", "active").contains("rxe0"), "{:#}", seen.summary);
    for ((job, messages), printed) in jobs.into_iter().zip(printed) {
        let owner = json!({"uid": 1000 + job, "job": job.to_string(), "program": "ibv_rc_pingpong", "via": "RDMA"});
        let [rx, _, tx, _] = seen.claimed(owner);
        let truth = [counted[2 * queue_pair(&printed, "local")?], counted[2 * queue_pair(&printed, "remote")? + 1]];
        assert!(truth.iter().all(|&bytes| bytes >= messages * PACKETS_IN_A_MESSAGE * (PAYLOAD + HEADERS)), "{truth:?}");
        assert_within_a_hundredth(rx, truth[0], &format!("job {job} received"), &seen);
        assert_within_a_hundredth(tx, truth[1], &format!("job {job} sent"), &seen);
    }
    Ok(())
}

fn diagnose_job(sandbox: &Sandbox, job: u32) -> Result<Value> {
    let diagnose = agent(sandbox, "host", "diagnose --json --interface eth0 --for 10m")?.ready()?;
    finish(start_job(sandbox, job, 300)?)?;
    Ok(serde_json::from_str(&diagnose.stop()?)?)
}

fn packets_that_are_delivered_are_no_drops(sandbox: &Sandbox) -> Result<()> {
    let answer = diagnose_job(sandbox, 4)?.to_string();
    assert!(["rxe_responder", "rxe_receiver", "rxe_completer"].iter().all(|name| !answer.contains(name)), "{answer}");
    Ok(())
}

fn loss_is_a_cause_with_the_job_that_it_hurt(sandbox: &Sandbox) -> Result<()> {
    for (job, node, hook, root) in [(9, "switch", "forward", None), (10, "host", "input", Some("firewall_drop"))] {
        // Only from the middle of messages, so that each loss is noticed at once.
        sandbox.sh(
            node,
            &format!(
                "nft 'add table lossy; add chain lossy passing {{ type filter hook {hook} priority 0; }}
                  add rule lossy passing udp dport 4791 @th,64,8 1 numgen inc mod 23 == 0 drop'"
            ),
        )?;
        let answer = diagnose_job(sandbox, job)?;
        let cause_with = |field: &str| {
            let mut causes = answer["causes"].as_array().unwrap().iter();
            causes.find(|cause| cause[field] == "rdma_loss").and_then(|cause| cause["cause"].as_str())
        };
        assert_eq!([cause_with("cause"), cause_with("leads_to")], [Some("rdma_loss"), root], "{answer:#}");
        assert_eq!(answer["hurt"][0]["owner"]["job"], job.to_string(), "{answer:#}");
        sandbox.sh(node, "nft delete table lossy")?;
    }
    Ok(())
}

/// Each new device gives its first job the same number, and the agent looks at none of them in between.
fn a_device_that_is_added_again_gives_no_job_anothers_bytes(sandbox: &Sandbox) -> Result<()> {
    let again = || sandbox.sh("host", &format!("{DELETE}; {ADD}"));
    for jobs in [&[(11, 50), (12, 1)][..], &[(13, 1), (14, 50), (15, 1)]] {
        again()?;
        let mut watch = Watch::start(sandbox, "")?;
        watch.top.signal(Signal::SIGSTOP)?;
        for (place, &(job, messages)) in jobs.iter().enumerate() {
            (place > 0).then(again).transpose()?;
            finish(start_job(sandbox, job, messages)?)?;
        }
        watch.top.signal(Signal::SIGCONT)?;
        let seen = watch.stop()?;
        seen.assert_exact();
        for (job, _) in jobs.iter().filter(|(_, messages)| *messages == 1) {
            let [rx, ..] = seen.claimed(json!({"job": job.to_string()}));
            assert!(rx < 50 * PACKETS_IN_A_MESSAGE * PAYLOAD, "{:#}", seen.summary);
        }
        assert_eq!(seen.hook("rdma", "failed"), "");
    }
    Ok(())
}

/// As an upgrade of the driver does.
fn the_driver_can_be_loaded_again_and_is_traced_again(sandbox: &Sandbox) -> Result<()> {
    let mut watch = Watch::start(sandbox, "")?;
    sandbox.sh("host", DELETE)?;
    until("the driver to be unloaded", || {
        Ok(sandbox.sh("host", "modprobe -r rdma_ucm rdma_rxe iw_cm ib_cm ib_core; ! test -e /sys/module/ib_core").ok())
    })?;
    sandbox.sh("host", &format!("{LOAD}; {ADD}"))?;
    // Nobody is named in the window in which it came back, and nothing shows when that has ended.
    std::thread::sleep(Duration::from_secs(10));
    watch.top.signal(Signal::SIGSTOP)?;
    finish(start_job(sandbox, 16, 1)?)?;
    watch.top.signal(Signal::SIGCONT)?;
    let seen = watch.stop()?;
    assert!(seen.claimed(json!({"job": "16"}))[0] >= PACKETS_IN_A_MESSAGE * PAYLOAD, "{:#}", seen.summary);
    Ok(())
}

/// A NIC's claims depend on it. Like NCCL, these programs exchange their addresses themselves.
fn a_queue_pair_is_traced_with_its_peer(sandbox: &Sandbox) -> Result<()> {
    let mut tracer = QueuePairTracer::start(true)?;
    let printed = finish(start_job(sandbox, 5, 1)?)?;
    let readied = tracer.take(&Names::of(HostRoot::default()));
    let device = Lister::open()?.devices()?["rxe0"].index;
    let [own] = &readied.iter().filter(|one| one.device == device).collect::<Vec<_>>()[..] else {
        panic!("{readied:?}")
    };
    let (port, own) = (own.port, &own.queue_pair);
    let numbers = [queue_pair(&printed, "local")?, queue_pair(&printed, "remote")?];
    assert_eq!([own.number as usize, own.remote.unwrap() as usize], numbers);
    assert_eq!((port, own.peer), (1, Some([198, 18, 2, 2].into())));
    assert_eq!(own.owner.as_ref().unwrap().job.as_deref(), Some("5"));
    Ok(())
}

/// A NIC's claims depend on these, which soft RoCE's do not.
fn the_connection_manager_gives_peers_and_sequence_numbers_rise(sandbox: &Sandbox) -> Result<()> {
    let _server = sandbox.launch("rping").on("host").args("-s -a 198.18.1.2").start()?;
    until("rping to listen", || {
        Ok(sandbox.sh_output("host", "rdma resource show cm_id")?.contains("LISTEN").then_some(()))
    })?;
    let client = sandbox.launch("rping").on("host").args("-c -a 198.18.1.2 -C 100000").start()?;
    let port = nic_stats::rdma::ports("/sys".as_ref()).remove(0);
    let mut lister = Lister::open()?;
    let mut first = HashMap::new();
    until("the client's queue pair to send", || {
        let device = *lister.devices()?.get("rxe0").context("rxe0 is not listed")?;
        let listing = lister.list(device, &port, &mut |thread| (thread == client.pid()).then(Default::default))?;
        let own =
            listing.queue_pairs.into_iter().find(|own| own.owner.is_some() && own.peer == Some([198, 18, 1, 2].into()));
        Ok(own.filter(|own| *first.entry(own.number).or_insert(own.sequence) != own.sequence).map(drop))
    })
}

#[test]
#[ignore = "needs soft RoCE, and a machine of its own"]
fn jobs_that_use_rdma_are_named_with_their_bytes_and_their_losses() -> Result<()> {
    let sandbox = build()?;
    each_job_has_its_own_bytes_once(&sandbox)?;
    a_queue_pair_is_traced_with_its_peer(&sandbox)?;
    packets_that_are_delivered_are_no_drops(&sandbox)?;
    loss_is_a_cause_with_the_job_that_it_hurt(&sandbox)?;
    a_device_that_is_added_again_gives_no_job_anothers_bytes(&sandbox)?;
    the_driver_can_be_loaded_again_and_is_traced_again(&sandbox)?;
    the_connection_manager_gives_peers_and_sequence_numbers_rise(&sandbox)?;
    sandbox.sh("host", &format!("{DELETE}; ip link delete eth0; ip link delete eth1"))
}
