//! Days of failovers on three sites with fabrics, in which every byte is some agent's to claim.

use std::ops::Range;

use fastrand::Rng;
use ledger::answer::Verdict;
use ledger::query::figures::Options;
use ledger::query::in_memory::Pipeline;

use super::Mesh;
use crate::simulator::LINE;
use crate::simulator::curve::{Curve, between};

const HOUR: f64 = 3600.0;
const SITES: [&str; 3] = ["ny", "chi", "lon"];
/// The links between the sites, and in each site the uplinks of two leaves and those to the border.
pub const LINKS: u64 = 12;

/// Each site has `SITE-a` and `SITE-b` with agents under its first leaf, and `SITE-c` and `SITE-filer` under its second.
pub fn triangle(seed: u64, length: f64) -> Mesh {
    let mut mesh = Mesh::new(seed, length);
    for site in SITES {
        mesh.node(&format!("{site}-border"));
        mesh.leaf_and_spine(site, 2);
        for (host, leaf) in [("a", 1), ("b", 1), ("c", 2), ("filer", 2)] {
            mesh.host(&format!("{site}-{host}"), &format!("{site}-leaf{leaf}"), host != "filer");
        }
    }
    for (a, b) in [("ny", "chi"), ("ny", "lon"), ("lon", "chi")] {
        mesh.cable(&format!("{a}-border"), &format!("{b}-border"));
    }
    mesh
}

/// Every three hours or so a link is cut, flaps, or is avoided one way or both.
fn add_troubles(mesh: &mut Mesh, random: &mut Rng) {
    let is_of_switches = |&cable: &usize| mesh.cables[cable].ends.iter().all(|&end| !mesh.nodes[end].is_host);
    let (between_sites, inside): (Vec<usize>, Vec<usize>) =
        (0..mesh.cables.len()).filter(is_of_switches).partition(|&cable| mesh.is_between_sites(&mesh.cables[cable]));
    let mut at = between(random, 600.0..HOUR);
    while at < mesh.length {
        let those = if random.u8(..4) == 0 { &inside } else { &between_sites };
        let cable = &mut mesh.cables[those[random.usize(..those.len())]];
        let mut spell = |random: &mut Rng, lengths: Range<f64>| {
            let start = at + between(random, 15.0..90.0);
            at = start + between(random, lengths);
            start..at
        };
        match random.u8(..5) {
            0 | 1 => cable.down.push(spell(random, 20.0..HOUR)),
            2 => (0..random.u8(3..12)).for_each(|_| cable.down.push(spell(random, 2.0..60.0))),
            3 => cable.avoided[random.usize(..2)].push(spell(random, 30.0..HOUR)),
            _ => {
                let time = spell(random, 30.0..HOUR);
                cable.avoided.iter_mut().for_each(|all| all.push(time.clone()));
            }
        }
        at += between(random, 300.0..5.0 * HOUR);
    }
}

/// By turns all borders give their routes, none does, and some do. Those that do can be 70 s late.
pub fn troubled(seed: u64, length: f64) -> Mesh {
    let (random, mut mesh) = (&mut Rng::with_seed(seed), triangle(seed, length));
    mesh.cache = [0.0, 2.0, 5.0, 30.0][random.usize(..4)];
    mesh.convergence = [between(random, 0.05..8.0), between(random, 1.0..14.0)];
    (mesh.sends_blindly, mesh.tunnel) = (random.bool(), if random.u8(..5) == 0 { 50 } else { 0 });
    mesh.has_routes = !seed.is_multiple_of(3) || random.bool();
    for node in &mut mesh.nodes {
        let tells = node.name.ends_with("border") && [true, false, random.bool()][(seed % 3) as usize];
        node.tells_routes = tells.then(|| between(random, 0.0..[1.0, 70.0][random.clone().usize(..2)]));
        node.folds = random.u8(..4) == 0;
    }
    let hosts: Vec<_> = mesh.nodes.iter().filter(|node| node.is_host).cloned().collect();
    while mesh.flows.len() < 10 {
        let [from, to] = [0, 1].map(|_| &hosts[random.usize(..hosts.len())]);
        if from.name != to.name && to.has_agent {
            let (all, most) = (0.0..length, LINE * between(random, 0.005..0.1));
            let curve = match random.u8(..4) {
                0 => Curve::bursty(random, all, most, [8.0, 12.0], false),
                1 => Curve::heavy_tailed(random, all, most, 15.0),
                2 => Curve::constant(all, most),
                _ => Curve::daily(random, all, most),
            };
            let (user, frame) = (format!("u{}", mesh.flows.len()), [1514, 1514, 590, 128][random.usize(..4)]);
            mesh.pull(&from.name, &to.name, &user, curve).frame = frame;
        }
    }
    add_troubles(&mut mesh, random);
    mesh
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub minutes: u64,
    /// Those with a verdict both ways.
    pub judged: u64,
    /// Each wrong verdict, with its link, its time and its reason.
    pub gaps: Vec<String>,
    pub overclaims: Vec<String>,
}

/// Asks about every link for each minute, for three minutes at a time as a look for findings does, and for each hour.
pub fn judge(mesh: &Mesh) -> Outcome {
    let (topology, played, mut outcome) = (mesh.topology(), mesh.play(), Outcome::default());
    let links = topology.watched_shared();
    let options = Options { rows: 0, brief: true, claims_only_in_trouble: true, ..Options::default() };
    for hour in (0..).map(|hour| f64::from(hour) * HOUR + 300.0).take_while(|start| start + 600.0 < mesh.length) {
        let end = (hour + HOUR).min(mesh.length - 300.0);
        let books = played.books(&topology, hour - 300.0..end + 300.0);
        let pipeline = Pipeline::new(&books, 1);
        for (length, link) in
            [60.0, 180.0, end - hour].into_iter().flat_map(|length| links.iter().map(move |link| (length, link)))
        {
            for start in (0..).map(|step| hour + f64::from(step) * length).take_while(|start| start + length <= end) {
                let answer = pipeline.explain(link, mesh.span(start..start + length), &options);
                outcome.minutes += u64::from(length == 60.0);
                outcome.judged += u64::from(length == 60.0 && answer.verdict() != Verdict::Unknown);
                for way in
                    answer.directions.iter().filter(|way| matches!(way.verdict, Verdict::Gap | Verdict::Overclaimed))
                {
                    let list = if way.verdict == Verdict::Gap { &mut outcome.gaps } else { &mut outcome.overclaims };
                    list.push(format!(
                        "seed {}, {} {}, {length} s from {start}: {}",
                        mesh.seed,
                        link.name,
                        way.way(),
                        way.reason
                    ));
                }
            }
        }
    }
    outcome
}
