//! `reconcile-agent detach`: removes what a killed agent left in the kernel.
//!
//! Only clsact filters can outlive an agent, and its tables go with them. Everything else ends with the process.

use anyhow::{Result, bail};
use clap::Args;
use ledger::model::text::printable;
use nic_stats::links::Netlink;
use terminal::{now, print, print_json};

use crate::sampler::chosen;

#[derive(Args)]
pub struct Options {
    /// Clean only this interface [default: all in this network namespace]
    #[arg(long = "interface", short, value_name = "IF")]
    interfaces: Vec<String>,
}

pub async fn detach(options: Options, json: bool) -> Result<()> {
    let netlink = Netlink::open()?;
    let links = netlink.links(now()).await?;
    let chosen = chosen(&links, &options.interfaces, |_| true)?;
    let has_ours = async |index| {
        netlink.filters(index).await.is_ok_and(|all| all.iter().flatten().any(|name| host_ebpf::tc::is_ours(name)))
    };
    let (mut cleaned, mut in_use) = (Vec::new(), Vec::new());
    for link in chosen {
        if !has_ours(link.index).await {
            continue;
        } else if !host_ebpf::tc::remove_stale(link.index, &link.name) {
            in_use.push(link.name.as_str());
        } else if has_ours(link.index).await {
            bail!("not permitted to remove the filters on {}; run as root, or grant CAP_NET_ADMIN", link.name);
        } else {
            cleaned.push(link.name.as_str());
        }
    }
    if !in_use.is_empty() {
        bail!("an agent is still running on {}; stop it, and it removes its own filters", in_use.join(", "));
    }
    if json {
        return print_json(&serde_json::json!({ "cleaned": cleaned }));
    }
    let done = format!("Removed Reconcile's filters from {}.\n", printable(&cleaned.join(", ")));
    print(if cleaned.is_empty() { "No agent has left anything behind.\n" } else { &done })
}
