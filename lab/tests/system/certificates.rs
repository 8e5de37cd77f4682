//! Renewed certificates are used with no restart, and files that cannot be used change nothing.

use std::fs;

use anyhow::Result;
use lab::harness::http::Request;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::until;

use crate::certify;

#[test]
fn every_listener_takes_a_renewed_pair_and_keeps_the_old_while_the_new_is_not_whole() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let read = |name: &str| fs::read(sandbox.folder.join(name));
    let write = |name: &str, bytes: &[u8]| fs::write(sandbox.folder.join(name), bytes);
    for name in ["old", "new", "clients", "gpu"] {
        certify(&sandbox, name)?;
    }
    write("own.pem", &read("old.pem")?)?;
    write("own.key", &read("old.key")?)?;
    write("both-ca.pem", &[read("old-ca.pem")?, read("new-ca.pem")?].concat())?;
    let files = "cert_file = 'own.pem'\nkey_file = 'own.key'";
    let mut server = Server::start_with(
        &sandbox,
        &format!(
            "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\nservice_listen = '127.0.0.1:0'\nwindow = '1s'
             [tls]\n{files}\n[service_tls]\n{files}\n[agent_tls]\n{files}\nclient_ca_file = 'clients-ca.pem'"
        ),
    )?;
    let web = [server.process.await_line("services can report to ")?, server.url.clone()];
    let shows = |authority: &str| {
        web.each_ref().map(|url| Request { authority: read(authority).ok(), ..Request::default() }.send(url).is_ok())
    };
    let folder = sandbox.folder.display();
    let agent = |authority: &str| {
        let run = sandbox.launch(binary("reconcile-agent")?).args("run --counters-only --no-stacks --interface lo");
        run.args(&format!("--name gpu --server {} --ca-file {folder}/{authority}", server.agents_url))
            .args(&format!("--cert-file {folder}/gpu.pem --key-file {folder}/gpu.key --state-dir {folder}/state"))
            .start()
    };
    let status = format!("status --server-ca-file {folder}/both-ca.pem");
    let problem = || anyhow::Ok(server.json(&status)?["certificates"][0]["problem"].as_str().map(String::from));
    let await_refusal = |words: &str| {
        until(words, || Ok(problem()?.filter(|said| said.contains("stays in use") && said.contains(words))))?;
        assert_eq!([shows("old-ca.pem"), shows("new-ca.pem")], [[true; 2], [false; 2]]);
        anyhow::Ok(())
    };

    let new = read("new.pem")?;
    write("own.pem", &new[..new.len() / 2])?;
    await_refusal("own.pem is cut short")?;
    write("own.pem", &["\u{feff}".as_bytes(), &new].concat())?;
    await_refusal("own.key is not the key of")?;
    assert!(server.ask(&status)?.contains("TO FIX"));
    fs::remove_file(sandbox.folder.join("own.key"))?;
    await_refusal("cannot read")?;

    let key = rcgen::KeyPair::generate()?;
    let mut early = rcgen::CertificateParams::default();
    early.not_before = rcgen::date_time_ymd(3000, 1, 1);
    write("own.pem", early.self_signed(&key)?.pem().as_bytes())?;
    write("own.key", key.serialize_pem().as_bytes())?;
    await_refusal("not valid yet")?;
    agent("old-ca.pem")?.await_line("cannot deliver")?;

    write("own.pem", &new)?;
    write("own.key", &read("new.key")?)?;
    write("clients-ca.pem", &read("gpu-ca.pem")?)?;
    until("the new pair", || Ok((shows("new-ca.pem") == [true; 2] && problem()?.is_none()).then_some(())))?;
    agent("new-ca.pem")?.await_line("reporting to").map(drop)
}
