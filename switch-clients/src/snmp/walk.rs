//! Walks several columns side by side, so that a row's cells are read at one time.

use async_snmp::{Error, ErrorStatus, Oid, UdpClient, Value};

use super::tables::{Cell, Datum, Table};
use crate::failure::Failure;
use crate::now;

/// Cells asked for at once, so that an answer fits one packet.
const BATCH: usize = 56;
/// More than this, in one column, is an agent that runs on for ever.
const MAX_ROWS: usize = 8 * crate::gather::MAX_PORTS;

fn datum(value: &Value) -> Option<Datum> {
    match value {
        Value::Counter64(number) => Some(Datum::Wide(*number)),
        other => other
            .as_u64()
            .map(Datum::Number)
            .or_else(|| Some(Datum::Bytes(other.as_bytes()?.iter().copied().take(255).collect()))),
    }
}

pub async fn walk(client: &UdpClient, columns: &[&'static [u32]]) -> Result<Table, Failure> {
    let mut table = Table::default();
    walk_each(client, columns, |place, index, cell| table.insert(columns[place], index.into(), cell)).await?;
    Ok(table)
}

/// Hands over each cell with the place of its column and its index there.
pub async fn walk_each(
    client: &UdpClient,
    columns: &[&[u32]],
    mut each: impl FnMut(usize, &[u32], Cell),
) -> Result<(), Failure> {
    let mut open: Vec<(usize, Oid)> = columns.iter().map(|column| Oid::from_slice(column)).enumerate().collect();
    let (mut batch, mut rows) = (BATCH, 0);
    while !open.is_empty() && rows < MAX_ROWS {
        let asked: Vec<Oid> = open.iter().take(batch).map(|(_, last)| last.clone()).collect();
        let (sent, repetitions) = (now(), u32::try_from(batch / asked.len()).unwrap_or(1));
        let bindings = match client.get_bulk(&asked, 0, repetitions).await {
            // net-snmp gives a general error for an answer that is too large once it is encrypted.
            Err(error)
                if batch > 1
                    && matches!(
                        error.exchange_source(),
                        Error::Snmp { status: ErrorStatus::TooBig | ErrorStatus::GenErr, .. }
                    ) =>
            {
                Vec::new()
            }
            answer => answer?,
        };
        if bindings.is_empty() {
            batch = Some(batch / 2)
                .filter(|&half| half > 0)
                .ok_or_else(|| Failure::NoAnswer("its answers are empty".into()))?;
        }
        let (at, mut ended) = (sent + now().since(sent) / 2, vec![false; open.len()]);
        for (binding, place) in bindings.iter().zip((0..asked.len()).cycle()) {
            let (column, last) = &mut open[place];
            let index = binding
                .oid
                .arcs()
                .strip_prefix(columns[*column])
                .filter(|_| binding.oid > *last && !binding.value.is_exception());
            ended[place] |= index.is_none();
            if let Some(index) = index.filter(|_| !ended[place]) {
                datum(&binding.value).into_iter().for_each(|datum| each(*column, index, Cell { at, datum }));
                *last = binding.oid.clone();
            }
        }
        rows += bindings.len().div_ceil(asked.len());
        let mut ended = ended.into_iter();
        open.retain(|_| ended.next() == Some(false));
    }
    Ok(())
}
