use super::*;

fn leaf(field: Field, value: u64) -> News {
    News { sample: PortSample::default().with(field, value), ..News::of("Et1") }
}

fn add(gatherer: &mut Gatherer, second: i64, news: News) -> bool {
    gatherer.add(vec![news], Time::from_secs(second), Time::from_secs(second))
}

fn values(gatherer: &mut Gatherer, field: Field) -> Vec<u64> {
    gatherer.take(Span::default()).ports[0].samples.iter().filter_map(|sample| sample.get(field)).collect()
}

#[test]
fn leaves_of_one_instant_make_one_sample_which_carries_the_speed_heard_earlier() {
    let mut gatherer = Gatherer::default();
    assert!(!add(&mut gatherer, 1, leaf(Field::Speed, 1000)));
    assert_eq!(gatherer.take(Span::default()).ports, []);
    assert!(add(&mut gatherer, 12, leaf(Field::InOctets, 5)) && add(&mut gatherer, 12, leaf(Field::OutOctets, 6)));
    let expected = PortSample::new(Time::from_secs(12))
        .with(Field::InOctets, 5)
        .with(Field::OutOctets, 6)
        .with(Field::Speed, 1000);
    assert_eq!(gatherer.take(Span::default()).ports[0].samples, [expected]);
}

#[test]
fn a_flood_of_samples_is_bounded_and_keeps_the_newest() {
    let mut gatherer = Gatherer::default();
    assert!((1..=1000).all(|n| add(&mut gatherer, n, leaf(Field::InOctets, n.cast_unsigned()))));
    let kept = values(&mut gatherer, Field::InOctets);
    assert_eq!((kept.len(), kept.first(), kept.last()), (MAX_SAMPLES, Some(&1), Some(&1000)));
}

#[test]
fn packets_that_come_a_leaf_at_a_time_are_added_up_once_all_are_known() {
    let mut gatherer = Gatherer::default();
    for (second, cast, value) in [(1, 0, 100), (2, 1, 20), (3, 2, 3), (11, 0, 200), (12, 1, 21), (21, 0, 300)] {
        let mut news = News::of("Et1");
        news.by_cast[0][cast] = Some(value);
        add(&mut gatherer, second, news);
    }
    assert_eq!(values(&mut gatherer, Field::InPackets), [223, 324]);
}

#[test]
fn a_counter_that_is_left_out_is_zero_only_where_the_switch_omits_zeros_and_only_until_it_is_seen() {
    for (omits_zeros, expected) in [(false, &[7][..]), (true, &[0, 7])] {
        let (mut gatherer, mut seen) = (Gatherer { omits_zeros, ..Gatherer::default() }, Vec::new());
        for (second, discards) in [(1, None), (2, Some(7)), (3, None)] {
            add(&mut gatherer, second, leaf(Field::InOctets, 5));
            discards.map(|value| add(&mut gatherer, second, leaf(Field::OutDiscards, value)));
            seen.extend(values(&mut gatherer, Field::OutDiscards));
        }
        assert_eq!(seen, expected);
    }
}

#[test]
fn a_queue_that_appears_or_is_cleared_makes_no_jump_in_the_ports_drops() {
    let mut gatherer = Gatherer::default();
    for (second, (name, part, value)) in
        (1..).zip([("0", 0, 9000), ("0", 0, 9005), ("1", 0, 7000), ("0", 1, 500), ("1", 0, 2), ("1", 0, 3)])
    {
        let mut queue = Queue::default();
        queue.drops[part] = Some(value);
        add(&mut gatherer, second, News { queues: vec![(name.into(), queue)], ..News::of("Et1") });
    }
    assert_eq!(values(&mut gatherer, Field::QueueDrops), [0, 5, 5, 5, 5, 6]);
}

#[test]
fn a_port_is_named_after_its_only_neighbour_until_that_has_aged_out() {
    let mut gatherer = Gatherer { label_life: Duration::from_secs(100), ..Gatherer::default() };
    let mut named = |second, heard: &[&str]| {
        let neighbour =
            |name: &&str| (name.to_string(), Neighbour { system: Some(name.to_string()), ..Neighbour::default() });
        add(
            &mut gatherer,
            second,
            News { neighbours: heard.iter().map(neighbour).collect(), ..leaf(Field::InOctets, 1) },
        );
        gatherer.take(Span::new(Time::from_secs(second), Time::from_secs(second))).ports.remove(0).labels.neighbour
    };
    let names = [named(0, &["a"]), named(60, &["b"]), named(120, &[]), named(180, &[])];
    assert_eq!(names, [Some("a".into()), None, Some("b".into()), None]);
}

#[test]
fn a_port_that_is_down_says_whether_it_was_shut_down_even_once_its_counters_have_stopped() {
    let mut gatherer = Gatherer::default();
    let mut state = |second, enabled, up, octets: Option<u64>| {
        add(&mut gatherer, second, News { enabled: Some(enabled), ..leaf(Field::Up, up) });
        octets.map(|octets| add(&mut gatherer, second, leaf(Field::InOctets, octets)));
        values(&mut gatherer, Field::Up)
    };
    let states = [state(1, true, 1, Some(5)), state(2, true, 0, Some(5)), state(3, false, 0, None)];
    assert_eq!(states, [[1], [0], [SHUT_DOWN]]);
}

#[test]
fn the_time_of_a_ports_last_change_gives_its_transitions_also_where_its_state_looks_the_same() {
    let mut gatherer = Gatherer::default();
    for (second, up, millis) in [(10, 1, 500), (20, 1, 510), (30, 1, 24_000), (40, 0, 38_000), (50, 0, 38_000)] {
        add(&mut gatherer, second, News { last_change: Some(Duration::from_millis(millis)), ..leaf(Field::Up, up) });
    }
    assert_eq!(values(&mut gatherer, Field::Transitions), [0, 0, 2, 3, 3]);
}

#[test]
fn a_port_that_the_switch_no_longer_tells_of_is_gone() {
    let mut gatherer = Gatherer { label_life: Duration::from_secs(100), ..Gatherer::default() };
    add(&mut gatherer, 0, leaf(Field::InOctets, 1));
    let mut ports_at = |second| {
        add(&mut gatherer, second, News { name: "Et1/1".into(), ..leaf(Field::InOctets, 1) });
        gatherer.outlets().into_keys().collect::<Vec<_>>()
    };
    assert_eq!([ports_at(50), ports_at(200)], [&["Et1", "Et1/1"][..], &["Et1/1"]]);
}

#[test]
fn a_clock_that_is_set_back_or_stands_still_gives_way_to_the_time_of_arrival() {
    let placed = |stamps: [i64; 4]| {
        let mut gatherer = Gatherer::default();
        for (arrived, stamp) in [100, 110, 120, 130].into_iter().zip(stamps) {
            for field in [Field::InOctets, Field::InPackets] {
                let news = vec![leaf(field, u64::try_from(arrived).unwrap())];
                gatherer.add(news, Time::from_secs(stamp), Time::from_secs(arrived));
            }
        }
        let samples = gatherer.take(Span::default()).ports.remove(0).samples;
        assert!(samples.is_sorted_by_key(|sample| sample.get(Field::InOctets)));
        assert!(samples.iter().all(|sample| sample.get(Field::InOctets) == sample.get(Field::InPackets)));
        samples.iter().map(|sample| sample.at.nanos() / 1_000_000_000).collect::<Vec<_>>()
    };
    assert_eq!(placed([99, 109, 99, 109]), [99, 109, 120, 130]);
    assert_eq!(placed([99, 99, 99, 129]), [99, 110, 120, 129]);
    assert_eq!(placed([99, 103, 104, 129]), [99, 103, 104, 129]);
}

#[test]
fn byte_counters_that_lack_a_direction_or_all_stand_still_are_warned_of() {
    let mut gatherer = Gatherer::default();
    add(&mut gatherer, 0, leaf(Field::InOctets, 5));
    assert!(gatherer.warning().is_some_and(|warning| warning.starts_with("no port gives its bytes out")));
    let both = |bytes| {
        let sample = PortSample::default().with(Field::InOctets, bytes).with(Field::OutOctets, 1);
        News { sample, ..News::of("Et1") }
    };
    add(&mut gatherer, 1, both(5));
    add(&mut gatherer, 200, both(5));
    assert_eq!(gatherer.warning(), None);
    let neighbour = Neighbour { system: Some("core".into()), ..Neighbour::default() };
    add(&mut gatherer, 201, News { neighbours: vec![("1".into(), neighbour)], ..both(5) });
    assert!(gatherer.warning().is_some_and(|warning| warning.contains("stood still")));
    add(&mut gatherer, 202, both(6));
    assert_eq!(gatherer.warning(), None);
}
