//! Reports at rest. A source's reports of five minutes differ in little but their counts, so they are compressed together.
//!
//! A block is a zstd frame of a packed `Sealed`. The reports in it are byte for byte as they came.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ledger::model::time::SLOT;
use ledger::model::time::Time;
use sqlx::AssertSqlSafe;
use wire::proto::Sealed;
use zstd::bulk::{Compressor, Decompressor};

use super::Lock;
use super::partitions::UNSEALED;
use super::timestamp::Stamp;
use super::write::column;
use super::{Store, lot_of};

/// Sources that are sealed in one transaction, which a resend of one of their reports has to wait for.
const AT_ONCE: usize = 200;
/// A frame that would expand to more is damaged.
const LARGEST: u64 = 1 << 30;

const EARLIER: &str = "
    SELECT source, body FROM sealed_reports
    WHERE slot = $1 AND source = ANY((SELECT $2)::integer[]) AND (source = $2[1] OR source = ANY($2))";

const PUT: &str = "
    INSERT INTO sealed_reports SELECT $1, * FROM unnest($2, $3, $4)
    ON CONFLICT (slot, source) DO UPDATE SET reports = excluded.reports, body = excluded.body";

pub(super) fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    thread_local!(static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default());
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(1)?;
        Ok(compressor.compress(bytes)?)
    })
}

pub(super) fn expand(frame: &[u8]) -> Result<Vec<u8>> {
    let size = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().context("it is no zstd frame")?;
    ensure!(size <= LARGEST, "it says that it is of {size} bytes");
    thread_local!(static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default());
    DECOMPRESSOR.with_borrow_mut(|decompressor| Ok(decompressor.decompress(frame, usize::try_from(size)?)?))
}

pub(super) fn open(block: &[u8]) -> Result<Vec<Vec<u8>>> {
    let sealed: Result<Sealed> = expand(block).and_then(|packed| Ok(wire::unpack(&packed)?));
    Ok(sealed.context("a block of stored reports cannot be read")?.reports)
}

/// By time, and each once.
pub fn put_in_order(reports: &mut Vec<Vec<u8>>) {
    reports.sort_unstable();
    reports.dedup();
    reports.sort_by_cached_key(|report| wire::span_of(report).ok());
}

/// How many different reports there are, and their block.
fn close(mut reports: Vec<Vec<u8>>) -> Result<(i32, Vec<u8>)> {
    // In order of time, each is most like the one before.
    put_in_order(&mut reports);
    Ok((i32::try_from(reports.len())?, compress(&wire::pack(&Sealed { reports }))?))
}

impl Store {
    /// The first slot from `from` on, and before `until`, that has unsealed reports.
    pub async fn next_unsealed(&self, from: Time, until: Time) -> Result<Option<Time>> {
        let first = |table| {
            format!(
                "(SELECT min(slot_of(window_start)) FROM {table} WHERE window_start >= $1 AND window_start < $2 AND slot_of(window_start) >= slot_of($1))"
            )
        };
        let select = format!("SELECT least({})", UNSEALED.map(first).join(", "));
        let select = sqlx::query_scalar::<_, Option<Stamp>>(AssertSqlSafe(select)).persistent(false);
        Ok(select.bind(Stamp(from)).bind(Stamp(until)).fetch_one(&self.pool).await?.map(|stamp| stamp.0))
    }

    /// Moves a slot's reports into blocks, of the sources that go with these `shards`. A reader finds each report in the
    /// one place or in the other.
    pub async fn seal(&self, slot: Time, shards: &[i16]) -> Result<()> {
        self.prepare_for(slot).await?;
        let layout = self.layout();
        let select = format!("SELECT id, {0}, hashint4(id) FROM sources WHERE {0} = ANY($1)", lot_of("id"));
        let mut sources: Vec<(i32, i32, i32)> =
            sqlx::query_as(AssertSqlSafe(select)).bind(shards).fetch_all(&self.pool).await?;
        sources.sort_unstable_by_key(|&(id, _, hash)| (layout.part_of(hash), id));
        // The list is there twice for the reason given at `read::READ`.
        let take = |table| {
            format!(
                "DELETE FROM {table} WHERE window_start >= $1 AND window_start < $2 AND slot_of(window_start) = $1
                 AND source = ANY((SELECT $3)::integer[]) AND (source = $3[1] OR source = ANY($3)) RETURNING source, body"
            )
        };
        let parts = sources.chunk_by(|a, b| layout.part_of(a.2) == layout.part_of(b.2));
        'sources: for some in parts.flat_map(|part| part.chunks(AT_ONCE)) {
            let (mut transaction, mut all) = (self.pool.begin().await?, BTreeMap::<i32, Vec<Vec<u8>>>::new());
            // A backup reads a cluster's tables at different times, and would miss a report that moved meanwhile.
            if layout.is_distributed() && !Lock::Copying.try_shared(&mut transaction).await? {
                return Ok(());
            }
            Lock::Sealing.take_each(some.iter().map(|(_, lot, _)| *lot).collect(), &mut transaction).await?;
            for statement in UNSEALED.map(take) {
                let take = sqlx::query_as(AssertSqlSafe(statement)).persistent(false).bind(Stamp(slot));
                let take = take.bind(Stamp(slot + SLOT)).bind(column(some, |(id, ..)| *id));
                let rows: Vec<(i32, Vec<u8>)> = match take.fetch_all(&mut *transaction).await {
                    // While Citus copies these to another worker, none of their rows can be deleted.
                    Err(error) if super::has_code(&error, "55000") => continue 'sources,
                    rows => rows?,
                };
                rows.into_iter().for_each(|(source, body)| all.entry(source).or_default().push(body));
            }
            if all.is_empty() {
                continue;
            }
            let ids: Vec<i32> = all.keys().copied().collect();
            let select = sqlx::query_as(EARLIER);
            let earlier: Vec<(i32, Vec<u8>)> =
                select.persistent(false).bind(Stamp(slot)).bind(&ids).fetch_all(&mut *transaction).await?;
            let compress = move || {
                // A block that cannot be read is kept, as one report that cannot.
                for (source, block) in earlier {
                    all.entry(source).or_default().extend(open(&block).unwrap_or_else(|_| vec![block]));
                }
                all.into_values().map(close).collect::<Result<(Vec<i32>, Vec<Vec<u8>>)>>()
            };
            let (counts, blocks) = tokio::task::spawn_blocking(compress).await??;
            sqlx::query(PUT).bind(Stamp(slot)).bind(ids).bind(counts).bind(blocks).execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(())
    }
}
