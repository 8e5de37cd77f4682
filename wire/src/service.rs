//! Services' points, as they are stored.

use std::time::Duration;

use ledger::attribute::services::{Batch, Labels, Point};
use ledger::model::time::{Span, Time};

use crate::{Error, addresses, proto};

pub fn pack(batch: &Batch) -> Vec<u8> {
    let labels = |own: &Labels| {
        let Labels { host, received, user, job, dataset, peer, peer_site } = own.clone();
        proto::ServiceLabels {
            host,
            received,
            user,
            job,
            dataset,
            peer: peer.map(addresses::encode).unwrap_or_default(),
            peer_site,
        }
    };
    let (mut packed, mut before) =
        (proto::ServiceBatch { labels: batch.labels.iter().map(labels).collect(), ..Default::default() }, 0);
    for point in &batch.points {
        packed.label.push(point.labels.try_into().unwrap_or(u32::MAX));
        packed.series.push(point.series);
        packed.end.push(point.span.end.nanos().wrapping_sub(std::mem::replace(&mut before, point.span.end.nanos())));
        packed.duration.push(crate::switch::encode_span(point.span).1);
        packed.bytes.push(point.bytes);
        packed.cumulative.push(point.cumulative);
    }
    crate::pack(&packed)
}

pub fn unpack(packed: &[u8]) -> Result<Batch, Error> {
    let (packed, mut before): (proto::ServiceBatch, i64) = (crate::unpack(packed)?, 0);
    let mut point = |n: usize| {
        before = before.wrapping_add(*packed.end.get(n)?);
        let span = Span::new(
            Time::from_nanos(before) - Duration::from_nanos(*packed.duration.get(n)?),
            Time::from_nanos(before),
        );
        let labels = Some(packed.label[n] as usize).filter(|&labels| labels < packed.labels.len())?;
        Some(Point {
            labels,
            series: *packed.series.get(n)?,
            span,
            bytes: *packed.bytes.get(n)?,
            cumulative: *packed.cumulative.get(n)?,
        })
    };
    let points =
        (0..packed.label.len()).map(&mut point).collect::<Option<_>>().ok_or(Error::Invalid("a point is not whole"))?;
    let labels = |own: proto::ServiceLabels| {
        let proto::ServiceLabels { host, received, user, job, dataset, peer, peer_site } = own;
        Labels { host, received, user, job, dataset, peer: addresses::decode(&peer).ok(), peer_site }
    };
    Ok(Batch { labels: packed.labels.into_iter().map(labels).collect(), points })
}
