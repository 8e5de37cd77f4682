//! One end of a link against the other: what was sent and never arrived.
//!
//! The far end's counter takes the place of the claims, under the same hard bound. Bytes and frames must both show the
//! loss, since two switches can count a frame's bytes differently, and some count as sent the frames that they discard.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bounds::{Bounds, Evidence, Judged};
use super::envelope::Envelope;
use crate::answer::{Proof, Transit};
use crate::measure::link::{Measuring, Member};
use crate::model::port_sample::Field;
use crate::model::time::{Span, Time};
use crate::model::traffic::{FramingDoubt, Rate, clamp, signed};
use crate::samples::books::Timing;
use crate::topology::End;

/// A loss below one part in this many is not told from what the ports leave uncounted, such as pause frames.
const SLIGHTEST: u64 = 2000;

/// How much more the sender counted than the receiver, and the bounds on that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Shortfall {
    difference: i64,
    bounds: Bounds,
}

impl Shortfall {
    fn merge(&mut self, later: &Self) {
        self.difference = self.difference.saturating_add(later.difference);
        self.bounds.merge(&later.bounds);
    }

    fn proof(&self) -> Option<Proof> {
        self.bounds.balance().gap.filter(|_| self.difference > 0)
    }
}

/// A part of a stored record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TransitLoss {
    bytes: Shortfall,
    frames: Option<Shortfall>,
    /// How many more bytes the sender counts than the receiver for the frames that arrived; `None` if they surely count alike.
    reframed: Option<i64>,
}

impl TransitLoss {
    /// A loss that is known only as a figure.
    pub fn of_bytes(bytes: u64, span: Span) -> Self {
        let gap = (bytes > 0).then_some(Proof { span, bytes });
        let bounds = super::bounds::Balance { gap, ..Default::default() }.into();
        Self { bytes: Shortfall { difference: signed(bytes.into()), bounds }, ..Self::default() }
    }

    pub fn merge(&mut self, later: &Self) {
        self.bytes.merge(&later.bytes);
        if let Some(frames) = &later.frames {
            self.frames.get_or_insert_default().merge(frames);
        }
        self.reframed = self.reframed.into_iter().chain(later.reframed).reduce(i64::saturating_add);
    }

    /// The loss, and its strongest proof.
    pub fn verdict(&self) -> (Transit, Option<Proof>) {
        let Some(proof) = self.bytes.proof() else { return Default::default() };
        let during = Some(proof.span);
        let bytes = i128::from(self.bytes.difference);
        let transit = match self.frames.as_ref().map(|frames| (frames.difference, frames.proof())) {
            Some((frames, Some(least))) => Transit {
                lost_bytes: clamp(bytes - i128::from(self.reframed.unwrap_or(0))),
                lost_frames: Some(clamp(frames.into()).max(least.bytes)),
                during,
            },
            None if self.reframed.is_none() => {
                Transit { lost_bytes: clamp(bytes).max(proof.bytes), lost_frames: None, during }
            }
            _ => return Default::default(),
        };
        (transit, Some(proof))
    }
}

/// Sets the two ends of one link against each other, for any span.
pub struct BothEnds<'a> {
    member: &'a Member<'a>,
    from: usize,
    sender: Measuring<'a>,
    clock_error: Duration,
    /// Of the bytes, and of the frames.
    evidence: [Evidence; 2],
}

impl<'a> BothEnds<'a> {
    /// `None` unless both ends are switches.
    pub fn of(member: &'a Member<'a>, from: usize, timing: Timing, horizon: Time) -> Option<Self> {
        if !member.link.ends.iter().all(|end| matches!(end, End::Switch(_))) {
            return None;
        }
        let receiver = &member.meters[1 - from];
        let evidence = |field: Field, line_rate: Option<Rate>, discarded: Vec<(Span, u64)>| Evidence {
            claims: Envelope::new(receiver.rises(&[field]), line_rate),
            dropped_after: Envelope::new(discarded, None),
            cache_age: member.meters[from].habits.cache_age,
            clock_error: timing.clock_error,
            ..Evidence::default()
        };
        Some(Self {
            member,
            from,
            sender: Measuring::at_one_end(std::slice::from_ref(member), from, true, timing, horizon),
            clock_error: timing.clock_error,
            evidence: [
                evidence(Field::InOctets, Some(receiver.ceiling()), receiver.dropped(&[Field::InDiscards])),
                evidence(Field::InPackets, None, receiver.rises(&[Field::InDiscards])),
            ],
        })
    }

    /// `None` if the two never counted together.
    fn shortfall(&self, [out, into]: [Field; 2], span: Span) -> Option<Shortfall> {
        let [sender, receiver] = [self.from, 1 - self.from].map(|end| &self.member.meters[end]);
        let is_bytes = out == Field::OutOctets;
        let mut shortfall = None::<Shortfall>;
        for (near, far) in
            sender.stretches(out).iter().flat_map(|near| receiver.stretches(into).iter().map(move |far| (near, far)))
        {
            // Only the sender's readings whose true time certainly lies within the receiver's.
            let earliest = far.span().start + sender.habits.cache_age + self.clock_error;
            let start = near.readings().iter().map(|reading| reading.at).find(|&at| at >= earliest);
            let end = near.last_reading_by(far.span().end - receiver.habits.cache_age - self.clock_error);
            let Some(span) = start.zip(end).and_then(|(start, end)| Span::new(start, end).overlap(span)) else {
                continue;
            };
            let sent = near.estimate(span);
            // The switches' own chatter is a few frames a second.
            let tolerance = Rate::of(sent / SLIGHTEST, span.duration()).max(Rate(if is_bytes { 4000 } else { 16 }));
            let judged =
                Judged { stretch: near, span, shown: [span.start, span.end].map(|at| near.value(at)), tolerance };
            shortfall.get_or_insert_default().merge(&Shortfall {
                difference: signed(i128::from(sent) - i128::from(far.estimate(span))),
                bounds: self.evidence[usize::from(!is_bytes)].bounds(&judged),
            });
        }
        shortfall
    }

    /// `None` unless both counted during `span`.
    pub fn over(&self, span: Span) -> Option<TransitLoss> {
        // A little earlier, so that the receiver has been read since by the time that the span's record is made.
        let parts = self.sender.over(Span::new(span.start - self.clock_error, span.end - self.clock_error));
        let span = parts.first()?.span.hull(parts.last()?.span);
        let [sender, receiver] = [self.from, 1 - self.from].map(|end| &self.member.meters[end]);
        let [near, far] = [sender, receiver].map(|end| end.habits_on(self.member.link));
        let per_frame = near.framing.per_frame - far.framing.per_frame;
        let is_sure = [near, far].iter().all(|end| end.framing_doubt == FramingDoubt::default());
        let arrived = || i128::from(receiver.rise(Field::InPackets, &[span]).unwrap_or(0));
        Some(TransitLoss {
            bytes: self.shortfall([Field::OutOctets, Field::InOctets], span)?,
            frames: self.shortfall([Field::OutPackets, Field::InPackets], span),
            reframed: (per_frame != 0 || !is_sure).then(|| signed(i128::from(per_frame) * arrived())),
        })
    }
}
