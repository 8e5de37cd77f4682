//! Empties the outbox, and tells a dead-man's switch that the watch is kept.

use std::time::Duration;

use anyhow::Result;
use ledger::findings::delivery::Fate;
use terminal::now;
use tokio::time::{sleep, timeout};

use crate::failure::describe;
use crate::notify::routing_keys::RoutingKeys;
use crate::notify::{self, MAIL, PAGERDUTY, TARGETS, TEAM_MAIL, TEAM_WEBHOOK, WEBHOOK, mail, pagerduty, teams};
use crate::state::{Live, Server};
use crate::store::{Outcome, Which};

const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Returns how long to wait before the next; `None` if there was nothing to send.
async fn send_one(server: &Server, target: &'static str, events: &mut pagerduty::Sender) -> Result<Option<Duration>> {
    let (Some(taken), telling) = (server.store.take_letter(target, now()).await?, &server.config.telling) else {
        return Ok(None);
    };
    let keys = RoutingKeys { vault: &server.vault, policy: &telling.policy };
    if let Some(routing_key) = (target == PAGERDUTY).then(|| keys.to_store(&taken)).flatten() {
        return taken.address(&routing_key).await.map(|()| Some(Duration::ZERO));
    }
    let team = teams::contact(&server.config, taken.letter.route.as_deref());
    let outcome = match target {
        PAGERDUTY => events.send(&telling.events_url, &taken, &keys).await,
        WEBHOOK => notify::send_to_webhook(telling.webhook.as_ref(), &taken.letter).await,
        TEAM_WEBHOOK => notify::send_to_webhook(team.and_then(|team| team.webhook.as_ref()), &taken.letter).await,
        _ => {
            let to: Vec<_> = match taken.letter.action.as_str() {
                _ if target == TEAM_MAIL => team.iter().flat_map(|team| &team.mail).collect(),
                mail::MONTHLY => telling.monthly_to().collect(),
                _ => telling.smtp.iter().flat_map(|smtp| &smtp.to).collect(),
            };
            mail::send(telling.smtp.as_ref(), &to, &taken.letter).await
        }
    };
    let backoff = (Duration::from_secs(1) * 2u32.pow(taken.attempts.min(6)))
        .min(LONGEST_WAIT)
        .mul_f64(0.75 + fastrand::f64() / 4.0);
    let (error, wait) = match outcome {
        Outcome::Delivered => (None, None),
        Outcome::Refused(why)
            if target == PAGERDUTY && taken.letter.action == "resolve" && taken.letter.finding.is_some() =>
        {
            (Some(format!("{why}; resolve the incident in PagerDuty")), None)
        }
        Outcome::Refused(why) => (Some(why), None),
        Outcome::Retry(why, least) => {
            (Some(why), Some(backoff.max(least.unwrap_or_default().min(Duration::from_hours(1)))))
        }
    };
    if let Some(why) = error.as_ref().filter(|_| taken.attempts.is_multiple_of(20) || wait.is_none()) {
        let fate = if wait.is_some() { "it will be tried again" } else { "it is given up" };
        tracing::warn!("cannot send {} to {target}: {why}; {fate}", ledger::model::text::printable(&taken.letter.key));
    }
    let about = taken.letter.finding;
    let mut desk = taken.settle(error.as_deref(), wait.map(|wait| now() + wait), now()).await?;
    let fate = match (&error, wait) {
        (None, _) => Fate::Delivered,
        (Some(_), None) => Fate::Refused,
        (Some(_), Some(_)) => Fate::Waiting,
    };
    for mut finding in desk.findings(Which::Numbered(about.unwrap_or(0))).await? {
        let own = TARGETS.into_iter().filter(|(_, name)| *name == target);
        own.for_each(|(target, _)| finding.settle(target, fate, error.as_deref(), now()));
        desk.save(&finding, None, server.pace()).await?;
    }
    desk.commit().await?;
    // A far end that is in trouble is not pressed with the other keys' letters either.
    Ok(Some(if wait.is_some() { Duration::from_millis(500) } else { Duration::ZERO }))
}

async fn keep_sending(live: &Live, target: &'static str) {
    let mut events = pagerduty::Sender::default();
    loop {
        let server = live.now();
        match send_one(&server, target, &mut events).await {
            Ok(Some(pause)) => sleep(pause).await,
            Ok(None) => drop(timeout(Duration::from_secs(1), server.posted.notified()).await),
            Err(error) => {
                tracing::warn!("cannot use the outbox: {}", describe(&*error));
                sleep(Duration::from_secs(5)).await;
            }
        }
    }
}

/// It beats only while findings are being looked for and pages get through, so that its silence means something.
async fn keep_beating(live: &Live) {
    live.now().latest.subscribe().wait_for(|latest| latest.at.is_some()).await.ok();
    loop {
        let server = live.now();
        let Some((address, every)) = &server.config.telling.heartbeat else {
            server.heartbeat_error.send_replace(None);
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let is_watching = server.latest.borrow().at.is_some_and(|at| now().since(at) <= server.pace().look);
        let is_stuck = |since| now().since(since) > Duration::from_mins(10);
        let can_page =
            server.store.deliveries(now()).await.is_ok_and(|all| {
                !all.iter().any(|one| one.target == PAGERDUTY && one.waiting_since.is_some_and(is_stuck))
            });
        let error = match address.url() {
            _ if server.is_database_read_only() => Some("withheld, because the database is read-only".into()),
            _ if !is_watching => Some("withheld, because findings are not being looked for".into()),
            _ if !can_page => Some("withheld, because pages are not getting through".into()),
            Err(why) => Some(why),
            Ok(url) => match notify::request(url, None, |http, url| http.get(url)).await {
                Outcome::Delivered => None,
                Outcome::Refused(why) | Outcome::Retry(why, _) => Some(why),
            },
        };
        server.heartbeat_error.send_replace(error);
        sleep(*every).await;
    }
}

/// Each target has a loop of its own, so that one that hangs delays no other.
pub async fn keep_telling(live: &Live) {
    tokio::join!(
        keep_sending(live, PAGERDUTY),
        keep_sending(live, WEBHOOK),
        keep_sending(live, MAIL),
        keep_sending(live, TEAM_WEBHOOK),
        keep_sending(live, TEAM_MAIL),
        keep_beating(live)
    );
}
