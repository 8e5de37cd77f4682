//! Figures as plain JSON, for a script.

use ledger::attribute::services::{Labels, Point};
use ledger::model::time::{Span, Time};
use schemars::JsonSchema;
use serde::Deserialize;

use super::series;
use crate::config::mapping::{direction, name, peer};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Word {
    Text(String),
    Number(serde_json::Number),
}

impl Word {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.trim().into(),
            Self::Number(number) => number.to_string(),
        }
    }

    fn time(&self) -> Result<Time, String> {
        let text = self.text();
        let since_epoch = text.parse().ok().and_then(|seconds| jiff::SignedDuration::try_from_secs_f64(seconds).ok());
        let time = text.parse::<jiff::Timestamp>().ok().or_else(|| jiff::Timestamp::from_duration(since_epoch?).ok());
        time.map(Time::from).ok_or_else(|| {
            format!("\"{}\" is neither RFC 3339 nor seconds since 1970", ledger::model::text::bounded(&text))
        })
    }
}

/// Sending one again, with other bytes, replaces it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Row {
    /// The name that its agent reports under.
    host: String,
    user: Option<Word>,
    job: Option<Word>,
    dataset: Option<String>,
    /// `receive` or `transmit`.
    direction: String,
    /// The other end's address, or else its site.
    peer: Option<String>,
    peer_site: Option<String>,
    /// RFC 3339, or seconds since 1970; at most an hour apart.
    start: Word,
    end: Word,
    /// Of payload.
    bytes: u64,
}

impl Row {
    pub fn read(&self) -> Result<(Labels, Point), String> {
        let address = |text: &String| {
            peer(text.trim())
                .ok_or_else(|| format!("the peer \"{}\" is no address", ledger::model::text::bounded(text)))
        };
        let [user, job] = [&self.user, &self.job].map(|word| name(&word.as_ref()?.text()));
        let [dataset, peer_site] = [&self.dataset, &self.peer_site].map(|text| name(text.as_ref()?));
        let (host, received, peer) =
            (self.host.trim().to_owned(), direction(&self.direction)?, self.peer.as_ref().map(address).transpose()?);
        let (start, end) = (self.start.time()?, self.end.time()?);
        let parts = [&user, &job, &dataset, &peer_site, &peer.map(|peer| peer.to_string())]
            .map(|own| own.clone().unwrap_or_default());
        let series =
            series([host.as_bytes(), &[received.into()]].into_iter().chain(parts.iter().map(String::as_bytes)));
        let point =
            Point { labels: 0, series, span: Span::new(start.min(end), end), bytes: self.bytes, cumulative: false };
        Ok((Labels { host, received, user, job, dataset, peer, peer_site }, point))
    }
}
