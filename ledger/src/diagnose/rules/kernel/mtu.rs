//! Frames that were too long for one end of a cable, or for the next interface of a route.

use super::super::Inquiry;
use super::super::losses::{Taken, near};
use super::dropped::Dropped;
use crate::diagnose::diagnosis::{Cause, CauseKind, Step};
use crate::model::host_health::reasons::Meaning;
use crate::model::host_health::{Event, Nic, Rise, Signal};
use crate::model::text::number;

const SAME_MTU: &str = "Give both ends of the link, and every host of the subnet, the same MTU";

/// A veth has no counter for them. The end with the smaller MTU books a drop, and so does the other.
fn on_a_veth<'a>(inquiry: &mut Inquiry<'a>, nic: &'a Nic) -> Taken<'a> {
    let Some((own, far)) = nic.mtu.zip(nic.far_mtu) else { return Taken::default() };
    let far_end_dropped =
        |rise: &Rise| nic.rises.iter().any(|other| other.signal == Signal::PeerDropped && near(other.span, rise.span));
    inquiry.losses.take(Some(&nic.name), |rise| match rise.signal {
        Signal::DroppedIn => far > own && far_end_dropped(rise),
        Signal::DroppedOut => own > far,
        _ => false,
    })
}

fn on_the_link<'a>(inquiry: &mut Inquiry<'a>, nic: &'a Nic) {
    let case = inquiry.case;
    let name = nic.name.as_str();
    let port = case.port(name);
    let mut own = on_a_veth(inquiry, nic);
    own.0.extend(inquiry.losses.take(Some(name), |rise| rise.signal == Signal::Oversized).0);
    // Drivers count such a frame among the link's drops too.
    let too_long = own.of(Signal::Oversized);
    let is_the_same = |rise: &Rise| {
        rise.signal == Signal::DroppedIn && too_long.is_near(rise.span) && rise.total / 2 <= too_long.total()
    };
    inquiry.losses.take(Some(name), is_the_same);
    let at_the_port =
        Taken(port.into_iter().flat_map(|port| &port.rises).filter(|rise| rise.signal == Signal::Oversized).collect());
    let counted = [(name, own), (port.map_or("", |port| &port.port), at_the_port)];
    let mut dropped =
        Dropped { counted: counted.into_iter().filter(|(_, own)| !own.0.is_empty()).collect(), ..Dropped::default() };
    if dropped.is_empty() {
        return;
    }
    let is_on_it = |interface: Option<&str>| interface == Some(name);
    dropped.drops =
        Dropped::all(inquiry, |one| one.meaning() == Meaning::TooBig && is_on_it(one.interface.as_deref())).drops;
    let far_end = port.map_or("the other end", |port| &port.port);
    let mtus = nic.mtu.or(port.and_then(|port| port.host_mtu)).zip(nic.far_mtu.or(port.and_then(|port| port.mtu)));
    let mut cause = dropped.cause(CauseKind::MtuMismatch, case.basis);
    let start = cause.start.unwrap_or_default();
    let both = mtus.map(|(own, far)| {
        format!("{name} has an MTU of {}, and {far_end} of {}", number(own.into()), number(far.into()))
    });
    cause.evidence.splice(0..0, both.clone().map(|text| Step::seen(start, text)));
    let cause = Cause {
        summary: both.unwrap_or(format!("frames came that are longer than {name}'s MTU allows")),
        effect: format!("{name}'s link DROPPED {} for their length", dropped.packets()),
        interface: Some(name.into()),
        remedy: format!("{SAME_MTU}."),
        ..cause
    };
    dropped.report(inquiry, cause);
}

pub fn oversized(inquiry: &mut Inquiry) {
    let case = inquiry.case;
    case.vitals.nics.iter().for_each(|nic| on_the_link(inquiry, nic));
    let dropped = Dropped::faults(inquiry, |one| one.meaning() == Meaning::TooBig).and_logged(case, Event::OverMtu);
    if dropped.is_empty() {
        return;
    }
    let to = dropped.addresses().map(|peers| format!(" to {peers}")).unwrap_or_default();
    let cause = Cause {
        summary: format!("packets were longer than the MTU of their way{to}, and could not be fragmented"),
        remedy: format!(
            "{SAME_MTU}. Before a tunnel, lower the senders' MTU or clamp TCP's MSS, and let ICMP reach them."
        ),
        ..dropped.cause(CauseKind::MtuMismatch, case.basis)
    };
    dropped.report(inquiry, cause);
}
