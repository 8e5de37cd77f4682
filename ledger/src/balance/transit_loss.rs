//! One end of a link against the other: what was sent and never arrived.
//!
//! The far end's counter takes the place of the claims, under the same hard bound. Bytes and frames must both show the
//! loss, since two switches can count a frame's bytes differently, and some count as sent the frames that they discard.

use super::bounds::Evidence;
use super::envelope::Envelope;
use crate::answer::{Proof, Transit};
use crate::measure::link::Meter;
use crate::model::counters::Stretch;
use crate::model::port_sample::Field;
use crate::model::time::Span;
use crate::model::traffic::{Rate, clamp, total};
use crate::samples::books::Books;
use crate::topology::{End, Link};

/// A loss below one part in this many is not told from what the ports leave uncounted, such as pause frames.
const SLIGHTEST: u64 = 2000;

/// How much more the sender counted, and the least that this can be; `None` if the two never counted together.
fn shortfall(
    books: &Books,
    [sender, receiver]: &[Meter; 2],
    [out, into]: [Field; 2],
    span: Span,
) -> Option<(i128, Option<Proof>)> {
    let (far, error) = (receiver.stretches(into), books.timing.clock_error);
    // Only the sender's readings whose true time certainly lies within the receiver's.
    let inner = |far: &Stretch| {
        Span::new(
            far.span().start + sender.habits.cache_age + error,
            far.span().end - receiver.habits.cache_age - error,
        )
        .overlap(span)
    };
    let near = sender.stretches(out);
    let pairs = far.iter().flat_map(|far| near.iter().filter_map(move |near| Some((near.within(inner(far)?)?, far))));
    let (stretches, far): (Vec<Stretch>, Vec<&Stretch>) = pairs.unzip();
    let sent = total(stretches.iter().map(Stretch::rise));
    let received = total(stretches.iter().zip(far).map(|(near, far)| far.estimate(near.span())));
    let is_bytes = out == Field::OutOctets;
    let discarded =
        if is_bytes { receiver.dropped(&[Field::InDiscards]) } else { receiver.rises(&[Field::InDiscards]) };
    let time = stretches.iter().map(|stretch| stretch.span().duration()).reduce(|a, b| a + b)?;
    let difference = i128::from(sent) - i128::from(received);
    if difference <= 0 {
        return Some((difference, None));
    }
    let evidence = Evidence {
        claims: Envelope::new(receiver.rises(&[into]), is_bytes.then(|| receiver.ceiling())),
        dropped_after: Envelope::new(discarded, None),
        cache_age: sender.habits.cache_age,
        clock_error: error,
        // The switches' own chatter is a few frames a second.
        tolerance: Rate::of(sent / SLIGHTEST, time).max(Rate(if is_bytes { 4000 } else { 16 })),
        ..Evidence::default()
    };
    Some((difference, evidence.balance(&stretches).gap))
}

/// `None` unless both ends are switches that counted during `span`.
pub fn check(books: &Books, link: &Link, from: usize, span: Span) -> Option<Transit> {
    if !link.ends.iter().all(|end| matches!(end, End::Switch(_))) {
        return None;
    }
    let ends = [from, 1 - from].map(|end| Meter::at(books, &link.ends[end]));
    let (bytes, proof) = shortfall(books, &ends, [Field::OutOctets, Field::InOctets], span)?;
    let Some(Proof { span: during, bytes: least_bytes }) = proof else { return Some(Transit::default()) };
    let during = Some(during);
    let reframing = i128::from(ends[0].framing(link).per_frame - ends[1].framing(link).per_frame);
    Some(match shortfall(books, &ends, [Field::OutPackets, Field::InPackets], span) {
        Some((frames, Some(least))) => {
            let arrived = i128::from(ends[1].rise(Field::InPackets, &[span]).unwrap_or(0));
            Transit {
                lost_bytes: clamp(bytes - reframing * arrived),
                lost_frames: Some(clamp(frames).max(least.bytes)),
                during,
            }
        }
        None if reframing == 0 => Transit { lost_bytes: clamp(bytes).max(least_bytes), lost_frames: None, during },
        _ => Transit::default(),
    })
}
