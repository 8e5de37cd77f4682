//! NetBox's switches, their sites' prefixes and the links between them.

mod api;
mod circuits;
mod devices;
mod links;
mod scopes;

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use reqwest::Url;

use super::inventory::Inventory;
use super::roles::Roles;
use api::Netbox;

#[derive(Args)]
pub struct Options {
    /// Such as https://netbox.example
    #[arg(long, value_name = "URL")]
    url: Url,
    /// Holds a token that may read: a v2 one, nbt_KEY.TOKEN, or a v1 one
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// Trust this authority for NetBox's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    #[command(flatten)]
    roles: Roles,
    /// Also take the links to hosts, whose names must be those of their agents [default: leave them to LLDP]
    #[arg(long)]
    hosts: bool,
}

pub async fn read(options: &Options, inventory: &mut Inventory) -> Result<()> {
    let netbox = Netbox::new(options)?;
    let devices = devices::read(&netbox, &options.roles, inventory).await?;
    if devices.switches.is_empty() {
        return Ok(());
    }
    scopes::read(&netbox, inventory).await?;
    links::read(&netbox, &devices, options.hosts, inventory).await
}
