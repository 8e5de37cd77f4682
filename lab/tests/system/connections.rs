//! Every listener closes connections that are idle or half sent, and no others. It takes over two minutes, nearly all asleep.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lab::harness::http::Request;
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::pause;

use crate::certify;

/// Only a failure takes this many seconds.
const PATIENCE: u32 = 400;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

fn frame(kind: u8, flags: u8, stream: u8, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap().to_be_bytes();
    [&length[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
}

/// How an HTTP/2 connection opens, for answers of which nothing may be sent until the client allows it.
fn preface() -> Vec<u8> {
    let no_window = frame(SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 0]);
    [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), no_window, frame(SETTINGS, 1, 0, &[])].concat()
}

/// With the preface. Only a GET is whole.
fn request(method: &str, path: &str) -> Vec<u8> {
    let text = |text: &str| [&[u8::try_from(text.len()).unwrap()], text.as_bytes()].concat();
    let fields = [(":method", method), (":scheme", "http"), (":authority", "localhost"), (":path", path)];
    let block = fields.map(|(name, value)| [vec![0], text(name), text(value)].concat()).concat();
    let flags = if method == "GET" { END_HEADERS | END_STREAM } else { END_HEADERS };
    [preface(), frame(HEADERS, flags, 1, &block)].concat()
}

fn connect(url: &str) -> Result<TcpStream> {
    Ok(TcpStream::connect(url.split_once("://").unwrap().1)?)
}

#[derive(Default)]
struct Loiterer {
    what: &'static str,
    opening: Vec<u8>,
    /// Sent every second.
    drip: Vec<u8>,
    /// What the server has said by the time that it closes.
    answer: &'static str,
}

impl Loiterer {
    fn await_close(&self, url: &str) -> Result<()> {
        let mut stream = connect(url)?;
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.write_all(&self.opening)?;
        let mut said = Vec::new();
        for _ in 0..PATIENCE {
            match stream.read_to_end(&mut said) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => _ = stream.write_all(&self.drip),
                _ => {
                    let said = String::from_utf8_lossy(&said);
                    ensure!(said.contains(self.answer), "{} on {url} got: {said}", self.what);
                    return Ok(());
                }
            }
        }
        bail!("{url} kept {}", self.what)
    }
}

/// Takes a file a little at a time for as long as `is_slow`, and then the rest.
fn download(url: &str, path: &str, is_slow: impl Fn() -> bool) -> Result<Vec<u8>> {
    let mut stream = connect(url)?;
    stream.set_read_timeout(Some(Duration::from_secs(PATIENCE.into())))?;
    let allow = |stream: u8, bytes: u32| frame(WINDOW_UPDATE, 0, stream, &bytes.to_be_bytes());
    stream.write_all(&[request("GET", path), allow(0, 1 << 30), allow(1, 200)].concat())?;
    let mut file = Vec::new();
    loop {
        let mut head = [0; 9];
        stream.read_exact(&mut head).context("the download was cut")?;
        let mut payload = vec![0; usize::from_be_bytes([0, 0, 0, 0, 0, head[0], head[1], head[2]])];
        stream.read_exact(&mut payload)?;
        if head[3] != DATA {
            continue;
        }
        file.extend(payload);
        if head[4] & END_STREAM != 0 {
            ensure!(!is_slow(), "the file is too short for this test");
            return Ok(file);
        } else if is_slow() {
            pause(Duration::from_secs(1))?;
            stream.write_all(&allow(1, 200))?;
        } else {
            stream.write_all(&allow(1, 20_000)).ok();
        }
    }
}

#[test]
fn idle_and_half_sent_connections_are_closed_while_an_agent_and_a_slow_download_go_on() -> Result<()> {
    let sandbox = Sandbox::new()?;
    certify(&sandbox, "own")?;
    let mut server = Server::start_with(
        &sandbox,
        "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\nservice_listen = '127.0.0.1:0'\nwindow = '60s'
         [service_tls]\ncert_file = 'own.pem'\nkey_file = 'own.key'",
    )?;
    let secured = server.process.await_line("services can report to ")?;
    let agent = sandbox.launch(binary("reconcile-agent")?).args("run --counters-only --no-stacks --interface lo");
    let agent = agent.arg("--server").arg(&server.agents_url).arg("--state-dir").arg(sandbox.folder.join("state"));
    let mut agent = agent.start()?;
    agent.await_line("reporting to")?;

    let sends = |what, opening: &[u8]| Loiterer { what, opening: opening.into(), ..Loiterer::default() };
    let ping = frame(PING, 0, 0, &[0; 8]);
    let whole = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let endless = "GET / HTTP/1.1\r\nX-Long: ";
    let login = "POST /api/v1/login HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 999\r\n\r\n";
    let upload = format!("/{}/Upload", wire::proto::ingest_server::SERVICE_NAME);
    let web = &server.url;
    let agents = &server.agents_url;
    let loiterers = [
        (web, sends("a silent connection", b"")),
        (web, Loiterer { drip: b"x".into(), ..sends("endless headers", endless.as_bytes()) }),
        (web, Loiterer { answer: "200 OK", ..sends("an idle connection", whole.as_bytes()) }),
        (
            web,
            Loiterer { drip: b"x".into(), ..sends("a second request's headers", [whole, endless].concat().as_bytes()) },
        ),
        (web, Loiterer { drip: b" ".into(), answer: "40 s to come", ..sends("a slow body", login.as_bytes()) }),
        (web, sends("half of HTTP/2's preface", b"PRI * HTTP")),
        (web, Loiterer { drip: ping.clone(), ..sends("an answer that is not taken", &request("GET", "/healthz")) }),
        (&secured, sends("a connection with no handshake", b"")),
        (&secured, sends("half a handshake", &[22, 3, 1, 2, 0, 1])),
        (agents, sends("a silent connection", b"")),
        (agents, Loiterer { drip: ping.clone(), ..sends("a connection that only pings", &preface()) }),
        (agents, Loiterer { drip: ping, ..sends("an upload that never comes", &request("POST", &upload)) }),
    ];
    let path = "/assets/app.js";
    let file = std::thread::scope(|scope| {
        let waits = loiterers.each_ref().map(|(url, loiterer)| scope.spawn(|| loiterer.await_close(url)));
        let file = download(web, path, || !waits.iter().all(ScopedJoinHandle::is_finished));
        waits.into_iter().try_for_each(|wait| wait.join().unwrap()).and(file)
    })?;
    assert!(file == Request::default().send(&format!("{web}{path}"))?.1.as_bytes());
    assert!(!agent.log().contains("cannot deliver"), "{}", agent.log());
    server.await_sources(1)
}
