//! Scrapes services' Prometheus endpoints, each in a task of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use ledger::attribute::services::Point;
use ledger::model::text::{decode, fit};
use ledger::model::time::{Span, Time};
use reqwest::{Client, StatusCode, redirect};
use terminal::now;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::prometheus::Page;
use super::{Intake, MAX_BYTES, series};
use crate::config::mapping::bytes;
use crate::config::services::{Scrape, ServiceSource};
use crate::fetching::{body, redirected_to};
use crate::state::{Live, Server};

const MAX_REDIRECTS: usize = 5;
/// For this long, a series that has left its page is known if it comes back.
const REMEMBERED: Duration = Duration::from_hours(1);
const MAX_ABSENT: usize = 500_000;

/// It follows a redirect only within one server, since another would get the token and have its figures taken for this host's.
fn client(scrape: &Scrape) -> Result<Client> {
    let origin = scrape.url.origin();
    let redirects = redirect::Policy::custom(move |attempt| {
        let is_followed = attempt.url().origin() == origin && attempt.previous().len() <= MAX_REDIRECTS;
        if is_followed { attempt.follow() } else { attempt.stop() }
    });
    let builder = Client::builder().no_proxy().timeout(Duration::from_secs(10)).redirect(redirects);
    Ok(if scrape.url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }.build()?)
}

async fn fetch(scrape: &Scrape, kept: &mut Option<Client>) -> Result<String> {
    let client = match kept {
        Some(client) => client,
        None => kept.insert(client(scrape)?),
    };
    let mut request = client.get(scrape.url.clone()).header("accept", "text/plain");
    if let Some(file) = &scrape.token_file {
        request = request.bearer_auth(crate::config::secrets::secret(file).map_err(anyhow::Error::msg)?);
    }
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    match (response.status(), redirected_to(&response)) {
        (StatusCode::OK, _) => {}
        (_, Some(place)) => bail!("it redirects to {place}; set url to the page of metrics itself"),
        (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
            bail!("it answered {status}; check the token_file of its [[service.scrape]]")
        }
        (status, _) => bail!("it answered {status}, and not with metrics; check its url"),
    }
    Ok(decode(&body(response, MAX_BYTES).await?).into_owned())
}

/// What earlier scrapes found.
#[derive(Clone, Default)]
struct Seen {
    latest: Option<Time>,
    /// When each series was last there, and its value.
    series: HashMap<u64, (Time, u64)>,
}

impl Seen {
    /// Notes a value, and returns the time at which its series began, or else `at`. One that was not there last time has begun
    /// since, unless it was only missing: then all that it ever counted would be taken for new.
    fn start_of(&mut self, series: u64, at: Time, bytes: u64) -> Time {
        let before = self.series.insert(series, (at, bytes));
        let goes_on = before.is_some_and(|(then, counted)| Some(then) == self.latest || counted <= bytes);
        self.latest.filter(|_| !goes_on).unwrap_or(at)
    }

    fn close(&mut self, at: Time) {
        let oldest = if self.series.len() > MAX_ABSENT { at } else { at - REMEMBERED };
        self.series.retain(|_, (then, _)| *then >= oldest);
        self.latest = Some(at);
    }
}

struct Follower<'a> {
    server: &'a Server,
    service: &'a ServiceSource,
    scrape: &'a Scrape,
    client: Option<Client>,
    seen: Seen,
}

impl Follower<'_> {
    async fn take(&mut self, at: Time, page: &Page<'_>) -> Result<()> {
        let Self { service, scrape, .. } = *self;
        let mut intake = Intake::new(self.server);
        let mut mappings = HashMap::new();
        for mapping in &service.metrics {
            match page.bytes_of(&mapping.name) {
                Ok(Some(name)) => _ = mappings.entry(name).or_insert(mapping),
                Ok(None) => {}
                Err(why) => intake.refuse(&service.name, format!("{}: {why}", mapping.name)),
            }
        }
        let mut seen = self.seen.clone();
        for line in &page.lines {
            let Some(mapping) = mappings.get(&*line.name) else {
                intake.unmapped(&service.name, 1);
                continue;
            };
            let added = line.sample().ok_or_else(|| "a line cannot be read".to_owned()).and_then(|sample| {
                let labels = sample.labels.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
                let series = series([scrape.url.as_str().as_bytes(), line.name.as_bytes()].into_iter().chain(labels));
                let bytes = sample.value.parse().or_else(|_| bytes(sample.value.parse().unwrap_or(f64::NAN)))?;
                let span = Span::new(seen.start_of(series, at, bytes), at);
                let label = |key: &str| sample.labels.iter().find(|(name, _)| name == key).map(|own| own.1.clone());
                let labels = mapping.labels(label, Some(&scrape.host))?;
                intake.add(&service.name, labels, Point { labels: 0, series, span, bytes, cumulative: true })
            });
            added.unwrap_or_else(|why| intake.refuse(&service.name, format!("{}: {why}", mapping.name)));
        }
        intake.store().await?;
        seen.close(at);
        self.seen = seen;
        Ok(())
    }

    async fn scrape(&mut self) -> Result<()> {
        let asked = now();
        let text = fetch(self.scrape, &mut self.client).await?;
        let at = asked + now().since(asked) / 2;
        ensure!(!text.trim().is_empty(), "its page is empty; check its url, unless the service has only just started");
        let page = Page::read(&text).ok_or_else(|| anyhow!("its page is not in Prometheus's format; check its url"))?;
        self.take(at, &page).await
    }
}

async fn follow(server: Arc<Server>, service: usize, place: usize) {
    let service = &server.config.services[service];
    let scrape = &service.scrapes[place];
    let is_alone = service.scrapes.iter().filter(|other| other.host == scrape.host).count() == 1;
    let name = if is_alone { scrape.host.clone() } else { format!("{} (scrape {})", scrape.host, place + 1) };
    let mut follower = Follower { server: &server, service, scrape, client: None, seen: Seen::default() };
    let mut ticks = interval(scrape.every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        ticks.tick().await;
        let scraped = follower.scrape().await;
        let mut all = server.services.lock();
        let errors = &mut all.entry(service.name.clone()).or_default().tally.scrape_errors;
        match scraped {
            Ok(()) => errors.remove(&name),
            Err(error) => errors.insert(name.clone(), fit(&error.root_cause().to_string(), 200)),
        };
    }
}

/// Starts again whenever the configuration has been read again.
pub async fn keep_scraping(live: &Live) {
    loop {
        let (server, mut tasks) = (live.now(), JoinSet::new());
        server.services.lock().values_mut().for_each(|kept| kept.tally.scrape_errors.clear());
        for (service, own) in server.config.services.iter().enumerate().filter(|_| !server.config.simulated) {
            (0..own.scrapes.len()).for_each(|place| _ = tasks.spawn(follow(Arc::clone(&server), service, place)));
        }
        while Arc::ptr_eq(&live.now().config, &server.config) {
            sleep(Duration::from_secs(1)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_that_was_only_missing_has_not_begun_again() {
        let at = |second: i64| Time::from_nanos((100_000 + second) * 1_000_000_000);
        let mut seen = Seen::default();
        assert_eq!([1, 2].map(|series| seen.start_of(series, at(0), 500)), [at(0); 2]);
        seen.close(at(0));
        seen.close(at(10));
        let starts = [(1, 600), (2, 30), (3, 900)].map(|(series, bytes)| seen.start_of(series, at(20), bytes));
        assert_eq!(starts, [at(20), at(10), at(10)]);
    }
}
