//! Commits many agents' uploads together, since a commit for each would cost more than all else.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use super::Live;
use crate::store::{HostUpload, Store};

/// The bytes of reports that may wait to be stored: those that are fresh, and apart from them those of backlogs, which
/// so can never crowd out the present.
const ROOM: [usize; 2] = [48 << 20, 16 << 20];
/// What an upload counts for, however small.
const LEAST: usize = 1024;
const BATCH: usize = 4 << 20;
/// While uploads come in crowds, a batch waits this long for more.
const LINGER: Duration = Duration::from_millis(25);

struct Waiting {
    upload: HostUpload,
    stored: oneshot::Sender<bool>,
    _room: Room,
}

pub struct Room(#[expect(dead_code, reason = "it is only held")] OwnedSemaphorePermit);

pub struct Queue {
    rooms: [Arc<Semaphore>; 2],
    waiting: mpsc::UnboundedSender<Waiting>,
}

/// The database took offence at what is in one of the uploads, and would take the others.
fn is_bad_data(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref::<sqlx::Error>().and_then(|error| error.as_database_error()?.code());
    code.is_some_and(|code| code.starts_with("22") || code.starts_with("23"))
}

/// Whether each was stored.
async fn store(store: &Store, uploads: &[HostUpload]) -> Vec<bool> {
    let Err(error) = store.add_hosts(uploads).await else { return vec![true; uploads.len()] };
    tracing::warn!("cannot store agents' reports: {error}");
    let mut stored = Vec::new();
    for upload in uploads.chunks(1) {
        stored.push(uploads.len() > 1 && is_bad_data(&error) && store.add_hosts(upload).await.is_ok());
    }
    stored
}

async fn keep_storing(live: Live, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    let (mut left, mut was_a_crowd) = (Vec::new(), false);
    while !left.is_empty() || queue.recv_many(&mut left, 1).await > 0 {
        if was_a_crowd && left.len() == 1 && left[0].upload.bytes() < BATCH / 64 && queue.len() < 256 {
            tokio::time::sleep(LINGER).await;
        }
        let (mut hosts, mut bytes, mut batch) = (HashSet::new(), 0, Vec::new());
        let mut coming = std::mem::take(&mut left).into_iter();
        while let Some(next) = (bytes < BATCH).then(|| coming.next().or_else(|| queue.try_recv().ok())).flatten() {
            if hosts.insert(next.upload.host.clone()) {
                bytes += next.upload.bytes().max(LEAST);
                batch.push(next);
            } else {
                left.push(next);
            }
        }
        left.extend(coming);
        // Hosts with like names are mostly read together, and so share pages.
        batch.sort_unstable_by(|a, b| a.upload.host.cmp(&b.upload.host));
        was_a_crowd = batch.len() > 2;
        let (uploads, answers): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|one| (one.upload, (one.stored, one._room))).unzip();
        for (is_stored, (answer, _room)) in store(&live.now().store, &uploads).await.into_iter().zip(answers) {
            answer.send(is_stored).ok();
        }
    }
}

impl Queue {
    /// It stores until it is dropped.
    pub fn start(live: Live) -> Self {
        let (waiting, queue) = mpsc::unbounded_channel();
        tokio::spawn(keep_storing(live, queue));
        Self { rooms: ROOM.map(|bytes| Arc::new(Semaphore::new(bytes))), waiting }
    }

    /// `None` at once if there is none.
    pub fn room(&self, bytes: usize, is_backlog: bool) -> Option<Room> {
        let room = Arc::clone(&self.rooms[usize::from(is_backlog)]);
        room.try_acquire_many_owned(u32::try_from(bytes.max(LEAST)).ok()?).ok().map(Room)
    }

    /// Whether it was committed.
    pub async fn store(&self, upload: HostUpload, room: Room) -> bool {
        let (stored, answer) = oneshot::channel();
        self.waiting.send(Waiting { upload, stored, _room: room }).is_ok() && answer.await == Ok(true)
    }
}
