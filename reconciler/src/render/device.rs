//! What is on a port, whose it is, and the findings in which it is a suspect.

use ledger::answer::device::{Device, Suspicion};
use ledger::answer::{Confidence, Occupant};
use ledger::model::text::some_of;
use ledger::topology::PortRole;

fn name(occupant: &Occupant) -> Option<String> {
    let addresses = some_of(occupant.addresses.iter().map(ToString::to_string));
    match (&occupant.name, addresses.is_empty()) {
        (Some(name), false) => Some(format!("{name} ({addresses})")),
        (name, _) => name.clone().or((!addresses.is_empty()).then_some(addresses)),
    }
}

/// "an appliance of team storage with no agent".
pub fn what(occupant: &Occupant) -> String {
    let sort = match occupant.role {
        Some(PortRole::Appliance) => "an appliance",
        Some(PortRole::Uplink) => "another switch",
        Some(PortRole::Mirror) => "a receiver of mirrored traffic",
        _ if occupant.has_agent => "a host",
        _ => "a device",
    };
    let team = occupant.team.as_ref().map(|team| format!(" of team {team}")).unwrap_or_default();
    format!("{sort}{team} with {} agent", if occupant.has_agent { "an" } else { "no" })
}

/// `None` for a host with an agent and no team, of which the rest of an answer says more.
pub fn sentence(occupant: &Occupant) -> Option<String> {
    let is_news =
        if occupant.has_agent { occupant.team.is_some() } else { name(occupant).is_some() || occupant.role.is_some() };
    let name = name(occupant).map(|name| format!("{name}, ")).unwrap_or_default();
    is_news.then(|| format!("On this port is {name}{}.", what(occupant)))
}

pub fn suspicions(device: &Device) -> Option<String> {
    let (Suspicion { finding, is_live, summary, confidence }, others) = device.suspect_in.split_first()?;
    let how = if *confidence == Confidence::Strong { "a strong" } else { "a possible" };
    let (verb, state) = if *is_live { ("is", "open") } else { ("was", "closed") };
    let others = some_of(others.iter().map(|other| &other.finding));
    let also = if others.is_empty() { others } else { format!(" See also {others}.") };
    Some(format!("It {verb} {how} SUSPECT in {finding}, which is {state}: {summary}.{also}"))
}
