//! The dashboard in Chromium, on a real server with the tour's simulated data. The tests are in `web/tests`.

use anyhow::Result;
use lab::demo::tour::with_tour;
use lab::harness::served::Served;

#[test]
fn both_incidents_are_walked_in_a_browser() -> Result<()> {
    with_tour(3, "127.0.0.1:0", true, |served| {
        // The report is first, since the tour silences a finding that it lists.
        let each = ["report", "names", "tour", "hosts", "commands", "ranges", "phone"]
            .map(|name| served.run_node(&format!("--test tests/{name}.test.js")));
        each.into_iter().collect()
    })
}

#[test]
fn an_empty_installation_says_how_to_begin() -> Result<()> {
    Served::start("listen = \"127.0.0.1:0\"\nagent_listen = \"127.0.0.1:0\"")?.run_node("--test tests/empty.test.js")
}
