//! An sFlow report of a discarded packet.

use super::sample::{DataSource, Drops, Sampled};
use crate::Discard;
use crate::flow::port;
use crate::limits::DETAIL_CHARACTERS;
use crate::reader::Reader;

const EGRESS_QUEUE: u32 = 1036;
const ACL: u32 = 1037;
const FUNCTION: u32 = 1038;
const HARDWARE_TRAP: u32 = 1041;
const LINUX_REASON: u32 = 1042;

pub fn read(mut reader: Reader) -> Option<(Discard, Drops)> {
    let _sequence = reader.u32()?;
    let source = DataSource { class: reader.u32()?, index: reader.u32()?, of_discards: true };
    let total = reader.u32()?;
    let input = port(reader.u32()?.into());
    let output = port(reader.u32()?.into());
    let reason = reader.u32()?;
    let mut detail: Option<String> = None;
    let sampled = Sampled::read(reader, |kind, body| {
        let Some(part) = describe(kind, body) else { return };
        let mut text = detail.take().map(|earlier| earlier + ", ").unwrap_or_default() + &part;
        text.truncate(DETAIL_CHARACTERS);
        detail = Some(text);
    })?;
    let discard = Discard { input, output, reason, detail, packet: sampled.packet, bytes: sampled.bytes };
    Some((discard, Drops { source, total }))
}

fn describe(kind: u32, mut body: Reader) -> Option<String> {
    Some(match kind {
        EGRESS_QUEUE => format!("queue {}", body.u32()?),
        ACL => {
            let number = body.u32()?;
            let name = printable(body.opaque()?).unwrap_or_else(|| number.to_string());
            match body.u32()? {
                1 => format!("ingress ACL {name}"),
                2 => format!("egress ACL {name}"),
                _ => format!("ACL {name}"),
            }
        }
        FUNCTION => format!("function {}", printable(body.opaque()?)?),
        HARDWARE_TRAP => {
            let names = [printable(body.opaque()?), printable(body.opaque()?)];
            let path = names.into_iter().flatten().reduce(|group, trap| format!("{group}/{trap}"))?;
            format!("trap {path}")
        }
        LINUX_REASON => format!("Linux reason {}", printable(body.opaque()?)?),
        _ => return None,
    })
}

/// The text up to its first NUL, with `?` for all but printable ASCII. `None` if it is empty.
fn printable(bytes: &[u8]) -> Option<String> {
    let text = bytes.iter().take(DETAIL_CHARACTERS).take_while(|byte| **byte != 0);
    let text: String = text.map(|byte| if (b' '..=b'~').contains(byte) { char::from(*byte) } else { '?' }).collect();
    (!text.is_empty()).then_some(text)
}
