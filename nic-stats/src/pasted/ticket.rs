//! Hands each part of a text to the reader that knows it, and keeps what none does.

use ledger::model::text::{count, fit};

use super::blocks::{self, Block};
use super::dump::{self, Dump};
use super::log::{self, Log};
use super::readings::Readings;
use super::{Text, Unread, links, qdiscs, softnet, stack};
use crate::drivers::TABLE;
use crate::kernel_log::Reader;
use crate::kernel_log::device::Device;

/// How the words begin that tell of trouble.
const TROUBLE: [&str; 19] = [
    "drop",
    "discard",
    "error",
    "errs",
    "fail",
    "missed",
    "overrun",
    "overflow",
    "timeout",
    "timed",
    "hang",
    "hung",
    "reset",
    "lost",
    "loss",
    "flood",
    "fatal",
    "pruned",
    "malicious",
];
/// Faults that the kernel tells of in none of those words.
const ALARMS: [&str; 4] = ["duplicate address", "own address as source", "No 802.3ad response", "Dead loop on"];
/// How the stack's own messages are marked, and a firewall's.
const OF_THE_STACK: [&str; 9] = ["bond", "(slave ", "TCP:", "UDP:", "IPv4:", "IPv6:", "nf_", "IPVS:", "openvswitch:"];

#[derive(Debug, Default)]
pub struct Ticket {
    pub dumps: Vec<Dump>,
    pub readings: Readings,
    /// From `ethtool -i`, with its interface if that is known.
    pub drivers: Vec<(Option<String>, String)>,
    pub logs: Vec<Log>,
    pub unread: Vec<Unread>,
}

/// What one text had.
#[derive(Clone, Copy, Debug)]
pub struct Had {
    pub dumps: usize,
    pub counters: bool,
    pub log: bool,
    pub events: bool,
}

fn tells_of_trouble(text: &str) -> bool {
    let lower = text.to_ascii_lowercase();
    lower.split(|c: char| !c.is_ascii_alphabetic()).any(|word| TROUBLE.iter().any(|start| word.starts_with(start)))
}

/// Whether a line of the log that no pattern knows may be about a fault of the network.
fn may_be_a_fault(text: &str) -> bool {
    let of_a_nic = |device: Device| {
        // ENA lists all its counters when it resets.
        let is_a_counter = text[device.ends..].split_once(": ").is_some_and(|(_, value)| value.parse::<u64>().is_ok());
        (!device.name.is_empty() || TABLE.driver(device.driver).is_some()) && !is_a_counter
    };
    let is_ours = || OF_THE_STACK.iter().any(|mark| text.contains(mark)) || Device::of(text).is_some_and(of_a_nic);
    let is_a_firewalls = text.contains("IN=") && text.contains(" SRC=");
    is_a_firewalls
        || ALARMS.iter().any(|words| text.contains(words))
        || (tells_of_trouble(text) && is_ours() && !Reader::knows(text))
}

/// Whether a line that no reader took may be a count of drops: by its words, or as a row of some table.
fn may_be_counts(text: &str) -> bool {
    let is_number = |word: &&str| {
        word.contains(|c: char| c.is_ascii_digit()) && word.chars().all(|c| c.is_ascii_hexdigit() || ".,-".contains(c))
    };
    let words: Vec<&str> = text.split(' ').collect();
    let numbers = words.iter().copied().filter(is_number).count();
    let has_a_count =
        text.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word.starts_with(|c| ('1'..='9').contains(&c)));
    (numbers >= 3 && numbers * 2 > words.len()) || (has_a_count && tells_of_trouble(text))
}

impl Ticket {
    fn read_counters(&mut self, block: &mut Block) {
        self.readings.next_output();
        for reader in [links::read, qdiscs::read, softnet::read, stack::read] {
            reader(block, &mut self.readings);
        }
        let driver = block.lines.iter().filter_map(|line| line.text.strip_prefix("driver: "));
        self.drivers.extend(driver.map(|driver| (block.interface.clone(), driver.into())));
        self.dumps.extend(dump::read(block));
    }

    pub fn read(&mut self, Text { name, text }: Text) -> Had {
        let dumps = self.dumps.len();
        let readings = self.readings.count();
        let mut blocks = blocks::blocks(text);
        let log = log::read(&mut blocks);
        let mut left: Vec<String> = log.passed_over.iter().filter(|text| may_be_a_fault(text)).cloned().collect();
        for block in &mut blocks {
            self.read_counters(block);
            left.extend(block.open().filter(|line| may_be_counts(&line.text)).map(|line| line.text.clone()));
        }
        for line in self.dumps[dumps..].iter().flat_map(|dump| &dump.unreadable) {
            if !left.contains(line) {
                left.push(line.clone());
            }
        }
        let had = Had {
            dumps: self.dumps.len() - dumps,
            counters: self.dumps.len() > dumps || self.readings.count() > readings,
            log: !log.found.is_empty() || !log.passed_over.is_empty(),
            events: !log.found.is_empty(),
        };
        if let Some(first) = left.first() {
            let what = format!("{} of {name} that could not be read", count(left.len(), "line"));
            self.unread.push(Unread { what, why: format!("the first is \"{}\"", fit(first, 100)) });
        } else if !had.counters && !had.log {
            self.unread.push(Unread { what: name.into(), why: "nothing in it could be read".into() });
        }
        self.logs.extend(had.log.then_some(Log { passed_over: Vec::new(), ..log }));
        had
    }
}
