//! Our gNMI against pygnmi's, in both roles.

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::until;
use lab::netns::network::start_target;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::path::Path;

use crate::{assert_refused, certify, claimed, during, pair, reconcile, send_1_242_000_bytes, settled};

#[test]
fn pygnmi_reads_the_labs_target_and_finds_the_kernels_counters() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    send_1_242_000_bytes(&sandbox, 0)?;
    let (_target, address) = start_target(&sandbox, "b", "127.0.0.1:0")?;
    let seen: Value = sandbox.peer("read_target.py")?.arg(address).start()?.json()?;
    let leaf = "interfaces/interface[name=Ethernet1]/state/counters/in-octets";
    assert_eq!(seen["models"], json!(["openconfig-interfaces"]));
    assert_eq!(
        [&seen["get"][leaf], &seen["stream"][0][leaf], &seen["stream"][1][leaf]],
        [&json!("1242000"), &json!(1_242_000), &json!(1_242_000)]
    );
    Ok(())
}

#[test]
fn probe_reads_a_target_built_on_pygnmis_stubs_exactly_and_across_a_clear() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut target = sandbox.peer("serve_target.py")?.start()?;
    let address = target.await_line("listening on ")?;
    let probed = reconcile(&sandbox, &format!("probe --gnmi {address} --tls off --interval 100ms --for 4s --json"))?;
    let expected = json!({
        "name": "ethernet 1/2:1", "in_octets": "9007199254745993", "out_octets": "8", "in_bytes": 5000, "out_bytes": 27,
        "speed_bps": null, "up": null,
    });
    assert_eq!(
        serde_json::from_str::<Value>(&probed.out).ok(),
        Some(json!({ "profile": "openconfig", "ports": [expected] })),
        "{probed:?}"
    );
    assert_refused(
        &reconcile(&sandbox, &format!("probe --gnmi {address} --tls off"))?,
        1,
        &["refused", "longer interval"],
    );
    assert_refused(&reconcile(&sandbox, &format!("probe --gnmi {address}"))?, 1, &["cannot connect", "TLS"]);
    Ok(())
}

#[test]
fn a_switch_is_verified_against_its_authority_and_given_the_login() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let ([certificate, key, authority], [.., other]) = (certify(&sandbox, "switch")?, certify(&sandbox, "other")?);
    let mut target = sandbox.peer("serve_target.py")?.arg(certificate).arg(key).start()?;
    let (address, file) = (target.await_line("listening on ")?, sandbox.folder.join("password"));
    let probe = |authority: &Path, password: &str| {
        std::fs::write(&file, password)?;
        let login = format!("--ca-file {} --username reader --password-file {}", authority.display(), file.display());
        reconcile(&sandbox, &format!("probe --gnmi {address} --interval 100ms --for 3s {login}"))
    };
    assert!(probe(&authority, "s3cret\r\n")?.out.contains("ethernet 1/2:1"));
    assert_refused(&probe(&authority, "wrong")?, 1, &["login was refused"]);
    assert_refused(&probe(&other, "s3cret")?, 1, &["certificate"]);
    Ok(())
}

#[test]
fn a_switch_that_goes_away_is_shown_as_silent_and_loses_no_bytes_once_it_is_back() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let (target, address) = start_target(&sandbox, "b", "127.0.0.1:0")?;
    let network = format!(
        "[[site]]\nname = \"x\"\n[[switch]]\nname = \"sw\"\nsite = \"x\"\ngnmi = \"{address}\"\ntls = \"off\"\nprofile = \"linux\"
         [[link]]\nends = [\"a:eth0\", \"sw:Ethernet1\"]"
    );
    let server = Server::start(&sandbox, "127.0.0.1:0", &network)?;
    let _agent = server.agent("a")?.start()?;
    server.await_sources(2)?;
    let (span, _target) = during(|| {
        drop(target);
        send_1_242_000_bytes(&sandbox, 1001)?;
        until("the switch to be missed", || Ok(server.ask("status")?.contains("cannot connect").then_some(())))?;
        let target = start_target(&sandbox, "b", &address)?;
        server.await_sources(2).map(|()| target)
    })?;
    let sent = &settled(&server, "a:eth0", &span)?["directions"][0];
    assert_eq!([&sent["measured_at"], &sent["measured_bytes"]], [&json!("sw:Ethernet1"), &json!(1_242_000)]);
    assert_eq!(claimed(sent, json!({"uid": 1001})), 1_242_000);
    Ok(())
}

#[test]
fn a_switch_that_accepts_and_then_says_nothing_is_given_up_on_and_tried_again() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let (mut target, address) = start_target(&sandbox, "b", "127.0.0.1:0")?;
    let switch =
        format!("[[site]]\nname = \"x\"\n[[switch]]\nname = \"sw\"\nsite = \"x\"\ngnmi = \"{address}\"\ntls = \"off\"");
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &switch)?;
    server.await_sources(1)?;
    target.signal(Signal::SIGSTOP)?;
    server.process.await_line("nothing came for 8 s")?;
    target.signal(Signal::SIGCONT)?;
    server.await_sources(1)
}
