//! What the API answers and `render` puts in words. It imports only `ledger`, `store` and `config`.

pub mod access;
pub mod changes;
pub mod findings;
pub mod flows;
pub mod hosts;
pub mod links;
pub mod servers;
pub mod status;
pub mod test_pages;
