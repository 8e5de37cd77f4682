use std::time::Duration;

use ledger::answer::Verdict;
use ledger::collect::cardinality::{MAX_CLAIMS, Owners, fold};
use ledger::model::host_sample::{Claim, Peer};
use ledger::model::owner::{Kind, Owner, Role};
use ledger::model::prefixes::PeerMap;
use ledger::model::time::{Span, Time};
use ledger::model::traffic::{Traffic, apportion};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::RngSeed;

use crate::network::*;

fn hosts() -> Vec<Host> {
    (0..3).flat_map(|site| (0..3).map(move |n| (site, n))).collect()
}

prop_compose! {
    fn flow()(from in (0..3u8, 0..3u8), to in (0..3u8, 0..3u8), pulled: bool, uid in 1000..1008u32,
              window in 0..WINDOWS, bytes in 1..LINE / 8) -> Flow {
        Flow { from, to, pulled, uid, window, bytes }
    }
}

prop_compose! {
    /// Counters up to 5 s old with a clock up to 1 s off, as the profile allows.
    fn network()(flows in vec(flow(), 0..60), agents in subsequence(hosts(), 0..=9),
                 folding in subsequence(hosts(), 0..=9), age in -1000..6000i64, phase in 0..10_000i64,
                 per_frame in -14..60) -> Network {
        let mut network = Network { agents, folding, age, phase, ..Network::new(flows) };
        network.habits.cache_age = Duration::from_secs(5);
        network.habits.framing.per_frame = per_frame;
        network
    }
}

prop_compose! {
    fn span()(start in 20_000..150_000i64, length in 20_000..120_000i64) -> Span {
        Span::new(Time::from_nanos(start * 1_000_000), Time::from_nanos((start + length) * 1_000_000))
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn claims_sum_to_claimed_and_claimed_plus_unclaimed_is_measured(network in network(), span in span()) {
        for link in ["oslo-ny", "ny-chi"] {
            for direction in network.explain_from(network.samples(), link, span).directions {
                let claimed = direction.claimed_bytes.unwrap();
                prop_assert_eq!(direction.claims.iter().map(|row| row.bytes).sum::<u64>(), claimed);
                prop_assert_eq!(claimed.checked_add_signed(direction.unclaimed_bytes.unwrap()), direction.measured_bytes);
            }
        }
    }

    #[test]
    fn the_order_or_repetition_of_reports_changes_nothing(
        (network, shuffled) in network().prop_flat_map(|network| {
            let samples = network.samples();
            let repeats = samples.iter().step_by(3).cloned();
            let all: Vec<_> = samples.iter().cloned().chain(repeats).collect();
            (Just(network), Just(all).prop_shuffle())
        }),
        span in span(),
    ) {
        for link in ["ny-chi", "chi0"] {
            let in_order = network.explain_from(network.samples(), link, span);
            prop_assert_eq!(network.explain_from(shuffled.clone(), link, span), in_order);
        }
    }

    #[test]
    fn bursts_that_some_agent_saw_always_balance_within_the_stated_uncertainty(mut network in network(), span in span()) {
        let agents = network.agents.clone();
        network.flows.retain(|flow| agents.contains(&flow.from) || agents.contains(&flow.to));
        for direction in network.explain_from(network.samples(), "ny-chi", span).directions {
            prop_assert_eq!(direction.verdict, Verdict::Balanced);
            prop_assert!(direction.unclaimed_bytes.unwrap().unsigned_abs() <= direction.uncertainty_bytes.unwrap());
        }
    }

    #[test]
    fn shares_add_up_and_none_exceeds_its_weight(weights in vec(0..u64::MAX / 64, 1..20), part in 0..=1000u64) {
        let amount = ledger::model::traffic::scale(weights.iter().sum(), part, 1000);
        let shares = apportion(amount, &weights);
        prop_assert_eq!(shares.iter().sum::<u64>(), amount);
        prop_assert!(shares.iter().zip(&weights).all(|(share, weight)| share <= weight));
    }

    #[test]
    fn folding_bounds_a_report_and_keeps_every_byte(count in 0..5000u32, users in 1..400u32, prefixes in 0..200u8) {
        let sites = (0..prefixes).map(|n| (format!("198.18.{n}.0/24").parse().unwrap(), format!("site{n}")));
        let map = PeerMap { prefixes: ledger::model::prefixes::Prefixes::new(sites), ..PeerMap::default() };
        let mut owners = Owners::default();
        let claim = |n: u32| Claim { fare: Default::default(), port: None,
            owner: owners.intern(&Owner { uid: Some(n % users), program: Some(n.to_string()), ..Owner::of_kind(Kind::Process) }),
            role: [Role::Opened, Role::Accepted][n as usize % 2],
            peer: Peer::Address(std::net::Ipv4Addr::from(0xc612_0000 + n * 263 % 0x1_0000).into()),
            rx: Traffic { bytes: u64::from(n % 97) + 60, frames: 1, padding: 0 },
            tx: Traffic { bytes: 54, frames: 1, padding: 6 },
        };
        let claims: Vec<Claim> = (0..count).map(claim).collect();
        let sum = |claims: &[Claim]| claims.iter().fold([Traffic::default(); 2], |[mut rx, mut tx], claim| {
            rx += claim.rx;
            tx += claim.tx;
            [rx, tx]
        });
        let folded = fold(claims.clone(), &mut owners, |address| map.fold(address).filter(|_| prefixes > 0));
        prop_assert_eq!(sum(&folded), sum(&claims));
        prop_assert!(folded.len() <= MAX_CLAIMS);
    }
}
