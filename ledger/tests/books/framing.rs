//! Switches whose platforms count a frame differently, with nothing to tell them apart.

use ledger::answer::{Direction, Verdict};
use ledger::model::port_sample::{Field, Habits};
use ledger::model::traffic::{Framing, FramingDoubt};

use crate::network::*;

/// A full link whose switches are taken to count 14 B a frame less than the agents, or up to 4 more.
fn junos(really: i32, declared: Option<i32>, unclaimed: u64) -> Direction {
    let steady =
        |from, bytes| (0..WINDOWS).map(move |window| Flow { from, to: (CHI, 0), pulled: true, uid: 1, window, bytes });
    let mut network = Network::new(steady((NY, 0), 1200 * MB));
    network.habits.framing = Framing { per_frame: really, padded: false };
    let mut samples = network.samples();
    for (name, field) in [("ny-sw:east", Field::OutOctets), ("chi-sw:west", Field::InOctets)] {
        edit_port(&mut samples, name, |window, sample| {
            sample.set(field, sample.get(field).unwrap() + window * unclaimed)
        });
    }
    network.habits.framing.per_frame = -14;
    network.habits.framing_doubt = FramingDoubt { fewer: 0, more: 18 };
    network.links[1].framing = declared;
    network.explain_from(samples, "ny-chi", windows(1, WINDOWS - 2)).directions.remove(0)
}

#[test]
fn a_difference_that_one_of_the_platforms_framings_explains_is_no_gap_and_no_overclaim() {
    for really in [-14, 0, 4] {
        let way = junos(really, None, 0);
        assert_eq!((way.verdict, way.framing_range), (Verdict::Balanced, Some([-14, 4])), "{really}");
    }
}

#[test]
fn a_difference_that_none_explains_still_shows_and_a_framing_that_is_given_leaves_no_doubt() {
    assert_eq!(junos(4, None, 40 * MB).verdict, Verdict::Gap);
    assert_eq!(junos(-70, None, 0).verdict, Verdict::Overclaimed);
    let declared = junos(50, Some(-14), 0);
    assert_eq!((declared.verdict, declared.framing_range), (Verdict::Gap, None));
}

#[test]
fn what_a_switch_is_said_to_count_more_is_no_longer_added_for_the_wire() {
    let doubt = FramingDoubt { fewer: 0, more: 18 };
    let mx = Habits {
        framing: Framing { per_frame: -14, padded: false },
        framing_doubt: doubt,
        wire_overhead: 38,
        ..Habits::LINUX
    };
    let found = [-14, 4, 54].map(|per_frame| mx.counting(per_frame)).map(|own| (own.wire_overhead, own.framing.padded));
    assert_eq!(found, [(38, false), (20, true), (20, true)]);
}
