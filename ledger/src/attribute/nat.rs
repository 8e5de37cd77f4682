//! Bytes that are sent to an address of NAT or a load balancer.
//!
//! The sender sees an address with no agent, yet an agent behind it may count the same bytes under the sender's own
//! address. Or none does: the hosts behind have no agents, or the balancer is a proxy that hides the sender. Which it is
//! shows in the totals, as bytes that a site's agents received and that nobody sent to their own addresses.

use std::collections::BTreeMap;

use super::entries::{Entry, Part};
use crate::model::owner::Role;
use crate::model::time::Span;
use crate::model::traffic::{Framing, Traffic, scale, total};

/// Timing and drops make the totals differ by up to one part in this many.
const NOISE: u64 = 20;

#[derive(Default)]
struct Pair<'a> {
    /// What agents received from known senders, less what those sent to the agents' own addresses.
    surplus: i128,
    through: Vec<(Entry<'a>, Span, Traffic)>,
}

/// A part of some translated traffic, and how many of its bytes may be wrong.
pub struct Share<'a> {
    pub entry: Entry<'a>,
    pub window: Span,
    pub traffic: Traffic,
    pub unsure: u64,
}

/// By the sending and the receiving site.
#[derive(Default)]
pub struct Translated<'a>(BTreeMap<(&'a str, &'a str), Pair<'a>>);

impl<'a> Translated<'a> {
    pub fn received(&mut self, sites: (&'a str, &'a str), bytes: u64) {
        self.0.entry(sites).or_default().surplus += i128::from(bytes);
    }

    pub fn sent_directly(&mut self, sites: (&'a str, &'a str), bytes: u64) {
        self.0.entry(sites).or_default().surplus -= i128::from(bytes);
    }

    pub fn sent_through(&mut self, entry: Entry<'a>, window: Span, traffic: Traffic) {
        self.0.entry(entry.sites).or_default().through.push((entry, window, traffic));
    }

    /// The share that no receiver counted, and bids for the rest.
    pub fn settle(self, framing: Framing) -> Vec<Share<'a>> {
        let mut shares = Vec::new();
        for Pair { surplus, through } in self.0.into_values() {
            let sent = total(through.iter().map(|(.., traffic)| framing.bytes(*traffic)));
            let uncounted = match sent.saturating_sub(crate::model::traffic::clamp(surplus)) {
                little if little <= sent / NOISE => 0,
                nearly_all if nearly_all >= sent - sent / NOISE => sent,
                some => some,
            };
            for (entry, window, traffic) in through {
                let [bytes, frames, padding] =
                    [traffic.bytes, traffic.frames, traffic.padding].map(|all| scale(all, uncounted, sent));
                let own = Traffic { bytes, frames, padding };
                // The share is right for the whole time, but need not be for any one window.
                let margin = if uncounted == 0 || uncounted == sent { NOISE } else { 1 };
                shares.push(Share { entry, window, traffic: own, unsure: framing.bytes(traffic) / margin });
                if entry.role == Role::Opened {
                    let entry = Entry { part: Part::Bid, ..entry };
                    shares.push(Share { entry, window, traffic: traffic.saturating_sub(own), unsure: 0 });
                }
            }
        }
        shares
    }
}
