//! Reloading, detection and the doctor, on invented switches.

use std::fs;

use anyhow::Result;
use gnmi_proto::Notification;
use gnmi_proto::typed_value::Value::UintVal;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::until;
use lab::stand_ins::scripted::{Passes, Scripted, notification, text};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::mishaps::{counting, octets};
use crate::{during, reconcile};

const DEFAULTS: &str = "include = ['switches/*.toml']\n[switch_defaults]\ntls = 'off'\nsite = 'ny'\n[[site]]\nname = 'ny'\n[[site]]\nname = 'chi'\n";

/// An EOS switch with `neighbour` on Ethernet49/1, whose queue drops 10 packets a pass.
pub fn eos(neighbour: &'static str) -> Result<Scripted> {
    const PORT: &str = "interfaces/interface[name=Ethernet49/1]";
    Scripted::start("arista-intf-augments", None, move |_, path| {
        let passes: Passes = if path.ends_with("counters") {
            let leaves = |pass| {
                [("in-octets", 0), ("out-octets", pass * 100_000), ("out-pkts", pass * 100), ("out-discards", 0)]
            };
            Box::new(move |pass| {
                vec![notification(
                    &format!("{PORT}/state/counters"),
                    leaves(pass).map(|(leaf, value)| (leaf, UintVal(value))),
                )]
            })
        } else if path.starts_with("lldp") {
            let leaves = move || [("system-name", text(format!("{neighbour}.example"))), ("port-id", text("Et49/1"))];
            Box::new(move |_| vec![notification(&format!("lldp/{PORT}/neighbors/neighbor[id=1]/state"), leaves())])
        } else if path.starts_with("qos") {
            let queue = "qos/interfaces/interface[interface-id=Ethernet49/1]/output/queues/queue[name=1]/state";
            Box::new(move |pass| vec![notification(queue, [("dropped-pkts", UintVal(5000 + pass * 10))])])
        } else {
            return None;
        };
        Some(passes)
    })
}

#[test]
fn a_reload_adds_a_switch_without_touching_the_others_and_a_bad_one_changes_nothing() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (ny, chi, folder) = (eos("chi-sw")?, eos("ny-sw")?, sandbox.folder.join("switches"));
    fs::create_dir(&folder)?;
    fs::write(folder.join("ny.toml"), format!("[[switch]]\nname = 'ny-sw'\ngnmi = '{}'", ny.address))?;
    let mut server = Server::start(&sandbox, "127.0.0.1:0", DEFAULTS)?;
    server.await_sources(1)?;

    let added = format!("[[switch]]\nname = 'chi-sw'\ngnmi = '{}'\nsite = 'chi'", chi.address);
    fs::write(folder.join("chi.toml"), added.replace("'chi'", "'chj'"))?;
    server.process.signal(Signal::SIGHUP)?;
    server.process.await_line("the old one stands")?;
    let status = server.json("status")?;
    assert!(
        status["reload_error"].as_str().unwrap().contains("chi.toml:4: site: there is no site \"chj\""),
        "{status}"
    );
    assert_eq!(
        (status["switches"].as_array().unwrap().len(), &status["switches"][0]["state"]),
        (1, &json!("reporting"))
    );

    fs::write(folder.join("chi.toml"), added)?;
    server.process.signal(Signal::SIGHUP)?;
    let status = until("the link to be found", || {
        Ok(Some(server.json("status")?).filter(|status| status["discovered_links"] == 1))
    })?;
    let own = &status["switches"][1];
    assert_eq!(
        [&status["reload_error"], &own["profile"], &own["cache_age_seconds"], &own["neighbours"]],
        [&Value::Null, &json!("eos"), &json!(5.0), &json!(1)]
    );
    assert_eq!(
        (&own["lacks"], ny.calls().connections()),
        (&json!(["port state", "speeds", "descriptions", "LAG members"]), 1)
    );

    let (span, ()) = during(|| lab::harness::waiting::pause(std::time::Duration::from_secs(2)))?;
    let way = until("the queue's drops to be in the answer", || {
        let answer = server.json(&format!("explain ny-sw:et49/1 {span}"))?;
        Ok(answer["directions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|way| way["from"] == "ny-sw:Ethernet49/1" && way["dropped_frames"].as_u64() > Some(0))
            .cloned())
    })?;
    assert!(way["to"] == "chi-sw:Ethernet49/1" && way["dropped_frames"].as_u64() < Some(100), "{way}");

    fs::remove_file(folder.join("chi.toml"))?;
    server.process.signal(Signal::SIGHUP)?;
    until("the switch and its link to go", || Ok((server.json("status")?["discovered_links"] == 0).then_some(())))
}

#[test]
fn the_doctor_finds_each_fault_and_gives_its_fix() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (ny, chi) = (eos("chi-sw")?, eos("ny-sw")?);
    let stale = counting("", None, |pass| vec![octets("Et1", pass / 3 * 1_000_000)])?;
    let idle = counting("", None, |pass| vec![octets("Et1", pass / 3 * 300)])?;
    let late = counting("", None, |pass| {
        [octets("Et1", pass * 1_000_000)]
            .map(|own| Notification { timestamp: own.timestamp - 3_600_000_000_000, ..own })
            .into()
    })?;
    let (refusing, gone) = (
        Scripted::start("", None, |_, _| None)?,
        std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string(),
    );
    let switches = [
        ("ny-sw", &ny.address, ""),
        ("chi-sw", &chi.address, "profile = 'junos'"),
        ("stale", &stale.address, "profile = 'linux'"),
        ("idle", &idle.address, "profile = 'linux'"),
        ("late", &late.address, ""),
        ("refusing", &refusing.address, ""),
        ("gone", &gone, ""),
    ];
    let switches =
        switches.map(|(name, address, more)| format!("[[switch]]\nname = '{name}'\ngnmi = '{address}'\n{more}\n"));
    let path = sandbox.folder.join("doctor.toml");
    fs::write(
        &path,
        format!("{DEFAULTS}{}[[link]]\nname = 'wrong'\nends = ['ny-sw:Et49/1', 'late:Et2']", switches.concat()),
    )?;
    let ended = reconcile(&sandbox, &format!("doctor --config {} --for 12s --json", path.display()))?;
    let found: Value = serde_json::from_str(&ended.out)?;
    assert_eq!(
        (ended.status.code(), &found["ok"], &found["database"]["level"]),
        (Some(1), &json!(false), &json!("ok"))
    );
    let expected = [
        ("chi-sw", "profile", "answers like eos"),
        ("gone", "login", "cannot connect"),
        ("idle", "refresh", "it was idle"),
        ("late", "clock", "3600 s off"),
        ("late", "links", "no such port; did you mean Et1?"),
        ("late", "paths", "enable LLDP"),
        ("late", "refresh", "would find gaps sooner"),
        ("ny-sw", "links", "LLDP says chi-sw:Ethernet49/1"),
        ("refusing", "login", "subscription was refused"),
        ("stale", "refresh", "about every 3 s"),
    ];
    for (name, check, words) in expected {
        let notes = &found["switches"].as_array().unwrap().iter().find(|one| one["name"] == name).unwrap()["notes"];
        assert!(
            notes
                .as_array()
                .unwrap()
                .iter()
                .any(|note| note["check"] == check && note["text"].as_str().unwrap().contains(words)),
            "{name}: {notes}"
        );
    }
    assert_eq!(ended.out.matches("set it by NTP").count(), 1);
    let fine = reconcile(&sandbox, &format!("doctor --config {} --switch ny-sw --for 2s", path.display()))?;
    assert!(fine.status.success() && fine.out.starts_with("1 of 1 switch can be read."), "{fine:?}");
    Ok(())
}
