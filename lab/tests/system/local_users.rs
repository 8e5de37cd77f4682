//! With no login, the user that connects on loopback decides who gets in.

use std::fs;
use std::os::unix::fs::chown;
use std::path::PathBuf;

use anyhow::Result;
use lab::harness::process::{Ended, Launch, Running};
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::{now, since_epoch, until};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::access::token;
use crate::assert_refused;

const SERVER: u32 = 900;
const AGENT: u32 = 901;
const MIRROR: u32 = 990;
/// In the server's group as their primary one, and as a supplementary one.
const ANN: u32 = 1001;
const BOB: u32 = 1002;
const NOBODY: u32 = 65_534;
const NAMELESS: u32 = 4242;

const PASSWD: &str = "root:x:0:0::/:/bin/sh\nreconcile:x:900:900::/:/bin/sh\nreconcile-agent:x:901:901::/:/bin/sh
mirror:x:990:990::/:/bin/sh\nann:x:1001:900::/:/bin/sh\nbob:x:1002:1002::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n";
/// Sends its third argument to a host and port, with a zero byte for each `~`. Then it prints the reply, unless it has a fourth.
const CLIENT: &str = r#"use IO::Socket::IP; my ($host, $port, $request, $leave) = @ARGV;
    my $socket = IO::Socket::IP->new(PeerHost => $host, PeerPort => $port, GetAddrInfoFlags => 0) or die "$@";
    print $socket $request =~ tr/~/\0/r; print <$socket> unless $leave"#;
const ON_TCP: &str = "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\nwindow = '1s'\n";

/// Users that only the server knows of, and programs that any of them can run.
struct Machine(Sandbox);

struct Request<'a> {
    url: &'a str,
    /// The method and the path.
    line: &'a str,
    /// Lines, each with its end.
    headers: &'a str,
    body: &'a str,
}

impl<'a> Request<'a> {
    fn new(url: &'a str, line: &'a str) -> Self {
        Self { url, line, headers: "", body: "" }
    }
}

impl Machine {
    fn new() -> Result<Self> {
        let sandbox = Sandbox::new()?;
        fs::write(sandbox.folder.join("passwd"), PASSWD)?;
        fs::write(sandbox.folder.join("group"), "root:x:0:\nreconcile:x:900:bob\n")?;
        let install = sandbox.launch("install").arg(binary("reconcile")?).arg(binary("reconcile-agent")?);
        install.arg(&sandbox.folder).start()?.finish()?;
        Ok(Self(sandbox))
    }

    fn run(&self, uid: u32, program: &str) -> Launch<'_> {
        self.0.launch(self.0.folder.join(program)).user(uid)
    }

    fn folder_of(&self, uid: u32, name: &str) -> Result<PathBuf> {
        let folder = self.0.folder.join(name);
        fs::create_dir_all(&folder)?;
        chown(&folder, Some(uid), Some(uid))?;
        Ok(folder)
    }

    fn serve(&self, configuration: &str) -> Result<Server<'_>> {
        self.folder_of(SERVER, "data")?;
        let launch = self.run(SERVER, "reconcile").seeing(self.0.folder.join("passwd"), "/etc/passwd");
        Server::start_as(&self.0, launch.seeing(self.0.folder.join("group"), "/etc/group"), None, configuration)
    }

    fn reload(&self, server: &mut Server, configuration: &str) -> Result<()> {
        let reloads = |server: &Server| server.process.log().matches("reloaded the configuration").count();
        let before = reloads(server);
        fs::write(self.0.folder.join("reconcile.toml"), configuration)?;
        server.process.signal(Signal::SIGHUP)?;
        until("the reload", || Ok((reloads(server) > before).then_some(())))
    }

    fn ask(&self, uid: u32, url: &str, arguments: &str) -> Result<Ended> {
        self.run(uid, "reconcile").args(arguments).env("RECONCILE_SERVER", url).start()?.end()
    }

    fn client(&self, uid: u32, Request { url, line, headers, body }: &Request) -> Launch<'_> {
        let (host, port) = url.trim_start_matches("http://").rsplit_once(':').unwrap();
        let request = format!(
            "{line} HTTP/1.1\r\nHost: localhost\r\n{headers}Connection: close\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let perl = self.0.launch("/usr/bin/perl").user(uid).arg("-e").arg(CLIENT);
        perl.arg(host.trim_matches(['[', ']'])).arg(port).arg(request)
    }

    fn reply(&self, uid: u32, request: &Request) -> String {
        self.client(uid, request).start().and_then(Running::finish).unwrap()
    }

    fn status(&self, uid: u32, request: &Request) -> u16 {
        self.reply(uid, request)[9..12].parse().unwrap()
    }

    fn agent(&self, uid: u32, server: &Server) -> Result<Running> {
        let run = self.run(uid, "reconcile-agent").args("run --counters-only --no-stacks --interface lo");
        let run = run.args(&format!("--name of-{uid} --server {}", server.agents_url));
        run.arg("--state-dir").arg(self.folder_of(uid, &format!("state-{uid}"))?).start()
    }
}

#[test]
fn only_root_the_servers_user_and_its_group_get_in_and_the_audit_log_names_them() -> Result<()> {
    let machine = Machine::new()?;
    let mut server = machine.serve(ON_TCP)?;
    for (uid, name) in [(NOBODY, "nobody"), (NAMELESS, "uid 4242"), (AGENT, "reconcile-agent")] {
        for command in ["silence all --for 30d", "hosts", "export claims"] {
            let words = [&format!("{name} is none of them"), "`reconcile token NAME`"];
            assert_refused(&machine.ask(uid, &server.url, command)?, 1, &words);
        }
    }
    let open = ["GET /healthz", "GET /readyz", "GET /metrics", "GET /"];
    assert_eq!(open.map(|line| machine.status(NOBODY, &Request::new(&server.url, line))), [200; 4]);
    let mapped = server.url.replace("127.0.0.1", "[::ffff:127.0.0.1]");
    assert_eq!([BOB, NOBODY].map(|uid| machine.status(uid, &Request::new(&mapped, "GET /api/v1/status"))), [200, 401]);
    let proxied =
        Request { headers: "X-Forwarded-For: 198.18.0.9\r\n", ..Request::new(&server.url, "GET /api/v1/status") };
    assert!(machine.reply(0, &proxied).contains("came through a proxy"));

    // By the time that the server looks, the socket is closed, and the kernel shows it as root's.
    let silence = json!({"scope": "all", "end": now() + std::time::Duration::from_hours(1)}).to_string();
    server.process.signal(Signal::SIGSTOP)?;
    let hasty = Request { body: &silence, ..Request::new(&server.url, "POST /api/v1/silences") };
    let sent = machine.client(NOBODY, &hasty).arg("leave").start().and_then(Running::finish);
    server.process.signal(Signal::SIGCONT).and(sent)?;

    for uid in [0, SERVER, ANN, BOB] {
        let ended = machine.ask(uid, &server.url, &format!("silence all --for {}m", uid + 1))?;
        assert!(ended.status.success(), "{ended:?}");
    }
    let audit = server.json("audit")?;
    let named: Vec<_> = audit["entries"].as_array().unwrap().iter().map(|entry| &entry["who"]).collect();
    assert_eq!(named, ["bob (local)", "ann (local)", "reconcile (local)", "root (local)"]);

    fs::write(machine.0.folder.join("group"), "reconcile:x:900:\n")?;
    until("bob to be refused", || Ok((!machine.ask(BOB, &server.url, "status")?.status.success()).then_some(())))
}

#[test]
fn on_ipv6_too_and_the_agents_socket_is_for_the_servers_user_and_group() -> Result<()> {
    let machine = Machine::new()?;
    let socket = machine.folder_of(SERVER, "run")?.join("agents.sock");
    let server = machine.serve(&format!("listen = '[::1]:0'\nagent_listen = 'unix:{}'", socket.display()))?;
    let request = Request::new(&server.url, "GET /api/v1/status");
    assert_eq!([0, BOB, NOBODY].map(|uid| machine.status(uid, &request)), [200, 200, 401]);
    machine.agent(NOBODY, &server)?.await_line("Permission denied")?;
    machine.agent(SERVER, &server)?.await_line("reporting to").map(drop)
}

#[test]
fn without_tls_the_agents_user_may_report_and_a_stranger_may_not_even_if_people_have_logins() -> Result<()> {
    let machine = Machine::new()?;
    let mut server = machine.serve(ON_TCP)?;
    let advice = machine.agent(NOBODY, &server)?.await_line("nobody may not report")?;
    assert!(advice.contains("`reconcile join-token`"), "{advice}");
    for uid in [AGENT, BOB] {
        machine.agent(uid, &server)?.await_line("reporting to")?;
    }
    assert!(!server.ask("status")?.contains("of-65534"));
    let [_, login] = token(&machine.0, "noc")?;
    machine.reload(&mut server, &format!("{ON_TCP}{login}"))?;
    machine.agent(NAMELESS, &server)?.await_line("uid 4242 may not report")?;
    machine.agent(AGENT, &server)?.await_line("reporting to").map(drop)
}

#[test]
fn a_services_user_writes_only_its_own_figures_on_either_listener() -> Result<()> {
    let machine = Machine::new()?;
    let metric = "[[service.metric]]\nname = 'bytes'\nhost = 'h'\ndirection = 'in'";
    let mut server = machine.serve(&format!(
        "{ON_TCP}service_listen = '127.0.0.1:0'
         [[service]]\nname = 'mirror'\nuid = {MIRROR}\n{metric}\n[[service]]\nname = 'cache'\nunit = 'cache'\n{metric}"
    ))?;
    let second = since_epoch().as_secs();
    let rows =
        json!([{"host": "h", "user": "u", "direction": "receive", "start": second - 10, "end": second, "bytes": 1}]);
    let rows = rows.to_string();
    let of = |service: &str| {
        let point = json!({"timeUnixNano": now().nanos().to_string(), "asInt": "5"});
        let sum = json!({"aggregationTemporality": 2, "isMonotonic": true, "dataPoints": [point]});
        let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": service}}]});
        json!({"resource": resource, "scopeMetrics": [{"metrics": [{"name": "bytes", "sum": sum}]}]})
    };
    let both = json!({"resourceMetrics": [of("mirror"), of("cache")]}).to_string();
    for url in [server.process.await_line("services can report to ")?, server.url.clone()] {
        let statuses = |line| {
            [MIRROR, NOBODY, AGENT, BOB]
                .map(|uid| machine.status(uid, &Request { body: &rows, ..Request::new(&url, line) }))
        };
        assert_eq!(statuses("POST /api/v1/services/mirror/usage"), [200, 401, 401, 200]);
        assert_eq!(statuses("POST /api/v1/services/cache/usage"), [403, 401, 401, 200]);
        let otlp = Request { body: &both, ..Request::new(&url, "POST /v1/metrics") };
        assert!(machine.reply(MIRROR, &otlp).contains("the figures of cache need a uid or a token_file"));
        assert!(machine.reply(NOBODY, &otlp).contains("nobody may not send a service's figures"));
        // One empty message.
        let line = "POST /opentelemetry.proto.collector.metrics.v1.MetricsService/Export";
        let grpc = Request { body: "~~~~~", ..Request::new(&url, line) };
        assert_eq!([MIRROR, NOBODY].map(|uid| machine.reply(uid, &grpc).contains("grpc-status: 16")), [false, true]);
    }
    let services = &server.json("status")?["services"];
    assert_eq!([0, 1].map(|n| &services[n]["accepted"]), [6, 2]);
    assert_refused(&machine.ask(MIRROR, &server.url, "status")?, 1, &["mirror is none of them"]);
    Ok(())
}

#[test]
fn removing_the_last_token_lets_nobody_in_until_the_configuration_says_so() -> Result<()> {
    let machine = Machine::new()?;
    let [secret, login] = token(&machine.0, "noc --role operator")?;
    let service = format!("[[service]]\nname = 'mirror'\nuid = {MIRROR}\n");
    let bearer = format!("Authorization: Bearer {secret}\r\n");
    let assert_closed = |url: &str| {
        for line in ["GET /api/v1/status", "GET /metrics", "POST /api/v1/services/mirror/usage"] {
            let request = Request { body: "[]", ..Request::new(url, line) };
            // Root stands for a proxy too that adds no header.
            assert_eq!([0, SERVER, BOB, MIRROR, NOBODY].map(|uid| machine.status(uid, &request)), [401; 5], "{line}");
        }
    };
    let with_token =
        |url: &str| machine.status(NOBODY, &Request { headers: &bearer, ..Request::new(url, "GET /api/v1/status") });
    let mut server = machine.serve(&format!("{ON_TCP}{service}{login}"))?;
    assert_closed(&server.url);
    assert_eq!(with_token(&server.url), 200);

    machine.reload(&mut server, &format!("{ON_TCP}{service}"))?;
    assert_closed(&server.url);
    assert_eq!(with_token(&server.url), 401);
    server.process.stop()?;
    let mut server = machine.serve(&format!("{ON_TCP}{service}"))?;
    assert_closed(&server.url);
    assert_refused(&server.try_ask("status")?, 1, &["the last login was removed", "no_login = true"]);

    machine.reload(&mut server, &format!("{ON_TCP}no_login = true"))?;
    let request = Request::new(&server.url, "GET /api/v1/status");
    assert_eq!([0, BOB, NOBODY].map(|uid| machine.status(uid, &request)), [200, 200, 401]);

    let path = machine.0.folder.join("other.toml");
    for (text, words) in [
        (format!("no_login = true\n{login}"), "remove this line"),
        ("listen = '0.0.0.0:8470'\nno_login = true\n[tls]\ncert_file = 'c'\nkey_file = 'k'".into(), "TLS and a login"),
    ] {
        fs::write(&path, text)?;
        assert_refused(&machine.run(0, "reconcile").args("check --config").arg(&path).start()?.end()?, 2, &[words]);
    }
    Ok(())
}

#[test]
fn the_demo_and_the_tour_let_in_whoever_ran_them_through_sudo() -> Result<()> {
    let machine = Machine::new()?;
    let lab = || anyhow::Ok(machine.0.launch(binary("lab")?).cgroup("lab").env("SUDO_GID", NOBODY.to_string()));
    let statuses =
        |url: &str| [NOBODY, NAMELESS].map(|uid| machine.status(uid, &Request::new(url, "GET /api/v1/overview")));
    let mut demo = lab()?.arg("demo").start()?;
    assert_eq!(statuses(&demo.await_line("the dashboard is at ")?), [200, 401]);
    demo.signal(Signal::SIGINT).and_then(|()| demo.end())?;

    let mut tour = lab()?.args("tour --hours 3").start()?;
    let url = until("the tour's address", || {
        Ok(tour
            .printed()
            .split_once("The dashboard is at ")
            .and_then(|(_, rest)| Some(rest.split_once(',')?.0.to_owned())))
    })?;
    assert_eq!(statuses(&url), [200, 401]);
    tour.signal(Signal::SIGINT).and_then(|()| tour.end()).map(drop)
}
