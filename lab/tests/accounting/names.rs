//! Who a socket's bytes are charged to, and what they are called.

use std::fs;

use anyhow::Result;
use lab::netns::rack;
use serde_json::json;

use crate::{DATAGRAMS, Watch, exchange};

const SEND: &str = "udp --connect 198.19.0.1:9000 --send 120000";
const SINK: &str = "udp --listen 198.19.0.1:9000";

#[test]
fn scripts_transports_units_jobs_and_pods_are_named_and_arguments_never_are() -> Result<()> {
    let sandbox = rack::build()?;
    let _sink = sandbox.traffic("peer", 0, "far", SINK)?.ready()?;
    let (pod, container, logs) = ("1b2c3d4e-0000-4aaa-8bbb-0123456789ab", "c0".repeat(32), sandbox.folder.join("log"));
    fs::create_dir_all(logs.join(format!("pods/research_train-7f9c_{pod}")))?;
    let top = lab::harness::product::agent(&sandbox, "host", "top --json --interface eth0")?
        .seeing(logs, "/var/log")
        .ready()?;
    let watch = Watch { before: [0; 4], ports: &[], sandbox: &sandbox, top };

    let script = sandbox.folder.join("train.pl");
    fs::write(
        &script,
        "socket(S, 2, 2, 0); connect(S, pack('SnC4x8', 2, 9000, 198, 19, 0, 1)); send(S, 'x' x 1200, 0) for 1..100;",
    )?;
    sandbox.launch("perl").on("host").user(1001).arg("-w").arg(script).args("--token s3cret").start()?.finish()?;
    let rsync = sandbox.folder.join("rsync");
    std::os::unix::fs::symlink("/bin/sh", &rsync)?;
    let through = format!("{} {SEND}; true", sandbox.program("ssh")?.display());
    sandbox.launch(rsync).on("host").user(1002).arg("-c").arg(through).start()?.finish()?;
    let cgroups = [
        "system.slice/mirror.service".to_owned(),
        "system.slice/slurmstepd.scope/job_884213/step_0/user/task_0".into(),
        format!("kubepods.slice/kubepods-pod{}.slice/cri-containerd-{container}.scope", pod.replace('-', "_")),
    ];
    for cgroup in cgroups.map(|path| format!("host/{path}")) {
        sandbox.traffic("host", 4242, "a-name-longer-than-comm\x1b[2J", SEND)?.cgroup(&cgroup).start()?.finish()?;
    }

    let seen = watch.stop()?;
    for owner in [
        json!({"user": "u1001", "program": "perl train.pl"}),
        json!({"user": "u1002", "program": "rsync", "via": "ssh"}),
        json!({"user": "4242", "program": "a-name-longer-than-comm\x1b[2J", "unit": "mirror.service"}),
        json!({"job": "884213"}),
        json!({"pod": "research/train-7f9c", "container": &container[..12]}),
    ] {
        assert_eq!(seen.claimed(owner.clone()), DATAGRAMS, "{owner} in {:#}", seen.summary);
    }
    assert!(!seen.summary.to_string().contains("s3cret"));
    Ok(())
}

#[test]
fn a_reused_pid_or_tuple_belongs_to_its_new_owner_and_a_closed_port_to_nobody() -> Result<()> {
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "")?;
    let sink = sandbox.traffic("peer", 0, "far", SINK)?.ready()?;
    let mut first = sandbox.traffic("host", 0, "first", SEND)?.start()?;
    first.end()?;
    sandbox.traffic("host", 0, "second", &format!("{SEND} --pid {}", first.pid()))?.start()?.finish()?;
    drop(sink);

    let datagrams = "udp --bind 198.19.0.1:7000 --connect 198.18.1.2:7000 --via addressed --send 120000";
    for uid in [1001, 1002] {
        exchange(&sandbox, uid, "udp --listen 0.0.0.0:7000", datagrams)?;
        // One pair of ports, first with the host connecting and then with it listening.
        exchange(
            &sandbox,
            uid + 10,
            "tcp --bind 198.18.1.2:7001 --connect 198.19.0.1:7001 --reset",
            "tcp --listen 198.19.0.1:7001 --send 500000",
        )?;
        exchange(
            &sandbox,
            uid + 20,
            "tcp --listen 198.18.1.2:7001 --reset",
            "tcp --bind 198.19.0.1:7001 --connect 198.18.1.2:7001 --send 500000",
        )?;
    }
    sandbox.traffic("peer", 0, "far", datagrams)?.start()?.finish()?;

    let seen = watch.stop()?;
    seen.assert_exact();
    assert_eq!(["first", "second"].map(|program| seen.claimed(json!({ "program": program }))), [DATAGRAMS; 2]);
    assert_eq!([1001, 1002].map(|uid| seen.claimed(json!({ "uid": uid }))), [[124_200, 100, 0, 0]; 2]);
    assert_eq!(seen.claimed(json!({"kind": "kernel"}))[..2], [124_200, 100]);
    for uid in [1011, 1012, 1021, 1022] {
        assert!((520_000..700_000).contains(&seen.claimed(json!({ "uid": uid }))[0]), "{uid} in {:#}", seen.summary);
    }
    Ok(())
}

#[test]
fn a_tool_that_inspects_sockets_is_never_taken_for_their_user() -> Result<()> {
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "")?;
    let _far = sandbox.traffic("peer", 0, "far", "tcp --listen 198.19.0.1:9000")?.ready()?;
    let mover =
        sandbox.traffic("host", 1001, "mover", "tcp --connect 198.19.0.1:9000 --send 9000000000 --for 3")?.start()?;
    // It locks each socket, and on unlocking sends whatever had queued up.
    let inspector =
        sandbox.launch("sh").on("host").arg("-c").arg("for n in $(seq 1000); do ss -ti > /dev/null; done").start()?;
    mover.finish()?;
    drop(inspector);
    let seen = watch.stop()?;
    assert_eq!(seen.claimed(json!({"kind": "process"})), seen.claimed(json!({"uid": 1001})), "{:#}", seen.summary);
    assert!(seen.claimed(json!({"uid": 1001}))[2] > 100_000);
    Ok(())
}

#[test]
#[ignore = "needs the BPF security module"]
fn a_handed_socket_that_is_only_ever_read_goes_to_its_reader() -> Result<()> {
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "")?;
    let handing =
        format!("udp --listen 0.0.0.0:7000 --hand-uid 1001 --hand-to {}", sandbox.program("reader")?.display());
    let mut superserver = sandbox.traffic("host", 0, "superserver", &handing)?.start()?;
    superserver.await_line("reading")?;
    sandbox.traffic("peer", 0, "far", "udp --connect 198.18.1.2:7000 --send 120000")?.start()?.finish()?;
    let seen = watch.stop()?;
    assert!(seen.hook("readers", "active").contains("every read"));
    assert_eq!(seen.claimed(json!({"uid": 1001, "program": "reader"})), [124_200, 100, 0, 0]);
    Ok(())
}

#[test]
fn a_connection_passes_to_a_reader_that_sleeps_on_it_with_its_first_packets() -> Result<()> {
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "--without readers")?;
    let handing =
        format!("tcp --listen 0.0.0.0:7000 --hand-uid 1001 --hand-to {}", sandbox.program("reader")?.display());
    let mut superserver = sandbox.traffic("host", 0, "superserver", &handing)?.ready()?;
    // Too few bytes for the reader to open the window itself.
    let sending = "tcp --connect 198.18.1.2:7000 --send 50000 --size 1000 --megabits 1 --hold";
    let mut far = sandbox.traffic("peer", 0, "far", sending)?.ready()?;
    superserver.await_line("reading")?;
    far.release();
    far.finish()?;
    superserver.finish()?;
    let seen = watch.stop()?;
    let [received, ..] = seen.claimed(json!({"uid": 1001, "program": "reader"}));
    assert!(received > 40_000, "{:#}", seen.summary);
    Ok(())
}

#[test]
fn a_socket_passes_to_a_reader_that_waits_in_epoll_or_poll_with_its_first_packets() -> Result<()> {
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "--without readers")?;
    let ways = [(1001, "tcp", "epoll"), (1002, "tcp", "poll"), (1003, "udp", "epoll"), (1004, "udp", "plain")];
    for (uid, protocol, via) in ways {
        let reader = sandbox.program("reader")?;
        let handing =
            format!("{protocol} --listen 0.0.0.0:{uid} --via {via} --hand-uid {uid} --hand-to {}", reader.display());
        let mut superserver = sandbox.traffic("host", 0, "superserver", &handing)?.ready()?;
        // Too few bytes for the reader to open the window itself.
        let sending = format!("{protocol} --connect 198.18.1.2:{uid} --send 50000 --size 1000 --megabits 1 --hold");
        let mut far = sandbox.traffic("peer", 0, "far", &sending)?.ready()?;
        superserver.await_line("reading")?;
        far.release();
        far.finish()?;
    }
    let seen = watch.stop()?;
    seen.assert_exact();
    for (uid, ..) in ways {
        let [received, ..] = seen.claimed(json!({"uid": uid, "program": "reader"}));
        assert!(received > 45_000, "{uid}: {:#}", seen.summary);
    }
    Ok(())
}

#[test]
fn a_container_that_comes_after_the_agent_has_its_datagrams_named() -> Result<()> {
    let sandbox = rack::build()?;
    sandbox.add_node("container")?;
    let watch = Watch::start(&sandbox, "")?;
    let programs = || lab::harness::usage::links(watch.top.pid());
    let before = programs();
    sandbox.cable(("host", "veth0"), ("container", "eth0"))?;
    sandbox.sh("host", &format!("{}; ip address add 198.18.2.1/24 dev veth0", lab::netns::network::FORWARD))?;
    sandbox.sh("container", "ip address add 198.18.2.2/24 dev eth0; ip route add default via 198.18.2.1")?;
    sandbox.sh("switch", "ip route replace blackhole 198.19.0.0/17")?;
    lab::harness::waiting::until("the senders' hook", || Ok((programs() == before + 1).then_some(())))?;
    let sender = sandbox.traffic("container", 1001, "late", "udp --connect 198.19.0.1:9000 --send 120000")?;
    sender.cgroup("host/container").start()?.finish()?;
    assert_eq!(watch.stop()?.claimed(json!({"uid": 1001})), crate::DATAGRAMS);
    Ok(())
}

#[test]
fn datagrams_still_on_their_way_when_a_container_closes_its_socket_keep_their_owner() -> Result<()> {
    let sandbox = rack::build()?;
    sandbox.add_node("container")?;
    sandbox.cable(("host", "veth0"), ("container", "eth0"))?;
    sandbox.sh("host", &format!("{}; ip address add 198.18.2.1/24 dev veth0", lab::netns::network::FORWARD))?;
    // The queue holds them until long after the sender has gone.
    let slow = "ip address add 198.18.2.2/24 dev eth0; ip route add default via 198.18.2.1
                tc qdisc add dev eth0 root tbf rate 1mbit burst 2k limit 200k";
    sandbox.sh("container", slow)?;
    sandbox.sh("switch", "ip route replace blackhole 198.19.0.0/17")?;
    let watch = Watch::start(&sandbox, "")?;
    let sender =
        sandbox.traffic("container", 1001, "brief", "udp --connect 198.19.0.1:9000 --send 60000 --size 3000")?;
    sender.cgroup("host/container").start()?.finish()?;
    // Each of the 20 is three fragments.
    assert_eq!(watch.stop()?.claimed(json!({"uid": 1001, "program": "brief"})), [0, 0, 62_200, 60]);
    Ok(())
}
