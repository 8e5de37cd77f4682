//! Logins, roles, the audit log, and what a browser could be tricked into.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::Result;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::served::Served;
use lab::harness::waiting::until;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{assert_refused, reconcile};

const SILENCE: &str = r#"{"scope": "all", "end": "END", "by": "somebody else"}"#;

/// The status and all of the reply. `headers` are lines, and have the Host unless it is to be localhost.
pub fn send(server: &Server, request: &str, headers: &str, body: &str) -> Result<(u16, String)> {
    let body = body.replace("END", &(lab::harness::waiting::now() + std::time::Duration::from_secs(60)).to_string());
    let host = if headers.contains("Host:") { "" } else { "Host: localhost\n" };
    let head = format!(
        "{request} HTTP/1.1\n{host}{headers}Connection: close\nContent-Type: application/json\nContent-Length: {}\n\n",
        body.len()
    );
    let (mut stream, mut reply) = (TcpStream::connect(server.url.trim_start_matches("http://"))?, String::new());
    stream.write_all((head.replace('\n', "\r\n") + &body).as_bytes())?;
    stream.read_to_string(&mut reply).ok();
    Ok((reply[9..12].parse()?, reply))
}

/// The token, and its configuration.
pub fn token(sandbox: &Sandbox, arguments: &str) -> Result<[String; 2]> {
    let made: Value = serde_json::from_str(&reconcile(sandbox, &format!("token --json {arguments}"))?.out)?;
    Ok(["token", "configuration"].map(|key| made[key].as_str().unwrap().into()))
}

#[test]
fn every_route_needs_a_login_every_change_an_operator_and_each_is_audited() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let [[viewer, one], [operator, two], [expired, three]] =
        ["grafana", "noc --role operator", "old --role operator"].map(|arguments| token(&sandbox, arguments).unwrap());
    fs::write(sandbox.folder.join("proxy"), "0123456789abcdef\n")?;
    let proxy = "[sign_on]\nsecret_file = 'proxy'\nuser_header = 'X-User'\ngroups_header = 'X-Groups'\noperators = ['group:netops']";
    let mut server =
        Server::start(&sandbox, "127.0.0.1:0", &format!("{one}{two}{three}expires = '2020-01-01T00:00:00Z'\n{proxy}"))?;
    let bearer = |token: &str| format!("Authorization: Bearer {token}\n");
    let document: Value = serde_json::from_str(&reconcile(&sandbox, "openapi")?.out)?;
    for (path, methods) in document["paths"].as_object().unwrap() {
        // These show who sent them in ways of their own.
        let is_apart = ["login", "webhook", "usage"].iter().any(|own| path.ends_with(own));
        for method in methods.as_object().unwrap().keys().filter(|_| !is_apart).map(|method| method.to_uppercase()) {
            let status = |headers: &str| send(&server, &format!("{method} {path}"), headers, "").unwrap().0;
            assert_eq!([status(""), status(&bearer(&expired)), status(&bearer("rcl_0"))], [401; 3], "{method} {path}");
            let as_viewer = status(&bearer(&viewer));
            assert!(
                if method == "GET" { as_viewer != 401 && as_viewer != 403 } else { as_viewer == 403 },
                "{method} {path}"
            );
        }
    }
    let status = |request: &str, headers: &str, body: &str| send(&server, request, headers, body).unwrap().0;
    assert_eq!(
        ["GET /metrics", "POST /v1/metrics", "GET /healthz", "GET /"].map(|request| status(request, "", "{}")),
        [401, 401, 200, 200]
    );

    let signed_on = |secret: &str, rest: &str| {
        status("POST /api/v1/silences", &format!("X-Reconcile-Proxy: {secret}\n{rest}"), SILENCE)
    };
    assert_eq!(signed_on("0123456789abcdeX", "X-User: u1001\nX-Groups: netops\n"), 401);
    assert_eq!(signed_on("0123456789abcdef", "X-User: u1001\nX-User: u1002\nX-Groups: netops\n"), 401);
    assert_eq!(signed_on("0123456789abcdef", "X-User: group:netops\nX-Groups: staff\n"), 403);
    assert_eq!(signed_on("0123456789abcdef", "X-User: u1001\nX-Groups: staff, netops\n"), 200);
    assert_eq!(status("POST /api/v1/silences", &bearer(&operator), SILENCE), 200);
    assert_eq!(status("POST /api/v1/silences", &bearer(&operator), &" ".repeat(17_000)), 413);

    fs::write(sandbox.folder.join("token"), &viewer)?;
    let as_viewer = format!("--server-token-file {}/token", sandbox.folder.display());
    let (silences, audit) =
        (server.json(&format!("silences {as_viewer}"))?, server.json(&format!("audit {as_viewer}"))?);
    assert_eq!([0, 1].map(|n| &silences["silences"][n]["by"]), ["noc", "u1001"]);
    let entries = [0, 1, 2]
        .map(|n| &audit["entries"][n])
        .map(|one| format!("{} {} {}", one["who"], one["action"], one["outcome"]));
    assert_eq!(entries, [r#""noc" "silences" 200"#, r#""u1001" "silences" 200"#, r#""group:netops" "silences" 403"#]);
    assert_refused(&server.try_ask("status")?, 1, &["needs a login", "RECONCILE_TOKEN"]);
    assert_refused(&server.try_ask(&format!("silence all --for 1h {as_viewer}"))?, 1, &["grafana is a viewer"]);
    assert_refused(
        &server.try_ask(&format!("status --server http://198.18.0.1:8470 {as_viewer}"))?,
        2,
        &["in the clear"],
    );

    let path = sandbox.folder.join("reconcile.toml");
    fs::write(&path, fs::read_to_string(&path)?.replace(&one, ""))?;
    server.process.signal(Signal::SIGHUP)?;
    until("the token to be refused", || {
        Ok((send(&server, "GET /api/v1/status", &bearer(&viewer), "")?.0 == 401).then_some(()))
    })?;
    assert!(send(&server, "GET /api/v1/audit", &bearer(&operator), "")?.1.contains("logins: noc (operator)"));
    assert!(![viewer, operator].iter().any(|token| server.process.log().contains(token)));
    Ok(())
}

#[test]
fn without_a_login_other_sites_pages_and_names_are_refused() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let server = Server::start(&sandbox, "127.0.0.1:0", "public_url = 'https://books.example'")?;
    for (request, headers, status) in [
        ("GET /api/v1/status", "Host: rebound.example:8470\n", 421),
        ("GET /api/v1/status", "Host: localhost.rebound.example\n", 421),
        ("GET /metrics", "Host: 127.0.0.1.rebound.example\n", 421),
        ("POST /v1/metrics", "Host: rebound.example\n", 421),
        ("GET /api/v1/status", "Host: [::1]:8470\n", 200),
        ("GET /api/v1/status", "Host: books.example\n", 200),
        ("GET /api/v1/status", "Sec-Fetch-Site: cross-site\nSec-Fetch-Dest: script\n", 403),
        ("GET /links", "Sec-Fetch-Site: cross-site\nSec-Fetch-Dest: document\n", 200),
        ("POST /api/v1/silences", "Sec-Fetch-Site: same-site\nSec-Fetch-Dest: document\n", 403),
        ("POST /api/v1/silences", "Origin: http://localhost:3000\n", 403),
        ("POST /api/v1/silences", "Origin: null\n", 403),
        ("POST /api/v1/silences", "Origin: http://localhost\n", 200),
    ] {
        assert_eq!(send(&server, request, headers, SILENCE)?.0, status, "{request} with {headers}");
    }
    assert_eq!(server.json("silences")?["silences"].as_array().unwrap().len(), 1);
    Ok(())
}

#[test]
fn off_loopback_nothing_starts_without_tls_and_a_login_and_what_init_writes_has_both() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (folder, [_, login]) = (sandbox.folder.display(), token(&sandbox, "noc")?);
    let tls = "[tls]\ncert_file = 'c'\nkey_file = 'k'";
    for (text, words) in [
        (format!("listen = '0.0.0.0:8470'\n{tls}"), "needs TLS and a login"),
        (format!("listen = '[::]:8470'\n{login}"), "needs TLS and a login"),
        ("agent_listen = '0.0.0.0:8471'".into(), "agents need TLS"),
        ("service_listen = '0.0.0.0:4317'".into(), "services need TLS"),
    ] {
        fs::write(sandbox.folder.join("open.toml"), text)?;
        assert_refused(
            &reconcile(&sandbox, &format!("serve --config {folder}/open.toml --data-dir {folder}/data"))?,
            2,
            &[words],
        );
    }

    // It listens on every address, so it gets a namespace of its own.
    sandbox.add_node("a")?;
    sandbox.sh("a", "ip address add 198.18.0.1/32 dev lo")?;
    let init = format!("init --dir {folder} --name 198.18.0.1");
    assert!(reconcile(&sandbox, &init)?.out.contains("--server https://198.18.0.1:8471"));
    assert_refused(&reconcile(&sandbox, &init)?, 2, &["is there already", "nothing was written"]);
    let _server = Server::start_on(&sandbox, Some("a"), &fs::read_to_string(sandbox.folder.join("reconcile.toml"))?)?;
    let ask = |words: &str| {
        sandbox.launch(binary("reconcile")?).on("a").args("--server https://198.18.0.1:8470").args(words).start()?.end()
    };
    assert_refused(&ask("status")?, 1, &["certificate", "--server-ca-file"]);
    assert_refused(&ask(&format!("status --server-ca-file {folder}/ca.pem"))?, 1, &["needs a login"]);
    let joined = ask(&format!("join-token --server-ca-file {folder}/ca.pem --server-token-file {folder}/admin.token"))?;
    fs::write(sandbox.folder.join("join"), joined.out)?;
    let agent = sandbox
        .launch(binary("reconcile-agent")?)
        .on("a")
        .args("run --counters-only --interface lo --server https://198.18.0.1:8471");
    agent
        .args(&format!("--ca-file {folder}/ca.pem --join-token-file {folder}/join --state-dir {folder}/state"))
        .start()?
        .await_line("reporting to")?;
    Ok(())
}

#[test]
fn a_browser_signs_in_and_another_sites_page_can_do_nothing_with_that() -> Result<()> {
    let [token, login] = token(&Sandbox::new()?, "noc --role operator")?;
    let served = Served::start(&format!("listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n{login}"))?;
    assert!(served.node("--test tests/login.test.js")?.env("RECONCILE_TOKEN", token).status()?.success());
    Ok(())
}
