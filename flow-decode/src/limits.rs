//! The bounds on what one exporter can make its decoder keep, and for how long.

/// Templates, over all observation domains. A domain is kept only while it has a template, so this bounds those too.
pub const TEMPLATES: usize = 1024;
/// Observation domains with no template yet, whose sequence numbers are followed all the same.
pub const EARLY_DOMAINS: usize = 64;
/// Fields in one template.
pub const FIELDS: usize = 512;
/// In a full table, a template that no data has used makes room this long after it was last announced.
pub const UNUSED_MS: i64 = 60_000;
/// In a full table, a template, rate, sub-agent or data source makes room after this long without a sign of it.
pub const IDLE_MS: i64 = 3_600_000;
/// Sampling rates from options, over all samplers, interfaces and domains.
pub const RATES: usize = 4096;

/// How long a data set waits for its template.
pub const TEMPLATE_WAIT_MS: i64 = 10_000;
/// Data sets that wait for a template. The oldest is given up first.
pub const HELD_SETS: usize = 1024;
/// The bytes of those sets.
pub const HELD_BYTES: usize = 1 << 20;
/// How long a domain's flows wait for a sampling rate. After one such wait, its flows without a rate pass at once.
pub const RATE_WAIT_MS: i64 = 5_000;
/// Flows that wait for a rate. Further ones pass at once, without it.
pub const HELD_FLOWS: usize = 8192;

/// sFlow sub-agents whose sequence numbers are followed. The samples of further ones are still decoded.
pub const SUB_AGENTS: usize = 256;
/// sFlow data sources whose drop counters are followed.
pub const DATA_SOURCES: usize = 8192;
/// Characters in the detail of a discard.
pub const DETAIL_CHARACTERS: usize = 120;

/// A duplicate is recognised if its original is among this many last datagrams.
pub const RECENT_DATAGRAMS: usize = 256;
/// A gap in the sequence numbers counts as loss after this long, or after [`REORDER_DATAGRAMS`].
pub const REORDER_MS: i64 = 1_000;
/// A gap in the sequence numbers counts as loss after this many further datagrams of its sub-agent or domain.
pub const REORDER_DATAGRAMS: u64 = 32;
/// A longer jump in the sequence numbers is taken as a new numbering, not as loss.
pub const LONGEST_GAP: u32 = 1 << 24;
/// A record's time is not believed if it is further than this from its export.
pub const OLDEST_RECORD_MS: i64 = 86_400_000;
