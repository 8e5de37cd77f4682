//! The harm on a link: its members in trouble, loss in transit, and who was squeezed.

use ledger::answer::{ClaimRow, Condition, Direction, Member, Shift, Squeezed};
use ledger::model::text::{self, count, fit, percent, some_of, table};
use ledger::model::traffic::Rate;

use super::{claims, condition, rate, share};

/// The share of what was sent that never arrived, if any.
pub fn in_transit(direction: &Direction) -> Option<f64> {
    share(direction.transit.map(|transit| transit.lost_bytes).filter(|&lost| lost > 0), direction.measured_bytes)
}

pub fn transit_clause(direction: &Direction) -> Option<String> {
    let (lost, transit) = (in_transit(direction)?, direction.transit?);
    let load = direction.utilisation.map(|load| format!(" at {} load", percent(load))).unwrap_or_default();
    let amount = transit
        .lost_frames
        .map_or(format!("{} more", text::volume(transit.lost_bytes)), |frames| count(frames, "more frame"));
    let [from, to] = [&direction.from, &direction.to].map(|end| end.split(':').next().unwrap_or(end));
    Some(format!("is LOSING {} IN TRANSIT{load}: {from} sent {amount} than {to} got", percent(lost)))
}

pub fn members_in_trouble(direction: &Direction) -> Option<String> {
    let those = |wanted| {
        direction
            .members
            .iter()
            .filter(|member| member.condition == wanted)
            .map(|member| &member.link)
            .collect::<Vec<_>>()
    };
    let (down, full, all) = (those(Condition::Down), those(Condition::Full), direction.members.len());
    if !down.is_empty() && down.len() < all {
        Some(format!("has {} of {all} members DOWN: {}", down.len(), some_of(down)))
    } else {
        (!full.is_empty() && full.len() < all)
            .then(|| format!("only on {} of its {all} members: {}", full.len(), some_of(full)))
    }
}

pub fn idle_members(both: [&Direction; 2]) -> Option<String> {
    let direction = both.into_iter().find(|way| way.members.iter().any(|member| member.idle))?;
    let idle: Vec<&String> = direction.members.iter().filter(|member| member.idle).map(|member| &member.link).collect();
    let verb = if idle.len() == 1 { "is" } else { "are" };
    Some(format!("{}: {} {verb} up but IDLE, while the rest are busy.", direction.way(), some_of(idle)))
}

pub fn members(direction: &Direction, indent: usize) -> String {
    let row = |member: &Member| {
        vec![
            // One that LLDP found is named by its ports.
            format!("{:indent$}{}", "", if member.link.contains(':') { String::new() } else { fit(&member.link, 16) }),
            fit(&format!("{} -> {}", member.from, member.to), if member.link.contains(':') { 54 } else { 40 }),
            member.measured_bytes.map_or("-".into(), |bytes| rate(bytes, direction)),
            member.utilisation.map_or("-".into(), percent),
            if member.idle && member.condition == Condition::Ok { "IDLE" } else { condition(member.condition) }.into(),
            member.dropped_frames.filter(|&frames| frames > 0).map(|frames| count(frames, "drop")).unwrap_or_default(),
        ]
    };
    table(&direction.members.iter().map(row).collect::<Vec<_>>(), &[2, 3])
}

pub fn squeezed_sentence(direction: &Direction) -> Option<String> {
    let workloads = direction.squeezed.len();
    (workloads > 0)
        .then(|| format!("{} {} squeezed.", count(workloads, "workload"), if workloads == 1 { "is" } else { "are" }))
}

pub fn squeezed_table(heading: &str, all: &[Squeezed]) -> String {
    fn shift<T: Copy>(shift: Option<Shift<T>>, words: impl Fn(T) -> String) -> String {
        shift.map_or("-".into(), |shift| format!("{} -> {}", words(shift.before), words(shift.during)))
    }
    // The hosts are in the table of claims too, so they are the first to go.
    let name = |row: &ClaimRow| {
        let whole = claims::subject(row);
        if whole.len() <= 43 { whole } else { claims::subject(&ClaimRow { host: None, host_count: 0, ..row.clone() }) }
    };
    let row = |one: &Squeezed| {
        vec![
            format!("  {}", fit(&name(&one.row), 43)),
            shift(Some(one.rate_shift_bps), |rate| text::rate(Rate(rate))),
            shift(one.rtt_shift_ms, |time| if time < 9.95 { format!("{time:.1}") } else { format!("{time:.0}") }),
            shift(one.retransmit_shift, percent),
        ]
    };
    let heading = [&fit(heading, 45), "BEFORE -> WHILE FULL", "RTT ms", "RETRANSMITS"].map(String::from).to_vec();
    if all.is_empty() {
        String::new()
    } else {
        table(&[heading].into_iter().chain(all.iter().map(row)).collect::<Vec<_>>(), &[])
    }
}

pub fn squeezed(direction: &Direction, say_which_way: bool) -> String {
    squeezed_table(
        &if say_which_way { format!("SQUEEZED, {}", direction.way()) } else { "SQUEEZED".into() },
        &direction.squeezed,
    )
}
