//! Where a gap came in and went out.

use ledger::answer::{Confidence, Direction, Occupant, Side, Suspect, Verdict};
use ledger::model::text::{count, some_of, volume};
use ledger::model::traffic::total;
use ledger::topology::PortRole;

use super::labelled;

const INDENT: usize = 11;

/// "ny-leaf7:Ethernet12 (ny-nas3, appliance, no agent)".
pub fn port(occupant: &Occupant) -> String {
    let role = (occupant.role == Some(PortRole::Appliance)).then_some("appliance");
    let agent = if occupant.has_agent { "beyond what its agent claims" } else { "no agent" };
    let addresses = Some(some_of(occupant.addresses.iter().map(ToString::to_string))).filter(|all| !all.is_empty());
    format!(
        "{} ({})",
        occupant.port,
        [occupant.name.as_deref(), addresses.as_deref(), role, Some(agent)]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", ")
    )
}

pub fn on(direction: &Direction, side: Side) -> impl Iterator<Item = &Suspect> {
    direction.suspects.iter().filter(move |suspect| suspect.side == side)
}

pub fn strong(direction: &Direction, side: Side) -> impl Iterator<Item = &Suspect> {
    on(direction, side).filter(|suspect| suspect.confidence == Confidence::Strong)
}

pub fn short_name(suspect: &Suspect) -> &str {
    suspect.occupant.name.as_deref().unwrap_or(&suspect.occupant.port)
}

/// For the opening lines.
pub fn sentence(direction: &Direction) -> Option<String> {
    let [from, to] = [Side::Sending, Side::Receiving]
        .map(|side| Some(some_of(strong(direction, side).map(short_name))).filter(|names| !names.is_empty()));
    let tied = on(direction, Side::Sending).next().map_or(0, |first| first.tied_with.len());
    match (from, to) {
        (Some(from), Some(to)) => Some(format!("The gap is likely from {from} to {to}.")),
        (Some(from), None) => Some(format!("The gap is likely from {from}.")),
        (None, Some(to)) => Some(format!("The gap likely goes to {to}.")),
        (None, None) if tied > 0 => {
            Some(format!("Cannot tell which of {} it is from; they are listed below.", count(tied + 1, "port")))
        }
        (None, None) => None,
    }
}

pub fn traced(direction: &Direction, from_rollups: bool, say_which_way: bool) -> String {
    let Some(gap) = direction.unclaimed_bytes.and_then(|bytes| u64::try_from(bytes).ok()) else { return String::new() };
    let is_between_switches = direction.from_site.is_some() && direction.to_site.is_some() && direction.steps.is_none();
    let is_named_otherwise = direction.suspects.is_empty() && !direction.unclaimed_flows.is_empty();
    if direction.verdict != Verdict::Gap || !is_between_switches || direction.suggestion.is_some() || is_named_otherwise
    {
        return String::new();
    }
    let mut out = if say_which_way {
        format!("THE GAP, {}\n", ledger::model::text::printable(&direction.way()))
    } else {
        "THE GAP\n".into()
    };
    for (side, verb, perhaps) in
        [(Side::Sending, "came in by", "may have come in by"), (Side::Receiving, "left by", "may have left by")]
    {
        for suspect in on(direction, side) {
            let (verb, word) =
                if suspect.confidence == Confidence::Strong { (verb, "Strong") } else { (perhaps, "Possible") };
            out += &labelled(
                &format!("{:>9}", volume(suspect.bytes)),
                INDENT,
                &format!("{verb} {}", port(&suspect.occupant)),
            );
            out += &labelled("", INDENT, &format!("{word}: {}.", suspect.evidence));
        }
    }
    let traced = [Side::Sending, Side::Receiving]
        .map(|side| total(strong(direction, side).map(|suspect| suspect.bytes)))
        .into_iter()
        .max()
        .unwrap_or(0);
    if from_rollups && direction.suspects.is_empty() {
        out +=
            &labelled(&format!("{:>9}", volume(gap)), INDENT, "not traced: the samples have expired; see its findings");
    } else if direction.suspects.is_empty() {
        out += &labelled(&format!("{:>9}", volume(gap)), INDENT, "not traced: no monitored port's traffic fits it");
    } else if gap.saturating_sub(traced) > gap / 50 && direction.unclaimed_flows.is_empty() {
        out += &labelled(&format!("{:>9}", volume(gap - traced)), INDENT, "not traced with confidence");
    }
    out
}

/// A host's link at its three places of counting.
pub fn steps(direction: &Direction) -> Option<String> {
    let steps = direction.steps.as_ref()?;
    let figures = [("switch port", steps.switch_bytes), ("NIC driver", steps.driver_bytes), ("eBPF", steps.ebpf_bytes)];
    let figures = figures.map(|(place, bytes)| format!("{place} {}", bytes.map_or("not known".into(), volume)));
    let parting = match steps.differs_at.as_deref() {
        Some("switch_to_driver") => "; they part between the switch and the driver",
        Some(_) => "; they part between the driver and eBPF",
        None => "",
    };
    Some(format!("{}{parting}", figures.join(", ")))
}
