//! Public captures of real routers, against the decoding that NetGauze publishes with them.
//!
//! `FLOW_CAPTURES` names a folder that holds, at any depth, pairs of `NAME.pcap` and `NAME-flow.json`, as in
//! NetGauze's `assets/pcaps`. They are not part of this project.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use flow_decode::{Flow, Packet, Seen};
use serde_json::{Map, Value};

use crate::Collector;

type Fields = Map<String, Value>;

#[test]
#[ignore = "needs public captures in the folder that FLOW_CAPTURES names"]
fn every_capture_gives_the_flows_in_its_expected_file() {
    let folder = PathBuf::from(std::env::var_os("FLOW_CAPTURES").expect("set FLOW_CAPTURES to the captures' folder"));
    let mut captures = 0;
    let mut compared = 0;
    for file in files_under(&folder) {
        let Some(stem) = file.to_str().and_then(|name| name.strip_suffix("-flow.json")) else { continue };
        let pcap = std::fs::read(format!("{stem}.pcap")).unwrap();
        let expected = std::fs::read_to_string(&file).unwrap();
        let datagrams = datagrams(&pcap);
        assert_eq!(datagrams.len(), expected.lines().count(), "{stem}");
        compared += compare(stem, &datagrams, &expected);
        captures += 1;
    }
    assert!(compared > 0, "{} holds no capture with an expected file", folder.display());
    println!("{compared} records of {captures} captures are as expected");
}

fn compare(name: &str, datagrams: &[&[u8]], expected: &str) -> usize {
    let mut collector = Collector::new();
    let mut rates = HashMap::new();
    let mut records = Vec::new();
    for (datagram, line) in datagrams.iter().zip(expected.lines()) {
        let line: Fields = serde_json::from_str(line).unwrap();
        let message = line.values().next().unwrap();
        collector.now_ms = ms(message.get("export_time").unwrap_or(&message["unix_time"])).unwrap();
        collector.receive(datagram);
        let sets = message["sets"].as_array().unwrap();
        for record in sets.iter().filter_map(|set| set["Data"]["records"].as_array()).flatten() {
            let lists = ["scope_fields", "fields"].into_iter().filter_map(|list| record[list].as_array());
            // Reversed, so that the first of a repeated field stays.
            let fields: Fields = lists.flatten().rev().filter_map(Value::as_object).flatten().map(clone_pair).collect();
            if let Some(population) = number(&fields, "samplingPopulation") {
                rates.insert(number(&fields, "selectorId"), population / number(&fields, "samplingSize").unwrap());
            }
            if number(&fields, "octetDeltaCount") > Some(0) {
                let rate = rates.get(&number(&fields, "selectorId")).copied();
                records.push(Expected {
                    fields,
                    rate,
                    export_ms: collector.now_ms,
                    uptime: message["sys_up_time"].as_u64(),
                });
            }
        }
    }
    collector.wait(60_000);
    assert_eq!((collector.out.flows.len(), collector.counts().damaged), (records.len(), 0), "{name}");
    // Flows that waited for a rate come out of order.
    let mut flows = collector.out.flows;
    for expected in &records {
        let found = flows.iter().position(|flow| *flow == expected.flow(flow));
        flows.remove(found.unwrap_or_else(|| panic!("{name} gave no flow for {:?}", expected.fields)));
    }
    records.len()
}

struct Expected {
    fields: Fields,
    rate: Option<u64>,
    export_ms: i64,
    uptime: Option<u64>,
}

impl Expected {
    /// What the file does not settle is taken from `decoded`.
    fn flow(&self, decoded: &Flow) -> Flow {
        let fields = &self.fields;
        let port = |name| number(fields, name).filter(|index| *index != 0).map(|index| index.try_into().unwrap());
        let between = |from: u64, to: u64| to.cast_signed() - from.cast_signed();
        let (start_ms, end_ms) = match (number(fields, "flowStartSysUpTime"), number(fields, "flowEndSysUpTime")) {
            (Some(start), Some(end)) => {
                let end_ms = self.uptime.map_or(decoded.end_ms, |uptime| self.export_ms - between(end, uptime).max(0));
                (end_ms - between(start, end), end_ms)
            }
            _ => {
                let time = |name| fields.get(name).and_then(ms).unwrap_or(self.export_ms);
                let ahead = (time("flowEndMilliseconds") - self.export_ms).max(0);
                (time("flowStartMilliseconds") - ahead, time("flowEndMilliseconds") - ahead)
            }
        };
        Flow {
            start_ms,
            end_ms,
            input: port("ingressInterface"),
            output: port("egressInterface"),
            seen: match fields.get("flowDirection").and_then(Value::as_str) {
                Some("ingress") => Seen::Ingress,
                Some("egress") => Seen::Egress,
                _ => Seen::Unknown,
            },
            dropped: fields.get("forwardingStatus").is_some_and(|status| status.get("Dropped").is_some()),
            packet: self.packet("IPv4").or_else(|| self.packet("IPv6")),
            packets: number(fields, "packetDeltaCount").unwrap(),
            bytes: number(fields, "octetDeltaCount").unwrap(),
            rate: self.rate.map(|rate| rate.try_into().unwrap()),
            ..*decoded
        }
    }

    fn packet(&self, family: &str) -> Option<Packet> {
        let address = |end| self.fields.get(&format!("{end}{family}Address"))?.as_str()?.parse().ok();
        let protocol = match self.fields["protocolIdentifier"].as_str()? {
            "ICMP" => 1,
            "IPv4" => 4,
            "TCP" => 6,
            "UDP" => 17,
            "IPv6" => 41,
            "IPv6ICMP" => 58,
            "VRRP" => 112,
            other => panic!("add the number of the protocol {other}"),
        };
        let port = |name| number(&self.fields, name).filter(|_| matches!(protocol, 6 | 17)).unwrap_or(0);
        let ports = ["sourceTransportPort", "destinationTransportPort"].map(|name| port(name).try_into().unwrap());
        let packet = Packet { source: address("source")?, destination: address("destination")?, protocol, ports };
        (!packet.source.is_unspecified() || !packet.destination.is_unspecified()).then_some(packet)
    }
}

fn clone_pair((name, value): (&String, &Value)) -> (String, Value) {
    (name.clone(), value.clone())
}

fn number(fields: &Fields, name: &str) -> Option<u64> {
    fields.get(name)?.as_u64()
}

fn ms(time: &Value) -> Option<i64> {
    Some(time.as_str()?.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The UDP payloads in a little-endian pcap file of Ethernet frames.
fn datagrams(pcap: &[u8]) -> Vec<&[u8]> {
    let word = |bytes: &[u8]| u32::from_le_bytes(bytes[..4].try_into().unwrap()) as usize;
    assert_eq!((word(pcap), word(&pcap[20..])), (0xA1B2_C3D4, 1), "not a pcap file of Ethernet frames");
    let mut rest = &pcap[24..];
    let mut datagrams = Vec::new();
    while !rest.is_empty() {
        let (frame, after) = rest[16..].split_at(word(&rest[8..]));
        let ip = &frame[if frame[12..14] == [0x81, 0] { 18 } else { 14 }..];
        let udp = &ip[if ip[0] >> 4 == 4 { usize::from(ip[0] & 0x0F) * 4 } else { 40 }..];
        datagrams.push(&udp[8..usize::from(u16::from_be_bytes([udp[4], udp[5]]))]);
        rest = after;
    }
    datagrams
}
