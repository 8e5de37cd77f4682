//! A large fleet's digests: MessagePack with its fields' names, compressed.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ledger::model::time::{Span, Time};
use ledger::summary::digest::sieve::Sifted;
use ledger::summary::digest::{Digested, Made};
use serde::de::DeserializeOwned;

use super::sealed::{compress, expand};
use super::timestamp::Stamp;
use super::{Store, TooMuch};

/// The name that a minute's edges are kept under.
const EDGES: &str = "";
/// The most that one question reads. Unpacked, it is some ten times as much.
const MAX_BYTES: i64 = 32 << 20;

const PUT: &str = "
    WITH gone AS (DELETE FROM digests WHERE minute = $1 AND link <> ALL($4) AND made_at <= $2)
    INSERT INTO digests SELECT $1, link, $2, $3, body FROM unnest($4, $5) AS fresh (link, body)
    ON CONFLICT (minute, link) DO UPDATE SET made_at = $2, awaited = $3, body = excluded.body WHERE digests.made_at <= $2";

fn pack(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    compress(&rmp_serde::to_vec_named(value)?)
}

fn unpack<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    expand(body).and_then(|bytes| Ok(rmp_serde::from_slice(&bytes)?)).context("a stored digest cannot be read")
}

/// Each with its minute and its link, in order of time.
pub struct PackedDigests(Vec<(Stamp, String, Vec<u8>)>);

impl PackedDigests {
    /// Leaves out the minutes before any that lacks `link`, and returns when the rest begin.
    pub fn unbroken(&mut self, link: &str) -> Option<Time> {
        let has = |minute: Time| self.0.iter().any(|(at, own, _)| at.0 == minute && own == link);
        let broken = self.0.iter().map(|(at, ..)| at.0).rfind(|&minute| !has(minute));
        self.0.retain(|(at, ..)| Some(at.0) > broken);
        self.0.first().map(|(at, ..)| at.0)
    }

    pub fn weight(&self) -> usize {
        self.0.iter().map(|(.., body)| body.len() * 2).sum()
    }

    pub fn unpack(self) -> Result<Digested> {
        let (edges, links): (Vec<_>, Vec<_>) = self.0.iter().partition(|(_, link, _)| link == EDGES);
        let each = |rows: &[&(Stamp, String, Vec<u8>)]| {
            rows.iter().map(|(_, link, body)| Ok((link.clone(), unpack(body)?))).collect::<Result<Vec<_>>>()
        };
        // It is much of an answer's time, so a second core takes half.
        let (earlier, later) = links.split_at(links.len() / 2);
        let halves = std::thread::scope(|scope| {
            let other = scope.spawn(|| each(later));
            [each(earlier), other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))]
        });
        let mut all = Digested {
            edges: edges.iter().map(|(.., body)| unpack(body)).collect::<Result<_>>()?,
            ..Digested::default()
        };
        for half in halves {
            half?.into_iter().for_each(|(link, digest)| all.links.entry(link).or_default().push(digest));
        }
        Ok(all)
    }
}

impl Store {
    /// Call it on a thread that may block. Of two that are made of one minute, the later stands.
    pub async fn put_digests(&self, (minute, edges, links): &Sifted, made_at: Time) -> Result<()> {
        let awaited = links.iter().any(|(_, digest)| digest.is_awaiting());
        let rows =
            links.iter().map(|(link, digest)| Ok((link.as_str(), pack(digest)?))).chain([Ok((EDGES, pack(edges)?))]);
        let (links, bodies) = rows.collect::<Result<(Vec<&str>, Vec<Vec<u8>>)>>()?;
        self.prepare_for(minute.start).await?;
        let put = sqlx::query(PUT).persistent(false).bind(Stamp(minute.start)).bind(Stamp(made_at)).bind(awaited);
        put.bind(links).bind(bodies).execute(&self.pool).await?;
        Ok(())
    }

    /// By the start of each minute from `span.start` on that has digests.
    pub async fn digested(&self, span: Span) -> Result<BTreeMap<Time, Made>> {
        let select = sqlx::query_as(
            "SELECT minute, made_at, awaited FROM digests WHERE minute >= $1 AND minute < $2 AND link = ''",
        );
        let rows: Vec<(Stamp, Stamp, bool)> =
            select.persistent(false).bind(Stamp(span.start)).bind(Stamp(span.end)).fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(Stamp(minute), Stamp(at), awaited)| (minute, Made { at, awaited })).collect())
    }

    /// The edges of those minutes, and the digests of `link`.
    pub async fn digests(&self, link: Option<&str>, span: Span) -> Result<PackedDigests> {
        let select = "SELECT minute, link, CASE WHEN sum(octet_length(body)) OVER () <= $4 THEN body ELSE '' END
                      FROM digests WHERE minute >= $1 AND minute < $2 AND link IN ('', $3) ORDER BY minute";
        let select = sqlx::query_as(select).persistent(false).bind(Stamp(span.start)).bind(Stamp(span.end));
        let all = PackedDigests(select.bind(link).bind(MAX_BYTES).fetch_all(&self.pool).await?);
        if all.0.iter().any(|(.., body)| body.is_empty()) { Err(TooMuch.into()) } else { Ok(all) }
    }
}
