//! A full Internet table from one invented router, into the real server.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gnmi_proto::Notification;
use gnmi_proto::typed_value::Value;

use super::switches::of_port;
use crate::harness::served::Served;
use crate::harness::usage;
use crate::harness::waiting::pause;
use crate::stand_ins::scripted::{Passes, Scripted, notification, text};

const AFTS: &str = "network-instances/network-instance[name=DEFAULT]/afts";
const AT_ONCE: u32 = 10_000;
const GROUPS: u32 = 1000;

/// With the leaves that the conformance tests of the model expect.
fn route(prefix: &str, group: u32) -> Notification {
    let leaves = [
        ("state/prefix", text(prefix)),
        ("state/next-hop-group", Value::UintVal(group.into())),
        ("state/next-hop-group-network-instance", text("DEFAULT")),
        ("state/origin-protocol", text("openconfig-policy-types:BGP")),
    ];
    Notification { atomic: true, ..notification(&format!("{AFTS}/ipv4-unicast/ipv4-entry[prefix={prefix}]"), leaves) }
}

/// The one route that bears on a site comes last.
fn table(routes: u32, pass: u32) -> Vec<Notification> {
    let synced = |is_whole| notification(AFTS, [("state-synced/state/ipv4-unicast", Value::BoolVal(is_whole))]);
    let group = |id: u32| {
        let leaves = [("next-hops/next-hop[index=1]/state/weight", Value::UintVal(1))];
        notification(&format!("{AFTS}/next-hop-groups/next-hop-group[id={id}]"), leaves)
    };
    let hop = [("interface-ref/state/interface", text("Ethernet1"))];
    match pass.saturating_mul(AT_ONCE) {
        0 => (0..GROUPS)
            .map(group)
            .chain([synced(false), notification(&format!("{AFTS}/next-hops/next-hop[index=1]"), hop)])
            .collect(),
        end if end <= routes => {
            let other =
                |number: u32| route(&format!("{}/24", Ipv4Addr::from_bits((1 << 24) + (number << 8))), number % GROUPS);
            (end - AT_ONCE..end).map(other).collect()
        }
        end if end == routes + AT_ONCE => vec![route("198.18.2.0/24", 0), synced(true)],
        _ => Vec::new(),
    }
}

fn take_in(routes: u32) -> Result<()> {
    let target = Scripted::start("openconfig-interfaces", None, move |_, path| {
        let path = path.to_owned();
        if path.contains("/afts") {
            return Some(Box::new(move |pass| table(routes, u32::try_from(pass).unwrap_or(u32::MAX))) as Passes);
        }
        of_port(&path, "Ethernet1", [0; 4], "SPEED_100GB")?;
        Some(Box::new(move |_| Vec::from_iter(of_port(&path, "Ethernet1", [0; 4], "SPEED_100GB"))) as Passes)
    })?;
    let served = Served::start(&format!(
        "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n[[site]]\nname = 'ny'\n[[site]]\nname = 'chi'\nprefixes = ['198.18.2.0/24']
         [[switch]]\nname = 'border'\nsite = 'ny'\ntls = 'off'\ngnmi = '{}'\n[[link]]\nends = ['border:Ethernet1', 'chi']",
        target.address
    ))?;
    let started = Instant::now();
    while served.json("status")?["switches"][0]["routes"] != 1 {
        ensure!(started.elapsed() < Duration::from_mins(10), "the route to chi never came");
        pause(Duration::from_millis(250))?;
    }
    let (time, (peak, _)) = (started.elapsed(), usage::resident(served.pid()).context("the server ended")?);
    let cpu = usage::cpu(served.pid()).as_secs_f64();
    println!("  {routes} routes: {:.1} s, {cpu:.1} s of CPU, at most {:.0} MB", time.as_secs_f64(), peak as f64 / 1e6);
    Ok(())
}

pub fn bench() -> Result<()> {
    println!(
        "\nOne invented router's table over gNMI, until `status` shows its last route (target 60 s for two million)"
    );
    [20_000, 200_000, 2_000_000].into_iter().try_for_each(take_in)
}
