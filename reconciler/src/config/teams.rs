//! The teams: their users, and where they are told of their own findings.

use lettre::message::Mailbox;

use super::Config;
use super::names::{Once, label, name};
use super::reader::Table;
use super::secrets::secret;
use super::telling::{Address, address_under, mailbox};

pub struct Contact {
    pub webhook: Option<Address>,
    pub mail: Vec<Mailbox>,
}

fn contact(table: &mut Table, has_smtp: bool) -> Option<Contact> {
    if table.has("webhook_url") && table.has("webhook_url_file") {
        table.file.refuse(table.line, "give either webhook_url, or webhook_url_file for an address that is a secret");
    }
    let webhook = address_under(table, "webhook_url", "webhook_url_file");
    if let Some(Address::InFile(path)) = &webhook
        && let Err(why) = secret(path)
    {
        table
            .file
            .warn(table.line, format!("webhook_url_file: {why}; the team's messages wait until that is put right"));
    }
    let mail: Vec<Mailbox> = table.items("mail", mailbox).into_iter().map(|at| at.value).collect();
    if let Some(line) = table.own("mail").filter(|_| !mail.is_empty() && !has_smtp) {
        table.file.refuse(line, "mail: add an [smtp] to send it through");
    }
    (webhook.is_some() || !mail.is_empty()).then_some(Contact { webhook, mail })
}

pub fn read(top: &mut Table, config: &mut Config) {
    let mut names = Once::default();
    let mut users = Once::default();
    let has_smtp = top.has("smtp");
    for mut table in top.sections("team") {
        table.require("name", "\"vision\"");
        let team = name(&mut table, "the team", &mut names).unwrap_or_default();
        for user in table.items("users", label) {
            users.add(table.file, "the user", &user);
            config.teams.insert(user.value, team.clone());
        }
        if let Some(contact) = contact(&mut table, has_smtp) {
            config.telling.policy.reachable.insert(team.clone());
            config.telling.contacts.insert(team, contact);
        }
    }
}
