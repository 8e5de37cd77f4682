//! Test pages, which are no findings: the list of them, and one at a time for each routing key.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;
use tokio::sync::Mutex;

use super::routes::Nothing;
use super::{Api, Refusal, findings};
use crate::answers::findings::{Sent, TestPage};
use crate::answers::test_pages::{TestPages, Tested};
use crate::notify::routing_keys;
use crate::store::TestLetter;

const LIFE: Duration = Duration::from_secs(60);
static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());

#[derive(Serialize, Deserialize, JsonSchema)]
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
    let link = trial.link.as_ref().map(|name| server.canonical_name(name));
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

pub async fn send(api: Api, trial: Trial) -> Result<Tested, Refusal> {
    let _alone = ONE_AT_A_TIME.lock().await;
    if let Some(page) = under_way(&api, &trial).await? {
        return Ok(Tested { page, repeated: true });
    }
    let trial = serde_json::to_value(trial).and_then(serde_json::from_value).map_err(anyhow::Error::from)?;
    Ok(Tested { page: findings::test_page(api, trial).await?, repeated: false })
}
