//! What a NIC's RDMA counters make of `host`. The counters are invented; soft RoCE's are tested in the lab.

use ledger::collect::rdma::unnamed;
use ledger::diagnose::diagnosis::CauseKind::{self, *};
use ledger::diagnose::diagnosis::{Diagnosis, Loss};
use ledger::diagnose::rules::{Case, PortSide, Usage, diagnose};
use ledger::model::host_health::Signal::{self, *};
use ledger::model::host_health::{KernelDrops, Nic, Rise, Source, Vitals};
use ledger::model::owner::{Kind, Owner, RDMA};
use ledger::model::traffic::Traffic;

use crate::network::windows;

fn job(number: &str, via: Option<&str>) -> Owner {
    Owner { uid: Some(1001), job: Some(number.into()), via: via.map(String::from), ..Owner::of_kind(Kind::Process) }
}

/// Each signal rose by so much in ten seconds, in which a million packets passed. Job 5 uses only TCP.
fn case(signals: &[(Signal, u64)], dropped_by_the_switch: u64, user: Owner) -> Case {
    let span = windows(10, 11);
    let rise = |&(signal, total): &(Signal, u64)| Rise {
        signal,
        counter: format!("{signal:?}"),
        place: None,
        span,
        total,
        worst: total / 10,
        packets: 1_000_000,
    };
    let known = [RdmaMarked, RdmaResent, PauseReceived].into_iter().collect();
    let nic = Nic { name: "eth0".into(), known, rises: signals.iter().map(rise).collect(), ..Nic::default() };
    let rises = Vec::from_iter((dropped_by_the_switch > 0).then(|| rise(&(DroppedOut, dropped_by_the_switch))));
    let port =
        PortSide { interface: "eth0".into(), port: "leaf:7".into(), reported: true, rises, ..PortSide::default() };
    let moved = |owner, bytes| {
        let traffic = Traffic { bytes, frames: 1, padding: 0 };
        Usage { interface: "eth0".into(), span, owner, rx: traffic, tx: traffic }
    };
    Case {
        span: windows(0, 30),
        vitals: Vitals { watched: vec![windows(0, 30)], nics: vec![nic], ..Vitals::default() },
        ports: vec![port],
        usage: vec![moved(user, 1_000_000_000), moved(job("5", None), 1000)],
        ..Case::default()
    }
}

fn host(signals: &[(Signal, u64)], dropped_by_the_switch: u64, user: Owner) -> Diagnosis {
    diagnose(&case(signals, dropped_by_the_switch, user))
}

fn kinds(answer: &Diagnosis) -> Vec<(CauseKind, Option<CauseKind>)> {
    answer.causes.iter().map(|cause| (cause.cause, cause.leads_to)).collect()
}

fn hurt(answer: &Diagnosis) -> Vec<String> {
    answer.hurt.iter().map(|one| one.owner.as_ref().and_then(Owner::workload).unwrap_or(one.text.clone())).collect()
}

fn evidence(answer: &Diagnosis) -> String {
    answer.causes.iter().flat_map(|cause| &cause.evidence).map(|step| format!("{}\n", step.text)).collect()
}

#[test]
fn loss_follows_the_switchs_drops_or_stands_beside_a_port_that_dropped_nothing() {
    let signals = [(RdmaOutOfSequence, 5000), (RdmaMarked, 90_000), (PauseReceived, 30)];
    let here = host(&signals, 5000, job("7", Some(RDMA)));
    assert_eq!(kinds(&here), [(SwitchCongestion, Some(RdmaLoss)), (RdmaLoss, None)]);
    let elsewhere = host(&signals, 0, job("7", Some(RDMA)));
    assert_eq!((kinds(&elsewhere), hurt(&elsewhere)), (vec![(RdmaLoss, None)], vec!["job 7".into()]));
    for words in ["RdmaMarked +90,000", "30 pause or PFC frames", "leaf:7 dropped 0 packets"] {
        assert!(evidence(&elsewhere).contains(words), "{}", evidence(&elsewhere));
    }
}

#[test]
fn congestion_marks_alone_page_nobody_and_list_the_jobs_that_shared_the_device() {
    let shared = Owner { shared_by: ["job 7".into(), "job 8".into()].into(), ..unnamed() };
    let answer = host(&[(RdmaSlowed, 90_000)], 0, shared.clone());
    assert_eq!((kinds(&answer), answer.causes[0].loss), (vec![(RdmaCongestion, None)], Loss::Possible));
    assert!(hurt(&answer)[0].starts_with("job 7, job 8 together moved 2"), "{:?}", answer.hurt);
    let paused = host(&[(RdmaSlowed, 90_000), (PauseReceived, 9000)], 0, shared);
    assert_eq!(kinds(&paused), [(PauseFrames, Some(RdmaCongestion)), (RdmaCongestion, None)]);
}

#[test]
fn a_slow_receiver_is_its_own_jobs_fault_and_no_loss_in_the_network_at_either_end() {
    let receiver = host(&[(RdmaNoBuffer, 5000), (RdmaOutOfSequence, 5000)], 0, job("7", Some(RDMA)));
    assert_eq!((kinds(&receiver), &receiver.causes[0].owner), (vec![(SlowReader, None)], &Some(job("7", Some(RDMA)))));
    let sender = host(&[(RdmaPeerNotReady, 5000), (RdmaResent, 5000)], 0, job("7", Some(RDMA)));
    assert_eq!((kinds(&sender), hurt(&sender)), (vec![], vec!["job 7".into()]));
    assert!(sender.notes.iter().any(|note| note.contains("another host is slow")), "{:?}", sender.notes);
}

#[test]
fn the_marks_of_a_healthy_fabric_are_no_cause() {
    let answer = host(&[(RdmaMarked, 2000), (RdmaResent, 3)], 0, job("7", Some(RDMA)));
    assert_eq!((kinds(&answer), hurt(&answer)), (vec![], vec![]));
    assert!(
        answer.ruled_out.contains(&"RoCE congestion".into()) && answer.notes[0].contains("RdmaResent"),
        "{answer:#?}"
    );
}

#[test]
fn the_hosts_own_firewall_is_the_root_of_a_loss_only_if_it_dropped_enough_of_roces_packets() {
    let with = |port, total| {
        let mut case = case(&[(RdmaOutOfSequence, 5000)], 0, job("7", Some(RDMA)));
        case.vitals.drops.push(KernelDrops {
            span: windows(10, 11),
            reason: "NETFILTER_DROP".into(),
            traced: true,
            wanted: true,
            protocol: 17,
            port: Some(port),
            total,
            worst: total / 10,
            ..KernelDrops::default()
        });
        diagnose(&case)
    };
    let blocked = with(4791, 5000);
    assert_eq!(kinds(&blocked), [(FirewallDrop, Some(RdmaLoss)), (RdmaLoss, None)]);
    assert!(blocked.causes[1].remedy.contains("nft list ruleset") && hurt(&blocked) == ["job 7"], "{blocked:#?}");
    assert_eq!(blocked.notes, [""; 0]);
    for other in [with(4791, 50), with(53, 5000)] {
        assert_eq!(kinds(&other), [(RdmaLoss, None), (FirewallDrop, None)]);
    }
}

#[test]
fn a_loss_rules_out_no_mtu_on_the_path_and_is_sure_of_no_victim_among_several_jobs() {
    let with = |signals| {
        let mut case = case(signals, 0, job("7", Some(RDMA)));
        case.usage[1].owner = job("8", Some(RDMA));
        case.vitals.seen.add(Source::DropReasons);
        diagnose(&case)
    };
    let [sound, lossy] = [with(&[]), with(&[(RdmaResent, 5000)])];
    assert_eq!([&sound, &lossy].map(|answer| answer.ruled_out.contains(&"MTU mismatches".into())), [true, false]);
    assert_eq!(lossy.hurt.iter().filter(|one| one.text.ends_with("which jobs were hurt")).count(), 2, "{lossy:#?}");
}
