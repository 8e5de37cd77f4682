use proptest::prelude::*;

use super::shares::sum;
use super::*;
use crate::model::service_port::ServicePort;
use crate::model::traffic::Traffic;

const NIC: u32 = 2;
const DEVICE: u32 = 9;
const HOST: [u8; 4] = [198, 18, 1, 2];
const HEADERS: u64 = 74;

fn user(uid: u32) -> Owner {
    Owner { uid: Some(uid), user: Some(format!("u{uid}")), ..Owner::of_kind(Kind::Process) }
}

fn packets(frames: u64, size: u64) -> Traffic {
    Traffic { bytes: frames * size, frames, padding: 0 }
}

/// One window of a host with one tunnel. Far ends are 198.19.0.N, and the peers inside 198.19.128.N.
#[derive(Default)]
struct Scene {
    counts: Counts,
    decrypted: Decrypted,
    /// The last byte of each address that has an agent, if the server has said. Only 198.19.128.0/24 is in no site.
    agents: Option<Vec<u8>>,
    owners: Owners,
}

impl Scene {
    fn inside(mut self, uid: u32, peer: u8, tx: Traffic) -> Self {
        let ends = Ends::Ip { local: HOST.into(), peer: [198, 19, 128, peer].into() };
        let count = Count { owner: Some(self.owners.intern(&user(uid))), ends, tx, ..Count::default() };
        self.counts.entry(DEVICE).or_default().push(count);
        self
    }

    /// It is on WireGuard's port, and of the socket of user 0.
    fn wire(mut self, end: u8, tx: Traffic) -> Self {
        let ends = Ends::Ip { local: HOST.into(), peer: [198, 19, 0, end].into() };
        let (owner, stand_in) = (Some(self.owners.intern(&user(0))), Some(StandIn::WireGuard(DEVICE)));
        self.counts.entry(NIC).or_default().push(Count { owner, stand_in, ends, tx, ..Count::default() });
        self
    }

    /// Each name's bytes to each far end, which is 0 where it is left unknown.
    fn divide(mut self, divider: &mut Divider, carrier: &Carrier) -> BTreeMap<(String, u8), u64> {
        let host = Addresses { own: vec![IpAddr::from(HOST).into()], ..Addresses::default() };
        let on_the_nic =
            |counts: &Counts| sum(counts.get(&NIC).into_iter().flatten().map(|count| [count.rx, count.tx]));
        let before = on_the_nic(&self.counts);
        let tunnel = Tunnel { index: DEVICE, name: "wg0".into(), carrier: carrier.clone() };
        let mut fold = |address: IpAddr| {
            let IpAddr::V4(v4) = address else { return None };
            let prefix = IpNet::new(address, if v4.octets()[2] == 128 { 0 } else { 24 }).unwrap().trunc();
            let has_agent = self.agents.as_ref()?.contains(&v4.octets()[3]);
            Some(Peer::Folded { prefix, has_agent, site: None, rack: Default::default() })
        };
        let window = Window { counts: &mut self.counts, owners: &mut self.owners, host: &host, fold: &mut fold };
        let is_offloaded = before == [Traffic::default(); 2];
        divider.divide(window, &[tunnel], self.decrypted);
        assert!(on_the_nic(&self.counts) == before || is_offloaded);
        let mut named = BTreeMap::new();
        for count in self.counts.get(&NIC).into_iter().flatten() {
            let owner = &self.owners.list()[count.owner.unwrap()];
            let end = if let Some(IpAddr::V4(end)) = peer_of(count) { end.octets()[3] } else { 0 };
            let name = owner.user.clone().unwrap_or(owner.what());
            *named.entry((name, end)).or_default() += count.rx.bytes + count.tx.bytes;
        }
        named
    }
}

fn rows<const N: usize>(rows: [(&str, u8, u64); N]) -> BTreeMap<(String, u8), u64> {
    rows.map(|(name, end, bytes)| ((name.to_owned(), end), bytes)).into()
}

fn wireguard() -> Carrier {
    let route = |prefix: &str, end| (prefix.parse().unwrap(), [198, 19, 0, end].into());
    Carrier::WireGuard(vec![route("0.0.0.0/0", 1), route("198.19.128.2/32", 2)])
}

#[test]
fn small_packets_pay_for_their_own_headers_and_each_far_end_has_its_own_users() {
    let scene = Scene::default().inside(1, 1, packets(1000, 100)).inside(2, 1, packets(1000, 1400));
    let scene = scene.wire(1, packets(2000, 750 + HEADERS)).inside(3, 2, packets(10, 100)).wire(2, packets(10, 174));
    let expected = rows([("u1", 1, 174_000), ("u2", 1, 1_474_000), ("u3", 2, 1740)]);
    assert_eq!(scene.divide(&mut Divider::default(), &wireguard()), expected);
}

#[test]
fn what_waits_in_the_tunnel_keeps_its_owner_and_what_was_dropped_takes_nothing_from_the_next() {
    let (mut divider, full) = (Divider::default(), 1000 + HEADERS);
    let begun = || Scene::default().inside(1, 1, packets(1000, 1000)).wire(1, packets(400, full));
    begun().divide(&mut divider, &wireguard());
    let tail = Scene::default().wire(1, packets(600, full)).divide(&mut divider, &wireguard());
    assert_eq!(tail, rows([("u1", 1, 600 * full)]));

    begun().divide(&mut divider, &wireguard());
    let next = Scene::default().inside(2, 1, packets(500, 1000)).wire(1, packets(500, full));
    assert_eq!(next.divide(&mut divider, &wireguard()), rows([("u2", 1, 500 * full)]));
}

#[test]
fn a_programs_far_ends_are_told_by_their_sizes_and_nobody_is_named_where_those_are_alike() {
    let (mut divider, program, full) = (Divider::default(), Carrier::Program(user(0).into()), 1000 + HEADERS);
    let two = |second: u64| {
        let first = Scene::default().inside(1, 1, packets(1000, 1000)).wire(1, packets(1000, full));
        first.inside(2, 2, packets(second, 1000)).wire(2, packets(second, full))
    };
    let nobody = rows([("tunnel wg0", 1, 1000 * full), ("tunnel wg0", 2, 1000 * full)]);
    assert_eq!(two(1000).divide(&mut divider, &program), nobody);
    assert_eq!(two(300).divide(&mut divider, &program), rows([("u1", 1, 1000 * full), ("u2", 2, 300 * full)]));
    assert_eq!(two(1000).divide(&mut divider, &program), rows([("u1", 1, 1000 * full), ("u2", 2, 1000 * full)]));
}

#[test]
fn a_user_is_not_given_what_is_far_more_than_went_into_the_tunnel() {
    let scene = Scene::default().inside(1, 1, packets(10, 1000)).wire(1, packets(1000, 1000 + HEADERS));
    assert_eq!(
        scene.divide(&mut Divider::default(), &wireguard()),
        rows([("u1", 1, 10_740), ("tunnel wg0", 1, 1_063_260)])
    );
}

#[test]
fn what_was_sent_to_a_peer_that_the_tunnel_cannot_reach_is_not_charged_to_the_one_that_it_can() {
    let (program, full) = (Carrier::Program(user(0).into()), 1000 + HEADERS);
    let beside = |lost| {
        let scene = Scene::default().inside(1, 1, packets(lost, 1000)).inside(2, 2, packets(2000, 1000));
        scene.wire(2, packets(2000, full)).divide(&mut Divider::default(), &program)
    };
    assert_eq!([beside(6000), beside(500)], [(); 2].map(|()| rows([("u2", 2, 2000 * full)])));
    assert_eq!(beside(2000), rows([("tunnel wg0", 2, 2000 * full)]));
    let overloaded = Scene::default().inside(1, 1, packets(9000, 1000)).wire(1, packets(2000, full));
    assert_eq!(overloaded.divide(&mut Divider::default(), &program), rows([("u1", 1, 2000 * full)]));
}

#[test]
fn what_a_tuns_program_moves_for_itself_stays_its_own() {
    let scene = Scene::default().wire(3, packets(9000, 1500));
    assert_eq!(scene.divide(&mut Divider::default(), &Carrier::Program(user(0).into())), rows([("u0", 3, 13_500_000)]));
}

#[test]
fn a_gateway_claims_only_the_headers_of_what_another_agent_counts_and_all_of_what_none_does() {
    let through = |uid: Option<u32>, local: [u8; 4], peer: [u8; 4], agents: Option<&[u8]>| {
        let mut scene =
            Scene { agents: agents.map(Vec::from), ..Scene::default() }.wire(1, packets(1000, 1000 + HEADERS));
        let (owner, ends) =
            (uid.map(|uid| scene.owners.intern(&user(uid))), Ends::Ip { local: local.into(), peer: peer.into() });
        scene.counts.insert(DEVICE, vec![Count { owner, ends, tx: packets(1000, 1000), ..Count::default() }]);
        scene.divide(&mut Divider::default(), &wireguard())
    };
    let (near, far, in_no_site) = ([198, 18, 1, 50], [198, 18, 2, 60], [198, 19, 128, 9]);
    let headers_beside = |name| rows([(name, 0, 1_014_000), ("tunnel wg0", 1, 60_000)]);
    for agent in [50, 60] {
        assert_eq!(through(None, near, far, Some(&[agent])), headers_beside("forwarded in tunnel wg0"));
    }
    assert_eq!(through(Some(7), HOST, far, Some(&[60])), headers_beside("u7"));
    assert_eq!(through(Some(7), HOST, far, Some(&[2])), rows([("u7", 1, 1_074_000)]));
    assert_eq!(through(None, near, far, Some(&[])), rows([("tunnel wg0", 1, 1_074_000)]));
    assert_eq!(through(None, near, in_no_site, Some(&[50])), rows([("tunnel wg0", 1, 1_074_000)]));
    assert_eq!(through(None, near, far, None), rows([("forwarded in tunnel wg0", 1, 1_074_000)]));
}

#[test]
fn ipsec_that_is_decrypted_before_tc_is_counted_once_and_so_is_what_passes_it_twice() {
    let ends = Ends::Ip { local: HOST.into(), peer: [198, 19, 0, 1].into() };
    let arriving = |encrypted: bool| {
        let mut scene = Scene::default();
        let plain =
            Count { owner: Some(scene.owners.intern(&user(1))), ends, rx: packets(100, 1000), ..Count::default() };
        let port = Some(ServicePort { protocol: 50, port: 0 });
        let sealed = Count { ends, port, rx: packets(100, 1054), ..Count::default() };
        scene.decrypted.by_far_end.insert(NIC, vec![plain]);
        scene.counts.insert(NIC, Vec::from_iter(encrypted.then_some(sealed)));
        scene.divide(&mut Divider::default(), &wireguard())
    };
    assert_eq!([arriving(true), arriving(false)], [rows([("u1", 1, 105_400)]), rows([("u1", 1, 100_000)])]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(22), ..ProptestConfig::default() })]

    /// `Scene::divide` holds the sums.
    #[test]
    fn no_byte_or_frame_is_added_or_lost(
        windows in prop::collection::vec(prop::collection::vec((0..4u32, 1..4u8, 1..3000u64, 40..1500u64), 0..8), 1..4),
        is_the_kernels: bool,
    ) {
        let carrier = if is_the_kernels { wireguard() } else { Carrier::Program(user(0).into()) };
        let mut divider = Divider::default();
        for window in windows {
            let wire: u64 = window.iter().filter(|one| one.0 == 0).map(|&(.., frames, size)| frames * size).sum();
            let scene = window.into_iter().fold(Scene::default(), |scene, (uid, peer, frames, size)| match uid {
                0 => scene.wire(peer, packets(frames, size)),
                _ => scene.inside(uid, peer, packets(frames, size)),
            });
            prop_assert_eq!(scene.divide(&mut divider, &carrier).values().sum::<u64>(), wire);
        }
    }
}
