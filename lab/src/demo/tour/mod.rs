//! `make tour`: simulated days with both incidents, in the real server.

mod cloud;
mod story;
mod veterans;

use std::time::Duration;

use anyhow::Result;
use ledger::model::time::Time;

use crate::harness::served::Served;
use crate::harness::waiting::{interrupted, now, pause};
use crate::simulator::WINDOW;
use crate::simulator::feed::{Feeder, psql, rewind};
use story::Story;
use veterans::Veteran;

const USUAL_ADDRESS: &str = "127.0.0.1:8470";
const HOUR: Duration = Duration::from_secs(3600);
/// How long it goes on after it has been loaded.
const LIVE: Duration = Duration::from_hours(4);

fn configuration(story: &Story, listen: &str, now: Time) -> Result<String> {
    let changed = (now - Duration::from_mins(150)).floor(Duration::from_mins(5));
    let fleet = story.fleet.configuration()?.replacen("127.0.0.1:0", listen, 1).replacen(
        "[[link]]\n",
        "[[link]]\ncircuit = \"WAN-0042\"\nmonthly_cost = 12000\n",
        1,
    );
    Ok(format!(
        "retention = \"10d\"\n{fleet}[pagerduty]\nclear_after = \"30m\"
         [[route]]\nfrom = \"ny\"\nto = \"chi\"\nlinks = [\"ny-chi\"]\nsince = \"{changed}\"
         [[team]]\nname = \"vision\"\nusers = [\"u1001\", \"u1003\"]\n[[team]]\nname = \"speech\"\nusers = [\"u1002\", \"u1004\"]
         [[team]]\nname = \"platform\"\nusers = [\"svc-mirror\", \"svc-backup\", \"svc-logs\"]"
    ))
}

/// Loads the last `hours`, and then keeps up with the clock for as long as `visit` runs.
pub fn with_tour(
    hours: u32,
    listen: &str,
    markup: bool,
    visit: impl FnOnce(&Served) -> Result<()> + Send,
) -> Result<()> {
    let began = now();
    let start = (began - HOUR * hours).floor(HOUR);
    let story = Story::new(start, began.since(start).as_secs_f64(), LIVE.as_secs_f64(), markup);
    let served = Served::start(&configuration(&story, listen, began)?)?;
    let (mut feeder, data_dir) = (Feeder::new(&story.fleet, |device| story.finish(device)), served.data_dir());
    let days =
        std::iter::successors(Some(start + HOUR * 24), |&day| Some(day + HOUR * 24)).take_while(|&day| day < began);
    days.chain([began]).try_for_each(|until| feeder.feed(&served.agents_url, &data_dir, until))?;
    cloud::feed(&served.agents_url, served.folder.path(), began)?;
    let mut veterans = Veteran::all(served.folder.path(), start + Duration::from_mins(10), began)?;
    veterans.iter_mut().try_for_each(|host| host.feed(&served.agents_url, began))?;
    // From a few minutes in, so that the time before the first report is no blindness.
    psql(&data_dir, &rewind(start + Duration::from_mins(5)))?;

    let window = Duration::from_secs_f64(WINDOW);
    let mut follow = || {
        let until = now().floor(window);
        veterans.iter_mut().try_for_each(|host| host.feed(&served.agents_url, until))?;
        feeder.feed(&served.agents_url, &data_dir, until)
    };
    let is_ready = "SELECT looked_at > now() - interval '15 s' AND NOT EXISTS (SELECT FROM minutes_due WHERE minute < now() - interval '15 min')
        AND NOT EXISTS (SELECT FROM folds_due WHERE seconds = 300 AND start < now() - interval '20 min') FROM watch";
    // Twice, since the first look at the present is still to be made when the last at the past has been.
    for _ in 0..2 {
        while follow().and_then(|()| psql(&data_dir, is_ready))?.trim() != "t" {
            pause(Duration::from_secs(1))?;
        }
        pause(Duration::from_secs(1))?;
    }
    std::thread::scope(|scope| {
        let visitor = scope.spawn(|| visit(&served));
        let mut fed = Time::default();
        while !visitor.is_finished() && !interrupted() {
            if std::mem::replace(&mut fed, now().floor(window)) != fed {
                follow()?;
            }
            pause(Duration::from_millis(100)).ok();
        }
        visitor.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// With `script`, runs that in Node.js and ends.
pub fn tour(hours: u32, script: Option<&str>) -> Result<()> {
    eprintln!("lab: loading {hours} simulated hours into a real server; a week takes a few minutes");
    let is_free = script.is_none() && std::net::TcpListener::bind(USUAL_ADDRESS).is_ok();
    with_tour(hours, if is_free { USUAL_ADDRESS } else { "127.0.0.1:0" }, false, |served| {
        if let Some(script) = script {
            return served.run_node(script);
        }
        println!("The dashboard is at {}, with simulated data, for 4 hours or until Ctrl-C.", served.url);
        println!("The command line works too: reconcile explain ny-chi --server {}", served.url);
        pause(LIVE - Duration::from_mins(10)).ok();
        Ok(())
    })
}
