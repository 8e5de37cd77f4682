//! The text of an error, for a message or the log.

use std::error::Error;

use anyhow::Chain;

/// The error and its causes, each said once. Some libraries' errors repeat their cause.
pub fn describe(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in Chain::new(error).skip(1).map(ToString::to_string) {
        if !text.ends_with(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    // sqlx adds the line of PostgreSQL's source code, which reads like one of the user's configuration.
    match Chain::new(error).find_map(|cause| cause.downcast_ref::<sqlx::Error>()?.as_database_error()) {
        Some(refusal) => text.replace(&refusal.to_string(), refusal.message()),
        None => text,
    }
}
