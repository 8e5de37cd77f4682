use std::time::Duration;

use ledger::diagnose::rules::{Case, diagnose};
use ledger::model::host_health::*;
use ledger::model::host_sample::Rack;
use ledger::model::host_sample::{Claim, Hook, HookState, HostReport, InterfaceReport, Mount, Operations, Peer};
use ledger::model::owner::{Kind, Owner, Role};
use ledger::model::port_sample::{Field, Labels, PortSample, PortSamples, SwitchReport};
use ledger::model::prefixes::{PeerMap, Prefixes, Seat};
use ledger::model::service_port::ServicePort;
use ledger::model::time::{Span, Time};
use ledger::model::traffic::{Fare, Traffic};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;
use wire::proto;

const SPAN: Span = Span::new(Time::from_secs(1_800_000_000), Time::from_secs(1_800_000_010));

fn sample() -> PortSample {
    PortSample::new(SPAN.end).with(Field::OutOctets, u64::MAX).with(Field::InErrors, 0)
}

fn report() -> HostReport {
    let (v4, v6) = ("198.18.1.2".parse().unwrap(), "2001:db8::2".parse().unwrap());
    let peers = [
        Peer::Local,
        Peer::Unknown,
        Peer::Address(v4),
        Peer::Address(v6),
        Peer::Folded {
            prefix: "198.18.1.0/24".parse().unwrap(),
            has_agent: true,
            site: Some("chi".into()),
            rack: Rack::Unknown,
        },
        Peer::Folded { prefix: "::/0".parse().unwrap(), has_agent: false, site: None, rack: Rack::Unknown },
        Peer::Group { group: "239.1.1.1".parse().unwrap(), source: Some(v4) },
        Peer::Group { group: "ff05::9".parse().unwrap(), source: None },
    ];
    let claim = |(peer, n): (Peer, u64)| Claim {
        owner: usize::from(n > 2),
        role: if n > 4 { Role::Opened } else { Role::Accepted },
        peer,
        rx: Traffic { bytes: n << 33, frames: n, padding: n % 3 },
        tx: Traffic { bytes: n % 2 * 54, frames: n % 2, padding: n % 2 * 6 },
        ..Claim::default()
    };
    let name = |name: &str| Some(name.to_owned());
    let user = Owner {
        uid: Some(0),
        user: name("root"),
        program: name("rsync"),
        via: name("ssh"),
        ..Owner::of_kind(Kind::Process)
    };
    HostReport {
        span: SPAN,
        run: u64::MAX,
        sequence: 7,
        last: true,
        lag: Duration::from_micros(1500),
        owners: vec![
            Owner::of_kind(Kind::Kernel),
            Owner { job: name("9"), pod: name("a/b"), unit: name("u.service"), ..user },
        ],
        interfaces: vec![InterfaceReport {
            mac: None,
            name: "eth0".into(),
            addresses: vec![v4, v6],
            guests: Vec::new(),
            samples: vec![sample()],
            claims: peers.into_iter().zip(0..).map(claim).collect(),
        }],
        blind: vec![Hook { name: "readers".into(), state: HookState::Off, detail: "by flag".into() }],
        ..HostReport::default()
    }
}

fn switch_report() -> SwitchReport {
    SwitchReport {
        routes: None,
        span: SPAN,
        ports: vec![PortSamples { name: "ethernet 1/2:1".into(), samples: vec![sample()], ..PortSamples::default() }],
    }
}

#[test]
fn reports_come_back_as_they_were_packed() {
    assert_eq!(wire::host::unpack(&wire::host::pack(&report())).unwrap(), report());
    let (packed, mut picked) = (wire::switch::pack(&switch_report()), switch_report());
    assert_eq!(wire::switch::unpack(&packed).unwrap(), switch_report());
    assert_eq!(wire::switch::unpack_ports(&packed, |_| true).unwrap(), switch_report());
    let left_out = picked.ports.remove(0).name;
    assert_eq!(wire::switch::unpack_ports(&packed, |name| name != left_out).unwrap(), picked);
}

/// No `..` in these, so that a new field cannot be left out of its reader.
#[test]
fn every_field_is_read_by_its_own_number() {
    let name = |name: &str| Some(name.to_owned());
    let owner = Owner {
        kind: Kind::Forwarded,
        uid: Some(1),
        user: name("a"),
        program: name("b"),
        via: name("c"),
        unit: name("d"),
        container: name("e"),
        job: name("f"),
        pod: name("g"),
        through: name("h"),
        dataset: name("i"),
        self_reported: false,
        guest: Some("k".into()),
        guest_address: Some([198, 18, 0, 7].into()),
        tunnel: Some("l".into()),
        shared_by: ["m".into(), "n".into()].into(),
    };
    let sample =
        Field::ALL.into_iter().zip(1..).fold(PortSample::new(SPAN.start), |all, (field, n)| all.with(field, n));
    let samples = vec![sample, PortSample::new(SPAN.start - Duration::from_secs(1))];
    let [rx, tx] = [1, 4].map(|n| Traffic { bytes: n, frames: n + 1, padding: n + 2 });
    let fare = Fare { retransmits: 7, rtt_micros: 72, samples: 8 };
    let port = Some(ServicePort { protocol: 17, port: 65_535 });
    let claims = vec![Claim { owner: 1, role: Role::Accepted, peer: Peer::Local, port, rx, tx, fare }];
    let addresses = vec!["198.18.1.2".parse().unwrap()];
    let interface = InterfaceReport {
        name: "j".into(),
        addresses,
        guests: vec![[198, 18, 0, 8].into()],
        samples: samples.clone(),
        claims,
        mac: Some([9; 6]),
    };
    let host = HostReport {
        span: SPAN,
        run: 2,
        sequence: 3,
        last: true,
        lag: Duration::from_micros(4),
        owners: vec![Owner::default(), owner],
        interfaces: vec![interface, InterfaceReport::default()],
        blind: report().blind,
        vitals: vitals(),
        facts: [("k".into(), "l".into())].into(),
        mounts: vec![Mount { export: "m".into(), server: None, operations: [Operations::of([1, 2, 3, 4]); 3] }],
    };
    assert_eq!(wire::host::unpack(&wire::host::pack(&host)).unwrap(), host);
    let labels = Labels { neighbour: name("n"), description: name("o"), lag: name("p"), ..Labels::default() };
    let switch =
        SwitchReport { span: SPAN, ports: vec![PortSamples { name: "q".into(), samples, labels }], routes: None };
    assert_eq!(wire::switch::unpack(&wire::switch::pack(&switch)).unwrap(), switch);
}

#[test]
fn reports_stored_in_format_1_still_open() {
    assert_eq!(wire::host::unpack(include_bytes!("../../fixtures/format-1/host-report.bin")).unwrap(), report());
    assert_eq!(
        wire::switch::unpack(include_bytes!("../../fixtures/format-1/switch-report.bin")).unwrap(),
        switch_report()
    );
}

#[test]
fn a_newer_agents_kinds_and_counters_lose_no_bytes_but_a_newer_format_is_refused() {
    let mut message: proto::HostReport = wire::unpack(&wire::host::pack(&report())).unwrap();
    message.owners[0].kind = 99;
    message.interfaces[0].samples[0].fields |= 1 << 40;
    message.interfaces[0].samples[0].values.push(5);
    let read = wire::host::unpack(&wire::pack(&message)).unwrap();
    assert_eq!((read.owners[0].kind, read.interfaces), (Kind::Other, report().interfaces));
    assert!(matches!(wire::host::unpack(&[2, 0]), Err(wire::Error::Format(2))));
}

#[test]
fn a_port_that_is_missing_or_out_of_range_is_not_known() {
    let read = |protocol, port| {
        let mut message: proto::HostReport = wire::unpack(&wire::host::pack(&report())).unwrap();
        message.interfaces[0].claims[0].protocol = protocol;
        message.interfaces[0].claims[0].port = port;
        let own = wire::host::unpack(&wire::pack(&message)).unwrap().interfaces[0].claims[0].port;
        own.map(|own| (own.protocol, own.known_port()))
    };
    assert_eq!([read(None, None), read(None, Some(22)), read(Some(262), Some(22))], [None; 3]);
    assert_eq!([read(Some(6), None), read(Some(6), Some(65_558))], [Some((6, None)); 2]);
}

#[test]
fn a_claim_without_its_owner_is_refused() {
    let orphaned = HostReport { owners: vec![], ..report() };
    assert!(wire::host::unpack(&wire::host::pack(&orphaned)).unwrap_err().to_string().contains("owner"));
}

#[test]
fn a_map_keeps_each_peers_agent_site_and_rack() {
    let prefix: ipnet::IpNet = "198.18.1.0/24".parse().unwrap();
    let seat = |has_agent, site: Option<&str>, rack| Seat { has_agent, site: site.map(String::from), rack };
    let seats = [
        seat(true, None, Rack::Unknown),
        seat(true, Some("chi"), Rack::Beyond(2)),
        seat(false, None, Rack::Under("leaf1".into())),
        seat(false, None, Rack::Beyond(0)),
        seat(false, None, Rack::Unknown),
    ];
    let seats = (1..).map(|last| [198, 18, 1, last].into()).zip(seats).collect();
    let map = PeerMap { prefixes: Prefixes::new([(prefix, "ny".to_owned())]), seats, unlisted: [prefix].into() };
    let window = Duration::from_secs(5);
    assert_eq!(wire::map::decode(&wire::map::encode(&map, window, 7)).unwrap(), (map, window));
}

#[test]
fn racks_routes_and_the_addresses_on_ports_are_packed_whole() {
    let mut host = report();
    let folded = host.interfaces[0].claims.iter_mut().filter_map(|claim| match &mut claim.peer {
        Peer::Folded { rack, .. } => Some(rack),
        _ => None,
    });
    assert_eq!(folded.zip([Rack::Beyond(0), Rack::Under("leaf1".into())]).map(|(own, rack)| *own = rack).count(), 2);
    assert_eq!(wire::host::unpack(&wire::host::pack(&host)).unwrap(), host);

    let labels =
        Labels { addresses: vec!["198.18.1.9".parse().unwrap(), "2001:db8::9".parse().unwrap()], ..Labels::default() };
    let ports = vec![PortSamples { name: "Ethernet1".into(), samples: Vec::new(), labels }];
    let routes = [("198.18.2.0/24", vec!["Ethernet49", "Ethernet50"]), ("::/0", vec![])];
    let routes = routes.map(|(prefix, ports)| (prefix.parse().unwrap(), ports.into_iter().map(String::from).collect()));
    for routes in [None, Some(Default::default()), Some(routes.into())] {
        let switch = SwitchReport { span: SPAN, ports: ports.clone(), routes };
        assert_eq!(wire::switch::unpack(&wire::switch::pack(&switch)).unwrap(), switch);
    }
}

#[test]
fn an_upload_and_its_reply_in_format_1_still_open() {
    let request =
        proto::UploadRequest::decode(&include_bytes!("../../fixtures/format-1/upload-request.bin")[..]).unwrap();
    assert_eq!((request.host.as_str(), wire::host::unpack(&request.reports[0]).unwrap()), ("gpu-17", report()));
    assert_eq!(request.status.map(|status| (status.spooled_reports, status.holes[0].reports)), Some((3, 6)));
    let reply = proto::UploadReply::decode(&include_bytes!("../../fixtures/format-1/upload-reply.bin")[..]).unwrap();
    let (map, window) = wire::map::decode(&wire::map::unpack(&reply.map.unwrap()).unwrap()).unwrap();
    assert_eq!((map.seats.len(), window.as_secs(), reply.refused[0].index, reply.renew), (1, 10, 1, true));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_report_is_refused_or_still_consistent(damage in proptest::collection::vec(any::<(usize, u8)>(), 1..4)) {
        let mut packed = wire::host::pack(&report());
        let length = packed.len();
        for (at, byte) in damage {
            packed[at % length] = byte;
        }
        if let Ok(read) = wire::host::unpack(&packed) {
            prop_assert!(!read.span.is_empty());
            prop_assert!(read.interfaces.iter().flat_map(|i| &i.claims).all(|claim| claim.owner < read.owners.len()));
        }
    }
}

fn vitals() -> Vitals {
    let span = Span::new(SPAN.start - Duration::from_millis(100), SPAN.end);
    let (owner, stuck) = (report().owners.pop(), Duration::from_millis(6596));
    let rise =
        |signal| Rise { signal, counter: "c".into(), place: Some(0), span, total: 9, worst: 5, packets: u64::MAX };
    let stacks = vec![Stack { frames: vec!["inner".into(), "outer".into()], samples: 2 }];
    Vitals {
        watched: vec![span],
        seen: Source::ALL.iter().copied().collect(),
        cores: 96,
        nics: vec![Nic {
            name: "eth0".into(),
            known: Signal::ALL.iter().copied().collect(),
            rises: Signal::ALL.iter().copied().map(rise).collect(),
            conntrack: Some(Headroom { least: 0, at: SPAN.start, most: 7 }),
            serving: vec![Serving::default()],
            bursts: vec![Burst { span, owner: owner.clone(), peak: 8, ..Burst::default() }],
            ..Nic::default()
        }],
        strains: vec![Strain { core: 41, span, waited: stuck, ..Strain::default() }],
        profiles: vec![Profile { core: 41, span, samples: 2, tasks: vec![Task { pid: 7, owner, samples: 2, stacks }] }],
        sockets: vec![SocketDrops { span, port: Some(0), cgroup: Some("/a".into()), ..SocketDrops::default() }],
        ..Vitals::default()
    }
}

#[test]
fn vitals_come_back_as_they_were_packed_less_any_signal_of_a_newer_agent() {
    let sent = HostReport { vitals: vitals(), facts: [("image".into(), "gpu-1".into())].into(), ..report() };
    let mut message: proto::HostReport = wire::unpack(&wire::host::pack(&sent)).unwrap();
    let rises = &mut message.vitals.as_mut().unwrap().nics[0].rises;
    rises.push(proto::Rise { signal: 63, ..rises[0].clone() });
    assert_eq!(wire::host::unpack(&wire::pack(&message)).unwrap(), sent);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn damaged_vitals_never_make_a_cause_without_evidence_or_a_panic(damage in proptest::collection::vec(any::<(usize, u8)>(), 1..4)) {
        let mut packed = wire::host::pack(&HostReport { span: SPAN, vitals: vitals(), ..HostReport::default() });
        let length = packed.len();
        for (at, byte) in damage {
            packed[at % length] = byte;
        }
        if let Ok(read) = wire::host::unpack(&packed) {
            let mut case = Case { span: read.span, ..Case::default() };
            case.add(read.span, read.vitals, &read.interfaces, &read.owners);
            prop_assert!(diagnose(&case).causes.iter().all(|cause| !cause.evidence.is_empty() && !cause.remedy.is_empty()));
        }
    }
}
