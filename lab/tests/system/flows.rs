//! Flow samples from real exporters, against what each sender says that it sent.

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::Result;
use lab::demo::wan::Moved;
use lab::harness::process::Running;
use lab::harness::product::{FILES_UID, Server};
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::{pause, since_epoch, until};
use lab::netns::network::{CHI_GPU, CHI_NAS, Host, NY_NAS, NY_STORE};
use lab::netns::pmacct::Sampling;
use lab::netns::sampled::{COLLECTOR, EXPORTER, NY_BACKUP, NY_CAMERA, Sampled, WAN_PORT};
use lab::stand_ins::exporter::packet::Packet;
use lab::stand_ins::exporter::{ipfix, sflow};
use serde_json::{Value, json};

use crate::{claimed, during, number, settled};

const RATE: u32 = 8;
const SECONDS: u32 = 5;

/// A steady TCP stream from ny to chi.
#[derive(Clone, Copy)]
struct Stream {
    from: Host,
    to: Host,
    over_ipv6: bool,
    /// The receiver connects, so that the service's port is the source's.
    is_pulled: bool,
    port: u16,
    megabits: u32,
}

const PUSH: Stream = Stream { from: NY_NAS, to: CHI_NAS, over_ipv6: false, is_pulled: false, port: 2049, megabits: 16 };
/// Between hosts without agents.
const UNCLAIMED: [Stream; 3] = [
    PUSH,
    Stream { from: NY_BACKUP, is_pulled: true, port: 873, megabits: 8, ..PUSH },
    Stream { from: NY_CAMERA, over_ipv6: true, port: 443, megabits: 4, ..PUSH },
];
/// With an agent at both ends, and with one only where it arrives.
const CLAIMED: [Stream; 2] = [
    Stream { from: NY_STORE, to: CHI_GPU, port: 8730, megabits: 6, ..PUSH },
    Stream { to: CHI_GPU, is_pulled: true, megabits: 4, ..PUSH },
];

impl Stream {
    fn address(&self, host: Host) -> String {
        if self.over_ipv6 { host.v6() } else { host.v4() }
    }

    /// The sender, then the receiver.
    fn start(&self, sandbox: &Sandbox, seconds: u32) -> Result<[Running; 2]> {
        let bytes = u64::from(self.megabits * seconds) * 125_000;
        let sending = format!("--send {bytes} --size 16384 --megabits {} --for 300", self.megabits);
        let mut ends = [(self.from, sending.as_str()), (self.to, "--for 300")];
        if self.is_pulled {
            ends.reverse();
        }
        let [(client, asking), (server, serving)] = ends;
        let address = format!("{}:{}", self.address(server), self.port);
        sandbox.sh(server.name, "echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start")?;
        let server = sandbox.traffic(server.name, FILES_UID, "filed", &format!("tcp --listen {address} {serving}"))?;
        let server = server.ready()?;
        let client =
            sandbox.traffic(client.name, 1001, "copy", &format!("tcp --connect {address} {asking}"))?.start()?;
        Ok(if self.is_pulled { [server, client] } else { [client, server] })
    }

    fn is(&self, flow: &Value) -> bool {
        let [source, destination] = [self.from, self.to].map(|host| self.address(host).replace(['[', ']'], ""));
        flow["source"] == source && flow["destination"] == destination && flow["port"] == self.port
    }
}

/// Some streams that ran at once, and the bytes of each that crossed the link.
struct Round {
    span: String,
    sent: Vec<(Stream, u64)>,
}

fn send(sandbox: &Sandbox, streams: &[Stream], seconds: u32) -> Result<Round> {
    let (span, sent) = during(|| {
        let running = streams.iter().map(|stream| stream.start(sandbox, seconds)).collect::<Result<Vec<_>>>()?;
        let delivered = |[sender, receiver]: [Running; 2]| Ok(sender.json::<Moved>()?.delivered_to(receiver.json()?));
        running.into_iter().map(delivered).collect::<Result<Vec<u64>>>()
    })?;
    Ok(Round { span, sent: streams.iter().copied().zip(sent).collect() })
}

/// From ny to chi, once the flow records of the whole span are in.
fn checked(server: &Server, span: &str) -> Result<Value> {
    settled(server, "ny-chi", span)?;
    // Samples that differ say so before the last are in, with a ratio that rests on few.
    let delay = server.json("status")?["flows"]["exporters"][0]["delay_seconds"].as_f64().unwrap_or_default();
    let end = Duration::from_secs(span.split_once("..").unwrap().1.parse()?);
    pause((end + Duration::from_secs_f64(delay)).saturating_sub(since_epoch()))?;
    let mut last = Value::Null;
    let waited = until("the flow records to come in", || {
        last = server.json(&format!("explain ny-chi {span}"))?["directions"][0].take();
        let check = &last["flow_check"];
        let is_whole = check["covered"].as_f64().is_some_and(|covered| covered > 0.999);
        Ok((is_whole || check["state"] == "differs" || check["state"] == "no_rate").then_some(()))
    });
    waited.map_err(|error| error.context(format!("{last:#}")))?;
    Ok(last)
}

/// The list is of `expected` and nothing else, largest first, each with the bytes that it sent.
#[track_caller]
fn assert_named(what: &str, direction: &Value, expected: &[(Stream, u64)]) {
    assert_eq!(direction["flow_check"]["state"], "agrees", "{direction:#}");
    let flows = direction["unclaimed_flows"].as_array().unwrap();
    assert_eq!(flows.len(), expected.len(), "{direction:#}");
    assert!(flows.is_sorted_by_key(|flow| std::cmp::Reverse(number(&flow["bytes"]))), "{direction:#}");
    for (stream, sent) in expected {
        let flow = flows.iter().find(|flow| stream.is(flow));
        let flow = flow.unwrap_or_else(|| panic!("{} is not named: {direction:#}", stream.from.name));
        let bytes = number(&flow["bytes"]);
        let error = number(&flow["error_bytes"]);
        let miss = bytes.abs_diff(*sent) as f64 / error as f64;
        eprintln!("{what}, {}: {bytes} +/- {error} against {sent}, off by {miss:.2} of the error", stream.from.name);
        assert_eq!(flow["protocol"], "tcp");
        // The error is a 95% one and the sampling is truly random, so one figure in 20 is rightly outside it. About one
        // in 10,000 is outside twice the error. The simulator's trials check the 95%.
        assert!(miss <= 2.0, "{flow:#} is too far from {sent}");
        // Nor may a wide error hide a wrong figure. With c samples it is 196 / sqrt(c) percent.
        let samples = *sent as f64 / 1514.0 / f64::from(RATE);
        assert!(error as f64 <= *sent as f64 * 1.96 / samples.sqrt() * 2.0, "the error is too wide: {direction:#}");
    }
}

fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// `told` gives a fix whose rate is `fitting`, as nearly as a thousand samples can show it.
#[track_caller]
fn assert_advises(told: &str, fitting: u32) {
    let told = unwrapped(told);
    let advised = told.split_once("set flow_sampling = ").and_then(|(_, rest)| rest.split_once(" in its [[switch]]"));
    let advised = advised.and_then(|(rate, _)| rate.parse::<u32>().ok());
    assert!(told.contains("the sampling rate is given as"), "{told}");
    assert!(advised.is_some_and(|rate| rate.abs_diff(fitting) <= fitting / 4), "{told}");
}

/// The network, with a server that reads both switches.
struct Site<'a> {
    sandbox: &'a Sandbox,
    server: Server<'a>,
    network: Sampled<'a>,
    _agents: Vec<Running>,
}

impl<'a> Site<'a> {
    /// `keys` are more of those of ny's switch.
    fn start(sandbox: &'a Sandbox, with_agents: &[Host], keys: &str) -> Result<Self> {
        let network = Sampled::build(sandbox)?;
        let server = network.serve(keys)?;
        let agents = with_agents.iter().map(|host| server.agent(host.name)?.start()).collect::<Result<Vec<_>>>()?;
        server.await_sources(2 + agents.len())?;
        Ok(Self { sandbox, server, network, _agents: agents })
    }

    fn with_agents(sandbox: &'a Sandbox) -> Result<Self> {
        Self::start(sandbox, &[NY_STORE, CHI_GPU], "")
    }

    /// What `status` has of the flows from ny's switch.
    fn exporter(&self) -> Result<Value> {
        Ok(self.server.json("status")?["flows"]["exporters"][0].clone())
    }

    /// Returns once the server has the templates, and no longer holds records back in case a rate follows.
    fn export_ipfix(&self) -> Result<()> {
        self.network.export_ipfix(RATE)?;
        self.await_first_samples("IPFIX")
    }

    /// Returns once samples come, since the bytes that cross before the first are never covered.
    fn export_sflow(&self) -> Result<()> {
        self.network.export_sflow(RATE)?;
        self.await_first_samples("sFlow")
    }

    fn await_first_samples(&self, format: &str) -> Result<()> {
        let trickle = format!("udp --connect {}:9 --size 20 --send 8000 --megabits 0.2 --persist", CHI_NAS.v4());
        self.sandbox.traffic(NY_NAS.name, 0, "trickle", &trickle)?.start()?.finish()?;
        until("the first records", || Ok((self.exporter()?["format"] == format).then_some(())))?;
        // A span starts at the counter sample before it, and would then have the trickle among its flows.
        pause(Duration::from_secs(3))
    }

    /// It sends from the switch's own address.
    fn socket(&self) -> Result<UdpSocket> {
        self.sandbox.udp_socket("ny-sw", EXPORTER, COLLECTOR)
    }

    fn set_keys(&mut self, keys: &str) -> Result<()> {
        self.server.reload(&self.network.configuration(keys)?)?;
        self.server.process.await_line("reloaded").map(drop)
    }

    fn names_those_without_agents(&self, what: &str) -> Result<()> {
        let round = send(self.sandbox, &[&UNCLAIMED[..], &CLAIMED].concat(), SECONDS)?;
        let (unclaimed, with_agents) = round.sent.split_at(UNCLAIMED.len());
        let direction = checked(&self.server, &round.span)?;
        assert_eq!(direction["verdict"], "gap", "{direction:#}");
        let of_agents = with_agents.iter().map(|(_, bytes)| bytes).sum();
        crate::assert_within(2.0, "the claims", claimed(&direction, json!({"uid": 1001})), of_agents);
        assert_named(what, &direction, unclaimed);
        let text = self.server.ask(&format!("explain ny-chi {}", round.span))?;
        assert!(text.contains(&NY_NAS.v4()) && text.contains("TCP 2049"), "{text}");
        Ok(())
    }

    /// The scaled samples are to come to `times` the counter, and the rate that fits is `fitting`.
    fn names_nobody(&self, times: f64, fitting: u32) -> Result<()> {
        let round = send(self.sandbox, &UNCLAIMED, SECONDS)?;
        let direction = checked(&self.server, &round.span)?;
        let check = &direction["flow_check"];
        assert_eq!([&direction["verdict"], &check["state"]], ["gap", "differs"], "{direction:#}");
        assert_eq!(direction["unclaimed_flows"], json!([]));
        assert!((check["ratio"].as_f64().unwrap() / times - 1.0).abs() < 0.25, "{check:#}");
        eprintln!("{}", check["reason"]);
        assert_advises(check["reason"].as_str().unwrap(), fitting);
        assert_advises(&self.server.ask(&format!("explain ny-chi {}", round.span))?, fitting);
        Ok(())
    }
}

#[test]
fn sflow_names_three_senders_without_agents_and_nobody_once_the_rate_is_wrong() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut site = Site::with_agents(&sandbox)?;
    site.export_sflow()?;
    site.names_those_without_agents("sFlow")?;
    site.set_keys(&format!("flow_sampling = {}", RATE * 4))?;
    site.names_nobody(4.0, RATE)?;

    let status = || Ok(Some(site.server.ask("status")?).filter(|told| told.contains("flow_sampling")));
    assert_advises(&until("status to give the fix", status)?, RATE);
    let configuration = sandbox.folder.join("reconcile.toml");
    let doctor = site.server.try_ask(&format!("doctor --config {} --for 2s", configuration.display()))?;
    assert_advises(&(doctor.out + &doctor.err), RATE);
    Ok(())
}

#[test]
fn with_no_server_running_the_doctor_listens_itself_and_finds_the_rate_that_fits() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let network = Sampled::build(&sandbox)?;
    network.export_sflow(RATE)?;
    let configuration = sandbox.folder.join("doctor.toml");
    std::fs::write(&configuration, network.configuration(&format!("flow_sampling = {}", RATE * 4))?)?;
    let _traffic = PUSH.start(&sandbox, 120)?;
    let doctor = sandbox.launch(binary("reconcile")?).on("noc").args("doctor --for 8s --config").arg(configuration);
    let doctor = doctor.start()?.end()?;
    assert_advises(&(doctor.out + &doctor.err), RATE);
    Ok(())
}

#[test]
fn ipfix_that_is_already_scaled_names_three_senders_and_nobody_once_it_is_scaled_again() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut site = Site::with_agents(&sandbox)?;
    site.export_ipfix()?;
    site.names_those_without_agents("IPFIX")?;
    site.set_keys(&format!("flow_sampling = {RATE}"))?;
    site.names_nobody(RATE.into(), 1)
}

#[test]
fn netflow_v9_names_three_senders_and_nobody_once_the_exporter_misstates_its_rate() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::with_agents(&sandbox)?;
    let probe = site.network.export_netflow(Sampling::OneIn(RATE))?;
    site.await_first_samples("NetFlow v9")?;
    site.names_those_without_agents("NetFlow v9")?;
    probe.stop()?;
    let probe = site.network.export_netflow(Sampling::Misstated(10))?;
    site.names_nobody(10.0, 1)?;
    probe.stop()
}

#[test]
fn a_site_with_no_agents_gets_its_top_talkers() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, &[], "")?;
    site.export_sflow()?;
    let round = send(&sandbox, &[&UNCLAIMED[..], &CLAIMED].concat(), SECONDS)?;
    let direction = checked(&site.server, &round.span)?;
    assert_named("no agents", &direction, &round.sent);
    let text = unwrapped(&site.server.ask(&format!("explain ny-chi {}", round.span))?);
    assert!(text.contains("TOP TALKERS") && text.contains(&format!("The largest flow is {}", NY_NAS.v4())), "{text}");

    let exported = site.server.ask(&format!("export flows {} --format jsonl", round.span))?;
    let rows = exported.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
    let own = rows.iter().filter(|row| PUSH.is(row) && row["direction"] == "out");
    let named = number(&direction["unclaimed_flows"][0]["bytes"]);
    crate::assert_within(2.0, "the export", own.map(|row| number(&row["bytes"])).sum(), named);
    Ok(())
}

#[test]
fn a_server_that_restarts_keeps_the_templates() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut site = Site::start(&sandbox, &[], "")?;
    // Open vSwitch will not send its templates again for ten minutes.
    site.export_ipfix()?;
    site.server.process.stop()?;
    site.server = site.network.serve("")?;
    site.server.await_sources(2)?;
    let round = send(&sandbox, &UNCLAIMED, SECONDS)?;
    assert_named("after a restart", &checked(&site.server, &round.span)?, &round.sent);
    Ok(())
}

/// One that was to leave ny by the link between the sites.
fn packet(sandbox: &Sandbox, from: Host, port: u16) -> Result<Packet> {
    Ok(Packet {
        source: format!("{}:40000", from.v4()).parse()?,
        destination: format!("{}:{port}", CHI_NAS.v4()).parse()?,
        ip_bytes: 1500,
        input: sandbox.ifindex("ny-sw", &from.switch_port().1)?,
        output: sandbox.ifindex("ny-sw", WAN_PORT)?,
    })
}

#[test]
fn damaged_datagrams_an_unknown_exporter_and_a_flood_of_templates_are_counted_and_cost_nothing_else() -> Result<()> {
    const STRANGER: &str = "198.19.1.99";
    const EACH: u16 = 200;
    const TEMPLATES_A_DATAGRAM: u16 = 25;
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, &[], "")?;
    site.export_ipfix()?;
    sandbox.sh("ny-sw", &format!("ip address add {STRANGER}/24 dev Management1"))?;
    let stranger = sandbox.udp_socket("ny-sw", STRANGER, COLLECTOR)?;
    let switch = site.socket()?;
    // If any of these were believed, it would be listed or would upset the check.
    let invented = [packet(&sandbox, NY_STORE, 22)?; 5];
    let misbehave = || {
        let mut agent = sflow::Agent::new(EXPORTER.parse()?);
        let flood = ipfix::Exporter::new(7);
        for turn in 0..EACH {
            let whole = agent.sampled(1024, &invented);
            stranger.send(&whole)?;
            let first = ipfix::FIRST_TEMPLATE + turn * TEMPLATES_A_DATAGRAM;
            let templates = flood.templates(first..first + TEMPLATES_A_DATAGRAM);
            switch.send(&templates)?;
            // Cut short within the first sample or template, or of no known version.
            switch.send([&whole[..60], &templates[..30], &whole[8..]][usize::from(turn % 3)])?;
            pause(Duration::from_millis(25))?;
        }
        anyhow::Ok(())
    };
    let round = std::thread::scope(|scope| {
        let misbehaving = scope.spawn(misbehave);
        let round = send(&sandbox, &UNCLAIMED, SECONDS);
        misbehaving.join().unwrap().and(round)
    })?;
    assert_named("beside bad input", &checked(&site.server, &round.span)?, &round.sent);

    let flows = site.server.json("status")?["flows"].take();
    let exporter = &flows["exporters"][0];
    assert_eq!([&exporter["damaged"], &flows["unknown_datagrams"]], [EACH, EACH], "{flows:#}");
    assert_eq!(flows["unknown_exporters"][0]["address"], STRANGER);
    let flooded = u64::from(EACH * TEMPLATES_A_DATAGRAM);
    assert!((flooded / 2..=flooded).contains(&number(&exporter["refused_templates"])), "{flows:#}");
    assert_eq!([&exporter["without_template"], &exporter["lost_records"]], [0, 0], "{flows:#}");
    let told = unwrapped(&site.server.ask("status")?);
    for words in ["200 datagrams could not be read", "templates found no room", "flow_exporter = \"198.19.1.99\""] {
        assert!(told.contains(words), "{words} is not in: {told}");
    }
    Ok(())
}

#[test]
fn discard_samples_give_a_ports_drops_their_reasons_and_their_victims() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let site = Site::start(&sandbox, &[], "")?;
    let socket = site.socket()?;
    let mut agent = sflow::Agent::new(EXPORTER.parse()?);
    let nfs = packet(&sandbox, NY_NAS, 2049)?;
    let rsync = packet(&sandbox, NY_BACKUP, 873)?;
    let answer =
        Packet { source: rsync.destination, destination: rsync.source, input: rsync.output, output: 0, ..rsync };
    let (span, ()) = during(|| {
        for _ in 0..10 {
            socket.send(&agent.discarded(sflow::NO_BUFFER_SPACE, &[nfs, rsync, nfs, nfs]))?;
        }
        socket.send(&agent.discarded(sflow::ACL, &[rsync; 2]))?;
        socket.send(&agent.discarded(sflow::ACL, &[answer; 7]))?;
        Ok(())
    })?;
    settled(&site.server, "ny-chi", &span)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let victim = |one: &Value| json!([one["source"], one["destination"], one["port"], one["packets"]]);
    let discard = |one: &Value| {
        json!([one["reason"], one["packets"], list(&one["victims"]).iter().map(victim).collect::<Value>()])
    };
    let [out, back]: [Vec<Value>; 2] = until("the discards to be stored", || {
        let answer = site.server.json(&format!("explain ny-chi {span}"))?;
        let both = [0, 1].map(|way| list(&answer["directions"][way]["discards"]));
        let packets: u64 = both.iter().flatten().map(|one| number(&one["packets"])).sum();
        Ok((packets >= 49).then(|| both.map(|all| all.iter().map(discard).collect())))
    })?;
    let [nas, backup, far] = [NY_NAS, NY_BACKUP, CHI_NAS].map(Host::v4);
    let no_buffer = json!(["no buffer space", 40, [[nas, far, 2049, 30], [backup, far, 873, 10]]]);
    assert_eq!(out, [no_buffer, json!(["ACL", 2, [[backup, far, 873, 2]]])]);
    assert_eq!(back, [json!(["ACL", 7, [[far, backup, 873, 7]]])]);
    Ok(())
}
