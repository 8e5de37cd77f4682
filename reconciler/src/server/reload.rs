//! Puts a new [`Server`] in place when the configuration is read again, or the switches tell of something new.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::samples::margins::Margins;
use ledger::topology::history::History;
use ledger::topology::{Entry, Port, discovery};
use switch_clients::profile::Profile;
use terminal::now;
use tokio::signal::unix::Signal;
use tokio::sync::watch::Sender;
use tokio::time::sleep;

use crate::config::Config;
use crate::config::logins::Logins;
use crate::failure::describe;
use crate::ingest::lldp;
use crate::state::eras::Eras;
use crate::state::{Lasting, Server};
use crate::store::Store;

pub fn reachable_at(mut config: Config, address: &str) -> Arc<Config> {
    if config.telling.public_url.is_empty() {
        config.telling.public_url = address.into();
    }
    Arc::new(config)
}

/// Ends the sessions of tokens that are gone. Returns whether a login is needed.
async fn settle_logins(store: &Store, logins: &Logins) -> Result<bool> {
    let tokens: Vec<_> = logins.tokens.iter().map(|token| token.hash).collect();
    store.keep_sessions_of(&tokens, now()).await?;
    let is_needed = store.settle_login_policy(logins.policy()).await?;
    if is_needed && !logins.are_given() {
        tracing::warn!("{}", Logins::NONE_LEFT);
    }
    Ok(is_needed)
}

impl Server {
    /// Records `config`, with what is known of its switches, as in force from now.
    pub(super) async fn adopt(lasting: Arc<Lasting>, config: Arc<Config>) -> Result<Arc<Self>> {
        let (store, mut entries) = (&lasting.store, config.entries.clone());
        let traits = store.traits().await?;
        let switches = entries
            .iter_mut()
            .filter_map(|dated| if let Entry::Switch(_, switch) = &mut dated.entry { Some(switch) } else { None });
        for (switch, source) in switches.zip(&config.switches) {
            let own = traits.get(&source.name);
            switch.habits = source.habits(own.and_then(|own| Profile::named(own.profile.as_ref()?).ok()));
            let seen = own.and_then(|own| own.interval).filter(|_| !source.target.is_snmp());
            switch.habits.shortest_interval = switch.habits.shortest_interval.max(seen.unwrap_or_default());
        }
        let lags = traits.iter().flat_map(|(device, own)| {
            own.lags.iter().map(|(member, lag)| {
                [member, lag].map(|name| Port { device: device.clone(), name: name.clone() }).into()
            })
        });
        discovery::without_members(&mut entries, &lags.collect());
        let cables = if config.discover { store.cables().await? } else { Vec::new() };
        let mut history = History { versions: store.adopt(&entries, now(), config.retention).await?, cables };
        // Each change starts a stored part of a minute, which is found again by its time as the database has it.
        let dates =
            history.versions.iter_mut().flat_map(|one| &mut one.entries).filter_map(|dated| dated.since.as_mut());
        for since in dates.chain(history.cables.iter_mut().map(|cable| &mut cable.since)) {
            *since = since.floor(Duration::from_micros(1));
        }
        let topology = Arc::new(history.at(ledger::model::time::Time::from_nanos(i64::MAX)));
        let eras = Eras::of(&history, &topology);
        let margins = Margins::of(&topology, config.timing);
        let needs_login = settle_logins(store, &config.logins).await?;
        Ok(Arc::new(Self { lasting, config, needs_login, traits, history, topology, eras, margins }))
    }

    pub fn detected(&self, switch: &str) -> Option<&'static Profile> {
        Profile::named(self.traits.get(switch)?.profile.as_ref()?).ok()
    }
}

async fn reload(server: &Server, path: &Path, address: &str) -> Result<Arc<Server>> {
    let (path, old) = (path.to_owned(), &server.config);
    let new = tokio::task::spawn_blocking(move || Config::load(&path)).await??;
    let fixed = [
        ("listen and [tls]", (new.listen, &new.tls) == (old.listen, &old.tls)),
        ("agent_listen and [agent_tls]", new.agent_listen == old.agent_listen),
        ("service_listen and [service_tls]", new.service_listen == old.service_listen),
        ("tunnel_listen and [tunnel_tls]", new.tunnel_listen == old.tunnel_listen),
        ("flow_listen", new.flow_listen == old.flow_listen),
        ("database_url", new.database_url == old.database_url),
        ("simulated", new.simulated == old.simulated),
    ];
    if let Some((key, _)) = fixed.iter().find(|(_, is_same)| !is_same) {
        anyhow::bail!("{key} can change only with a restart");
    }
    new.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    server.store.audit(["SIGHUP", "reload", &new.logins.describe()], Some(200)).await?;
    Server::adopt(Arc::clone(&server.lasting), reachable_at(new, address)).await
}

/// `None` unless some server has stored more of the switches than this one has adopted.
async fn with_what_is_stored(server: &Server) -> Result<Option<Arc<Server>>> {
    let has_all_cables = !server.config.discover || server.store.cable_count().await? == server.history.cables.len();
    if has_all_cables && server.store.traits().await? == server.traits {
        return Ok(None);
    }
    Server::adopt(Arc::clone(&server.lasting), Arc::clone(&server.config)).await.map(Some)
}

pub async fn keep_current(path: &Path, address: &str, mut hangups: Signal, publish: &Sender<Arc<Server>>) {
    let mut discovery = lldp::Discovery::default();
    loop {
        let server = Arc::clone(&publish.borrow());
        tokio::select! {
            _ = hangups.recv() => match reload(&server, path, address).await {
                Ok(new) => {
                    for lost in new.topology.newly_unjudged(&server.topology) {
                        tracing::warn!("this change leaves a link without a verdict: {}", lost.words());
                    }
                    publish.send_replace(new);
                    server.reload_error.send_replace(None);
                    tracing::info!("reloaded the configuration");
                }
                Err(error) => {
                    let lines: Vec<String> = describe(&*error).lines().take(20).map(ledger::model::text::printable).collect();
                    let why = format!("the new one was refused and the old one stands: {}", lines.join("; "));
                    server.reload_error.send_replace(Some(why.clone()));
                    if let Err(error) = server.store.audit(["SIGHUP", "reload", "the old configuration stands"], Some(400)).await {
                        tracing::warn!("cannot write to the audit log: {}", describe(&*error));
                    }
                    tracing::warn!("the configuration: {why}");
                }
            },
            () = sleep((server.config.timing.window * 2).min(Duration::from_secs(30))) => {
                let renewed = async {
                    if !lldp::store_traits(&server).await? && !discovery.is_due() {
                        return Ok(());
                    }
                    // What is known must be in force first, or a cable that is stored already would be new again.
                    if let Some(new) = with_what_is_stored(&server).await? {
                        publish.send_replace(new);
                    }
                    let server = Arc::clone(&publish.borrow());
                    discovery.learn(&server).await?;
                    if let Some(new) = with_what_is_stored(&server).await? {
                        publish.send_replace(new);
                    }
                    anyhow::Ok(())
                };
                if let Err(error) = renewed.await {
                    tracing::warn!("cannot take in what the switches say: {}", describe(&*error));
                }
            }
        }
    }
}
