//! The output of `tc -s qdisc` and `tc -s class`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::Regex;

use super::blocks::Block;
use super::readings::{Readings, Tool};
use super::tidy::{count, regex};

/// The drops of a qdisc are under this and its kind.
pub const DROPS: &str = "qdisc ";

static HEADING: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^(qdisc|class) (\S+) (\S*:\S*)(?: dev (\S+))? (root|parent \S+)"));
static SENT: LazyLock<Regex> = LazyLock::new(|| regex(r"^Sent [\d,]+ bytes ([\d,]+) pkts? \(dropped ([\d,]+),"));
/// How the lines of a qdisc's own figures begin. Their drops are part of its `dropped`.
const DETAILS: [&str; 12] = [
    "backlog ",
    "rate ",
    "maxpacket ",
    "new_flows_len ",
    "lended: ",
    "tokens: ",
    "flows ",
    "gc ",
    "throttled ",
    "marked ",
    "memory used",
    "count ",
];

struct Qdisc {
    /// All that tells it from the others of its interface.
    identity: String,
    kind: String,
    is_class: bool,
    is_root: bool,
    packets: u64,
    drops: u64,
}

/// One reading of one interface. A root's drops hold those of its children, and a qdisc's those of its classes.
fn enter(interface: &str, all: &[Qdisc], readings: &mut Readings) {
    let (filters, queues): (Vec<&Qdisc>, Vec<&Qdisc>) =
        all.iter().partition(|qdisc| matches!(qdisc.kind.as_str(), "ingress" | "clsact"));
    let rank = |qdisc: &Qdisc| (qdisc.is_class, !qdisc.is_root);
    let top = queues.iter().map(|qdisc| rank(qdisc)).min();
    let counted: Vec<&&Qdisc> = queues.iter().filter(|qdisc| Some(rank(qdisc)) == top).collect();
    let sum = |part: fn(&Qdisc) -> u64| ledger::model::traffic::total(counted.iter().map(|qdisc| part(qdisc)));
    if let Some(first) = counted.first() {
        readings.add(Tool::Tc, interface, &format!("{DROPS}{}", first.kind), sum(|qdisc| qdisc.drops));
        readings.add(Tool::Tc, interface, "tx_packets", sum(|qdisc| qdisc.packets));
    }
    for filter in filters {
        readings.add(Tool::Tc, interface, &format!("drops at tc's {} hook", filter.kind), filter.drops);
    }
}

pub fn read(block: &mut Block, readings: &mut Readings) {
    let unnamed = block.interface.clone().unwrap_or_default();
    let mut interfaces: BTreeMap<String, Vec<Qdisc>> = BTreeMap::new();
    let mut heading: Option<(String, Qdisc)> = None;
    for line in block.open() {
        let text = line.text.as_str();
        let is_heading = text.starts_with("qdisc ") || text.starts_with("class ");
        if let Some(parts) = is_heading.then(|| HEADING.captures(text)).flatten() {
            let qdisc = Qdisc {
                identity: [&parts[1], &parts[3], &parts[5]].join(" "),
                kind: parts[2].into(),
                is_class: &parts[1] == "class",
                is_root: &parts[5] == "root",
                packets: 0,
                drops: 0,
            };
            heading = Some((parts.get(4).map_or(unnamed.clone(), |name| name.as_str().into()), qdisc));
        } else if let Some((packets, drops)) = heading.as_ref().and_then(|_| {
            let parts = SENT.captures(text)?;
            count(&parts[1]).zip(count(&parts[2]))
        }) {
            let Some((interface, qdisc)) = heading.take() else { continue };
            let own = interfaces.entry(interface.clone()).or_default();
            if own.iter().any(|known| known.identity == qdisc.identity) {
                enter(&interface, &std::mem::take(own), readings);
            }
            own.push(Qdisc { packets, drops, ..qdisc });
        } else if interfaces.is_empty() || !DETAILS.iter().any(|start| text.starts_with(start)) {
            continue;
        }
        line.taken = true;
    }
    interfaces.iter().for_each(|(interface, all)| enter(interface, all, readings));
}
