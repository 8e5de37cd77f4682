//! `lab demo`. First a full WAN link: a mirror and a cache account for their part, a user's copy fills the rest, and some
//! of it no agent sees. Then that link fails, and its traffic squeezes a user of another.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;

use super::wan::{COPY, FILERS, MIRROR, Moved, Pull, Site};
use crate::harness::product::FILES_UID;
use crate::harness::sandbox::{Sandbox, binary};
use crate::harness::waiting::{now, pause, since_epoch};
use crate::netns::fabric::{CHI_CACHE, CHI_GPU, CHI_NAS, Fabric, NY_MIRROR, NY_NAS, NY_STORE, OSLO_LAB};
use crate::netns::network::WAN_MEGABITS;

const USUAL_ADDRESS: &str = "127.0.0.1:8470";
pub const TRAINING: Pull = Pull {
    from: (NY_MIRROR, FILES_UID, "httpd"),
    to: (OSLO_LAB, 1002, "train"),
    cgroup: "system.slice/slurmstepd.scope/job_884300/step_0",
    streams: 1,
    pace: "--megabits 60 --for 20",
    port: 8080,
};
const CACHE: Pull = Pull {
    from: (NY_MIRROR, FILES_UID, "httpd"),
    to: (CHI_CACHE, FILES_UID, "cached"),
    cgroup: "system.slice/cache.service",
    streams: 1,
    pace: "--megabits 3 --for 26",
    port: 80,
};
const SERVICES: &str =
    "[[service]]\nname = \"mirror\"\nunit = \"mirror\"\n[[service]]\nname = \"cache\"\nunit = \"cache\"\n";

fn tell(text: &str) {
    eprintln!("lab: {text}");
}

fn full_link(sandbox: &Sandbox, site: &Site<Fabric>) -> Result<()> {
    tell("a mirror copies from New York to Chicago for u1002, and a cache fetches for u1003, as they always do");
    let (start, mirror, cache) = (now(), MIRROR.between(NY_MIRROR, CHI_CACHE).start(sandbox)?, CACHE.start(sandbox)?);
    pause(Duration::from_secs(6))?;
    tell("u1001 starts a copy, and two filers without agents start to replicate (20 s)");
    let (copy, filers) =
        (COPY.between(NY_STORE, CHI_GPU).start(sandbox)?, FILERS.between(NY_NAS, CHI_NAS).start(sandbox)?);
    let all = [
        ("u1001's rsync", copy, None),
        ("the filers", filers, None),
        ("the mirror, in all 26 s,", mirror, Some(["mirror", "u1002", "imagenet"])),
        ("the cache", cache, Some(["cache", "u1003", "wheels"])),
    ];
    for (who, [_server, client], service) in all {
        let moved: Moved = client.json()?;
        tell(&format!("the truth: {who} received {:.1} MB on the wire", moved.wire_rx_bytes as f64 / 1e6));
        if let Some([service, user, dataset]) = service {
            let row = serde_json::json!([{
                "host": CHI_CACHE.name, "user": user, "dataset": dataset, "direction": "receive", "peer_site": "ny",
                "start": start, "end": now(), "bytes": moved.payload_bytes,
            }]);
            let (status, said) = crate::harness::http::post_json(
                &format!("{}/api/v1/services/{service}/usage", site.server.url),
                None,
                &row,
            )?;
            anyhow::ensure!(status == 200, "the {service}'s figures were refused: {said}");
        }
    }
    pause(Duration::from_millis(3500))?;
    println!("\n$ reconcile explain ny-chi\n{}", site.server.ask("explain ny-chi")?);
    Ok(())
}

fn failover(sandbox: &Sandbox, site: &Site<Fabric>) -> Result<()> {
    tell("u1002 pulls from New York to Oslo, and u1001 copies to Chicago again, each on a link of its own");
    let all = [
        TRAINING.start(sandbox)?,
        Pull { pace: "--megabits 10 --for 20", ..COPY.between(NY_STORE, CHI_GPU) }.start(sandbox)?,
    ];
    pause(Duration::from_secs(7))?;
    tell("the carrier's span of ny-chi fails, and OSPF sends its traffic by Oslo (13 s)");
    let start = since_epoch().as_secs();
    site.network.set_carrier("ny-chi", false)?;
    all.into_iter().try_for_each(|[_server, client]| client.finish().map(drop))?;
    let span = format!("{}..{}", start - 1, since_epoch().as_secs());
    pause(Duration::from_millis(3500))?;
    for question in [format!("explain ny-chi {span}"), format!("links --rows 5 {span}")] {
        println!("\n$ reconcile {question}\n{}", site.server.ask(&question)?);
    }
    site.network.set_carrier("ny-chi", true)
}

pub fn demo() -> Result<()> {
    let sandbox = Sandbox::new()?;
    tell(&format!(
        "building sites ny, chi and oslo in network namespaces: 15 routers, and {WAN_MEGABITS} Mb/s between the sites"
    ));
    let site = Site::on_a_fabric(&sandbox, USUAL_ADDRESS, true, SERVICES)?;
    tell(&format!("the dashboard is at {}", site.server.url));
    full_link(&sandbox, &site)?;
    failover(&sandbox, &site)?;
    if std::io::stdout().is_terminal() && std::io::stdin().is_terminal() {
        let server = if site.server.url.ends_with(USUAL_ADDRESS) {
            String::new()
        } else {
            format!(" --server {}", site.server.url)
        };
        tell(&format!("still up until Ctrl-C. The dashboard is at {}", site.server.url));
        tell(&format!("or, in another terminal: {} links{server}", binary("reconcile")?.display()));
        pause(Duration::MAX).ok();
    }
    tell("removing the lab");
    Ok(())
}
