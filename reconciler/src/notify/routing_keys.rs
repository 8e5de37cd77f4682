//! Which routing key an event goes with. PagerDuty takes a resolve with any other than its trigger's, and does nothing.

use ledger::findings::policy::Policy;

use crate::config::secrets::routing_key;
use crate::store::{Letter, Outcome, StoredKey, Taken, Vault};

pub struct RoutingKeys<'a> {
    pub vault: &'a Vault,
    pub policy: &'a Policy,
}

/// Whether the key file `route` now has another key than `sent_with`. One that cannot be read has not.
pub fn has_changed(route: &str, sent_with: &StoredKey) -> bool {
    routing_key(route.as_ref()).is_ok_and(|key| !sent_with.is(&key))
}

impl RoutingKeys<'_> {
    /// By this server's secret, or else from whichever key file has it.
    fn recall(&self, stored: &StoredKey, letter: &Letter) -> Option<String> {
        self.vault.decrypt(stored).or_else(|| {
            let all =
                [&self.policy.all].into_iter().chain(self.policy.teams.values()).chain(self.policy.links.values());
            let routes = letter.route.iter().chain(all.filter_map(|settings| settings.route.as_ref()));
            routes.filter_map(|route| routing_key(route.as_ref()).ok()).find(|key| stored.is(key))
        })
    }

    /// The key to store with a trigger before it is sent: it may arrive unbeknown, and with a new key its repeat would
    /// open a second incident. Where its first key is lost, that is still better than no page.
    pub fn to_store(&self, taken: &Taken) -> Option<StoredKey> {
        let letter = &taken.letter;
        if letter.action != "trigger"
            || taken.routing_key.as_ref().is_some_and(|key| self.recall(key, letter).is_some())
        {
            return None;
        }
        Some(self.vault.encrypt(&routing_key(letter.route.as_ref()?.as_ref()).ok()?))
    }

    /// The key to send it with, or what becomes of it without one.
    pub fn of(&self, taken: &Taken) -> Result<String, Outcome> {
        if let Some(key) = taken.routing_key.as_ref().and_then(|stored| self.recall(stored, &taken.letter)) {
            return Ok(key);
        }
        let in_file = taken.letter.route.as_ref().map(|route| routing_key(route.as_ref()));
        match (in_file, &taken.routing_key) {
            (Some(Err(why)), _) => Err(Outcome::Retry(why, None)),
            (Some(Ok(key)), None) => Ok(key),
            (None, None) => Err(Outcome::Refused("there is no longer a routing key".into())),
            // Its key file was unreadable a moment ago; the next try stores the key.
            (Some(Ok(_)), Some(_)) if taken.letter.action == "trigger" => {
                Err(Outcome::Retry("its key file has changed".into(), None))
            }
            // Waiting for the key to come back would hold up the next page about the same thing.
            (_, Some(_)) => Err(Outcome::Refused(format!(
                "the routing key that it paged with is in no key file now, and was not encrypted with this server's {}",
                self.vault.path().display(),
            ))),
        }
    }
}
