//! `explain --working`: the arithmetic, in whole bytes.

use jiff::tz::TimeZone;
use ledger::answer::Direction;
use ledger::model::owner::Kind;
use ledger::model::text::{self, number, printable};
use ledger::model::traffic::{Rate, total};

use super::{clock, under, verdict};

fn signed(value: i64) -> String {
    format!("{}{}", if value < 0 { "-" } else { "" }, number(value.unsigned_abs()))
}

pub fn show(direction: &Direction, zone: &TimeZone) -> String {
    let (Some(working), Some(measured)) = (&direction.working, direction.measured_bytes) else { return String::new() };
    let mut lines = Vec::new();
    for rise in &working.counters {
        lines.push(format!("{} {}, {} to {}", rise.port, rise.counter, clock(rise.start, zone), clock(rise.end, zone)));
        lines.push(format!("  {} - {} = {}", rise.last, rise.first, number(rise.bytes)));
    }
    lines.push(format!("measured  = {} B", number(measured)));
    if let (Some(claimed), Some(unclaimed), true) =
        (direction.claimed_bytes, direction.unclaimed_bytes, working.tolerance_bps > 0)
    {
        let of_the_link = |(kind, what): (Kind, &str)| {
            let bytes = total(direction.claims.iter().filter(|row| row.owner.kind == kind).map(|row| row.bytes));
            if bytes > 0 { format!(" + {} {what}", number(bytes)) } else { String::new() }
        };
        let lost = [(Kind::LostInTransit, "lost in transit"), (Kind::Encapsulation, "of tunnel headers")]
            .map(of_the_link)
            .concat();
        let framing = format!(
            "{} of framing ({} frames at {:+} B, and padding)",
            signed(working.framing_bytes),
            number(working.agent_frames),
            direction.framing_bytes
        );
        let excuses = [working.dropped_after_bytes, working.dropped_before_bytes, working.doubtful_bytes].map(number);
        lines.extend([
            format!("claimed   = {} by agents + {framing}{lost} = {} B", number(working.agent_bytes), number(claimed)),
            format!("unclaimed = {} - {} = {} B", number(measured), number(claimed), signed(unclaimed)),
            format!(
                "which truly lies between {} and {} B, allowing for:",
                signed(working.lowest_bytes),
                signed(working.highest_bytes)
            ),
            format!(
                "  a counter up to {} s old, and clocks {:.3} s apart",
                working.cache_age_seconds, working.clock_error_seconds
            ),
            match direction.framing_range {
                None => format!("  up to {} B dropped after the link, and {} B before it", excuses[0], excuses[1]),
                Some(_) => format!(
                    "  up to {} B more and {} B less, by drops and the switch's framing",
                    excuses[0], excuses[1]
                ),
            },
            format!(
                "A gap must also pass {} B that are late, unplaced or perhaps dropped, and a tolerance of {}.",
                excuses[2],
                text::rate(Rate(working.tolerance_bps))
            ),
        ]);
    }
    lines.push(format!("{}: {}", verdict(direction.verdict), direction.reason));
    under(&format!("WORKING, {}", printable(&direction.way())), lines)
}
