//! The tour's simulated cloud hosts: two zombies, two that are leaking, and two on an image that is sound.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ledger::model::host_health::Source;
use ledger::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use ledger::model::owner::Owner;
use ledger::model::time::Time;
use ledger::model::traffic::Traffic;

use crate::harness::product::upload;
use crate::simulator::{dress, owner};
use crate::stand_ins::replay::zombie::{self, STARVED, WALK};
use crate::stand_ins::replay::{BUS, Replay};

const COUNTERS: &str = "queue_0_rx_cnt queue_1_rx_cnt queue_0_tx_cnt total_resets tx_timeout suspected_poll_starvation wd_expired \
    interface_up interface_down bw_in_allowance_exceeded bw_out_allowance_exceeded pps_allowance_exceeded \
    conntrack_allowance_exceeded linklocal_allowance_exceeded";

pub fn instance(folder: &Path, start: Time) -> Result<Replay> {
    let statistics = COUNTERS.split_whitespace().map(|counter| (counter.into(), 0)).collect();
    Replay::new(folder.into(), ("ena", "2.11.0g"), statistics, start)
}

/// It leaks until kubelet stalls a core, and the device is reset.
pub fn zombie(host: &mut Replay, cgroups: u64) -> Result<()> {
    let complaints = [
        format!(
            "ena {BUS} eth0: TX q 5 is paused for too long (threshold 5000000). Time since last napi 6100000 usec. napi scheduled: 1"
        ),
        format!("ena {BUS} eth0: napi handler hasn't been called for a long time"),
        format!("ena {BUS}: Device reset completed"),
    ];
    zombie::with_pods(host, cgroups)?;
    zombie::leak(host, 135)?;
    zombie::stall(host, 41, &WALK)?;
    zombie::reset(host, complaints.each_ref().map(String::as_str), &STARVED)?;
    host.machine.timed_out += 14;
    zombie::leak(host, 108)
}

pub fn reports(host: Replay, image: &str) -> Result<Vec<HostReport>> {
    let mut reports = host.finish(&[("image", image), ("zone", "us-east-1a"), ("kernel", "6.1.119")])?;
    // As with an agent that traces drops, which a replay has no kernel for.
    reports.iter_mut().for_each(|report| report.vitals.seen.add(Source::DropReasons));
    Ok(reports)
}

/// Adds a training pod's traffic to each of a host's reports, in order.
pub fn at_work(number: u32) -> Result<impl FnMut(&mut HostReport)> {
    let peer = Peer::Address("2001:db8:9::1".parse()?);
    let addresses = vec![format!("2001:db8:3::{number}").parse()?];
    let pod = Some(format!("research/train-7f9c-worker-{number}"));
    let trainer = Owner { uid: Some(1003), pod, ..owner("u1003", "python3 train.py", None) };
    let mut count = dress::counted();
    Ok(move |report: &mut HostReport| {
        let frames = report.span.duration().as_secs() * 100_000;
        let rx = Traffic { bytes: frames * 1514, frames, padding: 0 };
        let tx = Traffic { bytes: frames * 66, frames, padding: 0 };
        let claims = vec![Claim { peer: peer.clone(), rx, tx, ..Claim::default() }];
        report.owners = vec![trainer.clone()];
        report.interfaces = vec![InterfaceReport {
            name: "eth0".into(),
            addresses: addresses.clone(),
            claims,
            ..InterfaceReport::default()
        }];
        count(report);
    })
}

pub fn feed(agents_url: &str, folder: &Path, now: Time) -> Result<()> {
    // Each with its cgroups, and how many seconds ago its record begins.
    let hosts =
        [(17, 68_600, 420), (23, 61_200, 700), (31, 14_000, 300), (32, 9_000, 300), (41, 400, 300), (42, 400, 300)];
    for (number, cgroups, ago) in hosts {
        let name = format!("aws-gpu{number}");
        let start = (now - Duration::from_secs(ago)).floor(Duration::from_secs(10));
        let mut host = instance(&folder.join(&name), start)?;
        match cgroups {
            50_000.. => zombie(&mut host, cgroups),
            1000.. => zombie::with_pods(&mut host, cgroups).and_then(|()| zombie::leak(&mut host, 135)),
            _ => zombie::with_pods(&mut host, cgroups).and_then(|()| host.pass(40)),
        }?;
        let mut reports = reports(host, if cgroups > 1000 { "gpu-2026.11" } else { "gpu-2026.10" })?;
        reports.iter_mut().for_each(at_work(number)?);
        upload(agents_url, &name, reports)?;
    }
    Ok(())
}
