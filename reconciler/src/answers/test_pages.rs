//! Test pages: the one that was asked for, and the latest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::findings::TestPage;
use crate::store::TestLetter;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Tested {
    #[serde(flatten)]
    pub page: TestPage,
    /// The same test was still under way, so this is its outcome and no other was sent.
    #[serde(default)]
    pub repeated: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TestPages {
    /// One for each test and target, the latest first; at most 40.
    pub test_pages: Vec<TestLetter>,
}
