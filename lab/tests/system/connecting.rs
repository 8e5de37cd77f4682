//! Each way in which connecting to a switch fails, and its fix.

use std::io::Write;
use std::net::TcpListener;
use std::path::Path;

use anyhow::Result;
use lab::harness::sandbox::Sandbox;
use lab::stand_ins::scripted::Scripted;
use tonic::transport::{Certificate, Identity, ServerTlsConfig};

use crate::mishaps::{counting, octets};
use crate::{assert_refused, certify, port, probe, reconcile};

fn switch(tls: Option<ServerTlsConfig>) -> Result<Scripted> {
    counting("", tls, |_| vec![octets("Et1", 7)])
}

pub fn tls_of(certificate: &Path, key: &Path) -> Result<ServerTlsConfig> {
    Ok(ServerTlsConfig::new().identity(Identity::from_pem(std::fs::read(certificate)?, std::fs::read(key)?)))
}

/// A server of another kind, which says this to each of its first clients.
fn greeter(greeting: &'static str) -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(8) {
            client.write_all(greeting.as_bytes()).ok();
            std::thread::spawn(move || std::io::copy(&mut client, &mut std::io::sink()));
        }
    });
    Ok(address)
}

#[test]
fn each_failure_to_connect_says_its_own_fix() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let [certificate, key, authority] = certify(&sandbox, "switch")?;
    let [other, other_key, other_authority] = certify(&sandbox, "other")?;
    let plain = switch(None)?;
    let secured = switch(Some(tls_of(&certificate, &key)?))?;
    let clients = Certificate::from_pem(std::fs::read(&authority)?);
    let mutual = switch(Some(tls_of(&certificate, &key)?.client_ca_root(clients)))?;
    let closed = TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let (ssh, web) = (greeter("SSH-2.0-OpenSSH_9.2\r\n")?, greeter("HTTP/1.1 400 Bad Request\r\n\r\n")?);
    let trusting = |file: &Path| format!("--ca-file {}", file.display());
    let showing =
        |key: &Path| format!("{} --cert-file {} --key-file {}", trusting(&authority), other.display(), key.display());
    let cases: [(&str, String, &[&str]); 12] = [
        (&closed, String::new(), &["nothing listens on that port", "gNMI is enabled"]),
        (&secured.address, "--tls off".into(), &["wants TLS", "remove tls = \"off\""]),
        (&mutual.address, "--tls off".into(), &["wants TLS"]),
        (&plain.address, String::new(), &["has TLS off", "set tls = \"off\""]),
        (&ssh, String::new(), &["SSH or NETCONF"]),
        (&web, "--tls off".into(), &["web server"]),
        (&secured.address, trusting(&other_authority), &["no trusted authority signed it", "set ca_file"]),
        (&secured.address, trusting(&key), &["switch.key", "no certificate in PEM"]),
        (&secured.address, trusting(&authority) + " --tls-name sw9", &["not for sw9", "set tls_name = \"127.0.0.1\""]),
        (&mutual.address, trusting(&authority), &["wants a client certificate", "set cert_file"]),
        (&mutual.address, showing(&other_key), &["refuses the client certificate", "have it trust"]),
        (&mutual.address, showing(&key), &["switch.key is not the key of"]),
    ];
    for (address, options, words) in cases {
        assert_refused(&reconcile(&sandbox, &format!("probe --gnmi {address} --for 60s {options}"))?, 1, words);
    }
    Ok(())
}

#[test]
fn a_self_signed_certificate_is_its_own_authority_and_one_that_has_expired_is_called_so() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let [certificate, key_file] = ["own.pem", "own.key"].map(|name| sandbox.folder.join(name));
    let serve = |until: i32| {
        // As `openssl req -x509` makes it.
        let mut own = rcgen::CertificateParams::new(["127.0.0.1".into()])?;
        own.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        own.not_after = rcgen::date_time_ymd(until, 1, 1);
        let key = rcgen::KeyPair::generate()?;
        std::fs::write(&certificate, own.self_signed(&key)?.pem())?;
        std::fs::write(&key_file, key.serialize_pem())?;
        switch(Some(tls_of(&certificate, &key_file)?))
    };
    let [.., other] = certify(&sandbox, "other")?;
    let options =
        |target: &Scripted, file: &Path| format!("--gnmi {} --for 3s --ca-file {}", target.address, file.display());
    let valid = serve(2200)?;
    assert_eq!(port(&probe(&sandbox, &options(&valid, &certificate))?, "Et1")["in_octets"], "7");
    let refused = reconcile(&sandbox, &format!("probe {}", options(&valid, &other)))?;
    assert_refused(&refused, 1, &["it is self-signed", "fingerprint = \"sha256:"]);
    let expired = serve(2020)?;
    let refused = reconcile(&sandbox, &format!("probe {}", options(&expired, &certificate)))?;
    assert_refused(&refused, 1, &["it has expired; renew it"]);
    Ok(())
}
