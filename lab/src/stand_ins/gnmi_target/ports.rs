//! The kernel's `Ethernet*` ports, as openconfig-interfaces and openconfig-lldp have them.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use gnmi_proto::typed_value::Value;
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};

use super::Tree;
use crate::stand_ins::scripted::text as word;

/// No LLDP is spoken: a port whose alias is `lldp=NAME` or `lldp=NAME:PORT` has that neighbour.
const NEIGHBOUR: &str = "neighbors/neighbor/state";

/// A port's name, and its leaves by their paths below `interface`.
fn leaves(link: &LinkMessage, queue_drops: u64) -> (&str, Vec<(String, Value)>) {
    let up = link.header.flags.contains(LinkFlags::LowerUp);
    // The speed that veth reports.
    let mut leaves = vec![
        ("state/oper-status".into(), word(if up { "UP" } else { "DOWN" })),
        ("state/admin-status".into(), word(if link.header.flags.contains(LinkFlags::Up) { "UP" } else { "DOWN" })),
        ("state/ifindex".into(), Value::UintVal(link.header.index.into())),
        ("ethernet/state/port-speed".into(), word("SPEED_10GB")),
    ];
    let mut name = "";
    for attribute in &link.attributes {
        match attribute {
            LinkAttribute::IfName(own) => name = own,
            LinkAttribute::IfAlias(alias) => match alias.strip_prefix("lldp=") {
                Some(neighbour) => {
                    let said = ["system-name", "port-id"].into_iter().zip(neighbour.splitn(2, ':'));
                    leaves.extend(said.map(|(leaf, text)| (format!("{NEIGHBOUR}/{leaf}"), word(text))));
                }
                None => leaves.push(("state/description".into(), word(alias))),
            },
            LinkAttribute::Mtu(mtu) => leaves.push(("state/mtu".into(), Value::UintVal((*mtu).into()))),
            LinkAttribute::CarrierChanges(count) => {
                leaves.push(("state/counters/carrier-transitions".into(), Value::UintVal((*count).into())));
            }
            LinkAttribute::Stats64(stats) => {
                let counters = [
                    ("in-octets", stats.rx_bytes),
                    ("out-octets", stats.tx_bytes),
                    ("in-pkts", stats.rx_packets),
                    ("out-pkts", stats.tx_packets),
                    ("in-discards", stats.rx_dropped),
                    ("out-discards", stats.tx_dropped + queue_drops),
                    ("in-errors", stats.rx_errors),
                    ("out-errors", stats.tx_errors),
                ];
                leaves.extend(counters.map(|(leaf, value)| (format!("state/counters/{leaf}"), Value::UintVal(value))));
            }
            _ => {}
        }
    }
    (name, leaves)
}

pub async fn read(handle: &rtnetlink::Handle) -> Result<Tree, rtnetlink::Error> {
    let queues: Vec<TcMessage> = handle.qdisc().get().execute().try_collect().await?;
    let roots = queues.iter().filter(|queue| queue.header.parent == TcHandle::ROOT);
    let drops = roots.flat_map(|queue| queue.attributes.iter().map(move |attribute| (queue.header.index, attribute)));
    let drops: HashMap<i32, u64> = drops
        .filter_map(
            |(index, a)| if let TcAttribute::Stats(stats) = a { Some((index, stats.drops.into())) } else { None },
        )
        .collect();
    let mut tree = Tree::new();
    for link in handle.link().get().execute().try_collect::<Vec<LinkMessage>>().await? {
        let (name, leaves) = leaves(&link, drops.get(&link.header.index.cast_signed()).copied().unwrap_or(0));
        if name.starts_with("Ethernet") {
            let (lldp, own) = leaves.into_iter().partition(|(leaf, _)| leaf.starts_with(NEIGHBOUR));
            tree.insert(format!("interfaces/interface[name={name}]"), own);
            tree.insert(format!("lldp/interfaces/interface[name={name}]"), lldp);
        }
    }
    Ok(tree)
}
