//! The names of the kernel's reasons for a drop. Their numbers move with every release, so they are read from its BTF.

use std::collections::HashMap;
use std::fs;

use ledger::model::host_health::reasons::{self, Meaning};

const KERNEL: &str = "/sys/kernel/btf/vmlinux";
/// Open vSwitch has reasons of its own, which are in its module's types unless it is built in.
const MODULE: &str = "/sys/kernel/btf/openvswitch";
const ENUMS: [&str; 2] = ["skb_drop_reason", "ovs_drop_reason"];
/// As in `bpf/drops.h`.
const FIRST_OWN: u32 = 0x7fff_0000;
const OWN: [&str; 6] = [
    reasons::STALLED,
    reasons::STALLED_LARGE,
    reasons::UNANSWERED,
    reasons::BLACK_HOLE,
    reasons::LOOKUP_FAILED,
    reasons::ROUTE_REJECTED,
];
const RULES: usize = 256;

/// `enum drop_rule`.
enum Rule {
    Count,
    Ignore,
    BySite,
    ByNextHop,
    InReader,
}

/// One file of BTF, as the kernel's Documentation/bpf/btf.rst has it. aya parses these, but shows no enum's members.
struct Types<'a> {
    records: &'a [u8],
    strings: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_ne_bytes)
}

impl<'a> Types<'a> {
    fn of(file: &'a [u8]) -> Option<Self> {
        let size = |index| word(file, index).map(|size| size as usize);
        let section = |index| file.get(size(1)? + size(index)?..)?.get(..size(index + 1)?);
        Some(Self { records: section(2)?, strings: section(4)? })
    }

    /// Each enum's name, with its members: pairs of a name and a value. A name is its place among the strings.
    fn enums(&self) -> impl Iterator<Item = (u32, &'a [u8])> {
        let mut rest = self.records;
        let records = std::iter::from_fn(move || {
            let name = word(rest, 0)?;
            let kind = word(rest, 1)? >> 24 & 0x1f;
            let members = (word(rest, 1)? & 0xffff) as usize;
            let words = match kind {
                1 | 14 | 17 => 1,
                3 => 3,
                4 | 5 | 15 | 19 => 3 * members,
                6 | 13 => 2 * members,
                _ => 0,
            };
            let body;
            (body, rest) = rest.get(12..)?.split_at_checked(4 * words)?;
            Some((kind == 6).then_some((name, body)))
        });
        records.flatten()
    }
}

#[derive(Debug, Default)]
pub struct Reasons(HashMap<u32, String>);

impl Reasons {
    pub fn of_this_kernel() -> Self {
        let files = [KERNEL, MODULE].map(|path| fs::read(path).unwrap_or_default());
        let all: Vec<Types> = files.iter().map_while(|file| Types::of(file)).collect();
        // A module's strings go on from where the kernel's end.
        let text = |place: u32| {
            let kernels = all.first()?.strings;
            let from = kernels.get(place as usize..).filter(|rest| !rest.is_empty());
            let from = from.or_else(|| all.get(1)?.strings.get(place as usize - kernels.len()..))?;
            std::ffi::CStr::from_bytes_until_nul(from).ok()?.to_str().ok()
        };
        let wanted =
            all.iter().flat_map(Types::enums).filter(|(name, _)| text(*name).is_some_and(|name| ENUMS.contains(&name)));
        let member = |pair: &[u8]| {
            let name = text(word(pair, 0)?)?;
            Some((word(pair, 1)?, name.trim_start_matches("SKB_DROP_REASON_").to_owned()))
        };
        let kernels = wanted.flat_map(|(_, members)| members.chunks(8)).filter_map(member);
        Self(kernels.chain((FIRST_OWN..).zip(OWN.map(String::from))).collect())
    }

    /// The top 16 bits of a number are its subsystem.
    pub fn name(&self, number: u32) -> String {
        self.0
            .get(&number)
            .cloned()
            .unwrap_or_else(|| format!("reason {} of subsystem {}", number & 0xffff, number >> 16))
    }

    /// `drop_rules` of `bpf/drops.h`.
    pub fn rules(&self) -> [u8; RULES] {
        let rule = |name: &str| match reasons::of_reason(name) {
            _ if name == reasons::UNSPECIFIED => Rule::BySite,
            _ if name == "UDP_CSUM" => Rule::InReader,
            Meaning::Routine | Meaning::CountedElsewhere => Rule::Ignore,
            Meaning::NoNeighbour | Meaning::NeighbourTableFull => Rule::ByNextHop,
            _ => Rule::Count,
        };
        let mut rules = [Rule::Count as u8; RULES];
        for (&number, name) in self.0.iter().filter(|(number, _)| (**number as usize) < RULES) {
            rules[number as usize] = rule(name) as u8;
        }
        rules
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_kernels_reasons_have_their_names_and_an_unknown_one_its_number() {
        let reasons = Reasons::of_this_kernel();
        let number =
            |name: &str| reasons.0.iter().find(|(_, own)| *own == name).map(|(number, _)| *number as usize).unwrap();
        let rules = ["NETFILTER_DROP", "TCP_OLD_DATA", "NOT_SPECIFIED", "NEIGH_FAILED"]
            .map(|name| reasons.rules()[number(name)]);
        assert_eq!(rules, [0, 1, 2, 3]);
        assert_eq!(reasons.name(0x9_0004), "reason 4 of subsystem 9");
    }
}
