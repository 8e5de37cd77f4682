//! OTLP metrics: sums, and the sums of histograms, cumulative or delta.

use std::borrow::Cow;

use ledger::attribute::services::Point;
use ledger::model::time::{Span, Time};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, DataPointFlags, Metric};

use super::{Intake, Writer, series};
use crate::config::mapping::bytes;
use crate::config::services::ServiceSource;
use crate::state::Server;

/// A data point of any kind.
struct Figure<'a> {
    attributes: &'a [KeyValue],
    times: [u64; 2],
    flags: u32,
    bytes: Result<u64, String>,
}

fn figures(metric: &Metric) -> (Vec<Figure<'_>>, bool) {
    macro_rules! each {
        ($data:expr, $bytes:expr) => {{
            let figures = $data.data_points.iter().map(|point| Figure {
                attributes: &point.attributes,
                times: [point.start_time_unix_nano, point.time_unix_nano],
                flags: point.flags,
                bytes: $bytes(point),
            });
            figures.collect()
        }};
    }
    use opentelemetry_proto::tonic::metrics::v1::{
        ExponentialHistogramDataPoint, HistogramDataPoint, NumberDataPoint, SummaryDataPoint,
    };
    let (is_cumulative, no_counter) =
        (|kind: i32| kind != AggregationTemporality::Delta as i32, || Err("it is no counter".to_owned()));
    let number = |point: &NumberDataPoint| match point.value {
        Some(Value::AsInt(number)) => number.try_into().map_err(|_| format!("{number} is no count of bytes")),
        Some(Value::AsDouble(number)) => bytes(number),
        None => Err("it has no value".into()),
    };
    match &metric.data {
        Some(Data::Sum(sum)) => (
            each!(sum, |point| if sum.is_monotonic { number(point) } else { no_counter() }),
            is_cumulative(sum.aggregation_temporality),
        ),
        Some(Data::Histogram(own)) => (
            each!(own, |point: &HistogramDataPoint| point.sum.map_or_else(no_counter, bytes)),
            is_cumulative(own.aggregation_temporality),
        ),
        Some(Data::ExponentialHistogram(own)) => (
            each!(own, |point: &ExponentialHistogramDataPoint| point.sum.map_or_else(no_counter, bytes)),
            is_cumulative(own.aggregation_temporality),
        ),
        Some(Data::Summary(own)) => (each!(own, |point: &SummaryDataPoint| bytes(point.sum)), true),
        Some(Data::Gauge(own)) => (each!(own, |_| no_counter()), true),
        None => (Vec::new(), true),
    }
}

fn text(attribute: &KeyValue) -> Option<Cow<'_, str>> {
    match attribute.value.as_ref()?.value.as_ref()? {
        Any::StringValue(text) => Some(text.into()),
        Any::IntValue(number) => Some(number.to_string().into()),
        Any::BoolValue(truth) => Some(truth.to_string().into()),
        Any::DoubleValue(number) => Some(number.to_string().into()),
        _ => None,
    }
}

fn find<'a>(attributes: &'a [KeyValue], key: &str) -> Option<Cow<'a, str>> {
    attributes.iter().find(|attribute| attribute.key == key).and_then(text)
}

/// The same in any order.
fn identity(attributes: &[KeyValue]) -> [u8; 8] {
    let each = attributes.iter().map(|own| series([own.key.as_bytes(), text(own).unwrap_or_default().as_bytes()]));
    each.fold(0, |sum: u64, own| sum.wrapping_add((own ^ own >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9))).to_le_bytes()
}

/// Whose a metric is: the service that the resource names, or else the writer's, or else the only one that maps it.
fn owner<'a>(
    services: &'a [ServiceSource],
    writer: Writer<'a>,
    named: Option<&str>,
    metric: &str,
) -> Option<&'a ServiceSource> {
    let mapping = services.iter().filter(|service| service.metrics.iter().any(|own| own.name == metric));
    let own = if let Writer::Service(own) = writer { Some(own) } else { None };
    services.iter().find(|service| Some(service.name.as_str()) == named).or(own).or_else(|| ledger::only(mapping))
}

pub async fn take(
    server: &Server,
    writer: Writer<'_>,
    request: &ExportMetricsServiceRequest,
) -> anyhow::Result<ExportMetricsServiceResponse> {
    let mut intake = Intake::new(server);
    for own in &request.resource_metrics {
        let resource = own.resource.as_ref().map_or(&[][..], |resource| &resource.attributes);
        let (named, source) = (find(resource, "service.name"), identity(resource));
        for (scope, metric) in
            own.scope_metrics.iter().flat_map(|scope| scope.metrics.iter().map(move |metric| (scope, metric)))
        {
            let ((figures, cumulative), service) =
                (figures(metric), owner(&server.config.services, writer, named.as_deref(), &metric.name));
            let Some((service, mapping)) =
                service.and_then(|own| Some((own, own.metrics.iter().find(|mapping| mapping.name == metric.name)?)))
            else {
                intake.unmapped(service.filter(|own| writer.may_write(own)).map_or("", |own| &own.name), figures.len());
                continue;
            };
            let scope = scope.scope.as_ref().map_or("", |scope| &scope.name).as_bytes();
            for Figure { attributes, times, bytes, .. } in
                figures.into_iter().filter(|own| own.flags & DataPointFlags::NoRecordedValueMask as u32 == 0)
            {
                if !writer.may_write(service) {
                    intake.refuse("", Writer::refusal(service));
                    continue;
                }
                let [start, end] = times.map(|nanos| Time::from_nanos(nanos.try_into().unwrap_or(i64::MAX)));
                let span = Span::new(if times[0] == 0 { end } else { start.min(end) }, end);
                let series = series([metric.name.as_bytes(), scope, &source, &identity(attributes)]);
                let labels = mapping.labels(|key| find(attributes, key).or_else(|| find(resource, key)), None);
                let added = labels.and_then(|labels| {
                    intake.add(&service.name, labels, Point { labels: 0, series, span, bytes: bytes?, cumulative })
                });
                added.unwrap_or_else(|why| intake.refuse(&service.name, format!("{}: {why}", mapping.name)));
            }
        }
    }
    let partly = |(count, error_message): (u64, String)| ExportMetricsPartialSuccess {
        rejected_data_points: count.cast_signed(),
        error_message,
    };
    let partial_success = intake.refusals().map(partly);
    intake.store().await.map(|()| ExportMetricsServiceResponse { partial_success })
}
