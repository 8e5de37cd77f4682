//! What to do about a link. Commands are only ever suggested.

use std::time::Duration;

use ledger::answer::device::Device;
use ledger::answer::{Condition, Direction, Explanation, Side, Verdict};
use ledger::model::text::{printable, rate, some_of};
use ledger::model::traffic::Rate;
use ledger::topology::{LinkKind, PortRole};

use super::{argument, claims, detours, gap, harm};

/// Only the owner who filled the link, whom the books support, and who outweighs whatever nobody claims.
fn about_the_largest(main: &Direction, time: &str) -> Option<String> {
    let full =
        main.while_full.as_ref().filter(|_| main.condition == Condition::Full && main.burdens().next().is_none())?;
    let row = main.culprit().filter(|row| row.owner.is_named())?;
    let outweighs = full.share(row.bytes) >= 0.25 && full.unclaimed_bytes() < row.bytes;
    // Nothing says who is on the one member that is full.
    let is_the_whole = main.members.iter().all(|member| matches!(member.condition, Condition::Full | Condition::Down));
    if !outweighs || !is_the_whole || !matches!(main.verdict, Verdict::Balanced | Verdict::Gap) {
        return None;
    }
    let what =
        row.owner.workload().or(row.owner.program.as_ref().map(|_| row.owner.what())).unwrap_or("their traffic".into());
    let place = row.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
    if row.served {
        return Some(format!(
            "{} only answered: see who connected to it from {}.",
            claims::subject(row),
            some_of(row.peers.iter().map(|p| &p.peer))
        ));
    }
    let guest = row.owner.guest.as_ref().map(|guest| format!("guest:{guest}"));
    let job = row.owner.job.as_ref().map(|job| format!("job:{job}"));
    // A guest's user is mostly the hypervisor's own account.
    let whom = match guest {
        Some(_) => format!("whoever runs {what}{place} to limit or stop it"),
        None => format!("{} to limit or stop {what}{place}", row.owner.who()),
    };
    let name = guest.or(job).or(row.owner.pod.clone()).unwrap_or(row.owner.who().into());
    let ask =
        format!("Ask {whom}. That frees about {}.", rate(Rate::of(row.bytes, Duration::from_secs_f64(full.seconds))));
    Some(format!("{ask}\n  reconcile who {} {time}", argument(&name)))
}

/// For a port whose device has no agent, and needs none.
fn about_the_device(answer: &Explanation, time: &str) -> Option<String> {
    let Device { occupant, suspect_in } = answer.device.as_ref()?;
    if occupant.has_agent
        || occupant.role == Some(PortRole::Agent)
        || (answer.kind == LinkKind::Host && occupant.role.is_none())
    {
        return None;
    }
    let whom = occupant.team.as_ref().map_or("whoever runs it".into(), |team| format!("team {team}"));
    let name = occupant.name.as_ref().unwrap_or(&occupant.port);
    let ask = suspect_in.first().map(|one| format!("Ask {whom} about {name}.\n  reconcile finding {}", one.finding));
    let talkers = occupant.addresses.first().map(|own| format!("See who talked to it.\n  reconcile who {own} {time}"));
    let otherwise = match occupant.role {
        Some(PortRole::Appliance) => Some("Give its [[port]] the `addresses`, to see who talks to it.".into()),
        None => Some(format!("An agent on {name} would say whose traffic this is.")),
        Some(_) => None,
    };
    ask.or(talkers).or(otherwise)
}

fn about_the_gap(answer: &Explanation, direction: &Direction, time: &str) -> Option<String> {
    let [from, to] = [Side::Sending, Side::Receiving].map(|side| gap::strong(direction, side).next());
    let team = [from, to].into_iter().flatten().find_map(|suspect| suspect.occupant.team.as_ref());
    let ends: Vec<&str> = [from, to].into_iter().flatten().map(gap::short_name).collect();
    match (direction.verdict, answer.is_shared()) {
        _ if direction.suggestion.is_some() => None,
        (Verdict::Gap, _) if let Some(flow) = direction.leading_flow() => Some(format!(
            "Ask whoever runs {} about their {} traffic.",
            flow.ends.named().join(" and "),
            flow.ends.service
        )),
        (Verdict::Gap, true) if !ends.is_empty() => Some(match team {
            Some(team) => format!("Ask team {team} about {}.", ends.join(" -> ")),
            None => format!("Ask whoever runs {} about the gap.", ends.join(" and ")),
        }),
        (Verdict::Gap, true) => {
            Some(format!("Look at the busy ports that have no agent.\n  reconcile coverage {time}"))
        }
        (Verdict::Gap | Verdict::Overclaimed, _) => {
            Some("Check the link's cabling and framing, and the agents.\n  reconcile status".into())
        }
        (Verdict::Unknown, _)
            if direction.measured_bytes.is_some()
                && let Some(step) = about_the_device(answer, time) =>
        {
            Some(step)
        }
        (Verdict::Unknown, _) => Some("See which switches and agents are reporting.\n  reconcile status".into()),
        _ => None,
    }
}

/// A line that is to be typed is indented.
pub fn steps(answer: &Explanation, both @ [main, _]: [&Direction; 2]) -> Vec<String> {
    let time = format!("{}..{}", answer.start.timestamp().as_second(), answer.end.timestamp().as_second() + 1);
    let circuit =
        answer.circuits.first().map(|_| format!(", circuit {}", answer.circuits.join(" and "))).unwrap_or_default();
    let transit = both.into_iter().find_map(harm::in_transit).map(|_| match answer.kind {
        LinkKind::Wan => {
            format!("Call the carrier{circuit}: look for a policer or a faulty span between the two ports.")
        }
        _ => "Check the cable and the optics between the two ports.".into(),
    });
    let uneven = main.members.iter().any(|member| member.condition == Condition::Full)
        && main.members.iter().any(|member| member.condition == Condition::Ok);
    let uneven = uneven
        .then(|| "The load is uneven: split the largest flows into more connections, or change the hash.".to_owned());
    let has_failed = main.down != main.shut_down && answer.kind != LinkKind::Host;
    let carrier =
        if answer.kind == LinkKind::Wan { format!(", then call the carrier{circuit}") } else { String::new() };
    let down = has_failed.then(|| format!("Check the ports and optics at {} and {}{carrier}.", main.from, main.to));
    let failed = main.members.iter().filter(|member| member.down != member.shut_down && !has_failed);
    let failed =
        Some(some_of(failed.map(|member| format!("{} to {}", member.from, member.to)))).filter(|all| !all.is_empty());
    let restore = failed.map(|members| format!("Restore {members}: check the ports and optics{carrier}."));
    let steps = [down, restore, about_the_largest(main, &time), uneven, transit, about_the_gap(answer, main, &time)];
    let elsewhere = detours::steps(answer, main).into_iter();
    let elsewhere = elsewhere.map(|(step, link)| format!("{step}\n  reconcile explain {} {time}", argument(link)));
    let steps: Vec<String> = steps.into_iter().flatten().chain(elsewhere).collect();
    let mut lines: Vec<String> = steps
        .iter()
        .flat_map(|step| step.split("\n  reconcile ").enumerate())
        .map(|(n, part)| if n == 0 { part.into() } else { format!("  reconcile {part}") })
        .collect();
    let mut suggestions: Vec<_> = both.into_iter().filter_map(|direction| direction.suggestion.as_ref()).collect();
    suggestions.dedup_by_key(|suggestion| &suggestion.add);
    for suggestion in suggestions {
        lines.push(format!(
            "If it is so, add this to the configuration, with `since` for the past: {}.",
            suggestion.why
        ));
        lines.extend(suggestion.add.lines().map(|line| format!("  {}", printable(line))));
    }
    lines
}
