//! The hooks beside other people's programs, after a crash, and switched off.

use std::time::Duration;

use anyhow::Result;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::pause;
use lab::netns::rack;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{DATAGRAMS, Watch, exchange, send_datagrams};

/// The programs on eth0's egress filters, in order.
fn filters(sandbox: &Sandbox) -> Result<Vec<&'static str>> {
    let shown = sandbox.sh_output("host", "tc filter show dev eth0 egress")?;
    Ok(shown
        .lines()
        .filter_map(|line| ["reconcile_tx", "foreign"].into_iter().find(|name| line.contains(&format!(" {name}"))))
        .collect())
}

fn add_foreign_filter(sandbox: &Sandbox) -> Result<()> {
    let object = rack::foreign_object(sandbox)?;
    let add =
        format!("tc filter add dev eth0 egress pref 1 protocol all bpf da obj {} sec classifier", object.display());
    sandbox.sh("host", &format!("tc qdisc add dev eth0 clsact 2> /dev/null || true; {add}"))
}

#[test]
fn a_program_that_ends_the_chain_neither_blinds_the_agent_nor_is_touched_by_it() -> Result<()> {
    let sandbox = rack::build()?;
    add_foreign_filter(&sandbox)?;
    // A kernel without tcx has only the filter.
    for (options, tcx) in [("--clsact", false), ("", true)] {
        let _cni = tcx.then(|| rack::foreign_tcx(&sandbox).ok());
        let watch = Watch::start(&sandbox, options)?;
        send_datagrams(&sandbox, 1001)?;
        assert_eq!(watch.stop()?.claimed(json!({"uid": 1001})), DATAGRAMS);
        assert_eq!(filters(&sandbox)?, ["foreign"]);
    }
    Ok(())
}

#[test]
fn a_hook_that_is_removed_or_overtaken_is_a_reported_fault_and_comes_back() -> Result<()> {
    for removed in [true, false] {
        let sandbox = rack::build()?;
        let mut watch = Watch::start(&sandbox, if removed { "--clsact" } else { "" })?;
        watch.top.signal(Signal::SIGSTOP)?;
        let _cni = if removed {
            sandbox.sh("host", "tc qdisc del dev eth0 clsact").map(|()| None)?
        } else {
            rack::foreign_tcx(&sandbox).map(Some).or_else(|_| add_foreign_filter(&sandbox).map(|()| None))?
        };
        send_datagrams(&sandbox, 1001)?;
        watch.top.signal(Signal::SIGCONT)?;
        watch.top.await_line("attached to eth0 again")?;
        send_datagrams(&sandbox, 1002)?;
        let seen = watch.stop()?;
        seen.assert_exact();
        assert_eq!([seen.claimed(json!({"kind": "unseen"})), seen.claimed(json!({"uid": 1002}))], [DATAGRAMS; 2]);
        assert!(seen.hook("packets", "failed").contains("removed, or another program"));
    }
    Ok(())
}

#[test]
fn filters_left_by_a_crash_are_cleared_by_the_next_agent_or_by_detach_but_live_ones_are_not() -> Result<()> {
    let sandbox = rack::build()?;
    add_foreign_filter(&sandbox)?;
    let detach = || sandbox.launch(binary("reconcile-agent")?).on("host").arg("detach").start()?.end();
    drop(Watch::start(&sandbox, "--clsact")?);
    assert_eq!(filters(&sandbox)?, ["reconcile_tx", "foreign"]);

    let agent = Watch::start(&sandbox, "--clsact")?;
    assert_eq!(filters(&sandbox)?, ["reconcile_tx", "foreign"]);
    assert!(detach()?.err.contains("still running on eth0"));
    let beside = Watch::start(&sandbox, "--clsact")?;
    send_datagrams(&sandbox, 1001)?;
    assert_eq!([beside.stop()?, agent.stop()?].map(|seen| seen.claimed(json!({"uid": 1001}))), [DATAGRAMS; 2]);

    drop(Watch::start(&sandbox, "--clsact")?);
    assert!(detach()?.out.contains("Removed Reconcile's filters from eth0"));
    assert_eq!(filters(&sandbox)?, ["foreign"]);
    Ok(())
}

#[test]
fn with_any_hooks_off_the_total_is_exact_and_no_byte_goes_to_a_wrong_user() -> Result<()> {
    let sandbox = rack::build()?;
    for off in ["sockets", "senders", "receivers,readers", "sockets,senders,receivers,readers", "packets"] {
        let watch = Watch::start(&sandbox, &format!("--without {off}"))?;
        send_datagrams(&sandbox, 1001)?;
        exchange(&sandbox, 1001, "tcp --connect 198.19.0.1:9000", "tcp --listen 198.19.0.1:9000 --send 500000")?;
        let seen = watch.stop()?;
        seen.assert_exact();
        assert!(off.split(',').all(|hook| !seen.hook(hook, "off").is_empty()));
        let expected = if off == "packets" { json!({"kind": "unseen"}) } else { json!({"uid": 1001}) };
        assert_eq!(seen.claimed(expected), seen.port, "without {off}: {:#}", seen.summary);
    }
    Ok(())
}

#[test]
fn what_xdp_consumes_is_booked_as_bypass() -> Result<()> {
    let sandbox = rack::build()?;
    sandbox.sh(
        "host",
        &format!("ip link set eth0 xdpgeneric obj {} sec xdp", rack::foreign_object(&sandbox)?.display()),
    )?;
    let watch = Watch::start(&sandbox, "")?;
    for size in [1200, 600] {
        exchange(
            &sandbox,
            1001,
            "udp --listen 0.0.0.0:7000",
            &format!("udp --connect 198.18.1.2:7000 --send 120000 --size {size}"),
        )?;
        pause(Duration::from_millis(1100))?;
    }
    let seen = watch.stop()?;
    seen.assert_exact();
    assert_eq!(seen.claimed(json!({"kind": "bypass", "program": "XDP"})), [124_200, 100, 0, 0]);
    Ok(())
}
