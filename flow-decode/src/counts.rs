//! What a decoder has read, and what it could not use.

/// Totals since the decoder was made. None of them ever decreases.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Every datagram, usable or not.
    pub datagrams: u64,
    /// Flow samples, discard samples and flow records. Counter samples and options are not among them.
    pub records: u64,
    /// Datagrams that were unreadable, in whole or in part.
    pub damaged: u64,
    /// Datagrams of NetFlow v1, v5, v7 or v8, or of sFlow v2 or v4.
    pub unsupported_version: u64,
    /// Gaps in the sequence numbers of sFlow and NetFlow v9, once it is too late for reordering to fill them.
    pub lost_datagrams: u64,
    /// The same for IPFIX, which numbers records.
    pub lost_records: u64,
    /// Exact duplicates, which were not decoded again.
    pub repeated_datagrams: u64,
    /// Datagrams that came out of order, in time to fill their gap.
    pub reordered_datagrams: u64,
    /// Restarts of a sub-agent or an observation domain.
    pub restarts: u64,
    /// Samples that an sFlow agent took but could not send, since its first sample here.
    pub dropped_by_exporter: u64,
    /// Discards that an sFlow agent did not report, mostly for its rate limit.
    pub unreported_discards: u64,
    /// Data sets given up because their template did not come in time.
    pub without_template: u64,
    /// Templates that had too many fields, or found the table full.
    pub refused_templates: u64,
    /// Saved templates that proved to be out of date.
    pub stale_templates: u64,
    /// Sampling rates that found the table full.
    pub refused_rates: u64,
    /// Flows given out with no sampling rate.
    pub without_rate: u64,
    /// Records with running totals but no deltas. They give no flow, since adding them up would count bytes again.
    pub only_totals: u64,
    /// Records that tell of no bytes, such as firewall and NAT events. They give no flow.
    pub without_bytes: u64,
    /// Records with a time that was not believed.
    pub implausible_times: u64,
}
