use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn report(number: u8) -> Vec<u8> {
    [&[number][..], RECORD_MARK, &[number; 95]].concat()
}

fn spool_of(folder: &Path, limit: u64, count: u8) -> Spool {
    let mut spool = Spool::open(folder, limit).unwrap();
    (0..count).for_each(|number| spool.append(report(number)).unwrap());
    spool
}

/// The newest go first, so this puts each batch before the last.
fn send_all(spool: &mut Spool) -> Vec<u8> {
    let mut sent = Vec::new();
    while spool.waiting() > 0 {
        let batch = spool.batch(256);
        assert!(batch.reports.iter().all(|sent| *sent == report(sent[0])));
        sent.splice(0..0, batch.reports.iter().map(|report| report[0]));
        spool.acknowledge(&batch);
    }
    sent
}

#[test]
fn unacknowledged_reports_survive_a_restart_and_acknowledged_ones_leave_no_file() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(spool_of(folder.path(), 1 << 20, 3).batch(256).reports.len(), 3);
    let mut spool = Spool::open(folder.path(), 1 << 20).unwrap();
    spool.append(report(3)).unwrap();
    assert_eq!(send_all(&mut spool), [0, 1, 2, 3]);
    spool.append(report(4)).unwrap();
    assert_eq!(send_all(&mut spool), [4]);
    spool.close();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_full_spool_gives_up_the_oldest_and_counts_them() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = spool_of(folder.path(), 2000, 100);
    let on_disk: u64 = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
    let (lost, sent) = (spool.lost(), send_all(&mut spool));
    assert!(on_disk <= 2000 && lost > 0);
    assert_eq!(sent, (u8::try_from(lost).unwrap()..100).collect::<Vec<_>>());
}

#[test]
fn reports_that_the_disk_refuses_are_still_sent() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = spool_of(&folder.path().join("gone"), 1 << 20, 0);
    fs::remove_dir(folder.path().join("gone")).unwrap();
    assert!(spool.append(report(0)).is_err() && spool.append(report(1)).is_err());
    assert_eq!(send_all(&mut spool), [0, 1]);
}

#[test]
fn a_spool_in_format_1_opens_and_a_newer_one_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut bytes) =
        (folder.path().join("0000000000000000.seg"), include_bytes!("../../../fixtures/format-1/spool.seg").to_vec());
    fs::write(&path, &bytes).unwrap();
    let reports = Spool::open(folder.path(), 1 << 20).unwrap().batch(256).reports;
    assert_eq!(reports, [include_bytes!("../../../fixtures/format-1/host-report.bin")]);

    bytes[4] = 2;
    fs::write(&path, &bytes).unwrap();
    assert!(Spool::open(folder.path(), 1 << 20).err().unwrap().to_string().contains("newer release"));
    assert_eq!(fs::read(&path).unwrap(), bytes);
}

/// Of 10 s, and that large.
fn timed(window: i64, bytes: usize) -> Vec<u8> {
    let facts = vec![wire::proto::Fact { key: String::new(), value: "x".repeat(bytes) }];
    wire::pack(&wire::proto::HostReport {
        start: window * 10_000_000_000,
        duration: 10_000_000_000,
        facts,
        ..Default::default()
    })
}

#[test]
fn an_overflow_is_a_hole_that_outlives_a_restart_and_is_kept_until_the_server_has_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(folder.path(), 4000).unwrap();
    (0..100).for_each(|window| spool.append(timed(window, 100)).unwrap());
    let (lost, mut spool) = (spool.lost(), Spool::open(folder.path(), 4000).unwrap());
    let batch = spool.batch(2);
    assert_eq!(batch.reports, [timed(98, 100), timed(99, 100)]);
    assert_eq!(batch.holes, [Hole { start: 0, end: lost.cast_signed() * 10_000_000_000, reports: lost }]);
    assert_eq!(lost + spool.waiting(), 100);
    spool.acknowledge(&batch);
    assert_eq!(Spool::open(folder.path(), 4000).unwrap().batch(2).holes, []);
}

#[test]
fn a_report_that_is_damaged_while_it_waits_costs_only_itself() {
    let folder = tempfile::tempdir().unwrap();
    let mut spool = Spool::open(folder.path(), 1 << 20).unwrap();
    (0..3).for_each(|window| spool.append(timed(window, 100)).unwrap());
    File::options().write(true).open(spool.path(0)).unwrap().write_all_at(b"?", 200).unwrap();
    let Batch { reports, holes, .. } = spool.batch(256);
    assert_eq!(reports, [timed(0, 100), timed(2, 100)]);
    assert_eq!(holes, [Hole { start: 10_000_000_000, end: 20_000_000_000, reports: 1 }]);
}

/// Cuts, repeats, overwrites and inserts, often with the marks themselves.
fn mangle(bytes: &mut Vec<u8>, random: &mut fastrand::Rng) {
    let (at, length) = (random.usize(..=bytes.len()), random.usize(1..40));
    let (end, from) = ((at + length).min(bytes.len()), random.usize(..=bytes.len()));
    let new: Vec<u8> = match random.u8(..4) {
        0 => Vec::new(),
        1 => bytes[from..(from + length * 8).min(bytes.len())].into(),
        2 => [&RECORD_MARK[..], &[0, 1, u32::MAX, random.u32(..200)][random.usize(..4)].to_le_bytes()].concat(),
        _ => (0..length).map(|_| random.u8(..)).collect(),
    };
    bytes.splice(at..if random.bool() { at } else { end }, new);
}

/// `FUZZ_CASES` makes it longer.
#[test]
fn whatever_is_done_to_a_segment_only_reports_that_were_written_come_out() {
    let (folder, cases) =
        (tempfile::tempdir().unwrap(), std::env::var("FUZZ_CASES").map_or(2000, |n| n.parse().unwrap()));
    let path = spool_of(folder.path(), 1 << 20, 6).path(0);
    let (sound, mut sent) = (fs::read(&path).unwrap(), 0);
    for seed in 0..cases {
        let (random, mut bytes) = (&mut fastrand::Rng::with_seed(seed), sound.clone());
        (0..random.u8(1..6)).for_each(|_| mangle(&mut bytes, random));
        fs::write(&path, &bytes).unwrap();
        match Spool::open(folder.path(), 1 << 20) {
            Ok(mut spool) => sent += send_all(&mut spool).len() as u64,
            Err(error) => assert!(error.to_string().contains("newer release"), "seed {seed}: {error}"),
        }
    }
    assert!(sent > cases, "most reports outlive the damage");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_flipped_byte_costs_one_report_and_a_torn_end_only_the_last(victim in 0..4u8, at in 0..112usize, torn in 1..112usize) {
        let folder = tempfile::tempdir().unwrap();
        let path = spool_of(folder.path(), 1 << 20, 6).path(0);
        let mut bytes = fs::read(&path).unwrap();
        bytes[8 + usize::from(victim) * 112 + at] ^= 0x10;
        fs::write(&path, &bytes[..bytes.len() - torn]).unwrap();
        let mut spool = Spool::open(folder.path(), 1 << 20).unwrap();
        prop_assert_eq!(send_all(&mut spool), (0..5).filter(|&n| n != victim).collect::<Vec<_>>());
        prop_assert!(spool.lost() > 0);
    }
}
