//! Seeded damage to reports, field by field and byte by byte. `FUZZ_CASES` makes it longer.

use fastrand::Rng;
use ledger::diagnose::rules::{Case, diagnose};
use ledger::query::figures::Options;
use ledger::query::in_memory::{coverage, explain};
use ledger::samples::books::{Books, Timing};
use ledger::topology::{End, Entry, Link, Port, Topology};
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

const EXTREMES: [u64; 7] = [0, 1, 1 << 31, 1 << 56, i64::MAX.cast_unsigned(), 1 << 63, u64::MAX];

/// Still well-formed protobuf, which gets further than noise does: fields are dropped, repeated and made extreme.
fn twist(mut bytes: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    while !bytes.is_empty() {
        let ((tag, kind), mut field) = (decode_key(&mut bytes).ok()?, Vec::new());
        let mut pick = |own: u64| if random.u8(..12) == 0 { EXTREMES[random.usize(..EXTREMES.len())] } else { own };
        encode_key(tag, kind, &mut field);
        match kind {
            WireType::Varint => encode_varint(pick(decode_varint(&mut bytes).ok()?), &mut field),
            WireType::SixtyFourBit => {
                field.extend(pick(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)).to_le_bytes())
            }
            WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                let inner = bytes.split_off(..length)?;
                let mut inner = twist(inner, random).unwrap_or_else(|| inner.into());
                if random.u8(..100) == 0 {
                    inner.clear();
                    (0..random.u8(..7))
                        .for_each(|_| encode_varint(EXTREMES[random.usize(..EXTREMES.len())], &mut inner));
                }
                encode_varint(inner.len() as u64, &mut field);
                field.extend(inner);
            }
            _ => return None,
        }
        out.extend(field.repeat([0, 2, 3].get(random.usize(..60)).copied().unwrap_or(1)));
    }
    Some(out)
}

fn damaged(packed: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = [&packed[..1], &twist(&packed[1..], random).unwrap()].concat();
    if random.u8(..4) == 0 {
        let at = random.usize(..bytes.len());
        if random.bool() { bytes[at] = random.u8(..) } else { bytes.truncate(at) }
    }
    bytes
}

#[test]
fn a_damaged_report_is_refused_or_can_be_answered_from() {
    let (host, switch) = (
        include_bytes!("../../fixtures/format-1/host-report.bin"),
        include_bytes!("../../fixtures/format-1/switch-report.bin"),
    );
    let (sound, cases) =
        (wire::host::unpack(host).unwrap(), std::env::var("FUZZ_CASES").map_or(3000, |n| n.parse().unwrap()));
    let site = |name: &str, prefix: &str| Entry::Site {
        name: name.into(),
        prefixes: vec![prefix.parse().unwrap()],
        translated: Vec::new(),
    };
    let between = Link { ends: [End::Site("here".into()), End::Site("there".into())], ..Link::loose(End::Unknown) };
    let own = format!("{}/32", sound.interfaces[0].addresses[0]);
    let topology = Topology::of([site("here", &own), site("there", "0.0.0.0/0"), Entry::Link(between.clone())]);
    let port = |device: &str, name: &String| Port { device: device.into(), name: name.clone() };
    let ends = [
        End::Host(port("h", &sound.interfaces[0].name)),
        End::Switch(port("s", &wire::switch::unpack(switch).unwrap().ports[0].name)),
    ];
    let (links, mut accepted) = ([Link { ends, ..between.clone() }, between], 0);
    for seed in 0..cases {
        let (random, mut books) = (
            &mut Rng::with_seed(seed),
            Books::new(&topology, Timing::default(), sound.span.end + sound.span.duration()),
        );
        for report in (0..2).filter_map(|_| wire::host::unpack(&damaged(host, random)).ok()) {
            assert!(
                !report.span.is_empty() && wire::host::unpack_interfaces(&wire::host::pack_interfaces(&report)).is_ok(),
                "seed {seed}"
            );
            accepted += 1;
            books.add_host("h", report);
        }
        (0..3)
            .filter_map(|_| wire::switch::unpack(&damaged(switch, random)).ok())
            .for_each(|report| books.add_switch("s", report));
        for way in links
            .iter()
            .flat_map(|link| explain(&books, &link.clone().into(), sound.span, &Options::default()).directions)
        {
            let listed = way.claims.iter().fold(0, |sum: u64, row| sum.saturating_add(row.bytes));
            assert!(way.claimed_bytes.is_none_or(|claimed| claimed == listed), "seed {seed}");
        }
        diagnose(&Case::from_books(&books, "h", sound.span, Default::default()));
        let covered = coverage(&books, sound.span);
        assert!(covered.bytes_with_agents <= covered.bytes, "seed {seed}");
    }
    assert!(accepted > cases / 4, "too few got past the decoder: {accepted}");
}
