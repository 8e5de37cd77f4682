//! Seeded random and damaged input for the gNMI and SNMP decoders, through to a stored report.

use std::ops::Range;
use std::panic::catch_unwind;
use std::time::Duration;

use anyhow::{Result, anyhow};
use fastrand::Rng;
use gnmi_proto::typed_value::Value;
use gnmi_proto::{Decimal64, EncodedValue, Notification, Path, ScalarArray, TypedValue, Update};
use ledger::model::port_sample::Habits;
use ledger::model::time::{Span, Time};
use ledger::samples::books::{Books, Timing};
use ledger::topology::discovery::{Agents, Heard};
use ledger::topology::{Entry, Switch, Topology};
use prost::Message;
use serde_json::{Value as Json, json};
use switch_clients::feed::Received;
use switch_clients::gnmi::{Clock, decode};
use switch_clients::profile::Timestamps;
use switch_clients::snmp::tables::{self, Cell, Datum, Table};

const NUMBERS: [u64; 9] = [0, 1, 2, 3, 4, 1 << 32, 1 << 53, i64::MAX as u64, u64::MAX];
const WORDS: [&str; 20] = [
    "Et1",
    "Et1",
    "Ethernet1",
    "Po1",
    "a",
    "b",
    "",
    "*",
    "\0",
    "\"",
    "Et1:3",
    "é.1",
    "UP",
    "DOWN",
    "SPEED_99999999999TB",
    "7",
    "02:00:00:00:00:01",
    "x]/[y=\\",
    " ",
    "18446744073709551615",
];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn word(rng: &mut Rng) -> String {
    if rng.u8(..30) == 0 { "€".repeat(rng.usize(80..90)) } else { pick(rng, &WORDS).into() }
}

fn number(rng: &mut Rng) -> u64 {
    if rng.bool() { pick(rng, &NUMBERS) } else { rng.u64(..) >> rng.u32(..64) }
}

/// Every path in `leaves.toml`.
fn paths() -> Vec<String> {
    let (mut containers, mut paths) = ("", Vec::new());
    for line in include_str!("../../../switch-clients/leaves.toml").lines().filter(|line| !line.starts_with('#')) {
        if let Some(inside) = line.strip_prefix("[\"") {
            containers = inside.trim_end_matches("\"]");
        } else if let Some((leaf, _)) = line.split_once(" = ") {
            paths.extend(containers.split(" | ").map(|container| format!("{container}/{}", leaf.trim_matches('"'))));
        }
    }
    paths
}

fn value(rng: &mut Rng) -> Value {
    match rng.u8(..12) {
        0..4 => Value::UintVal(number(rng)),
        4 => Value::IntVal(number(rng).cast_signed()),
        5 => Value::DoubleVal(if rng.bool() { number(rng) as f64 } else { f64::from_bits(rng.u64(..)) }),
        6 => Value::DecimalVal(Decimal64 { digits: number(rng).cast_signed(), precision: rng.u32(..25) }),
        7 => Value::LeaflistVal(ScalarArray {
            element: (0..rng.u8(..3)).map(|_| TypedValue { value: Some(value(rng)) }).collect(),
        }),
        8 => Value::JsonVal(word(rng).into()),
        _ => Value::StringVal(word(rng).into()),
    }
}

fn notification(rng: &mut Rng, paths: &[String], now: Time) -> Notification {
    let timestamp = if rng.bool() {
        now.nanos() - rng.i64(..0).rem_euclid(9_000_000_000)
    } else {
        number(rng).cast_signed().wrapping_mul(pick(rng, &[1, -1]))
    };
    let (mut whole, near) = (Notification { timestamp, ..Notification::default() }, rng.usize(..paths.len()));
    for _ in 0..rng.u8(1..12) {
        let pattern = paths[(near + rng.usize(..6)) % paths.len()].replace(['{', '}'], "");
        let text = ["PORT]", "LAG]", "QUEUE]", "NEIGHBOUR]"]
            .iter()
            .fold(pattern, |text, key| text.replace(key, &(word(rng) + "]")));
        let mut path = Path::of(&text.replace("/PORT", &format!("/{}", word(rng))));
        // The rest of the path goes into the value, as nested JSON.
        let inner = path.elem.split_off(if rng.bool() { path.elem.len() } else { rng.usize(..=path.elem.len()) });
        let json = inner.iter().rev().fold(if rng.bool() { json!(number(rng)) } else { json!(word(rng)) }, |mut member: Json, element| {
            for (key, members) in element.key.iter().take(1).zip(member.as_object_mut()) {
                members.insert(String::from_utf8_lossy(&key.name).into(), json!(String::from_utf8_lossy(&key.value)));
            }
            json!({ String::from_utf8_lossy(&element.name): if element.key.is_empty() { member } else { json!([member]) } })
        });
        match rng.u8(..12) {
            0 => whole.delete.push(path),
            1 => whole.update.push(Update::of(Path { element: vec![text.into()], ..Path::default() }, value(rng))),
            2 => whole.update.push(Update {
                path: Some(path),
                value: Some(EncodedValue { value: json.to_string().into(), r#type: 0 }),
                ..Update::default()
            }),
            _ => whole.update.push(Update::of(
                path,
                if inner.is_empty() { value(rng) } else { Value::JsonIetfVal(json.to_string().into()) },
            )),
        }
    }
    let mut bytes = whole.encode_to_vec();
    for _ in 0..pick(rng, &[0, 0, 1, 4]) {
        let place = rng.usize(..bytes.len());
        bytes[place] = rng.u8(..);
    }
    Notification::decode(&bytes[..]).unwrap_or(whole)
}

fn table(rng: &mut Rng, at: Time) -> Table {
    let mut table = Table::default();
    let columns =
        [&tables::COUNTERS[..], &tables::DESCRIPTIONS, &tables::AGGREGATES, &tables::LOCAL_PORTS, &tables::NEIGHBOURS]
            .concat();
    for _ in 0..120 {
        let datum = match rng.u8(..7) {
            0 | 1 => Datum::Wide(number(rng)),
            2 | 3 => Datum::Number(number(rng)),
            4 => Datum::Bytes((0..pick(rng, &[0, 6, 6, 255])).map(|_| rng.u8(..)).collect()),
            _ => Datum::Bytes(word(rng).into()),
        };
        table.insert(
            pick(rng, &columns),
            (0..pick(rng, &[0, 1, 1, 1, 2, 3])).map(|_| rng.u32(..3)).collect(),
            Cell { at, datum },
        );
    }
    table
}

/// Returns the ports in its report.
fn case(seed: u64, paths: &[String]) -> usize {
    let (rng, mut received, mut clock) = (&mut Rng::with_seed(seed), Received::default(), Clock::default());
    let span = Span::new(Time::from_secs(1_800_000_000), Time::from_secs(1_800_000_010));
    clock.expect(pick(rng, &[Timestamps::Read, Timestamps::LastChange]), Duration::from_secs(1));
    for arrived in (0..6).map(|second| span.start + Duration::from_secs(second)) {
        if seed.is_multiple_of(8) {
            let table = table(rng, arrived);
            tables::counters(&table).into_iter().for_each(|(at, news)| _ = received.add(vec![news], at, arrived));
            received.add(tables::labels(&table), arrived, arrived);
        } else {
            let message = notification(rng, paths, arrived);
            let at = clock.place(message.timestamp, arrived);
            assert!(at.distance(arrived) <= Duration::from_secs(61), "a sample of {arrived} is placed at {at}");
            let bytes = message.encode_to_vec();
            received.add(decode::Notification::read(&bytes).expect("prost wrote it").news(), at, arrived);
        }
    }
    let (outlets, report) = (received.ports.outlets(), received.ports.take(span));
    let texts = outlets
        .iter()
        .flat_map(|(name, outlet)| [Some(name), outlet.lag.as_ref(), outlet.description.as_ref()])
        .flatten();
    texts.for_each(|text| {
        assert!(
            (1..=ledger::model::text::NAME_LIMIT).contains(&text.len()) && !text.contains('\0') && text.trim() == text,
            "{text:?}"
        )
    });
    let both = [("a".into(), outlets.clone()), ("b".into(), outlets)].into();
    Heard::new(&both, &Agents::new()).news(&[], span.end);
    let stored = wire::switch::unpack(&wire::switch::pack(&report)).expect("a report can be read back");
    let topology = Topology::of([Entry::Switch("a".into(), Switch { site: "x".into(), habits: Habits::LINUX })]);
    let mut books = Books::new(&topology, Timing::default(), span.end + Duration::from_secs(60));
    books.add_switch("a", stored);
    ledger::query::in_memory::coverage(&books, span);
    report.ports.len()
}

pub fn fuzz(seeds: Range<u64>) -> Result<usize> {
    let paths = paths();
    seeds.map(|seed| catch_unwind(|| case(seed, &paths)).map_err(|_| anyhow!("the seed {seed} fails"))).sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_input_makes_a_decoder_panic_or_pass_on_an_unfit_name_or_time() {
        assert!(super::fuzz(0..2000).unwrap() > 1000, "too few cases reach a port");
    }
}
