//! What flow samples say: of a link, and of the switches that export them.

use ledger::answer::flows::{Agreement, Discard, Flow};
use ledger::answer::{Direction, Member};
use ledger::model::text::{self, count, fit, percent, table, volume};
use ledger::model::time::Time;
use ledger::model::traffic::total;

use super::{labelled, sentence, share, under};
use crate::answers::flows::FlowStatus;

/// Wide enough for "999 GB +/- 999 MB".
const INDENT: usize = 22;

fn has_claims(direction: &Direction) -> bool {
    direction.claimed_bytes > Some(0)
}

/// For the opening lines.
pub fn largest(direction: &Direction) -> Option<String> {
    let (first, others) = direction.leading_flow().map(|first| (first, direction.unclaimed_flows.len() - 1))?;
    let what = if has_claims(direction) { "unclaimed flow" } else { "flow" };
    let more = if others > 0 { format!("; {others} more below") } else { String::new() };
    Some(format!("The largest {what} is {}{more}.", first.words()))
}

fn titled(title: &str, direction: &Direction, say_which_way: bool) -> String {
    text::printable(&if say_which_way { format!("{title}, {}", direction.way()) } else { title.into() })
}

pub fn unclaimed(direction: &Direction, say_which_way: bool) -> String {
    let Some(check) = direction.flow_check.as_ref().filter(|_| !direction.unclaimed_flows.is_empty()) else {
        return String::new();
    };
    let line = |Flow { ends, amount }: &Flow| labelled(&format!("{:>20}", amount.words()), INDENT, &ends.words());
    let listed = total(direction.unclaimed_flows.iter().map(|flow| flow.amount.bytes));
    let whole = direction.unclaimed_bytes.map_or(direction.measured_bytes, |bytes| bytes.try_into().ok());
    let errors = total(direction.unclaimed_flows.iter().map(|flow| flow.amount.error_bytes));
    let left = whole.unwrap_or(0).saturating_sub(listed);
    let left = (left > errors.max(listed / 50))
        .then(|| labelled(&format!("{:>20}", volume(left)), INDENT, "in smaller flows, or not in the samples"));
    let title = titled(if has_claims(direction) { "UNCLAIMED FLOWS" } else { "TOP TALKERS" }, direction, say_which_way);
    let lines: String = direction.unclaimed_flows.iter().map(line).chain(left).collect();
    format!("{title}\n{lines}{}", labelled("", 2, &format!("Each holds 95 times in 100: {}.", check.reason)))
}

/// Why samples name nobody, if there is anybody to name.
pub fn not_seen(direction: &Direction) -> Option<String> {
    let check = direction.flow_check.as_ref()?;
    let matters = match check.state {
        Agreement::Agrees => false,
        Agreement::TooFew => !has_claims(direction) || direction.verdict == ledger::answer::Verdict::Gap,
        Agreement::Differs | Agreement::NoRate => true,
    };
    matters.then(|| format!("who sent what no agent claims: {}", check.reason))
}

pub fn on_full_members(direction: &Direction) -> String {
    let member = |member: &Member| {
        let all = total(member.while_full.iter().map(|one| one.amount.bytes));
        let line = |one: &ledger::answer::flows::OnMember| {
            labelled(&format!("{:>20}", one.amount.words()), INDENT, &one.words())
        };
        let title = text::printable(&format!("ON {} -> {} WHILE IT WAS FULL", member.from, member.to));
        (all > 0).then(|| format!("{title}\n{}", member.while_full.iter().map(line).collect::<String>()))
    };
    direction.members.iter().filter_map(member).collect::<Vec<_>>().join("\n")
}

pub fn discards(direction: &Direction, say_which_way: bool) -> String {
    let lines = |discard: &Discard| {
        let victims = discard.victims.iter().map(|victim| {
            let part = share(Some(victim.packets), Some(discard.packets)).map(percent).unwrap_or_default();
            format!("  {part:>5} {}", victim.ends.words())
        });
        let first = format!("{} at {}: {}", count(discard.packets, "packet"), discard.port, discard.reason);
        [first].into_iter().chain(victims).collect::<Vec<_>>()
    };
    under(
        &titled("DROPS THAT THE SWITCH REPORTED", direction, say_which_way),
        direction.discards.iter().flat_map(lines),
    )
}

/// For `status`.
pub fn exporters(flows: &FlowStatus, now: Time) -> String {
    let heading = ["FLOWS FROM", "FORMAT", "LAST SEEN", "SAMPLING", "RECORDS", "LOST", "DAMAGED", "REFUSED"];
    let mut rows = vec![heading.map(String::from).to_vec()];
    for one in &flows.exporters {
        let words = [
            fit(&one.name, 24),
            one.format.clone().unwrap_or("-".into()),
            one.last_heard.map_or("never".into(), |at| format!("{} ago", text::duration(now.since(at)))),
            one.sampling.map_or("not given".into(), |rate| format!("1 in {}", text::number(rate.into()))),
        ];
        let refused = one.refused_templates + one.refused_records + one.without_template;
        let counts = [one.records, one.lost_datagrams + one.lost_records, one.damaged, refused].map(text::number);
        rows.push([words, counts].concat());
    }
    let unknown = (flows.unknown_datagrams > 0).then(|| {
        sentence(&format!("Ignored, as from no configured switch: {}.", count(flows.unknown_datagrams, "datagram")))
    });
    let listed = (rows.len() > 1).then(|| table(&rows, &[2, 3, 4, 5, 6, 7]));
    listed.unwrap_or_else(|| sentence(&format!("No switch has sent flows to {}.", flows.listen)))
        + &unknown.unwrap_or_default()
}
