//! The harm on a link: its members in trouble, loss in transit, and who was squeezed.

use ledger::answer::{ClaimRow, Condition, Direction, Member, Shift, Squeezed};
use ledger::model::text::{self, count, fit, percent, some_of, table, verb};
use ledger::model::traffic::Rate;

use super::{Tense, claims, condition, labelled, rate, share};

/// The columns for a name in the table of the squeezed.
const NAME: usize = 43;

fn to_be(number: usize, tense: Tense) -> &'static str {
    tense.verb(verb(number, "is", "are"), verb(number, "was", "were"))
}

/// The share of what was sent that never arrived, if any.
pub fn in_transit(direction: &Direction) -> Option<f64> {
    share(direction.transit.map(|transit| transit.lost_bytes).filter(|&lost| lost > 0), direction.measured_bytes)
}

pub(super) fn transit_clause(direction: &Direction, tense: Tense) -> Option<String> {
    let (lost, transit) = (in_transit(direction)?, direction.transit?);
    let load = direction.utilisation.map(|load| format!(" at {} load", percent(load))).unwrap_or_default();
    let amount = transit
        .lost_frames
        .map_or(format!("{} more", text::volume(transit.lost_bytes)), |frames| count(frames, "more frame"));
    let [from, to] = [&direction.from, &direction.to].map(|end| end.split(':').next().unwrap_or(end));
    let verb = tense.verb("is", "was");
    Some(format!("{verb} LOSING {} IN TRANSIT{load}: {from} sent {amount} than {to} got", percent(lost)))
}

pub(super) fn members_in_trouble(direction: &Direction, tense: Tense) -> Option<String> {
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
        let still = direction.members.iter().filter(|member| member.ends_down && tense == Tense::Present);
        let still: Vec<&String> = still.map(|member| &member.link).collect();
        let back: Vec<&String> = down.iter().copied().filter(|link| !still.contains(link)).collect();
        let clause = |verb: &str, those: &[&String]| {
            (!those.is_empty()).then(|| format!("{verb} {} of {all} members DOWN: {}", those.len(), some_of(those)))
        };
        Some([clause("has", &still), clause("had", &back)].into_iter().flatten().collect::<Vec<_>>().join(", and "))
    } else {
        (!full.is_empty() && full.len() < all)
            .then(|| format!("only on {} of its {all} members: {}", full.len(), some_of(full)))
    }
}

pub(super) fn idle_members(both: [&Direction; 2], tense: Tense) -> Option<String> {
    let direction = both.into_iter().find(|way| way.members.iter().any(|member| member.idle))?;
    let idle: Vec<&String> = direction.members.iter().filter(|member| member.idle).map(|member| &member.link).collect();
    let verb = to_be(idle.len(), tense);
    let rest = tense.verb("are", "were");
    Some(format!("{}: {} {verb} up but IDLE, while the rest {rest} busy.", direction.way(), some_of(idle)))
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

pub(super) fn squeezed_sentence(direction: &Direction, tense: Tense) -> Option<String> {
    let workloads = direction.squeezed.len();
    (workloads > 0).then(|| format!("{} {} squeezed.", count(workloads, "workload"), to_be(workloads, tense)))
}

pub fn squeezed_table(heading: &str, all: &[Squeezed]) -> String {
    fn shift<T: Copy>(shift: Option<Shift<T>>, words: impl Fn(T) -> String) -> String {
        shift.map_or("-".into(), |shift| format!("{} -> {}", words(shift.before), words(shift.during)))
    }
    // The hosts are in the table of claims too, so they are the first to go.
    let name = |row: &ClaimRow| {
        let whole = claims::subject(row);
        let bare = || claims::subject(&ClaimRow { host: None, host_count: 0, ..row.clone() });
        fit(&if whole.len() <= NAME { whole } else { bare() }, NAME)
    };
    // One that would then look like another has its whole name on a line of its own.
    let is_unclear = |one: &Squeezed| all.iter().filter(|other| name(&other.row) == name(&one.row)).count() > 1;
    let row = |one: &Squeezed| {
        vec![
            if is_unclear(one) { String::new() } else { format!("  {}", name(&one.row)) },
            shift(Some(one.rate_shift_bps), |rate| text::rate(Rate(rate))),
            shift(one.rtt_shift_ms, |time| if time < 9.95 { format!("{time:.1}") } else { format!("{time:.0}") }),
            shift(one.retransmit_shift, percent),
        ]
    };
    let heading = [&fit(heading, 45), "BEFORE -> WHILE FULL", "RTT ms", "RETRANSMITS"].map(String::from).to_vec();
    if all.is_empty() {
        return String::new();
    }
    let table = table(&[heading].into_iter().chain(all.iter().map(row)).collect::<Vec<_>>(), &[]);
    let above = all.iter().map(|one| is_unclear(one).then(|| labelled("", 2, &claims::subject(&one.row))));
    let lines = [None].into_iter().chain(above).zip(table.split_inclusive('\n'));
    lines.map(|(above, line)| above.unwrap_or_default() + line).collect()
}

pub fn squeezed(direction: &Direction, say_which_way: bool) -> String {
    squeezed_table(
        &if say_which_way { format!("SQUEEZED, {}", direction.way()) } else { "SQUEEZED".into() },
        &direction.squeezed,
    )
}
