use anyhow::Result;
use lab::demo::wan::{Moved, Site};
use lab::harness::product::FILES_UID;
use lab::harness::sandbox::Sandbox;
use lab::netns::network::*;
use serde_json::{Value, json};

use crate::{assert_within, claimed, during, number, settled};

/// `client` connects to `server` at `address`, and pulls or pushes. Returns the wire bytes that the receiver got.
fn copy(
    sandbox: &Sandbox,
    (client, uid, program): (Host, u32, &str),
    server: Host,
    address: &str,
    pull: bool,
) -> Result<u64> {
    let [serving, asking] = if pull { ["--send 20000000", ""] } else { ["", "--send 20000000"] };
    let server =
        sandbox.traffic(server.name, FILES_UID, "filed", &format!("tcp --listen {address}:8730 {serving}"))?.ready()?;
    let client =
        sandbox.traffic(client.name, uid, program, &format!("tcp --connect {address}:8730 {asking}"))?.start()?;
    let (client, server): (Moved, Moved) = (client.json()?, server.json()?);
    Ok(if pull { server.delivered_to(client) } else { client.delivered_to(server) })
}

#[track_caller]
fn assert_adds_up(answer: &Value) {
    for way in answer["directions"].as_array().unwrap() {
        assert_eq!(claimed(way, json!({})), number(&way["claimed_bytes"]));
        assert_eq!(
            number(&way["claimed_bytes"]).checked_add_signed(way["unclaimed_bytes"].as_i64().unwrap()),
            way["measured_bytes"].as_u64()
        );
    }
}

#[test]
fn pulls_and_pushes_are_charged_once_to_whoever_asked_on_every_link_they_cross() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, "127.0.0.1:0")?;
    let (span, [pulled, pushed, in_transit]) = during(|| {
        Ok([
            copy(&sandbox, (CHI_GPU, 1001, "rsync"), NY_STORE, &NY_STORE.v4(), true)?,
            copy(&sandbox, (NY_MIRROR, 1002, "upload"), CHI_CACHE, &CHI_CACHE.v6(), false)?,
            copy(&sandbox, (CHI_CACHE, 1003, "fetch"), OSLO_LAB, &OSLO_LAB.v6(), true)?,
        ])
    })?;
    let answer = settled(&site.server, "ny-chi", &span)?;
    let (east, west) = (&answer["directions"][0], &answer["directions"][1]);
    assert_eq!(
        [&east["from"], &east["verdict"], &west["verdict"]],
        ["ny-sw:Ethernet49", "balanced", "balanced"],
        "{answer:#}"
    );
    assert_adds_up(&answer);
    let pull = json!({"kind": "process", "host": "chi-gpu1", "uid": 1001, "user": "u1001", "program": "rsync"});
    assert_within(0.5, "the pull", claimed(east, pull.clone()), pulled);
    assert_within(
        0.5,
        "the push",
        claimed(east, json!({"host": "ny-mirror1", "user": "u1002", "program": "upload"})),
        pushed,
    );
    assert_within(0.5, "all claims", number(&east["claimed_bytes"]), pulled + pushed + in_transit);
    assert!(claimed(east, json!({"uid": FILES_UID})) < 1000, "the file servers only answered: {east:#}");

    let fetch = json!({"host": "chi-cache1", "user": "1003", "program": "fetch"});
    assert_within(0.5, "transit on ny-chi", claimed(east, fetch.clone()), in_transit);
    let first_leg = settled(&site.server, "oslo-ny", &span)?;
    assert_within(0.5, "transit on oslo-ny", claimed(&first_leg["directions"][0], fetch), in_transit);
    assert_eq!(first_leg["directions"][0]["verdict"], "balanced");
    assert_eq!(claimed(&first_leg["directions"][0], json!({"uid": 1001})), 0);

    for name in ["chi-gpu1:eth0", "chi-sw:Ethernet1"] {
        let host = settled(&site.server, name, &span)?;
        assert_eq!([&host["link"], &host["directions"][0]["verdict"]], ["chi-gpu1:eth0", "balanced"]);
        assert_within(0.5, "the pull on its host's link", claimed(&host["directions"][0], pull.clone()), pulled);
    }
    assert!(site.server.ask(&format!("explain ny-chi {span}"))?.contains("ny-store1 -> chi-gpu1"));
    Ok(())
}

#[test]
fn traffic_between_hosts_without_agents_is_a_gap_of_its_size_and_measured_is_the_ports_counter() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, "127.0.0.1:0")?;
    // With no ARP or neighbour discovery of its own, the link is silent whenever the hosts are.
    for (switch, own, other) in [("ny-sw", 1, 2), ("chi-sw", 2, 1)] {
        let script = format!(
            "ip link set Ethernet49 address 02:00:00:00:00:0{own}; echo 1 > /proc/sys/net/ipv6/conf/Ethernet49/disable_ipv6
             ip neighbour replace 198.19.0.{other} lladdr 02:00:00:00:00:0{other} dev Ethernet49"
        );
        sandbox.sh(switch, &script)?;
    }
    lab::harness::waiting::pause(std::time::Duration::from_secs(1))?;
    let before = sandbox.counters("ny-sw", "Ethernet49")?;
    let (span, (unseen, half_seen)) = during(|| {
        Ok((
            copy(&sandbox, (CHI_NAS, 0, "replicate"), NY_NAS, &NY_NAS.v4(), true)?,
            copy(&sandbox, (CHI_GPU, 1001, "rsync"), NY_NAS, &NY_NAS.v4(), true)?,
        ))
    })?;
    let answer = settled(&site.server, "ny-chi", &span)?;
    let (after, east) = (sandbox.counters("ny-sw", "Ethernet49")?, &answer["directions"][0]);
    assert_eq!(number(&east["measured_bytes"]), after[2] - before[2]);
    assert_eq!(number(&answer["directions"][1]["measured_bytes"]), after[0] - before[0]);
    assert_eq!(east["verdict"], "gap");
    assert_adds_up(&answer);
    assert_within(1.0, "the gap", number(&east["unclaimed_bytes"]), unseen);
    assert_within(0.5, "the pull from a host with no agent", claimed(east, json!({"uid": 1001})), half_seen);

    let filer = &settled(&site.server, "chi-nas1:eth0", &span)?["directions"][0];
    assert_eq!([&filer["verdict"], &filer["claimed_bytes"]], [&json!("unknown"), &Value::Null]);
    let links = site.server.ask(&format!("links {span}"))?;
    assert!(links.starts_with("9 links: 6 balanced, 1 gap, 2 unknown"), "{links}");
    Ok(())
}
