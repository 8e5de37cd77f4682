//! The cost of reading switches: decoding beside pygnmi's, and a thousand streams. The switches are invented.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gnmi_proto::subscribe_response::Response;
use gnmi_proto::typed_value::Value;
use gnmi_proto::{Notification, Path, SubscribeResponse, Update};
use ledger::model::time::Span;
use prost::Message;
use prost::bytes::Bytes;
use switch_clients::feed::Feed;
use switch_clients::gnmi::{Access, decode};
use switch_clients::target::{Protocol, Target};

use crate::harness::product::Server;
use crate::harness::sandbox::{Sandbox, binary};
use crate::harness::usage;
use crate::harness::waiting::{now, pause};
use crate::stand_ins::scripted::{Passes, Scripted, notification, text};

const SWITCHES: usize = 1000;
const STUCK: usize = 20;
const WINDOW: Duration = Duration::from_secs(10);
const LEAVES: [&str; 15] = [
    "in-octets",
    "out-octets",
    "in-pkts",
    "out-pkts",
    "in-unicast-pkts",
    "in-multicast-pkts",
    "in-broadcast-pkts",
    "out-unicast-pkts",
    "out-multicast-pkts",
    "out-broadcast-pkts",
    "in-discards",
    "out-discards",
    "in-errors",
    "out-errors",
    "in-fcs-errors",
];

/// One for each of 50 ports.
fn pass(path: &str, number: u64) -> Vec<Notification> {
    (1..=50)
        .filter_map(|port| {
            of_port(path, &format!("Ethernet{port}/1"), [(1 << 40) + number * 1_000_000; 4], "SPEED_100GB")
        })
        .collect()
}

/// What a switch says of a port on the subscription to `path`. The counters are bytes in and out, then packets.
pub fn of_port(path: &str, port: &str, counters: [u64; 4], speed: &str) -> Option<Notification> {
    let count = |(place, leaf): (usize, &'static str)| {
        let unicast = leaf.ends_with("unicast-pkts").then(|| counters[2 + usize::from(leaf.starts_with("out"))]);
        (leaf, Value::UintVal(counters.get(place).copied().or(unicast).unwrap_or(0)))
    };
    let own = format!("interfaces/interface[name={port}]");
    Some(match path.rsplit('/').next()? {
        "counters" => notification(&format!("{own}/state/counters"), LEAVES.into_iter().enumerate().map(count)),
        "oper-status" => notification(&own, [("state/oper-status", text("UP"))]),
        "admin-status" => notification(&own, [("state/admin-status", text("UP"))]),
        "mtu" => notification(&own, [("state/mtu", Value::UintVal(9000))]),
        "port-speed" => notification(&own, [("ethernet/state/port-speed", text(speed))]),
        "description" => notification(&own, [("state/description", text(format!("rack 12, {port}")))]),
        _ => return None,
    })
}

/// As EOS sends them: each leaf in a notification of its own, with its whole path.
fn apart(whole: Notification) -> Vec<Notification> {
    let prefix = whole.prefix.unwrap_or_default().elem;
    let alone = |leaf: Update| {
        let path =
            Path { elem: [prefix.clone(), leaf.path.clone().unwrap_or_default().elem].concat(), ..Path::default() };
        Notification {
            timestamp: whole.timestamp,
            update: vec![Update { path: Some(path), ..leaf }],
            ..Notification::default()
        }
    };
    whole.update.into_iter().map(alone).collect()
}

pub fn decoding() -> Result<()> {
    let (sandbox, whole): (_, Vec<Notification>) =
        (Sandbox::new()?, (0..100).flat_map(|number| pass("counters", number)).collect());
    println!("\nDecoding gNMI from its bytes to each port's values, in leaves a second on one core; the best of five");
    for (shape, stream) in
        [("a port a message", whole.clone()), ("a leaf a message", whole.into_iter().flat_map(apart).collect())]
    {
        let leaves: usize = stream.iter().map(|own| own.update.len()).sum();
        let messages: Vec<Bytes> = stream
            .into_iter()
            .map(|own| SubscribeResponse { response: Some(Response::Update(own)) }.encode_to_vec().into())
            .collect();
        let timed = |_| {
            let started = Instant::now();
            for message in &messages {
                let outline = gnmi_proto::SubscribeOutline::decode(message.clone())?;
                if let Some(gnmi_proto::subscribe_outline::Response::Update(own)) = outline.response {
                    std::hint::black_box(decode::Notification::read(&own).map(|own| own.news()));
                }
            }
            anyhow::Ok(leaves as f64 / started.elapsed().as_secs_f64())
        };
        let ours = (0..5).map(timed).collect::<Result<Vec<_>>>()?.into_iter().fold(0.0, f64::max);
        let file = sandbox.folder.join("stream");
        std::fs::write(&file, messages.iter().map(|message| hex::encode(message) + "\n").collect::<String>())?;
        let theirs: f64 = sandbox.peer("time_decoding.py")?.arg(file).start()?.json()?;
        println!("  {shape}: {ours:.0}; pygnmi {theirs:.0}; {:.1} times", ours / theirs);
    }
    Ok(())
}

pub fn collect(address: &str, switches: usize) -> Result<()> {
    // As in the server.
    nix::sys::prctl::set_thp_disable(true)?;
    let target = Target {
        address: address.into(),
        protocol: Protocol::Gnmi(Access::default()),
        profile: None,
        cache_age: None,
        interval: WINDOW,
    };
    let feeds: Vec<Arc<Feed>> = (0..switches).map(|_| Arc::default()).collect();
    tokio::runtime::Runtime::new()?.block_on(async {
        for (feed, target) in feeds.iter().map(|feed| (Arc::clone(feed), target.clone())) {
            tokio::spawn(async move { target.follow(&feed).await });
        }
        loop {
            tokio::time::sleep(WINDOW).await;
            let span = Span::new(now() - WINDOW, now());
            let packed = feeds
                .iter()
                .map(|feed| feed.lock().ports.take(span))
                .map(|report| (report.ports.len(), wire::switch::pack(&report)));
            eprintln!("ports: {}", packed.map(std::hint::black_box).map(|(ports, _)| ports).sum::<usize>());
        }
    })
}

fn cost(pid: u32, time: Duration) -> Result<String> {
    let before = usage::cpu(pid);
    pause(time)?;
    let (peak, _) = usage::resident(pid).context("it ended")?;
    Ok(format!(
        "{:.1}% of a core, at most {:.0} MB",
        (usage::cpu(pid) - before).as_secs_f64() * 100.0 / time.as_secs_f64(),
        peak as f64 / 1e6
    ))
}

pub fn thousand() -> Result<()> {
    usage::allow_many_files()?;
    let answer = |_: &_, path: &str| {
        let path = path.to_owned();
        (!pass(&path, 0).is_empty()).then(|| Box::new(move |number| pass(&path, number)) as Passes)
    };
    let (sandbox, target) = (Sandbox::new()?, Scripted::start("openconfig-interfaces", None, answer)?);
    println!(
        "\n{SWITCHES} invented switches of 50 ports, with {} counters each every 10 s, and state, speed and description",
        LEAVES.len()
    );
    let mut alone = sandbox.launch(binary("lab")?).args(&format!("collect {} {SWITCHES}", target.address)).start()?;
    alone.await_line(&format!("ports: {}", SWITCHES * 50))?;
    println!("  reading, decoding and packing alone: {}", cost(alone.pid(), WINDOW * 6)?);
    drop(alone);

    // It takes connections, and says nothing.
    let stuck = std::net::TcpListener::bind("127.0.0.1:0")?;
    let mut configuration = String::from(
        "listen = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\n[switch_defaults]\nsite = 'x'\ntls = 'off'\n[[site]]\nname = 'x'\n",
    );
    for number in 0..SWITCHES + STUCK {
        let address = if number < STUCK { stuck.local_addr()?.to_string() } else { target.address.clone() };
        configuration += &format!("[[switch]]\nname = 'sw{number}'\ngnmi = '{address}'\n");
    }
    let (started, server) = (Instant::now(), Server::start_with(&sandbox, &configuration)?);
    server.await_sources(SWITCHES)?;
    println!(
        "  the whole server, with {STUCK} more that are stuck: all others report {:.0} s after its start",
        started.elapsed().as_secs_f64()
    );
    // Until a look for findings has all the minutes that it reads.
    pause(Duration::from_mins(8))?;
    println!("  after 8 minutes, storing and looking for findings too: {}", cost(server.process.pid(), WINDOW * 6)?);
    let status = server.json("status")?;
    let ages = status["switches"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|one| one["state"] == "reporting" && one["ports"] == 50);
    println!("  {} switches are up to date", ages.count());
    Ok(())
}
