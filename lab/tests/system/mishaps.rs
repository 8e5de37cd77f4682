//! What has gone wrong between switches and other collectors, staged over real gRPC.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use gnmi_proto::typed_value::Value::{JsonIetfVal, UintVal};
use gnmi_proto::{Notification, Path, Update};
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::until;
use lab::stand_ins::scripted::{Passes, Scripted, notification, text};
use serde_json::{Value, json};
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::{assert_refused, certify, port, probe, reconcile};

pub fn octets(port: &str, value: u64) -> Notification {
    let leaves = [("state/counters/in-octets", UintVal(value)), ("ethernet/state/port-speed", text("SPEED_1GB"))];
    notification(&format!("interfaces/interface[name={port}]"), leaves)
}

/// A switch that has only counters.
pub fn counting(
    model: &'static str,
    tls: Option<ServerTlsConfig>,
    pass: fn(u64) -> Vec<Notification>,
) -> Result<Scripted> {
    Scripted::start(model, tls, move |_, path| path.ends_with("counters").then(|| Box::new(pass) as Passes))
}

const HUGE: u64 = 9_000_000_000_000;
/// Each port's readings, the last of which it keeps, and the bytes that can be known.
const LIES: [(&str, &[u64], u64); 7] = [
    ("reboot", &[HUGE, 500], 0),
    ("new baseline", &[HUGE, 500, 1500], 1000),
    ("clear", &[HUGE, HUGE + 10, 0, 70], 80),
    ("dip", &[1_000_000, 999_990, 1_000_100], 100),
    ("too fast", &[0, 100, 1_000_000_000_100, 1_000_000_000_300], 300),
    ("wild value", &[100, u64::MAX, 300], 200),
    ("zeros", &[HUGE, 0, 0, HUGE + 70], 70),
];

#[test]
fn counters_that_lie_make_no_spike_and_lose_no_byte_that_can_be_known() -> Result<()> {
    let target = counting("openconfig-interfaces", None, |pass| {
        let at = |values: &[u64]| values[usize::try_from(pass).unwrap().min(values.len() - 1)];
        let (rising, back) = (
            |port| octets(port, pass.min(5) * 1000),
            |nanos: i64, own: Notification| Notification { timestamp: own.timestamp - nanos, ..own },
        );
        let mut all: Vec<Notification> = LIES.iter().map(|(port, values, _)| octets(port, at(values))).collect();
        all.extend([rising("repeats"), rising("repeats"), rising("disorder")]);
        all.extend(
            (pass > 0)
                .then(|| back(50_000_000, octets("disorder", pass.min(5) * 1000 - if pass <= 5 { 500 } else { 0 }))),
        );
        all.extend((pass % 4 == 0).then(|| rising("missed")));
        all.push(back(8 * 86_400 * 1_000_000_000, octets("idle", 0)));
        all.push(Notification {
            update: vec![Update::default()],
            delete: vec![Path::default()],
            ..Notification::default()
        });
        all
    })?;
    let probed = probe(&Sandbox::new()?, &format!("--gnmi {} --tls off --interval 200ms --for 4s", target.address))?;
    let others = [("repeats", 5000), ("disorder", 5000), ("missed", 5000), ("idle", 0)];
    for (name, bytes) in LIES.map(|(name, _, bytes)| (name, bytes)).into_iter().chain(others) {
        assert_eq!(port(&probed, name)["in_bytes"], bytes, "{name}");
    }
    Ok(())
}

#[test]
fn each_profile_is_detected_and_asks_in_its_own_way() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for (model, profile, asked, path, value) in [
        (
            "srl_nokia-interfaces",
            "srlinux",
            "interface/statistics JsonIetf 1 s",
            "interface[name=P]/statistics",
            r#"{"in-octets": "7"}"#,
        ),
        (
            "nokia-state",
            "sros",
            "state/port/statistics Json 1 s",
            "state/port[port-id=P]/statistics/in-octets",
            r#""7""#,
        ),
        (
            "sonic-db",
            "sonic",
            "COUNTERS_DB COUNTERS/Ethernet* JsonIetf 1 s",
            "COUNTERS/Ethernet*",
            r#"{"P": {"SAI_PORT_STAT_IF_IN_OCTETS": "7"}}"#,
        ),
        (
            "Cisco-IOS-XR-ifmgr-oper",
            "iosxr",
            "openconfig-interfaces interfaces/interface/state/counters Proto 10 s",
            "interfaces/interface[name=P]/state",
            r#"{"counters": {"in-octets": 7}}"#,
        ),
    ] {
        let target = Scripted::start(model, None, move |list, names| {
            let (first, target) = (&list.subscription[0], list.prefix.as_ref().map_or("", |prefix| &prefix.target));
            let said = format!(
                "{target}{} {names} {:?} {} s",
                first.path.as_ref()?.origin,
                list.encoding(),
                first.sample_interval / 1_000_000_000
            );
            if names == "PORT_TABLE" {
                return Some(Box::new(|_| Vec::new()));
            }
            (said.trim() == asked)
                .then(|| Box::new(move |_| vec![notification("", [(path, JsonIetfVal(value.into()))])]) as Passes)
        })?;
        let probed = probe(&sandbox, &format!("--gnmi {} --tls off --interval 100ms --for 2s", target.address))?;
        assert_eq!([&probed["profile"], &port(&probed, "P")["in_octets"]], [profile, "7"]);
    }
    Ok(())
}

fn padded(bytes: usize, value: u64) -> Vec<Notification> {
    let mut whole = octets("Et1", value);
    whole.update.push(Update::of(Path::of("padding"), text("x".repeat(bytes))));
    vec![whole]
}

#[test]
fn a_large_message_is_read_and_one_too_large_or_a_switch_with_nothing_to_say_costs_only_that_stream() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let large = counting("", None, |pass| padded(if pass == 0 { 8_200_000 } else { 0 }, pass))?;
    let too_large = counting("", None, |pass| if pass == 0 { padded(33 << 20, 0) } else { Vec::new() })?;
    let keeping_alive = counting("", None, |_| vec![Notification::default()])?;
    let flooded = Scripted::start("", None, |_, path| match path {
        _ if path.ends_with("counters") => Some(Box::new(|pass| padded(0, pass))),
        _ if path.starts_with("lldp") => {
            Some(Box::new(|pass| if pass == 0 { padded(33 << 20, 0) } else { Vec::new() }))
        }
        _ => Some(Box::new(|_| Vec::new())),
    })?;
    let switches = [("a", &large), ("b", &too_large), ("c", &keeping_alive), ("d", &flooded)];
    let switches = switches.map(|(name, target)| format!("[[switch]]\nname = '{name}'\ngnmi = '{}'\n", target.address));
    let server = Server::start(
        &sandbox,
        "127.0.0.1:0",
        &format!("[switch_defaults]\nsite = 'x'\ntls = 'off'\n[[site]]\nname = 'x'\n{}", switches.concat()),
    )?;
    until("each switch to show its fate", || {
        let all = server.json("status")?["switches"].clone();
        let fails = |n: usize, why: &str| {
            all[n]["state"] == "silent" && all[n]["error"].as_str().is_some_and(|error| error.contains(why))
        };
        let is_so = all[0]["state"] == "reporting"
            && fails(1, "larger than the limit of 32 MiB")
            && fails(2, "sends updates, but with no port's byte counter");
        Ok((is_so && all[3]["state"] == "reporting" && all[3]["lacks"] == json!(["LLDP"])).then_some(()))
    })?;
    assert!(!server.process.log().contains("a at "), "{}", server.process.log());
    Ok(())
}

/// Passes HTTP/2 on, and counts the client's pings.
fn relay(mut client: TcpStream, mut switch: TcpStream, pings: &AtomicUsize) -> std::io::Result<()> {
    let (mut from, mut to) = (switch.try_clone()?, client.try_clone()?);
    std::thread::spawn(move || std::io::copy(&mut from, &mut to));
    std::io::copy(&mut (&mut client).take(24), &mut switch)?;
    loop {
        let mut head = [0; 9];
        client.read_exact(&mut head)?;
        pings.fetch_add(usize::from(head[3..5] == [6, 0]), Ordering::Relaxed);
        switch.write_all(&head)?;
        std::io::copy(&mut (&mut client).take(u32::from_be_bytes([0, head[0], head[1], head[2]]).into()), &mut switch)?;
    }
}

#[test]
fn a_switch_that_complains_of_pings_is_connected_to_again_and_never_pinged() -> Result<()> {
    let (target, door) =
        (counting("", None, |pass| vec![octets("Et1", pass.min(3))])?, TcpListener::bind("127.0.0.1:0")?);
    let (address, inner, pings, first) =
        (door.local_addr()?, target.address.clone(), Arc::new(AtomicUsize::new(0)), Mutex::new(None));
    let counted = Arc::clone(&pings);
    std::thread::spawn(move || {
        for mut client in door.incoming().flatten().take(4) {
            if first.lock().unwrap().is_none() {
                // SETTINGS, then GOAWAY with ENHANCE_YOUR_CALM.
                client
                    .write_all(b"\0\0\0\x04\0\0\0\0\0\0\0\x16\x07\0\0\0\0\0\0\0\0\0\0\0\0\x0btoo_many_pings")
                    .unwrap();
                *first.lock().unwrap() = Some(client);
            } else {
                let (switch, counted) = (TcpStream::connect(&inner).unwrap(), Arc::clone(&counted));
                std::thread::spawn(move || relay(client, switch, &counted));
            }
        }
    });
    let probed = probe(&Sandbox::new()?, &format!("--gnmi {address} --tls off --interval 200ms --for 4s"))?;
    assert_eq!((&port(&probed, "Et1")["in_bytes"], pings.load(Ordering::Relaxed)), (&json!(3), 0));
    Ok(())
}

#[test]
fn a_self_signed_certificate_without_names_works_by_the_fingerprint_that_its_refusal_gives() -> Result<()> {
    let (sandbox, key, mut named) = (Sandbox::new()?, rcgen::KeyPair::generate()?, rcgen::CertificateParams::default());
    named.distinguished_name.push(rcgen::DnType::CommonName, "ems.example");
    let (certificate, [client, client_key, clients]) = (named.self_signed(&key)?, certify(&sandbox, "client")?);
    let fingerprint = hex::encode(ring::digest::digest(&ring::digest::SHA256, certificate.der()));
    let tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate.pem(), key.serialize_pem()));
    let tls = tls.client_ca_root(Certificate::from_pem(std::fs::read(&clients)?)).timeout(Duration::from_secs(5));
    let target = counting("", Some(tls), |_| vec![octets("Et1", 7)])?;
    let (at, own) = (
        format!("--gnmi {} --for 2s", target.address),
        format!("--cert-file {} --key-file {}", client.display(), client_key.display()),
    );
    let refused = |rest: &str, words: &[&str]| {
        reconcile(&sandbox, &format!("probe {at} {rest}")).map(|ended| assert_refused(&ended, 1, words))
    };
    refused(
        &format!("{own} --ca-file {}", clients.display()),
        &["not trusted", &format!("fingerprint = \"sha256:{fingerprint}\"")],
    )?;
    refused(&format!("{own} --fingerprint {}", "0".repeat(64)), &["not the pinned one"])?;
    refused(&format!("--fingerprint {fingerprint}"), &["client certificate"])?;
    let probed: Value = probe(&sandbox, &format!("{at} {own} --fingerprint SHA256:{}", fingerprint.to_uppercase()))?;
    assert_eq!(port(&probed, "Et1")["in_octets"], "7");
    Ok(())
}
