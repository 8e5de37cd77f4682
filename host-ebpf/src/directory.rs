//! A cache in front of a slow lookup, which runs on its own thread so that nobody waits for it unasked.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const CAPACITY: usize = 8192;
const ANSWER_LIFE: Duration = Duration::from_secs(600);
const FAILURE_LIFE: Duration = Duration::from_secs(30);

struct State<K> {
    /// Each answer, with when it was last asked for afresh.
    answers: HashMap<K, (Option<String>, Instant)>,
    waiting: usize,
}

pub struct Directory<K> {
    shared: Arc<(Mutex<State<K>>, Condvar)>,
    questions: SyncSender<K>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<K: Clone + Eq + Hash + Send + 'static> Directory<K> {
    pub fn new(look_up: impl Fn(&K) -> Option<String> + Send + 'static) -> Self {
        let shared = Arc::new((Mutex::new(State { answers: HashMap::new(), waiting: 0 }), Condvar::new()));
        let (questions, asked) = sync_channel::<K>(CAPACITY);
        let worker = Arc::clone(&shared);
        std::thread::spawn(move || {
            for key in asked {
                let answer = look_up(&key);
                let mut state = lock(&worker.0);
                // A name that can no longer be found, such as that of a pod that has ended, is still right.
                if let Some((known, _)) = state.answers.get_mut(&key).filter(|_| answer.is_some()) {
                    *known = answer;
                }
                state.waiting -= 1;
                worker.1.notify_all();
            }
        });
        Self { shared, questions }
    }

    /// What is known now. If that is nothing, or old, a lookup is started.
    pub fn get(&self, key: &K) -> Option<String> {
        let mut state = lock(&self.shared.0);
        let (answer, fresh) = state.answers.get(key).map_or((None, false), |(answer, asked)| {
            (answer.clone(), asked.elapsed() < if answer.is_some() { ANSWER_LIFE } else { FAILURE_LIFE })
        });
        if !fresh && self.questions.try_send(key.clone()).is_ok() {
            if state.answers.len() >= CAPACITY {
                state.answers.clear();
            }
            state.answers.insert(key.clone(), (answer.clone(), Instant::now()));
            state.waiting += 1;
        }
        answer
    }

    /// Gives the lookups that were started until `deadline` to finish.
    pub fn settle(&self, deadline: Instant) {
        let patience = deadline.saturating_duration_since(Instant::now());
        drop(self.shared.1.wait_timeout_while(lock(&self.shared.0), patience, |state| state.waiting > 0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lookup_that_hangs_holds_nobody_up_and_its_answer_is_used_when_it_comes() {
        let (release, held) = sync_channel::<()>(0);
        let directory = Directory::new(move |uid: &u32| held.recv().ok().map(|()| format!("user{uid}")));
        assert_eq!(directory.get(&7), None);
        directory.settle(Instant::now() + Duration::from_millis(10));
        assert_eq!(directory.get(&7), None);

        release.send(()).unwrap();
        directory.settle(Instant::now() + Duration::from_secs(60));
        assert_eq!(directory.get(&7).as_deref(), Some("user7"));
    }
}
