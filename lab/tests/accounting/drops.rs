//! Each fault in the kernel's stack gets its cause and no other: live on the host, and afterwards from the server.

use std::time::Duration;

use anyhow::Result;
use lab::harness::product::{Server, agent};
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{pause, since_epoch};
use lab::netns::drops::{self, SCENES, SCENES_OF_A_GUEST, Scene, Setting};
use lab::netns::{faults, rack};
use serde_json::{Value, json};

fn names(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|cause| cause["cause"].as_str().unwrap()).collect()
}

fn diagnose(sandbox: &Sandbox, options: &str, fault: impl FnOnce() -> Result<()>) -> Result<Value> {
    let watching = agent(sandbox, "host", "diagnose --json --interface eth0 --for 10m")?.args(options).ready()?;
    fault()?;
    Ok(serde_json::from_str(&watching.stop()?)?)
}

/// What is wrong with the answer.
fn mistake(scene: &Scene, answer: &Value) -> Option<&'static str> {
    let is_hurt = |victim| answer["hurt"].as_array().unwrap().iter().any(|hurt| hurt["owner"]["program"] == victim);
    if names(&answer["causes"]) != [scene.cause] {
        Some("the causes")
    } else if scene.peer.is_some_and(|peer| answer["causes"][0]["peers"] != json!([peer])) {
        Some("the peer")
    } else {
        scene.victim.filter(|victim| !is_hurt(*victim)).map(|_| "the victim")
    }
}

/// `SCENE=NAME` plays only one.
fn play(scenes: &[Scene]) -> Result<()> {
    let office = Sandbox::new()?;
    let server = Server::start(&office, "127.0.0.1:0", "")?;
    let mut mistakes = Vec::new();
    for scene in scenes.iter().filter(|scene| std::env::var("SCENE").map_or(true, |only| only == scene.name)) {
        let sandbox = rack::build()?;
        scene.before.map(|(node, script)| sandbox.sh(node, script)).transpose()?;
        let start = since_epoch().as_secs();
        let run = format!("run --interface eth0 --name {} --server {}", scene.name, server.agents_url);
        let mut running =
            agent(&sandbox, "host", &run)?.arg("--state-dir").arg(sandbox.folder.join("state")).start()?;
        running.await_line("counting on")?;
        let live = diagnose(&sandbox, "", || (scene.play)(&sandbox))?;
        running.stop()?;
        let span = format!("{start}..{}", since_epoch().as_secs() + 1);
        let afterwards = server.json(&format!("host {} {span}", scene.name))?;
        eprintln!("{}", server.ask(&format!("host {} {span}", scene.name))?);
        for (when, answer) in [("live", live), ("afterwards", afterwards)] {
            mistakes.extend(mistake(scene, &answer).map(|what| format!("{}, {when}: {what} in {answer}", scene.name)));
        }
        let listed = server.json(&format!("hosts --cause {}", scene.cause))?;
        let is_listed = listed["hosts"].as_array().unwrap().iter().any(|host| host["name"] == scene.name);
        mistakes.extend((!is_listed).then(|| format!("{} is not in {listed}", scene.name)));
    }
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n\n"));
    Ok(())
}

#[test]
fn each_fault_in_the_stack_gets_its_cause_and_no_other_live_and_afterwards() -> Result<()> {
    play(&SCENES)
}

#[test]
fn a_reader_that_its_cgroup_keeps_short_of_memory_is_not_slow() -> Result<()> {
    if Sandbox::new()?.cgroup_v1("memory")?.is_none() {
        eprintln!("skipped: the memory controller is not on cgroup v1; `make test-kernels` stages tcp_mem instead");
        return Ok(());
    }
    play(&[drops::SHORT_OF_MEMORY])
}

#[test]
#[ignore = "changes the whole machine's settings"]
fn each_full_table_of_the_kernels_gets_its_cause_and_no_other_live_and_afterwards() -> Result<()> {
    play(&SCENES_OF_A_GUEST)
}

#[test]
#[ignore = "changes the whole machine's settings"]
fn conntrack_is_warned_of_before_it_fills() -> Result<()> {
    let sandbox = rack::build()?;
    let _crowd = drops::tracked_connections(&sandbox, 90)?;
    let _limit = Setting::change("netfilter/nf_conntrack_max", "100")?;
    let answer = diagnose(&sandbox, "--counters-only", || pause(Duration::from_secs(2)))?;
    assert_eq!((names(&answer["causes"]), names(&answer["warnings"])), (vec![], vec!["conntrack_full"]), "{answer:#}");
    Ok(())
}

#[test]
fn a_drop_that_is_both_traced_and_counted_is_one_and_every_drop_is_counted() -> Result<()> {
    let sandbox = rack::build()?;
    sandbox.sh("peer", "ethtool -K eth0 tx off > /dev/null")?;
    drops::rule(&sandbox, "switch", "forward", "udp dport 9000 udp checksum set 1")?;
    drops::rule(&sandbox, "host", "input", "udp dport 9001 drop")?;
    let _readers = [
        faults::reader(&sandbox, "first", "")?,
        sandbox.traffic("host", 1001, "second", "udp --listen 0.0.0.0:9001")?.ready()?,
    ];
    let send = |port: u16, count: u32| {
        let arguments =
            format!("udp --connect 198.18.1.2:{port} --via addressed --size 40 --megabits 0.3 --send {}", count * 40);
        sandbox.traffic("peer", 0, "source", &arguments)?.start()?.finish().map(drop)
    };
    let answer = diagnose(&sandbox, "", || send(9000, 1500).and_then(|()| send(9001, 2000)))?;
    let counts: Vec<_> =
        answer["causes"].as_array().unwrap().iter().map(|cause| json!([cause["cause"], cause["dropped"]])).collect();
    assert_eq!(counts, [json!(["bad_checksum", 1500]), json!(["firewall_drop", 2000])], "{answer:#}");
    Ok(())
}

#[test]
fn a_containers_drops_are_found_with_and_without_bpf_and_a_neighbouring_hosts_are_not() -> Result<()> {
    for options in ["", "--counters-only"] {
        let sandbox = rack::build()?;
        sandbox.add_node("pod")?;
        let lost = "udp --connect 198.18.9.9:9000 --via addressed --persist --send 1000000000 --megabits 1 --for 4";
        let in_pod = sandbox.traffic("pod", 1002, "lonely", &format!("{lost} --hold"))?.cgroup("host/pod").ready()?;
        drops::rule(&sandbox, "peer", "output", "udp dport 9000 drop")?;
        let answer = diagnose(&sandbox, options, || {
            let beside = sandbox.traffic("peer", 0, "other", lost)?.start()?;
            in_pod.finish().and(beside.finish()).map(drop)
        })?;
        assert_eq!(names(&answer["causes"]), ["no_route"], "{answer:#}");
        assert!(answer["causes"][0]["summary"].as_str().unwrap().contains(" in "), "{answer:#}");
        assert_eq!(answer["causes"][0]["owner"]["program"] == "lonely", options.is_empty(), "{answer:#}");
        assert_eq!(answer["not_checked"].to_string().contains("the firewall"), !options.is_empty(), "{answer:#}");
        assert!(!answer["notes"].to_string().contains("firewall"), "{answer:#}");
    }
    Ok(())
}

#[test]
fn the_hosts_firewall_hurts_a_containers_listener_and_forwarding_that_is_off_is_told() -> Result<()> {
    let sandbox = rack::build()?;
    sandbox.add_node("pod")?;
    sandbox.cable(("host", "to-pod"), ("pod", "eth0"))?;
    sandbox.sh("pod", "ip link set eth0 up; ip address add 198.18.9.2/24 dev eth0")?;
    sandbox.sh("host", "ip link set to-pod up; ip address add 198.18.9.1/24 dev to-pod")?;
    sandbox.sh("switch", "ip route add 198.18.9.0/24 via 198.18.1.2")?;
    drops::rule(&sandbox, "host", "forward", "udp dport 9000 drop")?;
    let _reader = sandbox.traffic("pod", 1002, "inside", "udp --listen 0.0.0.0:9000")?.cgroup("host/pod").ready()?;
    let with_forwarding = |setting: u8| {
        sandbox.sh("host", &format!("echo {setting} > /proc/sys/net/ipv4/ip_forward"))?;
        let stream = "udp --connect 198.18.9.2:9000 --via addressed --persist --send 1000000000 --megabits 1 --for 4";
        diagnose(&sandbox, "", || sandbox.traffic("peer", 0, "source", stream)?.start()?.finish().map(drop))
    };
    let answer = with_forwarding(1)?;
    assert_eq!(names(&answer["causes"]), ["firewall_drop"], "{answer:#}");
    assert_eq!(answer["hurt"][0]["owner"]["program"], "inside", "{answer:#}");
    let answer = with_forwarding(0)?;
    assert_eq!(names(&answer["causes"]), ["unexplained"], "{answer:#}");
    assert!(answer["causes"][0]["remedy"].to_string().contains("ip_forward"), "{answer:#}");
    Ok(())
}
