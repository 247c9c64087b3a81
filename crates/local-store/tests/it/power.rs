//! Kills, power cuts and a full disk, at every write.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use datastructure::{DocId, History};
use local_store::{Medium, Memory, Store};
use parking_lot::Mutex;

use crate::support::{Step, contents, doc, files_of, medium_with, states, steps};

/// A disk on which the changes and syncs with some numbers fail.
#[derive(Default)]
struct Faults {
    count: AtomicUsize,
    failing: Mutex<Range<usize>>,
}

impl Faults {
    fn disk(self: &Arc<Self>) -> Arc<Memory> {
        let faults = self.clone();
        Arc::new(Memory::failing(move || {
            match faults.failing.lock().contains(&faults.count.fetch_add(1, SeqCst)) {
                true => Err(ErrorKind::StorageFull.into()),
                false => Ok(()),
            }
        }))
    }

    fn fail(&self, numbers: Range<usize>) {
        self.count.store(0, SeqCst);
        *self.failing.lock() = numbers;
    }
}

fn count_writes(steps: &[Step]) -> usize {
    let faults = Arc::new(Faults::default());
    let store = Store::on(faults.disk()).unwrap();
    steps.iter().for_each(|step| step.run(&store).unwrap());
    faults.count.load(SeqCst)
}

#[test]
fn a_stop_at_any_write_leaves_a_prefix_with_everything_that_was_flushed() {
    for seed in 0..12 {
        let (steps, mut random) = (steps(seed, 30), fastrand::Rng::with_seed(seed));
        let states = states(&steps);
        for (stop, round) in
            (0..=count_writes(&steps)).flat_map(|stop| (0..4).map(move |round| (stop, round)))
        {
            let (faults, case) =
                (Arc::new(Faults::default()), format!("seed {seed}, write {stop}, round {round}"));
            let disk = faults.disk();
            faults.fail(stop..usize::MAX);
            let done = Store::on(disk.clone())
                .map_or(0, |store| steps.iter().take_while(|step| step.run(&store).is_ok()).count());
            let durable = steps[..done].iter().rposition(Step::is_durable).map_or(0, |step| step + 1);

            // Round 0 is a kill. In the last round the recovery is stopped too, before the power fails.
            if round == 3 {
                faults.fail(random.usize(..6)..usize::MAX);
                drop(Store::on(disk.clone()));
            }
            if round > 0 {
                disk.cut_power(|bound| random.usize(..bound));
            }
            faults.fail(0..0);
            let store = Store::on(disk.clone()).unwrap();
            let (found, least) = (contents(&store), if round == 0 { done } else { durable });
            assert!(states[least..=steps.len().min(done + 1)].contains(&found), "{case}");
            assert_eq!(store.gaps(), [], "{case}");

            // What an opening has shown is durable, and the store takes writes again.
            disk.cut_power(|bound| random.usize(..bound));
            let store = Store::on(disk.clone()).unwrap();
            assert_eq!(contents(&store), found, "{case}");
            Step::Local("one", "later".into(), Some("write".into())).run(&store).unwrap();
            assert_eq!(contents(&Store::on(disk).unwrap())["one/_local/later"], "write", "{case}");
        }
    }
}

#[test]
fn a_disk_that_is_full_at_any_write_loses_nothing_once_it_has_room() {
    for seed in 0..12 {
        let (steps, mut random) = (steps(seed, 30), fastrand::Rng::with_seed(seed));
        let expected = states(&steps).pop().unwrap();
        for (full, length) in (0..count_writes(&steps)).flat_map(|full| [(full, 1), (full, 3)]) {
            let (faults, case) =
                (Arc::new(Faults::default()), format!("seed {seed}, write {full}, {length} long"));
            let disk = faults.disk();
            faults.fail(full..full + length);
            let open = || (0..=length).find_map(|_| Store::on(disk.clone()).ok()).unwrap();
            let mut store = open();
            for step in &steps {
                let mut failures = 0;
                while step.run(&store).is_err() {
                    failures += 1;
                    assert!(failures <= length, "{case}");
                    if store.needs_reopening() {
                        store = open();
                    }
                }
            }
            disk.cut_power(|bound| random.usize(..bound));
            faults.fail(0..0);
            let store = Store::on(disk).unwrap();
            assert_eq!((contents(&store), store.gaps()), (expected.clone(), Vec::new()), "{case}");
        }
    }
}

#[test]
fn an_unflushed_tail_that_is_cut_at_any_byte_leaves_a_prefix() {
    let mut steps = steps(1, 40);
    let flushed = steps.iter().rposition(|step| matches!(step, Step::Compact)).unwrap() + 1;
    let tail: Vec<_> = steps.split_off(flushed).into_iter().filter(|step| !step.is_durable()).collect();
    steps.extend(tail);
    let (states, disk) = (states(&steps), Arc::new(Memory::default()));
    let store = Store::on(disk.clone()).unwrap();
    steps.iter().for_each(|step| step.run(&store).unwrap());

    let mut files = files_of(&disk);
    let last = files.keys().rfind(|name| name.ends_with(".log")).unwrap().clone();
    let mut reached = states.len();
    assert!(files[&last].len() > 500);
    while files.get_mut(&last).unwrap().pop().is_some() {
        let store = Store::on(medium_with(&files)).unwrap();
        let found = contents(&store);
        reached = states[..reached].iter().rposition(|state| *state == found).unwrap() + 1;
        assert!(reached > flushed && store.gaps().is_empty());
    }
    assert_eq!(states[reached - 1], states[flushed]);
}

#[test]
fn a_failed_compaction_removes_its_copy_and_is_not_due_again_at_once() {
    let faults = Arc::new(Faults::default());
    let disk = faults.disk();
    let store = Store::on(disk.clone()).unwrap();
    let (database, root) = (store.database("d").unwrap(), History::root([1; 16]));
    database.put(&["kept", "purged", "purged too"].map(|id| doc(id, &root, &"x".repeat(5 << 20)))).unwrap();
    database.purge(&["purged", "purged too"].map(DocId::new)).unwrap();
    assert!(store.is_mostly_waste());

    // The first write of the copy.
    faults.fail(8..9);
    assert!(store.compact(|_| 0).is_err());
    assert_eq!(disk.list().unwrap(), ["000001.log", "000002.log", "flushed"]);
    assert!(!store.is_mostly_waste() && !store.needs_reopening());
    store.compact(|_| 0).unwrap();
    assert_eq!(disk.list().unwrap(), ["000002.base", "000003.log", "flushed"]);
}

#[test]
fn writes_during_a_compaction_come_out_as_if_they_had_followed_it() {
    for seed in 0..40 {
        let mut steps = steps(seed, 40);
        steps.retain(|step| !matches!(step, Step::Compact));
        let (before, during) = steps.split_at(steps.len() / 2);
        let disk = Arc::new(Memory::default());
        let store = Store::on(disk.clone()).unwrap();
        before.iter().for_each(|step| step.run(&store).unwrap());

        // The question comes before each database is copied: the first sees half of the writes, the second all.
        let halves = Mutex::new(during.chunks(during.len().div_ceil(2)));
        let write_meanwhile = |_: &str| {
            halves.lock().next().into_iter().flatten().for_each(|step| step.run(&store).unwrap());
            usize::MAX
        };
        store.compact(write_meanwhile).unwrap();
        halves.lock().by_ref().flatten().for_each(|step| step.run(&store).unwrap());

        let expected = states(&steps).pop().unwrap();
        assert_eq!(contents(&store), expected, "seed {seed}");
        assert_eq!(contents(&Store::on(disk).unwrap()), expected, "seed {seed}");
    }
}
