//! More flows, peers and processes than the tables hold.

use anyhow::Result;
use lab::demo::wan::Moved;
use lab::harness::usage;
use lab::netns::rack;
use serde_json::json;

use crate::Watch;

#[test]
fn a_million_short_flows_are_counted_exactly_in_bounded_memory() -> Result<()> {
    let sandbox = rack::build()?;
    sandbox.sh("switch", "ip route replace blackhole 198.19.0.0/17")?;
    let watch = Watch::start(&sandbox, "--flow-entries 16 --count-entries 4096")?;
    let flows = |count: u32| {
        let arguments = format!("udp --connect 198.19.0.1:9000 --spread 30000 --repeat {count} --send 1 --size 10");
        sandbox.traffic("host", 1001, "scanner", &arguments)?.start()?.json::<Moved>()
    };
    let memory = || usage::resident(watch.top.pid()).unwrap().1 + usage::map_memory(watch.top.pid());
    let (first, early) = (flows(200_000)?, memory());
    let (rest, late) = (flows(800_000)?, memory());
    assert_eq!(first.sockets + rest.sockets, 1_000_000);
    assert!(late < early + 4_000_000, "five times the flows took memory from {early} to {late}");
    let seen = watch.stop()?;
    seen.assert_exact();
    assert_eq!(seen.claimed(json!({"uid": 1001, "program": "scanner"})), [0, 0, 52_000_000, 1_000_000]);
    Ok(())
}

#[test]
fn when_even_owners_find_no_room_the_rest_is_overflow_and_the_total_holds() -> Result<()> {
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "--flow-entries 16 --count-entries 16")?;
    let script = format!(
        "for n in $(seq 100); do {} udp --connect 198.19.0.1:9000 --spread 10 --repeat 10 --send 1; done",
        sandbox.program("many")?.display()
    );
    sandbox.launch("sh").on("host").user(1001).arg("-ec").arg(script).start()?.finish()?;
    let seen = watch.stop()?;
    seen.assert_exact();
    assert!(seen.port[3] >= 1000 && seen.claimed(json!({"kind": "overflow"}))[3] > 0, "{:#}", seen.summary);
    Ok(())
}

#[test]
fn a_thousand_processes_that_exit_at_once_are_all_named() -> Result<()> {
    let sandbox = rack::build()?;
    let watch = Watch::start(&sandbox, "")?;
    let far = sandbox.traffic("peer", 0, "far", "tcp --listen 198.19.0.1:9000 --repeat 1000")?.ready()?;
    let script = format!(
        "for n in $(seq 1000); do {} tcp --connect 198.19.0.1:9000 --send 10000 --leave; done",
        sandbox.program("brief")?.display()
    );
    sandbox.launch("sh").on("host").user(1001).arg("-ec").arg(script).start()?.finish()?;
    assert_eq!(far.json::<Moved>()?.payload_bytes, 10_000_000);
    let seen = watch.stop()?;
    assert_eq!(seen.claimed(json!({"uid": 1001, "program": "brief"})), seen.port);
    Ok(())
}
