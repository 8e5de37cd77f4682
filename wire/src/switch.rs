//! Counter samples, and the switch reports that hold them.

use std::collections::BTreeSet;
use std::time::Duration;

use ipnet::IpNet;
use ledger::model::port_sample::{Field, Labels, PortSample, PortSamples, RouteTable, SwitchReport};
use ledger::model::time::{Span, Time};
use prost::Message;

use crate::{Error, addresses, each_field, proto};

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

pub(crate) fn read_sample(message: &[u8], start: Time) -> Result<PortSample, Error> {
    let (mut offset_us, mut present) = (0i64, 0);
    // Fields from a newer release have higher numbers, so their values come last and are passed over.
    let (mut values, mut count) = ([0; Field::ALL.len()], 0);
    each_field(message, |number, value| {
        match number {
            1 => offset_us = value.zigzag()?,
            2 => present = value.number()?,
            3 => value.add_numbers(&mut values, &mut count)?,
            _ => {}
        }
        Ok(())
    })?;
    if count != present.count_ones() as usize {
        return Err(Error::Invalid("a sample's values do not match its fields"));
    }
    let mut sample = PortSample::new(Time::from_nanos(start.nanos().saturating_add(offset_us.saturating_mul(1000))));
    let fields = Field::ALL.into_iter().filter(|&field| present & (1 << field as u64) != 0);
    fields.zip(values).for_each(|(field, value)| sample.set(field, value));
    Ok(sample)
}

pub fn pack(report: &SwitchReport) -> Vec<u8> {
    let (start, duration) = encode_span(report.span);
    let port = |port: &PortSamples| proto::Port {
        name: port.name.clone(),
        samples: encode_samples(&port.samples, report.span.start),
        neighbour: port.labels.neighbour.clone(),
        description: port.labels.description.clone(),
        lag: port.labels.lag.clone(),
        addresses: port.labels.addresses.iter().copied().map(addresses::encode).collect(),
    };
    let route = |(&prefix, ports): (&IpNet, &BTreeSet<String>)| proto::Route {
        prefix: addresses::encode_prefix(prefix),
        ports: ports.iter().cloned().collect(),
    };
    let routes = report.routes.as_ref().map(|table| proto::RouteTable { routes: table.iter().map(route).collect() });
    crate::pack(&proto::SwitchReport { start, duration, ports: report.ports.iter().map(port).collect(), routes })
}

fn read_routes(message: &[u8]) -> Result<RouteTable, Error> {
    let route = |route: proto::Route| Ok((addresses::decode_prefix(&route.prefix)?, route.ports.into_iter().collect()));
    proto::RouteTable::decode(message)?.routes.into_iter().map(route).collect()
}

fn read_port(message: &[u8], start: Time, wanted: impl FnOnce(&str) -> bool) -> Result<Option<PortSamples>, Error> {
    let (mut name, mut samples) = ("", 0);
    each_field(message, |number, value| {
        match number {
            1 => name = value.text()?,
            2 => samples += 1,
            _ => {}
        }
        Ok(())
    })?;
    if !wanted(name) {
        return Ok(None);
    }
    let mut port = PortSamples { name: name.into(), samples: Vec::with_capacity(samples), labels: Labels::default() };
    each_field(message, |number, value| {
        match number {
            2 => port.samples.push(read_sample(value.bytes()?, start)?),
            3 => port.labels.neighbour = Some(value.text()?.into()),
            4 => port.labels.description = Some(value.text()?.into()),
            5 => port.labels.lag = Some(value.text()?.into()),
            6 => port.labels.addresses.push(addresses::decode(value.bytes()?)?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(Some(port))
}

pub fn unpack(packed: &[u8]) -> Result<SwitchReport, Error> {
    unpack_ports(packed, |_| true)
}

/// With only the ports whose names are `wanted`. It is quicker where those are few.
pub fn unpack_ports(packed: &[u8], mut wanted: impl FnMut(&str) -> bool) -> Result<SwitchReport, Error> {
    let mut report = SwitchReport { span: crate::span_of(packed)?, ports: Vec::new(), routes: None };
    each_field(crate::message(packed)?, |number, value| {
        match number {
            3 => report.ports.extend(read_port(value.bytes()?, report.span.start, &mut wanted)?),
            4 => report.routes = Some(read_routes(value.bytes()?)?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(report)
}
