//! Counter samples, and the switch reports that hold them.

use std::time::Duration;

use ledger::model::port_sample::{Field, Labels, PortSample, PortSamples, SwitchReport};
use ledger::model::time::{Span, Time};
use prost::Message;

use crate::{Error, proto};

pub(crate) fn encode_span(span: Span) -> (i64, u64) {
    (span.start.nanos(), u64::try_from(span.duration().as_nanos()).unwrap_or(u64::MAX))
}

pub(crate) fn decode_span(start: i64, duration: u64) -> Span {
    Span::new(Time::from_nanos(start), Time::from_nanos(start) + Duration::from_nanos(duration))
}

pub(crate) fn encode_samples(samples: &[PortSample], start: Time) -> Vec<proto::Sample> {
    let encode = |sample: &PortSample| proto::Sample {
        offset_us: sample.at.nanos().saturating_sub(start.nanos()) / 1000,
        fields: sample.fields().map(|(field, _)| 1 << field as u64).sum(),
        values: sample.fields().map(|(_, value)| value).collect(),
    };
    samples.iter().map(encode).collect()
}

pub(crate) fn decode_samples(samples: &[proto::Sample], start: Time) -> Result<Vec<PortSample>, Error> {
    let decode = |sample: &proto::Sample| {
        if sample.values.len() != sample.fields.count_ones() as usize {
            return Err(Error::Invalid("a sample's values do not match its fields"));
        }
        let at = Time::from_nanos(start.nanos().saturating_add(sample.offset_us.saturating_mul(1000)));
        // Fields from a newer release have higher numbers, so their values come last and are passed over.
        let fields = Field::ALL.into_iter().filter(|&field| sample.fields & (1 << field as u64) != 0);
        Ok(fields.zip(&sample.values).fold(PortSample::new(at), |sample, (field, &value)| sample.with(field, value)))
    };
    samples.iter().map(decode).collect()
}

pub fn pack(report: &SwitchReport) -> Vec<u8> {
    let (start, duration) = encode_span(report.span);
    let port = |port: &PortSamples| proto::Port {
        name: port.name.clone(),
        samples: encode_samples(&port.samples, report.span.start),
        neighbour: port.labels.neighbour.clone(),
        description: port.labels.description.clone(),
        lag: port.labels.lag.clone(),
    };
    crate::pack(&proto::SwitchReport { start, duration, ports: report.ports.iter().map(port).collect() })
}

fn decode_port(port: proto::Port, start: Time) -> Result<PortSamples, Error> {
    Ok(PortSamples {
        samples: decode_samples(&port.samples, start)?,
        name: port.name,
        labels: Labels { neighbour: port.neighbour, description: port.description, lag: port.lag },
    })
}

pub fn unpack(packed: &[u8]) -> Result<SwitchReport, Error> {
    let report: proto::SwitchReport = crate::unpack(packed)?;
    let span = decode_span(report.start, report.duration);
    let ports = report.ports.into_iter().map(|port| decode_port(port, span.start));
    Ok(SwitchReport { span, ports: ports.collect::<Result<_, _>>()? })
}

/// With only the ports whose names are `wanted`. It is quicker where those are few.
pub fn unpack_ports(packed: &[u8], mut wanted: impl FnMut(&str) -> bool) -> Result<SwitchReport, Error> {
    let outline: proto::SwitchOutline = crate::unpack(packed)?;
    let (span, mut ports, mut head) =
        (decode_span(outline.start, outline.duration), Vec::new(), proto::PortName::default());
    for port in outline.ports {
        head.clear();
        head.merge(&port[..])?;
        if wanted(&head.name) {
            ports.push(decode_port(proto::Port::decode(&port[..])?, span.start)?);
        }
    }
    Ok(SwitchReport { span, ports })
}
