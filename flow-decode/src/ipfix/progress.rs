//! Follows one domain's messages, to tell loss and restarts.

use super::clock::Arrival;
use crate::sequence::{Order, Sequence};
use crate::uptime::{Uptime, difference};
use crate::{Counts, Format};

/// An IPFIX exporter that has just started is at a sequence number below this, even if its first messages were lost.
const YOUNG: u32 = 1024;

/// The last message, as far as it tells a later restart. It is saved with the templates.
#[derive(Clone, Copy)]
pub struct Mark {
    pub sequence: u32,
    /// The uptime in NetFlow v9, and the export time in IPFIX.
    pub time: u32,
    pub at_ms: i64,
}

#[derive(Default)]
pub struct Progress {
    sequence: Sequence,
    pub last: Option<Mark>,
    /// `last` is from saved state, so any number of messages may have passed since.
    is_restored: bool,
    /// The last message followed on from the one before. The numbers of some exporters never do.
    is_orderly: bool,
    last_records: Option<u32>,
    /// The sequence number was seen to leave out the message's own records, as RFC 7011 says. Some include them.
    is_standard: bool,
}

impl Progress {
    pub fn restored(last: Option<Mark>) -> Self {
        Self { last, is_restored: true, ..Self::default() }
    }

    pub fn shows_restart(&self, arrival: Arrival) -> bool {
        let Some(last) = self.last else { return false };
        let heading = arrival.heading;
        let order = self.sequence.order_of(heading.sequence);
        if let Some(ms) = heading.uptime_ms {
            let earlier = Uptime { ms: last.time, at_ms: last.at_ms };
            let is_break = matches!(order, Order::Ahead | Order::Stray);
            return is_break && Uptime { ms, at_ms: arrival.at_ms }.shows_restart_since(earlier);
        }
        let fall = last.sequence.saturating_sub(heading.sequence);
        if self.is_restored {
            return fall > 0 && (difference(heading.sequence, last.sequence) < 0 || heading.sequence < YOUNG);
        }
        // A message that is merely very late was exported before the last one.
        let is_newer = difference(heading.export_seconds, last.time) > 0;
        self.is_orderly && order == Order::Stray && heading.sequence < YOUNG && (fall > YOUNG || fall > 0 && is_newer)
    }

    /// `records` is the number of data records in the message, if all their templates are known.
    pub fn advance(&mut self, arrival: Arrival, records: Option<u32>, counts: &mut Counts) {
        let heading = arrival.heading;
        let format = heading.domain.format;
        let count = if format == Format::Ipfix { records } else { Some(1) };
        let order = self.sequence.order_of(heading.sequence);
        if order == Order::Expected {
            self.is_standard |= count.is_some() && count != self.last_records && self.last_records > Some(0);
        } else if order != Order::Late
            && !self.is_standard
            && self.last.map(|last| heading.sequence.wrapping_sub(last.sequence)) == count
        {
            self.sequence.resume_at(heading.sequence);
        }
        *lost(format, counts) += self.sequence.advance(heading.sequence, count, arrival.at_ms);
        if order == Order::Late {
            counts.reordered_datagrams += u64::from(count != Some(0));
            return;
        }
        let time = heading.uptime_ms.unwrap_or(heading.export_seconds);
        self.last = Some(Mark { sequence: heading.sequence, time, at_ms: arrival.at_ms });
        self.last_records = count;
        self.is_restored = false;
        self.is_orderly = order == Order::Expected || self.is_orderly && order == Order::Ahead;
    }

    pub fn settle(&mut self, format: Format, now_ms: i64, counts: &mut Counts) {
        *lost(format, counts) += self.sequence.settle(now_ms);
    }

    pub fn end(mut self, format: Format, counts: &mut Counts) {
        *lost(format, counts) += self.sequence.restart();
    }
}

fn lost(format: Format, counts: &mut Counts) -> &mut u64 {
    if format == Format::Ipfix { &mut counts.lost_records } else { &mut counts.lost_datagrams }
}
