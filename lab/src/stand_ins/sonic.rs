//! A SONiC switch as sonic-net/sonic-gnmi serves it, with invented ports and counters.
//!
//! From its source: a connection holds one subscription, and a new one ends the last. A subscription needs a database
//! for its target, and an interval of a second or more. Each sample is a whole table in one JSON value, whatever the
//! encoding, under the path that was asked for. A wildcard's ports go by their vendor aliases.

use std::time::{Duration, Instant};

use anyhow::Result;
use gnmi_proto::typed_value::Value;
use gnmi_proto::{Notification, SubscriptionList, Update};
use serde_json::{Map, json};
use tonic::Status;

use super::scripted::{Passes, Quirks, Scripted};

#[derive(Clone, Copy, Default)]
pub struct Port {
    pub name: &'static str,
    pub alias: &'static str,
    /// What it sends each second.
    pub bytes: u64,
    /// Its system name and port id. A SONiC neighbour's id is its port's alias.
    pub neighbour: Option<[&'static str; 2]>,
    pub lag: Option<&'static str>,
}

fn target(list: &SubscriptionList) -> &str {
    list.prefix.as_ref().map_or("", |prefix| &prefix.target)
}

fn screen(list: &SubscriptionList) -> Result<bool, Status> {
    let is_too_short = |nanos: u64| nanos > 0 && Duration::from_nanos(nanos) < Duration::from_secs(1);
    if target(list).is_empty() {
        Err(Status::unimplemented("Empty target data not supported"))
    } else if list.subscription.iter().any(|one| is_too_short(one.sample_interval)) {
        Err(Status::invalid_argument("invalid interval. It cannot be less than 1s"))
    } else {
        Ok(true)
    }
}

/// A port's keys in a table, so many seconds after the start. `None` if there is no such table.
fn rows(table: &str, port: &Port, seconds: u64) -> Option<Vec<(String, serde_json::Value)>> {
    let Port { name, alias, bytes, neighbour, lag } = *port;
    Some(match table {
        "COUNTERS_DB COUNTERS/Ethernet*" => {
            let sent = (bytes * seconds).to_string();
            vec![(alias.into(), json!({"SAI_PORT_STAT_IF_IN_OCTETS": "0", "SAI_PORT_STAT_IF_OUT_OCTETS": sent}))]
        }
        "COUNTERS_DB COUNTERS/Ethernet*/Queues" => vec![
            (
                format!("{alias}:0"),
                json!({"SAI_QUEUE_STAT_BYTES": bytes.to_string(), "SAI_QUEUE_STAT_DROPPED_PACKETS": "0"}),
            ),
            (format!("{alias}:0:periodic"), json!({"SAI_QUEUE_STAT_SHARED_WATERMARK_BYTES": "0"})),
        ],
        "APPL_DB PORT_TABLE" => vec![
            (
                name.into(),
                json!({"alias": alias, "admin_status": "up", "oper_status": "up", "speed": "100000", "mtu": "9100"}),
            ),
            ("PortInitDone".into(), json!({"lanes": "0"})),
        ],
        "APPL_DB LAG_MEMBER_TABLE" => {
            Vec::from_iter(lag.map(|lag| (format!("{lag}:{name}"), json!({"status": "enabled"}))))
        }
        "APPL_DB LLDP_ENTRY_TABLE" => Vec::from_iter(
            neighbour.map(|[system, id]| (name.into(), json!({"lldp_rem_sys_name": system, "lldp_rem_port_id": id}))),
        ),
        _ => return None,
    })
}

pub fn start(ports: &[Port]) -> Result<Scripted> {
    let quirks = Quirks { model: "sonic-db", screen: Some(screen), one_a_connection: true, ..Quirks::default() };
    let started = Instant::now();
    let ports = ports.to_vec();
    Scripted::with(quirks, None, move |list, names| {
        let table = format!("{} {names}", target(list));
        rows(&table, &Port::default(), 0)?;
        let prefix = list.prefix.clone();
        let path = list.subscription[0].path.clone()?;
        let ports = ports.clone();
        let pass = move |_| {
            let all = ports.iter().filter_map(|port| rows(&table, port, started.elapsed().as_secs())).flatten();
            let value = Value::JsonIetfVal(json!(all.collect::<Map<_, _>>()).to_string().into());
            vec![Notification {
                timestamp: crate::harness::waiting::now().nanos(),
                prefix: prefix.clone(),
                update: vec![Update::of(path.clone(), value)],
                ..Notification::default()
            }]
        };
        Some(Box::new(pass) as Passes)
    })
}
