//! Claims and samples as they were reported, a row each. SQL cannot read them where they are packed.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use ledger::model::host_sample::{HostReport, Peer};
use ledger::model::owner::Role;
use ledger::model::port_sample::{Field, PortSample};
use ledger::model::service_port::PortFields;
use ledger::model::time::SLOT;
use ledger::model::time::{Span, Time};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::{Api, Refusal, asked, export_flows};
use crate::failure::describe;
use crate::render::report::sheet::name as inert;
use crate::store::{Packed, Reach, Source, put_in_order};

static EXPORTS: Semaphore = Semaphore::const_new(2);
/// Sources that are read at a time, and how long the reader may take over their rows.
const AT_ONCE: usize = 20;
const PATIENCE: Duration = Duration::from_secs(120);

const CLAIMS: &str = "start,end,host,run,sequence,interface,kind,uid,user,program,via,unit,container,job,pod,through,dataset,\
                      role,peer,rx_bytes,rx_frames,tx_bytes,tx_frames,rtt_micros,retransmits,protocol,port,usual_service,\
                      guest,guest_address,tunnel,shared_by";
/// After the port, in the order of [`Field::ALL`].
const SAMPLES: &str = "time,source,kind,port,in_octets,out_octets,in_packets,out_packets,in_discards,out_discards,in_errors,\
                       out_errors,speed_bps,up,mtu,queue_drops,transitions";

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Rows {
    /// What each owner moved, with each peer and on each port, in each window
    Claims,
    /// The raw counters of switches' ports and hosts' NICs
    Samples,
    /// The largest flows that each port's samples show in each window, not checked against its counter
    Flows,
}

impl Rows {
    fn columns(self) -> &'static str {
        match self {
            Self::Claims => CLAIMS,
            Self::Samples => SAMPLES,
            Self::Flows => export_flows::COLUMNS,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    #[default]
    Csv,
    Jsonl,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    what: Rows,
    #[serde(default)]
    format: Form,
    /// One host or switch.
    source: Option<String>,
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
}

fn claims(host: &str, report: &HostReport) -> impl Iterator<Item = Value> {
    let each = report.interfaces.iter().flat_map(|own| own.claims.iter().map(move |claim| (&own.name, claim)));
    each.map(move |(interface, claim)| {
        let (owner, Span { start, end }, run) =
            (&report.owners[claim.owner], report.span, format!("{:016x}", report.run));
        let role = (claim.role != Role::Unknown).then(|| format!("{:?}", claim.role).to_lowercase());
        let peer = match &claim.peer {
            Peer::Address(address) | Peer::Group { group: address, .. } => Some(address.to_string()),
            Peer::Folded { prefix, .. } => Some(prefix.to_string()),
            Peer::Local => Some("local".into()),
            Peer::Unknown => None,
        };
        let (rtt, resent) =
            claim.fare.rtt_micros.checked_div(claim.fare.samples).map(|rtt| (rtt, claim.fare.retransmits)).unzip();
        let PortFields { protocol, port, usual_service } = claim.port.into();
        json!([
            start,
            end,
            host,
            run,
            report.sequence,
            interface,
            owner.kind,
            owner.uid,
            owner.user,
            owner.program,
            owner.via,
            owner.unit,
            owner.container,
            owner.job,
            owner.pod,
            owner.through,
            owner.dataset,
            role,
            peer,
            claim.rx.bytes,
            claim.rx.frames,
            claim.tx.bytes,
            claim.tx.frames,
            rtt,
            resent,
            protocol,
            port,
            usual_service,
            owner.guest,
            owner.guest_address,
            owner.tunnel,
            (!owner.shared_by.is_empty()).then(|| owner.shared_by.join("; "))
        ])
    })
}

/// Raw counters are text, since many readers of JSON would round them.
fn sample(source: &str, kind: &str, port: &str, sample: &PortSample) -> Value {
    let value = |field: Field| {
        sample.get(field).map(|raw| match field {
            Field::Up => json!(u8::from(raw == 1)),
            _ if field.is_counter() => json!(raw.to_string()),
            _ => json!(raw),
        })
    };
    let head = [json!(sample.at), json!(source), json!(kind), json!(port)];
    head.into_iter().chain(Field::ALL.map(|field| value(field).unwrap_or_default())).collect()
}

/// Those of the reports that start within `span`, each once.
fn rows(packed: Packed, what: Rows, span: Span, mut each: impl FnMut(Value) -> Result<()>) -> Result<()> {
    for report in packed.flow_reports() {
        let (switch, report) = report?;
        export_flows::rows(switch, &report, span).into_iter().try_for_each(&mut each)?;
    }
    for source in packed.sources {
        let (name, is_host, mut bodies) = (source.name, source.is_host, source.reports);
        bodies.retain(|body| wire::span_of(body).map_or(true, |own| (span.start..span.end).contains(&own.start)));
        put_in_order(&mut bodies);
        if is_host {
            let unpack =
                |body: &Vec<u8>| wire::host::unpack(body).map(|one| ((one.span.start, one.run, one.sequence), one));
            for report in bodies.iter().map(unpack).collect::<Result<BTreeMap<_, _>, _>>()?.values() {
                let mut samples =
                    report.interfaces.iter().flat_map(|own| own.samples.iter().map(move |one| (&own.name, one)));
                match what {
                    Rows::Claims => claims(&name, report).try_for_each(&mut each)?,
                    _ => samples.try_for_each(|(port, one)| each(sample(&name, "host", port, one)))?,
                }
            }
        } else {
            for port in bodies
                .iter()
                .map(|body| wire::switch::unpack(body))
                .collect::<Result<Vec<_>, _>>()?
                .iter()
                .flat_map(|one| &one.ports)
            {
                port.samples.iter().try_for_each(|one| each(sample(&name, "switch", &port.name, one)))?;
            }
        }
    }
    Ok(())
}

fn written(packed: Packed, (what, form): (Rows, Form), span: Span) -> Result<Vec<u8>> {
    let (mut sheet, mut lines) = (csv::Writer::from_writer(Vec::new()), Vec::new());
    let columns = what.columns().split(',');
    rows(packed, what, span, |row| {
        let cells = row.as_array().into_iter().flatten();
        if form == Form::Csv {
            let cell = |value: &Value| {
                value.as_str().map_or_else(|| value.as_u64().map_or(String::new(), |n| n.to_string()), inert)
            };
            return Ok(sheet.write_record(cells.map(cell))?);
        }
        let members: Vec<String> =
            columns.clone().zip(cells).map(|(key, value)| format!("\"{key}\":{value}")).collect();
        lines.extend(format!("{{{}}}\n", members.join(",")).into_bytes());
        Ok(())
    })?;
    Ok(if form == Form::Csv { sheet.into_inner()? } else { lines })
}

/// An error on the way breaks the connection off, so that a part is never taken for the whole.
pub async fn export(
    State(api): State<Api>,
    question: Result<Query<Question>, QueryRejection>,
) -> Result<impl IntoResponse, Refusal> {
    let Question { what, format, source, at, start, end } = question?.0;
    let (span, mut sources) = (asked::span(at, start, end, terminal::now())?, api.server.store.sources().await?);
    sources.retain(|one| what == Rows::Samples || one.is_host == (what == Rows::Claims));
    if let Some(name) = source {
        if sources.iter().all(|one| one.name != name) {
            let sort = match what {
                Rows::Claims => "host",
                Rows::Samples => "host or switch",
                Rows::Flows => "switch",
            };
            return Err(Refusal::unknown(sort, &name, sources.into_iter().map(|one| one.name), "reconcile status"));
        }
        sources.retain(|one| one.name == name);
    }
    api.server.store.check_reach(&Vec::from_iter(&sources)).map_err(anyhow::Error::from)?;
    let busy = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "two exports are under way; try again");
    let (turn, (out, parts)) = (EXPORTS.try_acquire().map_err(busy)?, mpsc::channel::<Result<Vec<u8>>>(1));
    let work = async move |out: &mpsc::Sender<_>| {
        if format == Form::Csv {
            out.send(Ok(format!("{}\n", what.columns()).into())).await?;
        }
        let slots = std::iter::successors(Some(span.start.floor(SLOT)), |&slot| Some(slot + SLOT));
        for part in slots.map_while(|slot| Span::new(slot, slot + SLOT).overlap(span)).collect::<Vec<_>>() {
            let reported =
                |one: &&Source| one.enrolment.as_ref().is_some_and(|known| known.reported.overlap(part).is_some());
            for some in sources.iter().filter(reported).collect::<Vec<_>>().chunks(AT_ONCE) {
                let packed = match what {
                    Rows::Flows => api.server.store.only_flows(some, part).await?,
                    _ => api.server.store.reports(some, Reach { hosts: part, switches: part }, 1).await?,
                };
                let text = tokio::task::spawn_blocking(move || written(packed, (what, format), part)).await??;
                out.send_timeout(Ok(text), PATIENCE).await?;
            }
        }
        anyhow::Ok(())
    };
    tokio::spawn(async move {
        let outcome = work(&out).await;
        drop(turn);
        if let Err(error) = outcome {
            tracing::warn!("an export was cut short: {}", describe(&*error));
            out.send(Err(error)).await.ok();
        }
    });
    let media_type = if format == Form::Csv { "text/csv; charset=utf-8" } else { "application/jsonl" };
    Ok(([(header::CONTENT_TYPE, media_type)], Body::from_stream(ReceiverStream::new(parts))))
}
