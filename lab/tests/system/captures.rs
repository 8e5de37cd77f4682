//! Public captures of real switches, turned into wire bytes by pygnmi and replayed over gRPC.

use anyhow::Result;
use lab::harness::sandbox::Sandbox;
use serde_json::{Value, json};

use crate::{assert_refused, captures, port, reconcile};

#[test]
fn every_capture_gives_its_known_values_or_is_passed_over() -> Result<()> {
    let Some(folder) = captures("gnmi") else { return Ok(()) };
    let sandbox = Sandbox::new()?;
    // Each with its number of ports, one of them, and what that must show.
    let known = [
        (
            "arista_interface_state.gnmic.json",
            73,
            "Ethernet51/1",
            json!({"in_octets": "27326605", "out_octets": "26959909"}),
        ),
        ("arista_doublezero_interfaces_ifindex.prototext", 0, "", json!({})),
        ("sonic_COUNTERS_Ethernet68.json", 1, "Ethernet68", json!({"in_octets": "0", "out_octets": "0"})),
        ("sonic_COUNTERS_Ethernet_wildcard.json", 2, "Ethernet1", json!({"in_octets": "0", "out_octets": "0"})),
        (
            "sonic_COUNTERS_Ethernet68_Queues.json",
            1,
            "Ethernet68",
            json!({"in_octets": null, "/queues/2": {"name": "4", "octets": "0", "dropped_packets": "0"}}),
        ),
        (
            "telegraf_issue_14044.responses.json",
            1,
            "FourHundredGigE0/2/0/3",
            json!({"description": "REDACTED", "in_octets": null}),
        ),
        ("telegraf_issue_14063.responses.json", 1, "1", json!({"in_octets": "0", "out_octets": "0"})),
        ("telegraf_issue_14530.responses.json", 1, "Ethernet35", json!({"in_octets": "0", "out_octets": "0"})),
        (
            "telegraf_issue_16476.responses.json",
            1,
            "1",
            json!({"in_octets": "95890972327359", "out_octets": "885293268981054"}),
        ),
        (
            "telegraf_issue_16515.responses.json",
            1,
            "xe-0/0/0:0",
            json!({"lag": null, "/queues/0": {"name": "0", "octets": "25084650213", "dropped_packets": "0"}}),
        ),
        ("telegraf_issue_17412.responses.json", 1, "Eth-Trunk5.1234", json!({"up": false, "in_octets": null})),
        ("telegraf_issue_17622.responses.json", 0, "", json!({})),
    ];
    for file in std::fs::read_dir(&folder)? {
        let name = file?.file_name().to_string_lossy().into_owned();
        let is_capture = name.ends_with(".json") || name.ends_with(".prototext");
        assert!(!is_capture || known.iter().any(|(known, ..)| *known == name), "{name} is not replayed");
    }
    for (file, count, name, expected) in known {
        let capabilities = file.starts_with("arista").then(|| folder.join("arista_capabilities.txt"));
        let replay = sandbox.peer("replay_capture.py")?.arg(folder.join(file));
        let mut target = capabilities.iter().fold(replay, |replay, path| replay.arg(path)).start()?;
        let time = if count > 2 { 6 } else { 2 };
        let ended = reconcile(
            &sandbox,
            &format!("probe --gnmi {} --tls off --for {time}s --json", target.await_line("listening on ")?),
        )?;
        if count == 0 {
            assert_refused(&ended, 1, &["sends updates, but with no port's byte counter"]);
            continue;
        }
        let probed: Value = serde_json::from_str(&ended.out).unwrap_or_else(|_| panic!("{file}: {ended:?}"));
        let ports = probed["ports"].as_array().unwrap();
        let is_read_once = ports.iter().any(|port| !port["in_octets"].is_null() || !port["out_octets"].is_null())
            && ports.iter().all(|port| port["in_bytes"].is_null() && port["out_bytes"].is_null());
        let warnings: Vec<bool> = ended.err.lines().map(|line| line.contains("only one sample came")).collect();
        assert_eq!((ports.len(), warnings), (count, Vec::from_iter(is_read_once.then_some(true))), "{file}");
        assert_eq!(probed["profile"], if capabilities.is_some() { "eos" } else { "openconfig" });
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(port(&probed, name).pointer(key).unwrap_or(&port(&probed, name)[key]), value, "{file}: {key}");
        }
    }
    Ok(())
}
