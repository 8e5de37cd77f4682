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

fn send_all(spool: &mut Spool) -> Vec<u8> {
    let mut sent = Vec::new();
    while spool.waiting() > 0 {
        let batch = spool.batch();
        assert!(batch.reports.iter().all(|sent| *sent == report(sent[0])));
        sent.extend(batch.reports.iter().map(|report| report[0]));
        spool.acknowledge(&batch);
    }
    sent
}

#[test]
fn unacknowledged_reports_survive_a_restart_and_acknowledged_ones_leave_no_file() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(spool_of(folder.path(), 1 << 20, 3).batch().reports.len(), 3);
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
    let reports = Spool::open(folder.path(), 1 << 20).unwrap().batch().reports;
    assert_eq!(reports, [include_bytes!("../../../fixtures/format-1/host-report.bin")]);

    bytes[4] = 2;
    fs::write(&path, &bytes).unwrap();
    assert!(Spool::open(folder.path(), 1 << 20).err().unwrap().to_string().contains("newer release"));
    assert_eq!(fs::read(&path).unwrap(), bytes);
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
