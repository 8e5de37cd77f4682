//! The books inside a site, on real packets through FRR's routers, with nothing configured of the fabric.

use std::time::Duration;

use anyhow::Result;
use lab::demo::wan::{COPY, FILERS, MIRROR, Moved, Pull, Site};
use lab::harness::sandbox::Sandbox;
use lab::harness::served::node;
use lab::harness::waiting::pause;
use lab::netns::fabric::*;
use serde_json::{Value, json};

use crate::{assert_within, claimed, during, number, settled};

/// The wire bytes that each got.
pub fn pull_all<const N: usize>(
    sandbox: &Sandbox,
    pulls: [Pull; N],
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<[u64; N]> {
    let running = pulls.iter().map(|pull| pull.start(sandbox)).collect::<Result<Vec<_>>>()?;
    meanwhile()?;
    let moved = |[server, client]: [lab::harness::process::Running; 2]| {
        let client: Moved = client.json()?;
        Ok(server.json::<Moved>()?.delivered_to(client))
    };
    Ok(running.into_iter().map(moved).collect::<Result<Vec<_>>>()?.try_into().unwrap())
}

#[track_caller]
pub fn way_from<'a>(answer: &'a Value, switch: &str) -> &'a Value {
    let mut ways = answer["directions"].as_array().unwrap().iter();
    ways.find(|way| way["from"].as_str().unwrap().starts_with(switch)).unwrap_or_else(|| panic!("{answer:#}"))
}

#[test]
fn a_leafs_uplinks_name_their_users_size_a_gap_and_show_who_filled_them() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let uplink = |spine: u8| {
        let ends = format!("[\"ny-leaf1:Ethernet{}\", \"ny-spine{spine}:Ethernet1\"]", 48 + spine);
        format!("[[link]]\nname = \"up{spine}\"\nends = {ends}\ncapacity = \"40M\"\n")
    };
    let site = Site::on_a_fabric(&sandbox, "127.0.0.1:0", true, &(uplink(1) + &uplink(2)))?;
    let server = &site.server;
    let paced = |pull: Pull, port| Pull { pace: "--megabits 3 --for 8", streams: 4, port, ..pull };
    // The filers' addresses are learnt from their first packets.
    pull_all(&sandbox, [Pull { pace: "--megabits 0.01 --for 4", ..FILERS.between(NY_NAS, CHI_NAS) }], || Ok(()))?;
    let pulls = [
        paced(COPY.between(NY_STORE, NY_MIRROR), 8001),
        paced(MIRROR.between(NY_STORE, NY_GPU), 8002),
        paced(FILERS.between(NY_NAS, CHI_NAS), 8003),
        paced(MIRROR.between(NY_NAS, NY_MIRROR), 8004),
        paced(MIRROR.between(NY_NAS, CHI_GPU), 8005),
    ];
    let (gap, [across, _, unseen, _, from_the_filer]) = during(|| pull_all(&sandbox, pulls, || Ok(())))?;

    let first = settled(server, "ny-leaf1:Ethernet50", &gap)?;
    let up = way_from(&first, "ny-leaf1");
    assert_eq!([&first["link"], &up["verdict"]], ["ny-leaf1:uplinks", "balanced"], "{first:#}");
    assert_eq!(up["members"].as_array().unwrap().len(), 2);
    assert_within(0.5, "the user across the spines", claimed(up, json!({"user": "u1001", "program": "rsync"})), across);
    assert_eq!(claimed(up, json!({"host": "ny-gpu1"})), 0, "that stayed under the leaf");
    assert_within(0.5, "all claims", number(&up["claimed_bytes"]), across);

    let second = settled(server, "ny-leaf2:uplinks", &gap)?;
    let up = way_from(&second, "ny-leaf2");
    assert_eq!(up["verdict"], "gap", "{second:#}");
    assert_within(1.0, "the gap", number(&up["unclaimed_bytes"]), unseen);
    assert_within(0.5, "the pull from the filer", claimed(up, json!({"host": "chi-gpu1"})), from_the_filer);
    let suspect = &up["suspects"][0];
    assert_eq!([&suspect["port"], &suspect["addresses"][0]], ["ny-leaf2:Ethernet3", &NY_NAS.v4()], "{up:#}");
    let border = settled(server, "ny-border:Ethernet1", &gap)?;
    assert_within(1.0, "the gap to the border", number(&way_from(&border, "ny-spine")["unclaimed_bytes"]), unseen);

    let listed = server.ask(&format!("links --site ny --kind fabric --rows 2 {gap}"))?;
    assert!(
        listed.starts_with("3 links of 18: 1 balanced, 2 gap") && listed.contains("And 1 more: 1 in use."),
        "{listed}"
    );
    let all = server.json(&format!("links {gap}"))?;
    let all = all["links"].as_array().unwrap();
    assert!(
        all.iter().flat_map(|link| link["directions"].as_array().unwrap()).all(|way| way["verdict"] != "unknown"),
        "{all:#?}"
    );
    assert!(all[17]["link"].as_str().unwrap().contains("oslo"), "the idle come last: {}", all[17]["link"]);

    ["Ethernet49", "Ethernet50"].iter().try_for_each(|port| shape(&sandbox, "ny-leaf1", port, 40))?;
    let steady = Pull { pace: "--megabits 25 --for 20", port: 8006, ..MIRROR.between(NY_GPU, NY_MIRROR) };
    let greedy = Pull { pace: "--for 12", streams: 24, port: 8007, ..COPY.between(NY_STORE, NY_MIRROR) };
    let mut filled = String::new();
    pull_all(&sandbox, [steady], || {
        pause(Duration::from_secs(5))?;
        filled = during(|| pull_all(&sandbox, [greedy], || Ok(())))?.0;
        Ok(())
    })?;
    let full = settled(server, "ny-leaf1", &filled)?;
    let up = way_from(&full, "ny-leaf1");
    assert_eq!([&up["condition"], &up["verdict"], &up["claims"][0]["user"]], ["full", "balanced", "u1001"], "{full:#}");
    assert_eq!(up["squeezed"][0]["user"], "svc-mirror", "{up:#}");
    assert!(up["members"].as_array().unwrap().iter().all(|member| number(&member["dropped_frames"]) > 0));
    let who = server.ask(&format!("who u1001 {filled}"))?;
    assert!(who.contains("SQUEEZED svc-mirror") && who.contains("on ny-leaf1:uplinks"), "{who}");
    let report = server.json(&format!("report {filled}"))?;
    assert_eq!(
        [&report["fabric"][0]["link"], &report["fabric"][0]["top_users"][0]["name"]],
        ["ny-leaf1:uplinks", "u1001"]
    );

    let browsed = node(&server.url, "--test tests/fabric.test.js")?.env("GAP", gap).env("FILLED", filled).status()?;
    assert!(browsed.success());
    Ok(())
}
