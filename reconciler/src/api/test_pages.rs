//! Test pages, which are no findings: the list of them, and one at a time for each routing key.

use std::time::Duration;

use ledger::findings::delivery::Action;
use ledger::findings::{Finding, FindingKind, Paging, Severity, State, Subject};
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;
use tokio::sync::Mutex;

use super::routes::Nothing;
use super::{Api, Refusal};
use crate::answers::findings::{Sent, TestPage};
use crate::answers::test_pages::{TestPages, Tested};
use crate::notify::{self, routing_keys};
use crate::store::TestLetter;

const LIFE: Duration = Duration::from_secs(60);
const DELIVERY_PATIENCE: Duration = Duration::from_secs(20);
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trial {
    /// Whose policy to send by.
    team: Option<String>,
    link: Option<String>,
}

pub async fn list(api: Api, _: Nothing) -> Result<TestPages, Refusal> {
    Ok(TestPages { test_pages: api.server.store.test_letters().await? })
}

fn sent(letter: &TestLetter) -> Sent {
    let waits = || format!("{}; it will be tried again", letter.error.as_deref().unwrap_or("it is still waiting"));
    let error = letter.done_at.is_none().then(waits);
    Sent { target: letter.target.clone(), delivered: error.is_none(), error }
}

/// An earlier test by the same policy's key that is still open or on its way. One that was refused may be tried again.
async fn under_way(api: &Api, trial: &Trial) -> anyhow::Result<Option<TestPage>> {
    let server = &api.server;
    let policy = &server.config.telling.policy;
    let link = trial.link.as_ref().map(|name| server.topology.fails_as(name));
    if trial.team.as_ref().is_some_and(|team| !policy.teams.contains_key(team))
        || link.as_ref().is_some_and(|link| server.topology.find_bundle(link).is_none())
    {
        return Ok(None);
    }
    let team = trial.team.as_ref().or_else(|| policy.owners.get(link.as_ref()?));
    let route = policy.rules(link.as_deref(), team.map(String::as_str)).route;
    let letters = server.store.test_letters().await?;
    let has_route = |test: &&[TestLetter]| test.iter().find_map(|letter| letter.route.as_ref()) == route.as_ref();
    let Some(test) = letters.chunk_by(|a, b| a.at == b.at).find(has_route) else { return Ok(None) };
    for letter in test {
        let sent_with = server.store.routing_key(letter.id).await?;
        let has_new_key =
            route.as_ref().zip(sent_with).is_some_and(|(route, key)| routing_keys::has_changed(route, &key));
        if has_new_key || (letter.done_at.is_some() && letter.error.is_some()) {
            return Ok(None);
        }
    }
    let resolves_at = test[0].at + LIFE;
    let is_over = resolves_at <= now() && test.iter().any(|letter| letter.done_at.is_some());
    Ok((!is_over).then(|| TestPage { sent: test.iter().map(sent).collect(), resolves_at }))
}

/// It goes the way of a real page, through the outbox.
async fn post(api: Api, Trial { team, link }: Trial) -> Result<TestPage, Refusal> {
    let (config, now) = (&api.server.config, now());
    let (policy, link) = (&config.telling.policy, link.map(|name| api.server.topology.fails_as(&name)));
    if let Some(team) = team.as_ref().filter(|team| !policy.teams.contains_key(*team)) {
        return Err(Refusal::unknown("policy for the team", team, policy.teams.keys().cloned(), "reconcile check"));
    } else if let Some(link) = link.as_ref().filter(|link| api.server.topology.find_bundle(link).is_none()) {
        return Err(Refusal::unknown(
            "link",
            link,
            api.server.topology.links().iter().map(|link| link.name.clone()),
            "reconcile links",
        ));
    }
    let team = team.or(link.as_ref().and_then(|link| policy.owners.get(link)).cloned());
    let paging = if policy.rules(link.as_deref(), team.as_deref()).route.is_some() {
        Paging::Sending
    } else {
        Paging::WouldHavePaged
    };
    let (summary, subject) = (
        "TEST from Reconcile: no action is needed; it resolves itself in a minute".into(),
        Subject { kind: FindingKind::Other, link, team, ..Subject::default() },
    );
    let mut finding = Finding {
        id: "test".into(),
        key: format!("test/{}", now.nanos()),
        subject,
        summary,
        severity: Severity::Critical,
        start: now,
        paging,
        ..Finding::default()
    };
    let (mut desk, mut posted, resolves_at) = (api.server.store.desk().await?, Vec::new(), now + LIFE);
    let targets = notify::targets(config, &finding, Action::Trigger);
    let targets = finding.post(Action::Trigger, &targets, now);
    for &target in &targets {
        let letter = notify::letter(config, &finding, Action::Trigger, target, None, now);
        posted.push((letter.target, desk.post(&letter).await?));
    }
    finding.state = State::Resolved;
    for target in targets {
        desk.post(&notify::letter(config, &finding, Action::Resolve, target, None, resolves_at)).await?;
    }
    if posted.is_empty() {
        return Err(Refusal::bad(
            "there is nowhere to send it; add routing_key_file under [pagerduty], or a [webhook]",
        ));
    }
    desk.commit().await?;
    api.server.posted.notify_waiters();
    let mut sent = Vec::new();
    for (target, id) in posted {
        let (done, error) = loop {
            match api.server.store.fate(id).await? {
                (false, None) if terminal::now().since(now) < DELIVERY_PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(50)).await
                }
                fate => break fate,
            }
        };
        let (delivered, waits) = (done && error.is_none(), if done { "" } else { "; it will be tried again" });
        sent.push(Sent {
            target: target.into(),
            delivered,
            error: (!delivered).then(|| format!("{}{waits}", error.as_deref().unwrap_or("it is still waiting"))),
        });
    }
    Ok(TestPage { sent, resolves_at })
}

pub async fn send(api: Api, trial: Trial) -> Result<Tested, Refusal> {
    let _alone = ONE_AT_A_TIME.lock().await;
    if let Some(page) = under_way(&api, &trial).await? {
        return Ok(Tested { page, repeated: true });
    }
    Ok(Tested { page: post(api, trial).await?, repeated: false })
}
