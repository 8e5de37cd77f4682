//! Invented switches that are read by two servers on one database.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use lab::bench::flows::switch;
use lab::harness::database::Database;
use lab::harness::product::Server;
use lab::harness::sandbox::Sandbox;
use lab::harness::waiting::{now, pause, until};
use lab::stand_ins::exporter::packet::Packet;
use lab::stand_ins::exporter::sflow;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::inventory::eos;
use crate::mishaps::{counting, octets};
use crate::tunnels::{Dialler, listening};
use crate::{certify, number};

struct Pair {
    database: Database,
    sandboxes: [Sandbox; 2],
    _home: Sandbox,
}

impl Pair {
    fn new() -> Result<Self> {
        let home = Sandbox::new()?;
        Ok(Self { database: Database::single(&home)?, sandboxes: [Sandbox::new()?, Sandbox::new()?], _home: home })
    }

    fn start(&self, place: usize, rest: &str) -> Result<Server<'_>> {
        Server::start(&self.sandboxes[place], "127.0.0.1:0", &(self.database.setting() + rest))
    }
}

/// Until the first switch is streaming to `reader`, as `asked` has it.
fn await_reader(asked: &Server, reader: &Server) -> Result<Value> {
    let port = format!(":{}", reader.url.rsplit(':').next().unwrap());
    until("the switch to be read by that server", || {
        let own = asked.json("status")?["switches"][0].take();
        let is_so = own["server"].as_str().is_some_and(|name| name.ends_with(&port));
        Ok((is_so && own["state"] == "reporting" && !own["neighbours"].is_null()).then_some(own))
    })
}

#[test]
fn a_cable_between_switches_that_different_servers_read_is_found_by_both() -> Result<()> {
    let pair = Pair::new()?;
    let [ny, chi] = [eos("chi-sw")?, eos("ny-sw")?];
    let sites = "[switch_defaults]\ntls = 'off'\n[[site]]\nname = 'ny'\n[[site]]\nname = 'chi'\n";
    let mut servers = [pair.start(0, sites)?, pair.start(1, sites)?];
    until(
        "both to run",
        || Ok((pair.database.sql("SELECT count(DISTINCT server) FROM leases")? == "2").then_some(())),
    )?;
    let network = format!(
        "{}{sites}[[switch]]\nname = 'ny-sw'\nsite = 'ny'\ngnmi = '{}'\n[[switch]]\nname = 'chi-sw'\nsite = 'chi'\ngnmi = '{}'",
        pair.database.setting(),
        ny.address,
        chi.address
    );
    servers[1].reload(&network)?;
    until("the difference to be told of", || Ok(servers[0].ask("status")?.contains("differs from").then_some(())))?;
    servers[0].reload(&network)?;
    for server in &servers {
        let status = until("the link", || {
            let status = server.json("status")?;
            let is_known = |one: &Value| one["neighbours"] == 1;
            let has_both = status["switches"].as_array().unwrap().iter().all(is_known);
            Ok((status["discovered_links"] == 1 && has_both && !status.to_string().contains("differs from"))
                .then_some(status))
        })?;
        assert_ne!(status["switches"][0]["server"], status["switches"][1]["server"]);
    }
    assert_eq!([&ny, &chi].map(|switch| switch.calls().connections()), [1, 1]);
    assert_eq!(pair.database.sql("SELECT count(*) FROM cables")?, "1");
    Ok(())
}

#[test]
fn a_switch_is_read_by_the_server_that_it_dials() -> Result<()> {
    let pair = Pair::new()?;
    let keys = &pair.sandboxes[0];
    certify(keys, "server")?;
    certify(keys, "leaf1")?;
    let tunnels = listening("127.0.0.1:0").replace("_file = '", &format!("_file = '{}/", keys.folder.display()));
    let configuration = tunnels + "[[switch]]\nname = 'leaf1'\ntunnel = 'leaf1'\ntls = 'off'";
    let mut servers = [pair.start(0, &configuration)?, pair.start(1, &configuration)?];
    let target = counting("", None, |pass| vec![octets("Et1", pass)])?;
    for place in [1, 0] {
        let dialler =
            Dialler { sandbox: keys, address: servers[place].process.await_line("switches can dial in to ")? };
        let _tunnel = dialler.dial("leaf1", "leaf1", &target.address)?;
        assert_eq!(await_reader(&servers[1 - place], &servers[place])?["ports"], 1);
    }
    Ok(())
}

#[test]
fn a_switch_that_one_server_cannot_reach_goes_to_another() -> Result<()> {
    let pair = Pair::new()?;
    let target = counting("", None, |pass| vec![octets("Et1", pass)])?;
    let at = |address: &str| {
        format!("[[site]]\nname = 'x'\n[[switch]]\nname = 'sw'\nsite = 'x'\ntls = 'off'\ngnmi = '{address}'")
    };
    let cut_off = pair.start(0, &at("127.0.0.1:1"))?;
    await_reader(&cut_off, &pair.start(1, &at(&target.address))?).map(drop)
}

#[test]
fn flow_samples_are_stored_once_when_their_server_is_killed_or_hangs() -> Result<()> {
    let pair = Pair::new()?;
    let target = switch()?;
    let collectors: [SocketAddr; 2] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let start = |place: usize| {
        let network = format!(
            "[[site]]\nname = 'x'\n[[switch]]\nname = 'sw'\nsite = 'x'\ntls = 'off'\ngnmi = '{}'",
            target.address
        );
        pair.start(place, &format!("flow_listen = '{}'\n{network}", collectors[place]))
    };
    let mut servers = [start(0)?, start(1)?];
    let began = now();
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let mut agent = sflow::Agent::new([198, 18, 0, 1].into());
    let [source, destination] = ["198.18.1.7:40000", "198.18.9.4:2049"].map(|one| one.parse().unwrap());
    let packet = Packet { source, destination, ip_bytes: 986, input: 1, output: 2 };
    let mut sent = 0;
    // In the middle of a window, so that both servers put it in the same one.
    let mut send = |seconds: u32, to: &[SocketAddr]| {
        for _ in 0..seconds {
            let second = Duration::from_secs(1);
            pause((now().floor(second) + second * 3 / 2).since(now()))?;
            let datagram = agent.sampled(100, &[packet]);
            to.iter().try_for_each(|collector| socket.send_to(&datagram, collector).map(drop))?;
            sent += 1;
        }
        anyhow::Ok(sent)
    };
    let await_stored = |server: &Server, samples: u64| {
        let frames = || {
            let rows =
                server.ask(&format!("export flows {began}..{} --format jsonl", now() + Duration::from_secs(5)))?;
            let rows = rows.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            anyhow::Ok(
                rows.filter(|row| row["interface"].as_str().unwrap().ends_with('1'))
                    .map(|row| number(&row["frames"]))
                    .sum::<u64>(),
            )
        };
        let stored =
            until("the samples to be stored", || Ok(Some(frames()?).filter(|&frames| frames >= samples * 100)))?;
        assert_eq!(stored, samples * 100);
        anyhow::Ok(())
    };

    // They come only to the server that does not have the switch, which then gets it.
    await_reader(&servers[0], &servers[0])?;
    await_stored(&servers[0], send(3, &collectors[1..])?)?;
    await_reader(&servers[0], &servers[1])?;
    send(3, &collectors)?;
    servers[1].process.signal(Signal::SIGKILL).and_then(|()| servers[1].process.end())?;
    await_stored(&servers[0], send(6, &collectors)?)?;

    servers[1] = start(1)?;
    send(4, &collectors)?;
    servers[0].process.signal(Signal::SIGSTOP)?;
    send(25, &collectors)?;
    await_reader(&servers[1], &servers[1])?;
    // It wakes with those datagrams waiting in its socket.
    servers[0].process.signal(Signal::SIGCONT)?;
    await_stored(&servers[0], send(6, &collectors)?)?;
    let exporters = servers.each_ref().map(|server| server.json("status").unwrap()["flows"]["exporters"].take());
    assert!(exporters.iter().all(|own| own[0]["format"] == "sFlow" && own[1].is_null()), "{exporters:?}");
    Ok(())
}
