//! The tour's simulated cloud hosts: two zombies, two that are leaking, and two on an image that is sound.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ledger::model::host_sample::{Claim, InterfaceReport, Peer};
use ledger::model::time::Time;
use ledger::model::traffic::Traffic;

use crate::harness::product::upload;
use crate::simulator::{dress, owner};
use crate::stand_ins::replay::zombie::{self, STARVED, WALK};
use crate::stand_ins::replay::{BUS, Replay};

const COUNTERS: &str = "queue_0_rx_cnt queue_1_rx_cnt queue_0_tx_cnt total_resets tx_timeout suspected_poll_starvation wd_expired \
    interface_up interface_down bw_in_allowance_exceeded bw_out_allowance_exceeded pps_allowance_exceeded \
    conntrack_allowance_exceeded linklocal_allowance_exceeded";

pub fn feed(agents_url: &str, folder: &Path, now: Time) -> Result<()> {
    let complaints = [
        format!(
            "ena {BUS} eth0: TX q 5 is paused for too long (threshold 5000000). Time since last napi 6100000 usec. napi scheduled: 1"
        ),
        format!("ena {BUS} eth0: napi handler hasn't been called for a long time"),
        format!("ena {BUS}: Device reset completed"),
    ];
    // Each with its cgroups, and how many seconds ago its record begins.
    let hosts =
        [(17, 68_600, 420), (23, 61_200, 700), (31, 14_000, 300), (32, 9_000, 300), (41, 400, 300), (42, 400, 300)];
    for (number, cgroups, ago) in hosts {
        let (name, start) =
            (format!("aws-gpu{number}"), (now - Duration::from_secs(ago)).floor(Duration::from_secs(10)));
        let statistics = COUNTERS.split_whitespace().map(|counter| (counter.into(), 0)).collect();
        let mut host = Replay::new(folder.join(&name), ("ena", "2.11.0g"), statistics, start)?;
        zombie::with_pods(&mut host, cgroups)?;
        if cgroups > 1000 { zombie::leak(&mut host, 135) } else { host.pass(40) }?;
        if cgroups > 50_000 {
            zombie::stall(&mut host, 41, &WALK)?;
            zombie::reset(&mut host, complaints.each_ref().map(String::as_str), &STARVED)?;
            host.machine.timed_out += 14;
            zombie::leak(&mut host, 108)?;
        }
        let image = if cgroups > 1000 { "gpu-2026.11" } else { "gpu-2026.10" };
        let mut reports = host.finish(&[("image", image), ("zone", "us-east-1a"), ("kernel", "6.1.119")])?;
        let mut count = dress::counted();
        for report in &mut reports {
            let frames = report.span.duration().as_secs() * 100_000;
            let (rx, tx) = (
                Traffic { bytes: frames * 1514, frames, padding: 0 },
                Traffic { bytes: frames * 66, frames, padding: 0 },
            );
            let claims = vec![Claim { peer: Peer::Address("2001:db8:9::1".parse()?), rx, tx, ..Claim::default() }];
            let addresses = vec![format!("2001:db8:3::{number}").parse()?];
            let pod = Some(format!("research/train-7f9c-worker-{number}"));
            report.owners =
                vec![ledger::model::owner::Owner { uid: Some(1003), pod, ..owner("u1003", "python3 train.py", None) }];
            report.interfaces =
                vec![InterfaceReport { name: "eth0".into(), addresses, claims, ..InterfaceReport::default() }];
            count(report);
        }
        upload(agents_url, &name, reports)?;
    }
    Ok(())
}
