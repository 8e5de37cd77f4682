//! The one place that puts a link's reasons, and what could not be seen of it, into words.

use std::collections::BTreeSet;
use std::time::Duration;

use super::verdict::{Doubt, Reason};
use crate::answer::Proof;
use crate::balance::host_link::Step;
use crate::model::text::{duration, rate, some_of, verb, volume};
use crate::model::traffic::{Rate, total};
use crate::samples::books::Distrust;
use crate::summary::link_samples::Misnamed;
use crate::summary::record::{Record, Unmeasured, Way};
use crate::topology::{Bundle, End, Link};

pub const NO_CAPACITY: &str = "the port gives no speed, so load is not judged; set the link's capacity";
pub const ALREADY_FULL: &str = "who was squeezed: the link was already full when the record begins";
pub const SAMPLES_EXPIRED: &str = "suspects and the squeezed: the samples of that time have expired";

fn size(proof: Proof) -> String {
    format!("{} in {}", volume(proof.bytes), duration(proof.span.duration()))
}

pub fn distrust(host: &str, why: Distrust) -> String {
    match why {
        Distrust::Unreadable => format!("a stored report of {host} cannot be read"),
        Distrust::WorkerDown => format!("the reports of {host} are late, since its database worker was down"),
        Distrust::Clock { seconds_behind } => {
            let side = if seconds_behind < 0 { "ahead" } else { "behind" };
            format!("the clock of {host} is {} {side}", duration(Duration::from_secs(seconds_behind.unsigned_abs())))
        }
    }
}

fn doubt(doubt: &Doubt) -> String {
    match doubt {
        Doubt::Late(hosts) => format!("reports are missing from {}", some_of(hosts)),
        Doubt::Distrusted(host, why) => distrust(host, *why),
        Doubt::Unplaced => "agents moved enough bytes whose other end cannot be placed".into(),
        Doubt::Unseated => "agents moved enough bytes with hosts that no cable, ARP or MAC table places; if one has no agent, give its [[port]] the `addresses`".into(),
        Doubt::Bypassed => "enough bytes bypassed hosts' kernels, as RDMA does, and those have no peer".into(),
        Doubt::Lost(link) => format!("it may have been lost on its way to the agents, when {link} went down or came up"),
        Doubt::Moving => "traffic was moving between this link and another path just then".into(),
        Doubt::NotInYet => "the last reports are not in yet".into(),
    }
}

fn silent(link: &Link) -> String {
    match &link.ends {
        [End::Switch(_), End::Switch(_)] => "neither switch reported".into(),
        ends => {
            let devices: Vec<&str> = ends.iter().filter_map(End::port).map(|port| port.device.as_str()).collect();
            format!("no counters from {}", devices.join(" or "))
        }
    }
}

fn unmeasured(why: &Unmeasured, bundle: &Bundle) -> String {
    match why {
        Unmeasured::NotInYet => "the samples for this time are not in yet".into(),
        Unmeasured::NoSamples => silent(&bundle.members[0]),
        Unmeasured::TooShort => "no counter sample was taken in so short a span; ask for a longer one".into(),
        Unmeasured::MembersApart => "the members' counters were never read at the same time".into(),
        Unmeasured::Member(name, port) => {
            let link = bundle.members.iter().find(|link| link.name == *name).unwrap_or(&bundle.members[0]);
            format!("the member {name} is not measured: {}", port.as_ref().map_or_else(|| silent(link), misnamed))
        }
        Unmeasured::Misnamed(port) => misnamed(port),
    }
}

fn misnamed(Misnamed { port, near }: &Misnamed) -> String {
    let hint = if near.is_empty() { String::new() } else { format!("; it has {}", some_of(near)) };
    format!("{} reports no port named {}{hint}", port.device, port.name)
}

fn no_agent(bundle: &Bundle) -> String {
    bundle.members[0].host().map_or_else(|| "no agent reported".into(), |port| format!("no agent reported for {port}"))
}

/// `step` is where the figures of a host's link part.
pub fn reason(reason: &Reason, step: Option<Step>, bundle: &Bundle) -> String {
    let words = match reason {
        Reason::Balanced => "claims match the counter, within what timing and drops explain".into(),
        Reason::Gap(proof) => format!("no agent claims at least {}", size(*proof)),
        Reason::AgentExpected(_) => format!("an agent is expected, but {}", no_agent(bundle)),
        Reason::Overclaimed(proof) => format!("agents claim at least {} more than the port counted", size(*proof)),
        Reason::Unmeasured(why) => unmeasured(why, bundle),
        Reason::NoRoute(why) => why.to_string(),
        Reason::NoAgent => no_agent(bundle),
        Reason::Appliance => "this is an appliance, which has no agent".into(),
        Reason::NoReports(why) => doubt(why),
        Reason::InDoubt(proof, why) => format!("at least {} is unclaimed, but {}", size(*proof), doubt(why)),
        Reason::MaybeLost(proof) => format!(
            "at least {} that was sent is unclaimed, but may have been lost in transit; a longer span would tell",
            volume(proof.bytes)
        ),
        Reason::AheadAndBehind => {
            "claims run ahead of the counter and then behind it; check the switch's profile and the clocks".into()
        }
        Reason::CutsHole(hole) => format!(
            "the counter was not read for {}, and the span starts or ends in that time; ask for one that holds all of it",
            duration(hole.duration())
        ),
        Reason::Tunnelled(bytes) => {
            format!(
                "claims match the counter, with the {bytes} B a frame that a tunnel between leaves adds, such as VXLAN"
            )
        }
        Reason::MaybeTunnelled(proof) => format!(
            "at least {} is unclaimed, but may be the headers of VXLAN between leaves; if the fabric has that, give its links `encapsulation`",
            size(*proof)
        ),
        Reason::Idle => "it carried next to nothing".into(),
        Reason::Rerouted(proof, port) => format!(
            "it is out by at least {}, and {port} by as much the other way, so traffic was probably rerouted",
            size(*proof)
        ),
        Reason::Converging(proof) => format!(
            "agents claim at least {} more than the port counted, which was probably lost while routes changed",
            size(*proof)
        ),
        Reason::PassesThrough(proof) => format!(
            "at least {} is unclaimed, and as much the other way: traffic passes through these switches, or is routed above them between their own hosts; look for a loop or a failed link",
            size(*proof)
        ),
        Reason::OtherWaysOut(proof, ports) => format!(
            "agents claim at least {} more than the ports counted, which may have taken {}; if a switch is there, add it, and otherwise give the [[port]] its `addresses`",
            size(*proof),
            some_of(ports)
        ),
        Reason::PartlyUnjudged(time) => format!("{} of it could not be judged, and the rest balances", duration(*time)),
    };
    let between = step.map(|step| match step {
        Step::SwitchToDriver => {
            "the switch's port and the NIC's driver: look at the cabling, the framing and the NIC's own drops"
        }
        Step::DriverToEbpf => "the NIC's driver and the agent's hooks: something on the host bypasses them",
    });
    between.map_or(words.clone(), |between| format!("{words}; the figures part between {between}"))
}

/// The hosts whose agents were not running, if over a hundredth of what these directions carried was served to them.
pub fn agents_not_running<'a>(ways: &[&'a Way]) -> Option<(u64, Vec<&'a str>)> {
    let (bytes, hosts): (Vec<u64>, Vec<Vec<&str>>) = ways.iter().map(|way| way.agents_not_running()).unzip();
    let mut seen = BTreeSet::new();
    let hosts = hosts.into_iter().flatten().filter(|host| seen.insert(*host)).collect();
    let bytes = total(bytes);
    (bytes > total(ways.iter().map(|way| way.claimed.bytes)) / 100).then_some((bytes, hosts))
}

/// The same in words, with no full stop.
pub fn unknown_askers(ways: &[&Way]) -> Option<String> {
    let (bytes, hosts) = agents_not_running(ways)?;
    let whose = verb(hosts.len(), "its agent was", "their agents were");
    Some(format!(
        "{} was served to {} while {whose} not running, so who asked is not known",
        volume(bytes),
        some_of(hosts)
    ))
}

pub fn not_seen(record: &Record, way: &Way) -> Vec<String> {
    let unplaced = &way.claimed.unplaced;
    let amounts = [
        (unplaced.unknown_peer, "had no known peer or was only passed on"),
        (total(unplaced.unrouted.values().copied()), "went between sites that have several paths and no route"),
        (unplaced.outside, "was exchanged with addresses in no site"),
        (unplaced.bypassed, "bypassed hosts' kernels"),
    ];
    let amounts = amounts.into_iter().filter(|(bytes, _)| *bytes > 0);
    let mut notes: Vec<String> =
        amounts.map(|(bytes, what)| format!("{} {what}, and may have crossed this link", volume(bytes))).collect();
    // A mount that is idle still says a few words.
    let untraced = way.claimed.nfs.iter().filter(|(_, [untraced, traced])| untraced > traced.max(&100_000));
    let untraced: Vec<&String> = untraced.map(|(host, _)| host).collect();
    notes.extend((!untraced.is_empty()).then(|| {
        format!("who used NFS on {}: its calls were not traced there; `reconcile status` says why", some_of(untraced))
    }));
    notes.extend(unknown_askers(&[way]).filter(|_| !way.is_awaiting));
    let hooks = way.blind.iter().filter(|(hook, _)| *hook != "nfs");
    notes.extend(hooks.map(|(hook, hosts)| format!("the {hook} hook was not active on {}", some_of(hosts))));
    let distrusted = record.distrusted.iter().take(3);
    notes.extend(distrusted.map(|(host, why)| format!("{}, so its own figures are left out", distrust(host, *why))));
    notes
}

pub fn ports_left_out(most: Rate) -> String {
    format!("suspects among the ports with under {} that no agent claims", rate(most))
}

pub fn suspects_only_in(focus: Duration) -> String {
    format!("suspects other than in the {} where the gap is plainest", duration(focus))
}
