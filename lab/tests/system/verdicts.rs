//! Suspects, harm and loss in transit, on real packets.

use std::time::Duration;

use anyhow::Result;
use lab::demo::wan::{COPY, MIRROR, Site};
use lab::harness::process::Running;
use lab::harness::product::FILES_UID;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{pause, until};
use lab::netns::network::*;
use serde_json::{Value, json};

use crate::{assert_refused, assert_within, claimed, during, number, settled};

/// UDP at a steady rate to an address that has a sink.
fn stream(sandbox: &Sandbox, from: &str, to: &str, megabits: u32, seconds: u32) -> Result<Running> {
    let arguments = format!("udp --connect {to}:9000 --send 1000000000 --megabits {megabits} --for {seconds}");
    sandbox.traffic(from, 1001, "stream", &arguments)?.start()
}

fn sink(sandbox: &Sandbox, host: Host) -> Result<Running> {
    sandbox.traffic(host.name, FILES_UID, "sink", "udp --listen 0.0.0.0:9000 --via addressed")?.ready()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn among_several_busy_hosts_without_agents_the_right_port_is_first_on_a_fresh_installation() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, "127.0.0.1:0")?;
    // They are in no link: only LLDP and a description say what is on their ports.
    for (number, alias) in [(4, "lldp=ny-busy4"), (5, "lldp=ny-culprit"), (6, "lldp=ny-busy6"), (7, "rack-7")] {
        plug_in(&sandbox, Host::without_agent(format!("ny-{number}").leak(), "ny", number))?;
        sandbox.sh("ny-sw", &format!("ip link set Ethernet{number} alias {alias}"))?;
    }
    let _sinks = [sink(&sandbox, NY_NAS)?, sink(&sandbox, CHI_NAS)?];
    let (local, far) = (NY_NAS.v4(), CHI_NAS.v4());
    let _steady = [stream(&sandbox, "ny-4", &local, 60, 40)?, stream(&sandbox, "ny-7", &local, 30, 40)?];
    pause(Duration::from_secs(4))?;
    let (span, ()) = during(|| {
        std::thread::scope(|scope| {
            // As large as the culprit's, but to another beat.
            let decoy = scope.spawn(|| {
                (0..2).try_for_each(|_| {
                    pause(Duration::from_secs(3))?;
                    stream(&sandbox, "ny-6", &local, 30, 5)?.finish().map(drop)
                })
            });
            stream(&sandbox, "ny-5", &far, 30, 6)?.finish()?;
            pause(Duration::from_secs(5))?;
            stream(&sandbox, "ny-5", &far, 30, 7)?.finish()?;
            decoy.join().unwrap()
        })
    })?;
    let east = &settled(&site.server, "ny-chi", &span)?["directions"][0];
    let first = |side: &str| {
        list(&east["suspects"]).iter().find(|one| one["side"] == side).unwrap_or_else(|| panic!("{east:#}"))
    };
    assert_eq!(
        [&east["verdict"], &first("sending")["port"], &first("receiving")["port"]],
        ["gap", "ny-sw:Ethernet5", "chi-sw:Ethernet3"]
    );
    let strong = list(&east["suspects"]).iter().filter(|one| one["confidence"] == "strong");
    assert_eq!(strong.map(|one| &one["name"]).collect::<Vec<_>>(), ["ny-culprit", "chi-nas1"], "{east:#}");
    assert_within(5.0, "the bytes traced", number(&first("sending")["bytes"]), number(&east["unclaimed_bytes"]));
    assert!(!site.server.process.log().contains("WARN"), "{}", site.server.process.log());
    let text = site.server.ask(&format!("explain ny-chi {span} --working"))?;
    eprintln!("{text}{}", site.server.ask(&format!("coverage {span}"))?);
    assert!(
        text.contains("came in by ny-sw:Ethernet5 (ny-culprit, 198.18.1.15, no agent)") && text.contains("out-octets")
    );
    // Up to the start of a minute, in which the switch has not yet said what is on its ports.
    pause(Duration::from_secs(66 - lab::harness::waiting::since_epoch().as_secs() % 60))?;
    let until_now = format!("{}..{}", span.split_once("..").unwrap().0, lab::harness::waiting::since_epoch().as_secs());
    for span in [span, until_now] {
        let openings = &site.server.json(&format!("coverage {span}"))?["openings"];
        assert_eq!([0, 1, 2].map(|place| &openings[place]["name"]), ["ny-nas3", "ny-busy4", "rack-7"], "{span}");
    }
    Ok(())
}

#[test]
fn the_squeezed_mirror_is_listed_with_its_round_trips_and_a_flow_that_ended_is_not() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, "127.0.0.1:0")?;
    let (_sink, _mirror) = (sink(&sandbox, CHI_GPU)?, MIRROR.start(&sandbox)?);
    stream(&sandbox, NY_STORE.name, &CHI_GPU.v4(), 10, 7)?.finish()?;
    let _copy = COPY.start(&sandbox)?;
    let (span, ()) = during(|| pause(Duration::from_secs(10)))?;
    let east = &settled(&site.server, "ny-chi", &span)?["directions"][0];
    let [mirror] = list(&east["squeezed"]) else { panic!("{east:#}") };
    assert_eq!([&east["condition"], &mirror["user"], &east["claims"][0]["job"]], ["full", "svc-mirror", "884213"]);
    assert_within(15.0, "the mirror's rate before", number(&mirror["rate_shift_bps"]["before"]), 36_600_000);
    let rtt = |when: &str| mirror["rtt_shift_ms"][when].as_f64().unwrap();
    assert!(rtt("during") > rtt("before") * 2.0 && east["claims"][0]["new"] == true, "{east:#}");
    assert!(east["claims"][0]["retransmitted"].as_f64() > Some(0.0) || east["dropped_frames"] == 0, "{east:#}");

    let victim = site.server.json(&format!("who mirror.service {span}"))?;
    assert!(victim["links"][0]["squeezed_by"][0].as_str().unwrap().contains("u1001"), "{victim:#}");
    let culprit = site.server.json(&format!("who 884213 {span}"))?;
    assert_eq!([&culprit["hosts"][0]["host"], &culprit["links"][0]["squeezed"][0]["user"]], ["chi-gpu1", "svc-mirror"]);
    for question in ["explain ny-chi", "explain --by user ny-chi", "who 884213", "who svc-mirror"] {
        let text = site.server.ask(&format!("{question} {span}"))?;
        eprintln!("{text}");
        assert!(
            text.contains("u1001")
                && text.contains("svc-mirror")
                && text.lines().all(|line| line.chars().count() <= 100)
        );
    }
    assert_refused(&site.server.try_ask(&format!("who u101 {span}"))?, 2, &["did you mean", "u1001"]);
    assert_refused(&site.server.try_ask(&format!("explain ny-chi {span} --by team"))?, 2, &["[[team]]"]);
    Ok(())
}

#[test]
fn a_policer_between_two_ports_is_loss_in_transit_with_no_suspect() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, "127.0.0.1:0")?;
    police(&sandbox, 40)?;
    let _sink = sink(&sandbox, CHI_GPU)?;
    let _busy = (sink(&sandbox, NY_MIRROR)?, stream(&sandbox, NY_NAS.name, &NY_MIRROR.v4(), 20, 30)?);
    pause(Duration::from_secs(3))?;
    let (span, _) = during(|| stream(&sandbox, NY_STORE.name, &CHI_GPU.v4(), 60, 12)?.finish())?;
    pause(Duration::from_secs(2))?;
    let east = &settled(&site.server, "ny-chi", &span)?["directions"][0];
    assert_eq!(
        [&east["verdict"], &east["condition"], &east["suspects"]],
        [&json!("balanced"), &json!("lossy"), &json!([])],
        "{east:#}"
    );
    let dropped: Value = serde_json::from_str(&sandbox.sh_output("carrier", "tc -s -j qdisc show dev chi")?)?;
    let dropped = number(&dropped[0]["drops"]);
    assert_within(1.0, "frames lost", number(&east["transit"]["lost_frames"]), dropped);
    assert_within(1.0, "their row", claimed(east, json!({"kind": "lost_in_transit"})), dropped * 1242);
    let text = site.server.ask(&format!("explain ny-chi {span}"))?;
    eprintln!("{text}");
    assert!(text.contains("IN TRANSIT") && text.contains("Call the carrier"));
    Ok(())
}

#[test]
fn two_thousand_small_peers_half_with_agents_are_not_counted_twice() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, "127.0.0.1:0")?;
    // 198.18.64.0 and the 999 after it are a host's that has an agent, and the next 1,000 are one's that has none.
    for (host, first) in [(CHI_CACHE, 0), (CHI_NAS, 1000)] {
        let addresses = (first..first + 1000).map(|n| format!("198.18.{}.{}/32", 64 + n / 256, n % 256));
        let lines = |line: &dyn Fn(String) -> String| addresses.clone().map(line).collect::<Vec<_>>().join("\n");
        sandbox.sh(
            host.name,
            &format!("echo '{}' | ip -batch -", lines(&|address| format!("address add {address} dev eth0"))),
        )?;
        sandbox.sh(
            "chi-sw",
            &format!("echo '{}' | ip -batch -", lines(&|address| format!("route add {address} via {}", host.v4()))),
        )?;
    }
    let _sinks = [sink(&sandbox, CHI_CACHE)?, sink(&sandbox, CHI_NAS)?];
    let send = |bytes: u32| {
        let arguments =
            format!("udp --connect 198.18.64.0:9000 --spread 2000 --via addressed --send {bytes} --megabits 40");
        let (span, _) = during(|| sandbox.traffic(NY_STORE.name, 1001, "fan", &arguments)?.start()?.finish())?;
        Ok::<_, anyhow::Error>(settled(&site.server, "ny-chi", &span)?["directions"][0].take())
    };
    // The sender's agent learns from the server which addresses have agents.
    until("the agents to learn of the new addresses", || {
        Ok((number(&send(2_400_000)?["claimed_bytes"]) < 2_500_000).then_some(()))
    })?;
    let east = send(24_000_000)?;
    assert_eq!(east["verdict"], "balanced", "{east:#}");
    assert_within(0.5, "all claims", number(&east["claimed_bytes"]), 20_000 * 1242);
    assert_within(0.5, "the sender's", claimed(&east, json!({"user": "u1001", "program": "fan"})), 20_000 * 1242);
    Ok(())
}
