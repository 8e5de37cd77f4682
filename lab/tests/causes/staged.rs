//! Real faults on a real kernel. Needs root and two cores.

use std::fs::{self, File};
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use lab::harness::product::{Server, agent};
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::{pause, since_epoch, until};
use lab::netns::faults::{self, hog, pin_polling, reader, spare_core, stream};
use lab::netns::{drops, network, rack};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{assert_causes, assert_says, evidence};

/// One test's stall would be another's fault, so they take turns.
fn rack() -> Result<(Sandbox, File)> {
    let turn = File::open(binary("lab")?)?;
    turn.lock()?;
    Ok((rack::build()?, turn))
}

/// What `reconcile-agent diagnose` makes of the time that `fault` takes.
fn diagnose(sandbox: &Sandbox, fault: impl FnOnce() -> Result<()>) -> Result<Value> {
    let watching = agent(sandbox, "host", "diagnose --json --interface eth0 --for 2m")?.ready()?;
    fault()?;
    let answer: Value = serde_json::from_str(&watching.stop()?)?;
    answer["causes"].as_array().unwrap().iter().for_each(|cause| eprintln!("{}", evidence(cause)));
    Ok(answer)
}

/// What `reconcile host` makes of it afterwards, with the agent gone and the switch's port known.
fn afterwards(sandbox: &Sandbox, fault: impl FnOnce() -> Result<()>) -> Result<Value> {
    let (_target, address) = network::start_target(sandbox, "switch", "127.0.0.1:0")?;
    let cabling = format!(
        "[[site]]\nname = \"ny\"\nprefixes = [\"198.18.1.0/24\"]\n[[link]]\nends = [\"sw:Ethernet1\", \"host:eth0\"]
         [[switch]]\nname = \"sw\"\nsite = \"ny\"\ngnmi = \"{address}\"\ntls = \"off\"\nprofile = \"linux\""
    );
    let server = Server::start(sandbox, "127.0.0.1:0", &cabling)?;
    let running = server.agent("host")?.args("--label rack=r12").start()?;
    server.await_sources(2)?;
    pause(Duration::from_secs(2))?;
    fault()?;
    pause(Duration::from_secs(3))?;
    running.stop()?;
    eprintln!("{}", server.ask("host host now")?);
    let (answer, fleet) = (server.json("host host now")?, server.json("hosts --by rack")?);
    assert_eq!(crate::names(&fleet["hosts"][0], "causes"), crate::names(&answer, "causes"));
    assert_eq!((&fleet["groups"][0]["value"], &answer["facts"]["zone"]), (&"r12".into(), &"ny".into()));
    Ok(answer)
}

/// Datagrams arrive, for a reader that keeps up, for as long as `holder` has the core.
fn starve(sandbox: &Sandbox, holder: lab::harness::process::Running) -> Result<()> {
    let _reader = reader(sandbox, "trainer", "")?;
    // A thread of idle policy still gets a sliver of the core, which on a fast one is enough for 40 Mb/s.
    stream(sandbox, 200)?.finish()?;
    holder.finish().map(drop)
}

#[test]
fn a_starved_napi_thread_is_pinned_on_the_core_and_the_program_that_took_it() -> Result<()> {
    let ((sandbox, _turn), core) = (rack()?, spare_core()?);
    pin_polling(&sandbox, core, "idle")?;
    let answer = afterwards(&sandbox, || starve(&sandbox, hog(&sandbox, core, "", "cruncher", "spin")?))?;
    assert_causes(&answer, &["cpu_starvation"]);
    let cause = &answer["causes"][0];
    assert_eq!((&cause["core"], &cause["owner"]["program"]), (&core.into(), &"cruncher".into()));
    assert_says(evidence(cause), &["napi/eth0-", "cruncher, pid ", "receive ring was full"]);
    Ok(())
}

#[test]
fn a_core_held_in_the_kernel_is_named_with_its_process_and_function() -> Result<()> {
    let ((sandbox, _turn), core) = (rack()?, spare_core()?);
    // A core that is truly stuck gives way to nothing. Where real-time policy is refused, polling gives way instead.
    let real_time = sandbox.sh("host", "chrt --fifo 1 true").is_ok();
    pin_polling(&sandbox, core, if real_time { "other" } else { "idle" })?;
    let prefix = if real_time { "chrt --fifo 1" } else { "" };
    let answer = diagnose(&sandbox, || starve(&sandbox, hog(&sandbox, core, prefix, "walker", "spin-in-kernel")?))?;
    assert_causes(&answer, &["cpu_starvation"]);
    let cause = &answer["causes"][0];
    assert_eq!((&cause["core"], &cause["owner"]["program"]), (&core.into(), &"walker".into()));
    assert_says(&cause["summary"], &["in the kernel"]);
    let function = cause["evidence"].as_array().unwrap().iter().find_map(|step| step["function"].as_str()).unwrap();
    assert!(["chacha", "random", "crng"].iter().any(|part| function.contains(part)), "{function}");
    Ok(())
}

#[test]
fn a_starved_thread_with_no_traffic_to_lose_is_no_cause() -> Result<()> {
    let ((sandbox, _turn), core) = (rack()?, spare_core()?);
    pin_polling(&sandbox, core, "idle")?;
    let answer = diagnose(&sandbox, || {
        let holder = hog(&sandbox, core, "", "walker", "spin-in-kernel")?;
        sandbox
            .traffic("peer", 0, "source", "udp --connect 198.18.1.2:9000 --via addressed --send 120000 --megabits 0.4")?
            .start()?
            .finish()?;
        holder.finish().map(drop)
    })?;
    assert_causes(&answer, &[]);
    Ok(())
}

#[test]
fn a_full_qdisc_is_pinned_on_the_burst_and_not_on_the_steady_sender_of_more() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    sandbox.sh("host", "tc qdisc add dev eth0 root tbf rate 20mbit burst 16k limit 64k")?;
    let send = |uid, name, how: &str| {
        sandbox.traffic("host", uid, name, &format!("udp --connect 198.19.0.1:9000 --via addressed {how}"))?.start()
    };
    let answer = diagnose(&sandbox, || {
        let steady = send(1002, "steady", "--send 2000000 --megabits 5")?;
        pause(Duration::from_millis(1500))?;
        send(1001, "flooder", "--send 1000000")?.finish()?;
        steady.finish().map(drop)
    })?;
    assert_causes(&answer, &["qdisc_drop"]);
    let (cause, queue) = (&answer["causes"][0], sandbox.sh_output("host", "tc -s -j qdisc show dev eth0 root")?);
    assert_eq!((&cause["owner"]["user"], &cause["owner"]["program"]), (&"u1001".into(), &"flooder".into()));
    assert_eq!(cause["dropped"], serde_json::from_str::<Value>(&queue)?[0]["drops"]);
    assert!(cause["evidence"][0]["value"].as_u64().unwrap() > 50_000_000, "{cause:#}");
    Ok(())
}

#[test]
fn a_slow_reader_is_named_and_the_quick_one_beside_it_is_not() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    let _quick = sandbox.traffic("host", 1001, "quick", "udp --listen 198.18.1.2:9001")?.ready()?;
    let slow = reader(&sandbox, "dawdler", "--sleep 5000")?;
    let answer = diagnose(&sandbox, || {
        let beside = sandbox
            .traffic("peer", 0, "source", "udp --connect 198.18.1.2:9001 --send 400000 --megabits 1")?
            .start()?;
        stream(&sandbox, 20)?.finish().and(beside.finish()).map(drop)
    })?;
    assert_causes(&answer, &["slow_reader"]);
    assert_says(evidence(&answer["causes"][0]), &["port 9000", "u1002's dawdler", &format!("pid {}", slow.pid())]);
    Ok(())
}

#[test]
fn a_slow_reader_in_a_containers_namespace_is_found_too() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    sandbox.add_node("pod")?;
    let in_pod = |name, how| Ok::<_, anyhow::Error>(sandbox.traffic("pod", 1002, name, how)?.cgroup("host/pod"));
    let _slow = in_pod("dawdler", "udp --listen 127.0.0.1:9000 --sleep 5000")?.ready()?;
    let answer = diagnose(&sandbox, || {
        in_pod("source", "udp --connect 127.0.0.1:9000 --send 4000000 --megabits 20")?.start()?.finish().map(drop)
    })?;
    assert_causes(&answer, &["slow_reader"]);
    assert_eq!(answer["causes"][0]["owner"]["program"], "dawdler");
    Ok(())
}

#[test]
fn a_reader_that_its_quota_stops_is_throttled_and_not_slow() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    let limited = reader(&sandbox, "worker", "--work 100")?;
    if !sandbox.limit_cpu(limited.pid(), 5)? {
        assert!(std::env::var_os("CI").is_none(), "no CPU limit can be set here");
        eprintln!("skipped: no CPU limit can be set here; `make test-kernels` has this test too");
        return Ok(());
    }
    let answer = diagnose(&sandbox, || stream(&sandbox, 20)?.finish().map(drop))?;
    assert_causes(&answer, &["cpu_throttling"]);
    assert_says(evidence(&answer["causes"][0]), &["/limited used up its quota of 5.0%", "u1002's worker"]);
    Ok(())
}

#[test]
fn drops_at_the_switchs_port_are_the_switchs() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    sandbox.sh("switch", "tc qdisc add dev Ethernet1 root tbf rate 2mbit burst 16k limit 32k")?;
    let _reader = reader(&sandbox, "puller", "")?;
    let answer = afterwards(&sandbox, || stream(&sandbox, 20)?.finish().map(drop))?;
    assert_causes(&answer, &["switch_congestion"]);
    assert_says(evidence(&answer["causes"][0]), &["sw:Ethernet1 dropped", "u1002's puller"]);
    Ok(())
}

#[test]
fn drops_that_no_rule_explains_are_said_to_be_so() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    sandbox.sh("switch", "ip link set Ethernet1 down; ip link set Ethernet1 name eth0 up")?;
    sandbox.sh("host", "ip link set eth0 address 02:00:00:00:00:01")?;
    let strange = sandbox.traffic("switch", 0, "source", "packet --send 600000 --megabits 10")?;
    assert_causes(&diagnose(&sandbox, || strange.start()?.finish().map(drop))?, &["unexplained"]);
    Ok(())
}

#[test]
fn a_flapping_link_is_counted_at_both_ends_and_what_it_lost_is_no_other_cause() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    let answer = afterwards(&sandbox, || drops::flapping(&sandbox))?;
    assert_causes(&answer, &["link_flap"]);
    assert_eq!(answer["causes"][0]["flaps"], 3);
    assert_says(evidence(&answer["causes"][0]), &["sw:Ethernet1 saw its link go down or up 6 times"]);
    Ok(())
}

#[test]
fn heavy_but_healthy_load_gives_no_cause() -> Result<()> {
    let (_sandbox, _turn) = rack()?;
    faults::soak(15)
}

#[test]
fn without_root_it_watches_what_it_can_and_says_what_it_cannot() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    let program = sandbox.folder.join("reconcile-agent");
    sandbox.launch("install").arg(binary("reconcile-agent")?).arg(&program).start()?.finish()?;
    let _slow = reader(&sandbox, "dawdler", "--sleep 5000")?;
    let watching = sandbox.launch(program).on("host").user(1002).args("diagnose --json --for 2m").ready()?;
    stream(&sandbox, 20)?.finish()?;
    let answer: Value = serde_json::from_str(&watching.stop()?)?;
    assert_causes(&answer, &["slow_reader"]);
    assert_says(&answer["blind"], &["bursts", "ring drops on eth0"]);
    assert!(!answer["ruled_out"].to_string().contains("ring"));
    Ok(())
}

#[test]
fn a_reset_is_uploaded_at_once_and_sigterm_flushes_what_came_after() -> Result<()> {
    let (sandbox, _turn) = rack()?;
    let (socket, log) = (sandbox.folder.join("agents.sock"), sandbox.folder.join("kmsg"));
    let server = Server::start_with(
        &sandbox,
        &format!("listen = \"127.0.0.1:0\"\nagent_listen = \"unix:{}\"\nwindow = \"60s\"", socket.display()),
    )?;
    fs::write(&log, "")?;
    let mut running = server.agent("host")?.seeing(log.clone(), "/dev/kmsg").start()?;
    running.await_line("reporting to")?;
    running.await_line("watching")?;
    let say =
        |message: &str| writeln!(File::options().append(true).open(&log)?, "3,9,9,-;ena 0000:00:05.0 eth0: {message}");
    let ask = || server.json("host host now");
    // Two resets, so that at most one of their reports can have come by a window's end.
    let mut ends = Vec::new();
    for resets in 1..=2 {
        say("Trigger reset is on")?;
        until("the reset to arrive", || Ok(ask().ok().filter(|answer| answer["causes"][0]["resets"] == resets)))?;
        // An answer reads the agent's state before its samples, so the one that first had the reset can be behind.
        ends.push(ask()?["agent"]["last_seen"].as_str().unwrap().parse::<jiff::Timestamp>()?);
    }
    assert!(ends.iter().any(|end| end.subsec_nanosecond() != 0), "both waited for a window's end: {ends:?}");

    let _slow = reader(&sandbox, "dawdler", "--sleep 5000")?;
    sandbox.traffic("peer", 0, "source", "udp --connect 198.18.1.2:9000 --send 1200000")?.start()?.finish()?;
    running.signal(Signal::SIGTERM)?;
    running.finish()?;
    let answer = server.json(&format!("host host {}", since_epoch().as_secs() + 1))?;
    assert_causes(&answer, &["device_reset", "slow_reader"]);
    assert_eq!(answer["agent"]["state"], "stopped");
    Ok(())
}
