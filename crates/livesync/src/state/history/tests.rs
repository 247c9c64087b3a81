use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use datastructure::{Document, History};
use local_store::{Memory, Store};
use reconciler::Digest;

use super::*;

struct Clock(AtomicI64);

impl Environment for Clock {
    fn now_ms(&self) -> i64 {
        self.0.load(Relaxed)
    }

    fn random(&self) -> Result<u128, crate::Error> {
        Ok(0)
    }
}

/// A device with one note.
struct Device {
    state: State,
    clock: Arc<Clock>,
    history: Option<History>,
}

impl Device {
    fn new(days: u32) -> Self {
        let state = State::new(Store::on(Arc::new(Memory::default())).unwrap()).unwrap();
        let clock = Arc::new(Clock((20_000 * DAY_MS).into()));
        state.keep_history(Retention { days, attachment_bytes: 0, clock: clock.clone() }).unwrap();
        state.begin_history().unwrap();
        Self { state, clock, history: None }
    }

    fn show(&mut self, text: &str) -> ContentKey {
        let (id, path, size) = (DocId::new("a.md"), VaultPath::new("a.md").unwrap(), text.len() as u64);
        let hash = xxhash_rust::xxh3::xxh3_128(text.as_bytes());
        let children = vec![DocId::new(format!("h:{hash}")).into()];
        let file = Metadata { path: path.prefixed(), size, children, ..Metadata::default() };
        let (key, history) =
            (ContentKey::of(&file), History::after(self.history.as_ref(), hash.to_be_bytes()));
        let rev = history.rev().clone();
        self.history = Some(history.clone());
        self.state
            .put(&[Document { id: id.clone(), history, tombstone: false, body: Entry::File(file) }])
            .unwrap();
        self.state.save_bases(&[(key, text.into())]).unwrap();
        let synced = Synced { path, rev, digest: Digest::from(hash), size, stat: None, identity: None };
        self.state.set_record(&id, &Some(synced).into()).unwrap();
        key
    }

    fn pass(&self, days: i64) {
        self.state.tidy(self.clock.0.fetch_add(days * DAY_MS, Relaxed) + days * DAY_MS).unwrap();
    }

    /// Returns the bytes of the store's log.
    fn compact(&self) -> u64 {
        self.state.prune_history(self.state.wanted_bases().unwrap()).unwrap();
        self.state.compact().unwrap();
        self.state.ledger.log_bytes() + self.state.history.log_bytes()
    }

    fn text(&self, key: ContentKey) -> Option<String> {
        let text = self.state.base(key).unwrap().map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(self.state.has_base(key).unwrap(), text.is_some());
        text
    }
}

/// A long note in which one line names the version.
fn version(number: usize) -> String {
    let line = |line| {
        if line == number * 7 % 500 { format!("version {number}\n") } else { format!("{line}: some words\n") }
    };
    (0..500).map(line).collect()
}

#[test]
fn every_version_is_kept_at_the_cost_of_what_changed() {
    let (mut with, mut without, mut keys) = (Device::new(30), Device::new(0), Vec::new());
    // Each version comes back several times, also across compactions.
    let numbers = || (0..300).map(|step| step * step % 101);
    for (step, number) in numbers().enumerate() {
        keys.push(with.show(&version(number)));
        without.show(&version(number));
        if step % 40 == 0 {
            with.compact();
        }
    }
    let cost = with.compact() - without.compact();
    assert!(cost < 300 * 300, "{cost} bytes");
    assert!(keys.into_iter().map(|key| with.text(key)).eq(numbers().map(version).map(Some)));
}

#[test]
fn a_version_expires_some_days_after_it_was_replaced_however_the_clock_jumps() {
    let mut device = Device::new(30);
    let old = device.show(&version(0));
    (0..100).for_each(|_| device.pass(1));
    (1..50).for_each(|number| _ = device.show(&version(number)));
    for days in [3_650, -3_650, 5, 5, 5, 5] {
        device.pass(days);
        device.compact();
        assert_eq!(device.text(old), Some(version(0)));
    }
    (0..18).for_each(|_| device.pass(1));
    assert_eq!((device.text(old), device.state.changes().unwrap().len()), (None, 0));
}

#[test]
fn content_that_was_wrong_takes_only_the_versions_that_were_rebuilt_from_it() {
    let mut device = Device::new(30);
    let keys: Vec<_> = (0..50).map(|number| device.show(&version(number))).collect();
    device.compact();
    device.state.forget_base(keys[10]).unwrap();
    assert_eq!([9, 10, 11].map(|number| device.text(keys[number])), [None, None, Some(version(11))]);
}
