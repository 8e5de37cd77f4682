//! Adds to a diagnosis what only the text's reader knows.

use ledger::diagnose::diagnosis::{Cause, CauseKind, Diagnosis, chains};

use super::Unread;

/// Puts what could not be read first among what was not checked.
pub fn admit(diagnosis: &mut Diagnosis, unread: &[Unread]) {
    diagnosis.blind.splice(..0, unread.iter().map(|Unread { what, why }| format!("{what}: {why}")));
    diagnosis.not_checked.splice(..0, unread.iter().map(|unread| unread.what.clone()));
    // The fault may be in just those lines.
    if !unread.is_empty() && diagnosis.causes.is_empty() {
        diagnosis.ruled_out.clear();
    }
}

/// The answer when some tools were read twice and others, named in `tools`, once. A lifetime total is never passed off
/// as a rise between the readings, nor left out.
pub fn of_both(mut between: Diagnosis, mut lifetime: Diagnosis, tools: &str) -> Diagnosis {
    if between.causes.is_empty() && !lifetime.causes.is_empty() {
        lifetime.notes.push(format!(
            "this is from one reading of {tools}. What was read twice shows no fault between its readings"
        ));
        return lifetime;
    }
    let is_told = |old: &Cause| {
        let is_like = |new: &Cause| new.cause == old.cause || [new.cause, old.cause].contains(&CauseKind::Unexplained);
        between.causes.iter().any(|new| new.interface == old.interface && is_like(new))
    };
    let more: Vec<Cause> =
        chains(&lifetime.causes).filter(|chain| !chain.iter().any(is_told)).flatten().cloned().collect();
    if !more.is_empty() {
        between.ruled_out.retain(|quiet| lifetime.ruled_out.contains(quiet));
    }
    let dated = |cause: Cause| Cause { effect: format!("{} at some time, by a lifetime total", cause.effect), ..cause };
    between.causes.extend(more.into_iter().map(dated));
    let what = format!("what rose in {tools}");
    between.blind.insert(0, format!("{what}: there is only one reading, which holds lifetime totals"));
    between.not_checked.insert(0, what);
    between
}
