//! SNMP against snmpsim, and against a real snmpd with a real lldpd. Each runs in a namespace of the test's own.

use std::fs;
use std::path::Path;

use anyhow::Result;
use lab::harness::process::{Launch, Running};
use lab::harness::product::Server;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::until;
use serde_json::{Value, json};

use crate::{assert_refused, captures, claimed, during, pair, port, send_1_242_000_bytes, settled};

fn probing<'a>(sandbox: &'a Sandbox, arguments: &str) -> Result<Launch<'a>> {
    Ok(sandbox.launch(binary("reconcile")?).on("b").args("probe --json --snmp 127.0.0.1:1161").args(arguments))
}

/// Writes a secret, and returns its path.
fn file(sandbox: &Sandbox, name: &str, text: &str) -> Result<String> {
    fs::write(sandbox.folder.join(name), text)?;
    Ok(sandbox.folder.join(name).display().to_string())
}

/// A walk's name is its community, and its context for the user `reader`.
fn simulator(sandbox: &Sandbox, data: &Path) -> Result<Running> {
    let cache = sandbox.folder.join("cache");
    let launch = sandbox
        .launch(Sandbox::installed("venv/bin/snmpsim-command-responder")?)
        .on("b")
        .env("SNMPSIM_ALLOW_ROOT", "true");
    let mut running = launch
        .args("--v3-user=reader --v3-auth-key=authpass1 --v3-auth-proto=SHA")
        .args("--agent-udpv4-endpoint=127.0.0.1:1161 --data-dir")
        .arg(data)
        .arg("--cache-dir")
        .arg(cache)
        .start()?;
    running.await_line("Listening at UDP/IPv4 endpoint")?;
    Ok(running)
}

#[test]
fn every_public_walk_gives_its_ports_members_and_neighbours() -> Result<()> {
    let Some(folder) = captures("snmp") else { return Ok(()) };
    let sandbox = Sandbox::new()?;
    sandbox.add_node("b")?;
    let _simulator = simulator(&sandbox, &folder)?;
    let known = [
        (
            "cisco-n5000",
            [61, 9, 11],
            vec![
                ("mgmt0", "/in_octets", json!("6198273415")),
                ("Ethernet1/9", "/neighbours/0/system", json!("H3C")),
                ("Ethernet1/21", "/neighbours/0/port", json!("Eth1/21")),
                ("Ethernet1/21", "/lag", json!("port-channel1")),
            ],
        ),
        (
            "hpe-procurve-516733-b21",
            [42, 5, 0],
            vec![
                ("1", "/in_octets", json!("1618982453357")),
                ("1", "/speed_bps", json!(10_000_000_000u64)),
                ("8", "/neighbours/0/port", json!("e8:39:35:1a:ca:99")),
                ("17", "/neighbours/1/port", json!("Ethernet1/19")),
            ],
        ),
        ("huawei-s5720", [39, 0, 0], vec![("Console9/0/0", "/in_octets", json!("0"))]),
        (
            "juniper-mx960-13-3r9-13",
            [61, 6, 0],
            vec![
                ("xe-0/2/0", "/neighbours/0/port", json!("xe-3/0/0")),
                ("ge-0/1/0", "/neighbours/0/system", json!("DCGL-S5800")),
            ],
        ),
    ];
    assert_eq!(
        fs::read_dir(&folder)?
            .flatten()
            .filter(|file| file.path().extension().is_some_and(|end| end == "snmprec"))
            .count(),
        known.len()
    );
    for (walk, counts, values) in known {
        let arguments = format!("--community-file {} --interval 1m --for 6s", file(&sandbox, "community", walk)?);
        let probed: Value = probing(&sandbox, &arguments)?.start()?.json()?;
        let ports = probed["ports"].as_array().unwrap();
        let neighbours = ports.iter().filter_map(|port| port["neighbours"].as_array()).flatten().count();
        assert_eq!(
            [ports.len(), neighbours, ports.iter().filter(|port| port["lag"].is_string()).count()],
            counts,
            "{walk}"
        );
        for (name, key, value) in values {
            assert_eq!(port(&probed, name).pointer(key), Some(&value), "{walk}: {name}{key}");
        }
    }
    Ok(())
}

#[test]
fn odd_numbers_and_names_are_placed_or_told_by_a_probe_and_a_context_chooses_the_walk() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.add_node("b")?;
    let _simulator = simulator(&sandbox, Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/snmp")))?;
    let user = format!("--snmp-user reader --snmp-auth-file {}", file(&sandbox, "password", "authpass1")?);
    let start =
        |walk: &str| probing(&sandbox, &format!("{user} --snmp-context {walk} --interval 1m --for 6s"))?.start();
    let [lldp, aggregate, names] = ["lldp-local-port", "aggregate-by-type", "duplicate-names"].map(start);
    let end = |probe: Result<Running>| {
        let ended = probe?.end()?;
        assert!(ended.status.success(), "{ended:?}");
        anyhow::Ok((serde_json::from_str::<Value>(&ended.out)?, ended.err))
    };

    let (probed, told) = end(lldp)?;
    let peers = ["1/1", "GigabitEthernet 1/2"].map(|name| &port(&probed, name)["neighbours"][0]["system"]);
    assert_eq!(peers, ["peer-a", "peer-b"]);
    assert!(told.contains("1 of 3 LLDP neighbours could not be placed (peer-c)"), "{told}");

    let (probed, told) = end(aggregate)?;
    let lags = ["1/1", "1/2", "to-core", "spare"].map(|name| port(&probed, name)["lag"].as_str());
    assert_eq!(lags, [Some("to-core"), Some("to-core"), None, None]);
    assert_eq!(told, "");

    let (probed, told) = end(names)?;
    let counters = ["Ethernet 0/1", "Ethernet 0/1#11"].map(|name| &port(&probed, name)["in_octets"]);
    assert_eq!(counters, ["5000000", "0"]);
    assert!(told.contains("ports share 1 name") && told.contains("ifIndex 11 as"), "{told}");
    Ok(())
}

#[test]
fn a_port_keeps_its_name_through_a_new_index_and_an_uptime_that_wraps_is_no_reset() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.add_node("b")?;
    let data = sandbox.folder.join("walks");
    fs::create_dir(&data)?;
    let walk = |uptime: u64, mut rows: [(u32, &str, u64); 2]| {
        rows.sort();
        let names = rows.map(|(index, name, _)| format!("1.3.6.1.2.1.31.1.1.1.1.{index}|4|{name}\n"));
        let octets = rows.map(|(index, _, octets)| format!("1.3.6.1.2.1.31.1.1.1.6.{index}|70|{octets}\n"));
        format!("1.3.6.1.2.1.1.3.0|67|{uptime}\n{}{}", names.concat(), octets.concat())
    };
    let walks = [
        walk(4_294_967_000, [(1313, "Bundle-Ether10", 9_000_000_000_000), (29, "Hu0/0/0/1", 500)]),
        walk(704, [(29, "Bundle-Ether10", 40), (1313, "Hu0/0/0/1", 800)]),
        walk(1704, [(29, "Bundle-Ether10", 1040), (1313, "Hu0/0/0/1", 900)]),
    ];
    fs::write(data.join("narrow.snmprec"), "1.3.6.1.2.1.2.2.1.10.1|65|5\n1.3.6.1.2.1.31.1.1.1.1.1|4|Et1\n")?;
    (0..).zip(walks).try_for_each(|(step, text)| fs::write(data.join(format!("step{step}.snmprec")), text))?;
    let _simulator = simulator(&sandbox, &data)?;
    let narrow =
        probing(&sandbox, &format!("--community-file {}", file(&sandbox, "narrow", "narrow")?))?.start()?.end()?;
    assert_refused(&narrow, 1, &["no 64-bit counters"]);

    // The switch changes when the server is told to read the next walk.
    let configuration = |step: u32| {
        let community = file(&sandbox, &format!("step{step}"), &format!("step{step}"))?;
        let rest = format!(
            "[[site]]\nname = 'x'\n[[switch]]\nname = 'sw'\nsite = 'x'\nsnmp = '127.0.0.1:1161'\ncommunity_file = '{community}'"
        );
        anyhow::Ok(Server::configuration(&sandbox, "127.0.0.1:0", &rest))
    };
    let mut server = Server::start_on(&sandbox, Some("b"), &configuration(0)?)?;
    server.await_sources(1)?;
    let (span, ()) = during(|| {
        for step in 1..=2 {
            file(&sandbox, "reconcile.toml", &configuration(step)?)?;
            server.process.signal(nix::sys::signal::Signal::SIGHUP)?;
            until("the next walk to be read", || {
                Ok((server.process.log().matches("sw is streaming").count() > step as usize).then_some(()))
            })?;
        }
        Ok(())
    })?;
    for (name, bytes) in [("BE10", 1000), ("HundredGigE0/0/0/1", 400)] {
        let ways = server.json(&format!("explain sw:{name} {span}"))?["directions"].clone();
        assert_eq!(
            ways.as_array().unwrap().iter().filter_map(|way| way["measured_bytes"].as_u64()).max(),
            Some(bytes),
            "{name}"
        );
    }
    Ok(())
}

/// On the node b, with the community `public` and the user `reader`.
fn snmpd(sandbox: &Sandbox, more: &str) -> Result<Running> {
    let folder = sandbox.folder.display();
    let settings = format!(
        "agentAddress udp:127.0.0.1:1161\nrocommunity public 127.0.0.1\ncreateUser reader SHA-256 authpass1 AES privpass1\nrouser reader priv
         master agentx\nagentXSocket {folder}/agentx\nagentXPerms 777 777\n{more}\n"
    );
    let launch = sandbox
        .launch(Sandbox::installed("unpacked/usr/sbin/snmpd")?)
        .on("b")
        .env("MIBS", "")
        .env("SNMP_PERSISTENT_DIR", sandbox.folder.join("snmp"));
    let mut running = launch.args("-f -Le -C -I -smux -c").arg(file(sandbox, "snmpd.conf", &settings)?).start()?;
    running.await_line("NET-SNMP version")?;
    Ok(running)
}

/// It speaks once a second under `name`, with an account and a `/run` that only it sees.
fn lldpd(sandbox: &Sandbox, node: &str, name: &str, arguments: &str) -> Result<Running> {
    let (own, run) = (
        |what: &str, text: &str| file(sandbox, &format!("{node}.{what}"), text),
        sandbox.folder.join(format!("{node}.run")),
    );
    fs::create_dir_all(&run)?;
    let launch = sandbox
        .launch(Sandbox::installed("unpacked/usr/sbin/lldpd")?)
        .on(node)
        .env("MIBS", "")
        .env("SNMP_PERSISTENT_DIR", "/run/snmp");
    let launch = launch
        .seeing(own("passwd", "root:x:0:0::/:/bin/false\n_lldpd:x:990:990::/:/bin/false\n")?.into(), "/etc/passwd");
    let launch =
        launch.seeing(own("group", "root:x:0:\nadm:x:4:\n_lldpd:x:990:\n")?.into(), "/etc/group").seeing(run, "/run");
    let settings = own("lldpd.conf", &format!("configure system hostname {name}\nconfigure lldp tx-interval 1\n"))?;
    let launch = launch
        .env("LD_LIBRARY_PATH", Sandbox::installed(&format!("unpacked/usr/lib/{}-linux-gnu", std::env::consts::ARCH))?);
    launch
        .args("-d -L")
        .arg(Sandbox::installed("unpacked/usr/sbin/lldpcli")?)
        .arg("-O")
        .arg(settings)
        .args(arguments)
        .start()
}

#[test]
fn a_real_snmpd_gives_the_kernels_counters_by_v2c_and_v3() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    send_1_242_000_bytes(&sandbox, 0)?;
    let _snmpd = snmpd(&sandbox, "")?;
    let v3 = |password: &str| {
        let [password, key] = [file(&sandbox, password, password)?, file(&sandbox, "key", "privpass1\r\n")?];
        anyhow::Ok(format!(
            "--snmp-user reader --snmp-auth sha256 --snmp-auth-file {password} --snmp-privacy-file {key}"
        ))
    };
    for login in [format!("--community-file {}", file(&sandbox, "public", "public\n")?), v3("authpass1")?] {
        let probed: Value = probing(&sandbox, &format!("{login} --for 3s"))?.start()?.json()?;
        let own = port(&probed, "Ethernet1");
        assert_eq!([&own["in_octets"], &own["in_bytes"], &own["up"]], [&json!("1242000"), &json!(0), &json!(true)]);
    }
    Ok(())
}

#[test]
fn each_way_that_a_real_snmpd_turns_us_away_gets_its_own_fix() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.add_node("b")?;
    let _snmpd = snmpd(&sandbox, "createUser plain SHA-256 authpass1\nrouser plain auth")?;
    for secret in ["authpass1", "privpass1", "s3cret-wrong", "s3cret"] {
        file(&sandbox, &secret.replace("s3cret", "bad"), secret)?;
    }
    let right = "--snmp 127.0.0.1:1161 --snmp-user reader --snmp-auth sha256 --snmp-auth-file @authpass1 --snmp-privacy-file @privpass1";
    let community = "--snmp 127.0.0.1:1161 --community-file @bad";
    let cases = [
        (right.replace("reader", "nobody"), "no such SNMP user"),
        (right.replace("@authpass1", "@bad-wrong"), "authentication password or hash is wrong"),
        (right.replace("sha256", "sha"), "authentication password or hash is wrong"),
        (right.replace("@authpass1", "@bad"), "bad is too short"),
        (right.replace("@privpass1", "@bad-wrong"), "privacy password or cipher is wrong"),
        (format!("{right} --snmp-privacy aes256-cisco"), "privacy password or cipher is wrong"),
        (right.replace("reader", "plain"), "another security level"),
        (right.replace(" --snmp-privacy-file @privpass1", ""), "is authPriv, set snmp_privacy_file"),
        (format!("{right} --snmp-context blue"), "no such SNMP context"),
        (right.replace(":1161", ":1162"), "UDP port is closed"),
        (community.into(), "an SNMP agent is there, but gave no answer to this community"),
        (community.replace(":1161", ":1162"), "UDP port is closed"),
        (community.replace("127.0.0.1", "switch.invalid"), "host name is not known"),
        (community.replace("127.0.0.1", "198.18.7.7"), "this host's routes"),
    ];
    // Together, since several wait for an answer that never comes.
    let mut probes = Vec::new();
    for (arguments, _) in &cases {
        let arguments = arguments.replace('@', &format!("{}/", sandbox.folder.display()));
        probes.push(sandbox.launch(binary("reconcile")?).on("b").args("probe --for 30s").args(&arguments).start()?);
    }
    for (mut probe, (_, fix)) in probes.into_iter().zip(cases) {
        let refused = probe.end()?;
        assert_refused(&refused, 1, &[fix]);
        assert!(!refused.err.contains("s3cret"));
    }
    Ok(())
}

#[test]
fn a_link_is_discovered_from_a_real_lldpd_keeps_its_books_and_outlives_the_neighbour_and_a_restart() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let snmpd = snmpd(&sandbox, "")?;
    let listener = lldpd(&sandbox, "b", "sw", &format!("-r -x -X {}/agentx", sandbox.folder.display()))?;
    // Not its agent's name, so only its MAC can tell.
    let speaker = lldpd(&sandbox, "a", "localhost", "")?;
    let community = file(&sandbox, "public", "public")?;
    let switch = format!(
        "[[site]]\nname = 'x'\n[[switch]]\nname = 'sw'\nsite = 'x'\nsnmp = '127.0.0.1:1161'\nprofile = 'linux'\ncommunity_file = '{community}'\n"
    );
    let start = |more: &str| {
        Server::start_on(
            &sandbox,
            Some("b"),
            &Server::configuration(&sandbox, "127.0.0.1:0", &format!("{switch}{more}")),
        )
    };
    let server = start("")?;
    let _agent = server.agent("a")?.start()?;
    until("the link to be found", || Ok((server.json("status")?["discovered_links"] == 1).then_some(())))
        .inspect_err(|_| eprintln!("{}{}{}{:?}", listener.log(), speaker.log(), snmpd.log(), server.ask("status")))?;
    server.process.stop()?;

    let server = start("[[link]]\nends = ['sw:Et1', 'other:eth0']")?;
    let said = "sw:Et1: it is configured to reach other:eth0, but LLDP says a:eth0";
    until("the disagreement to be shown", || Ok(server.ask("status")?.contains(said).then_some(())))?;
    assert_eq!(server.json("status")?["discovered_links"], 0);
    server.process.stop()?;

    speaker.stop()?;
    let server = start("")?;
    until("the neighbour to be gone", || Ok((server.json("status")?["switches"][0]["neighbours"] == 0).then_some(())))?;
    server.await_sources(2)?;
    // The agent holds its counters for 3 s, which makes stair steps of them.
    let cache = || lab::harness::waiting::pause(std::time::Duration::from_secs(4));
    cache()?;
    let (span, ()) = during(|| send_1_242_000_bytes(&sandbox, 1001).and_then(|()| cache()))?;
    let answer = settled(&server, "a:eth0", &span)?;
    let sent = answer["directions"].as_array().unwrap().iter().find(|way| way["from"] == "a:eth0").unwrap();
    assert_eq!(
        [&sent["measured_at"], &sent["measured_bytes"], &sent["verdict"]],
        [&json!("sw:Ethernet1"), &json!(1_242_000), &json!("balanced")]
    );
    assert_eq!(claimed(sent, json!({"uid": 1001})), 1_242_000);
    Ok(())
}

/// The switch routes the site y by Ethernet1, and is configured to do so by Ethernet2.
fn assert_that_the_routes_are_believed(sandbox: &Sandbox) -> Result<()> {
    let community = file(sandbox, "public", "public")?;
    let network = format!(
        "[[site]]\nname = 'x'\n[[site]]\nname = 'y'\nprefixes = ['198.18.65.0/24']\n[[site]]\nname = 'z'
         [[switch]]\nname = 'sw'\nsite = 'x'\nsnmp = '127.0.0.1:1161'\nprofile = 'linux'\ncommunity_file = '{community}'
         [[switch]]\nname = 'far'\nsite = 'z'\nsnmp = '127.0.0.1:1'\ncommunity_file = '{community}'
         [[link]]\nname = 'x-y'\nends = ['sw:Ethernet1', 'y']\n[[link]]\nname = 'x-z'\nends = ['sw:Ethernet2', 'far:1']
         [[link]]\nname = 'z-y'\nends = ['far:2', 'y']\n[[route]]\nfrom = 'x'\nto = 'y'\nlinks = ['x-z', 'z-y']"
    );
    let server = Server::start_on(sandbox, Some("b"), &Server::configuration(sandbox, "127.0.0.1:0", &network))?;
    let status =
        until("the routes", || Ok(Some(server.json("status")?).filter(|all| all["route_problems"] != json!([]))))?;
    assert!(
        status["route_problems"][0].as_str().unwrap().contains("says x-z then z-y, but the switches route it by x-y")
    );
    assert_eq!(status["switches"][0]["routes"], 1, "only the one that holds y's prefix is kept");
    Ok(())
}

#[test]
fn a_real_snmpd_gives_its_routes_and_they_are_believed() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    sandbox.cable(("a", "eth1"), ("b", "Ethernet2"))?;
    sandbox.sh("b", "ip route add 198.18.64.0/18 via 198.18.0.1; ip route add 198.19.0.0/24 dev Ethernet2")?;
    let _snmpd = snmpd(&sandbox, "")?;
    assert_that_the_routes_are_believed(&sandbox)
}

/// The route and the ARP entry are the kernel's. snmpd has no bridge MIBs, so it is given those rows, by RFC 4188 and 4363.
#[test]
fn a_route_through_a_vlan_is_traced_to_its_port_by_the_arp_table_and_either_mac_table() -> Result<()> {
    for table in ["7.1.2.2.1.2.10", "4.3.1.2"] {
        let sandbox = Sandbox::new()?;
        pair(&sandbox)?;
        sandbox.cable(("a", "eth1"), ("b", "Ethernet2"))?;
        let index = sandbox.sh_output(
            "b",
            "ip address flush dev Ethernet1; ip link add Vlan10 up type bridge; ip link set Ethernet1 master Vlan10
             ip address add 198.18.0.2/24 dev Vlan10; ip neighbour add 198.18.0.1 lladdr 02:00:00:00:00:01 dev Vlan10
             ip route add 198.18.64.0/18 via 198.18.0.1; ip -o link show Ethernet1 | cut -d: -f1",
        )?;
        let rows = format!(
            "override .1.3.6.1.2.1.17.{table}.2.0.0.0.0.1 integer 77\noverride .1.3.6.1.2.1.17.1.4.1.2.77 integer {index}"
        );
        let _snmpd = snmpd(&sandbox, &rows)?;
        assert_that_the_routes_are_believed(&sandbox)?;
    }
    Ok(())
}
