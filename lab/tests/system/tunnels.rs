//! Switches that dial out by the gRPC tunnel. Their end of it is on grpcio.

use std::path::Path;

use anyhow::Result;
use lab::harness::process::Running;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::until;
use lab::netns::network::start_target;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use crate::connecting::tls_of;
use crate::mishaps::{counting, octets};
use crate::{assert_refused, certify, claimed, during, pair, reconcile, send_1_242_000_bytes, settled};

pub fn listening(address: &str) -> String {
    format!(
        "tunnel_listen = '{address}'\n[tunnel_tls]\ncert_file = 'server.pem'\nkey_file = 'server.key'
         client_ca_file = 'leaf1-ca.pem'\n[switch_defaults]\nsite = 'x'\n[[site]]\nname = 'x'\n"
    )
}

pub struct Dialler<'a> {
    pub sandbox: &'a Sandbox,
    pub address: String,
}

impl Dialler<'_> {
    /// With the certificate that [`certify`] made for `own`, or none for `-`. It registers itself as `name`.
    pub fn dial(&self, own: &str, name: &str, gnmi: &str) -> Result<Running> {
        let file =
            |ending: &str| if own == "-" { own.into() } else { self.sandbox.folder.join(format!("{own}{ending}")) };
        let peer = self.sandbox.peer("dial_out.py")?.arg(&self.address).arg(self.sandbox.folder.join("server-ca.pem"));
        peer.arg(file(".pem")).arg(file(".key")).arg(name).arg(gnmi).start()
    }
}

fn fingerprint(file: &Path) -> Result<String> {
    Ok(hex::encode(ring::digest::digest(&ring::digest::SHA256, &CertificateDer::from_pem_file(file)?)))
}

fn await_words(server: &Server, words: &str) -> Result<Value> {
    until(&format!("status to say {words}"), || {
        Ok(Some(server.json("status")?).filter(|all| all.to_string().contains(words)))
    })
}

#[test]
fn a_switch_that_dials_out_measures_its_link_and_loses_no_bytes_when_it_dials_again() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    certify(&sandbox, "server")?;
    certify(&sandbox, "leaf1")?;
    let (_target, gnmi) = start_target(&sandbox, "b", "127.0.0.1:0")?;
    let switch = "[[switch]]\nname = 'sw'\ntunnel = 'LEAF1'\ntls = 'off'\nprofile = 'linux'\n[[link]]\nends = ['a:eth0', 'sw:Ethernet1']";
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &(listening("127.0.0.1:0") + switch))?;
    let dialler = Dialler { sandbox: &sandbox, address: server.process.await_line("switches can dial in to ")? };
    let _agent = server.agent("a")?.start()?;
    let tunnel = dialler.dial("leaf1", "any name", &gnmi)?;
    server.await_sources(2)?;
    let (span, _tunnel) = during(|| {
        drop(tunnel);
        send_1_242_000_bytes(&sandbox, 1001)?;
        await_words(&server, "it has not dialled in; point its gRPC tunnel at tunnel_listen")?;
        let tunnel = dialler.dial("leaf1", "any name", &gnmi)?;
        server.await_sources(2).map(|()| tunnel)
    })?;
    let sent = &settled(&server, "a:eth0", &span)?["directions"][0];
    assert_eq!([&sent["measured_at"], &sent["measured_bytes"]], [&json!("sw:Ethernet1"), &json!(1_242_000)]);
    assert_eq!(claimed(sent, json!({"uid": 1001})), 1_242_000);
    Ok(())
}

#[test]
fn a_switch_is_known_by_its_certificate_and_never_by_the_name_that_it_gives() -> Result<()> {
    let sandbox = Sandbox::new()?;
    certify(&sandbox, "server")?;
    // The name is right, but another authority signed it.
    let [first, first_key, _] = certify(&sandbox, "leaf1")?;
    let [forged, forged_key] = ["forged.pem", "forged.key"].map(|name| sandbox.folder.join(name));
    std::fs::rename(first, &forged)?;
    std::fs::rename(first_key, &forged_key)?;
    certify(&sandbox, "leaf1")?;
    let target = counting("", Some(tls_of(&forged, &forged_key)?), |pass| vec![octets("Et1", pass)])?;
    let with =
        |identity: &str| format!("{}[[switch]]\nname = 'leaf1'\ntunnel = '{identity}'", listening("127.0.0.1:0"));
    let mut server = Server::start(&sandbox, "127.0.0.1:0", &with("leaf1"))?;
    let dialler = Dialler { sandbox: &sandbox, address: server.process.await_line("switches can dial in to ")? };

    let mut nameless = dialler.dial("-", "leaf1", &target.address)?;
    nameless.await_line("turned away: PERMISSION_DENIED")?;
    await_words(&server, "shows no client certificate")?;
    drop(nameless);
    let mut impostor = dialler.dial("forged", "leaf1", &target.address)?;
    let pinned = fingerprint(&forged)?;
    let status = await_words(&server, &format!("set tunnel = \\\"sha256:{pinned}"))?;
    assert_eq!(status["refused_tunnels"].as_array().unwrap().len(), 2, "both are from one address");
    assert!(status["switches"][0]["ports"].is_null() && target.calls().asked.is_empty(), "{status}");

    server.reload(&with(&pinned))?;
    server.await_sources(1)?;
    assert_eq!(server.json("status")?["refused_tunnels"], json!([]));
    impostor.await_line("registered GNMI_GNOI")?;

    server.reload(&with("leaf1"))?;
    await_words(&server, "no trusted authority signed it")?;
    until("its subscription to end", || Ok((target.calls().open == 0).then_some(())))?;
    drop(impostor);
    let _own = dialler.dial("leaf1", "leaf1", &target.address)?;
    for name in ["leaf2", "leaf1"] {
        until("it to be read", || Ok((target.calls().open > 0).then_some(())))?;
        let _twin = dialler.dial("leaf1", name, &target.address)?;
        await_words(&server, &format!("several gNMI targets have dialled in with its certificate (leaf1, {name})"))?;
        until("neither to be read", || Ok((target.calls().open == 0).then_some(())))?;
    }
    Ok(())
}

#[test]
fn the_doctor_takes_a_tunnel_in_the_servers_place_and_a_tunnel_needs_its_listener() -> Result<()> {
    let sandbox = Sandbox::new()?;
    certify(&sandbox, "server")?;
    certify(&sandbox, "leaf1")?;
    let target = counting("", None, |pass| vec![octets("Et1", pass)])?;
    let taken = std::net::TcpListener::bind("127.0.0.1:0")?;
    let dialler = Dialler { sandbox: &sandbox, address: taken.local_addr()?.to_string() };
    let file = sandbox.folder.join("doctor.toml");
    let switch = "[[switch]]\nname = 'sw'\nsite = 'x'\ntunnel = 'leaf1'\ntls = 'off'";
    std::fs::write(&file, format!("[[site]]\nname = 'x'\n{switch}"))?;
    let doctor = |time: &str| format!("doctor --config {} --for {time}", file.display());
    assert_refused(&reconcile(&sandbox, &doctor("1s"))?, 2, &["doctor.toml:6", "set tunnel_listen"]);

    std::fs::write(&file, listening(&dialler.address) + switch)?;
    let beside = reconcile(&sandbox, &doctor("1s"))?.out;
    assert!(beside.starts_with("0 of 1 switch can") && beside.contains("not checked"), "{beside}");
    drop(taken);
    let mut tunnel = dialler.dial("leaf1", "leaf1", &target.address)?;
    tunnel.await_line("turned away")?;
    let alone = sandbox.launch(binary("reconcile")?).args(&doctor("5s")).start()?.finish()?;
    assert!(alone.starts_with("1 of 1 switch can be read"), "{alone}");
    Ok(())
}
