//! `reconcile test-page` and `reconcile finding test`.

use jiff::tz::TimeZone;

use super::{labelled, sentence, stamp};
use crate::answers::test_pages::{TestPages, Tested};
use crate::store::TestLetter;

pub fn tested(answer: &Tested, zone: &TimeZone) -> String {
    let note = answer.repeated.then(|| sentence("The same test was still under way, so no other was sent."));
    super::findings::test_page(&answer.page, zone) + &note.unwrap_or_default()
}

fn line(letter: &TestLetter, zone: &TimeZone) -> String {
    let fate = match (letter.done_at, &letter.error) {
        (Some(_), None) => "delivered".into(),
        (Some(_), Some(error)) => format!("REFUSED: {error}"),
        (None, None) => "waiting".into(),
        (None, Some(error)) => format!("waiting: {error}"),
    };
    labelled(&stamp(letter.at, zone), 21, &format!("{}: {fate}", letter.target))
}

pub fn test_pages(answer: &TestPages, zone: &TimeZone) -> String {
    let mut out = sentence(
        "A test page comes from `reconcile test-page`. It is no finding, needs no action, and resolves itself after a minute.",
    ) + "\n";
    out.extend(answer.test_pages.iter().map(|letter| line(letter, zone)));
    out.extend(answer.test_pages.is_empty().then(|| sentence("None has been sent in the last month.")));
    out
}
