use std::collections::BTreeMap;
use std::sync::Arc;

use datastructure::{DocId, Document, History};
use local_store::{Medium, Memory, Store, StoreError};

/// Everything that a store serves, as a description under each name.
pub type Contents = BTreeMap<String, String>;
pub type Files = BTreeMap<String, Vec<u8>>;

pub const DAMAGED: &str = "<damaged>";

pub fn doc(id: &str, history: &History, body: &str) -> Document<String> {
    Document { id: DocId::new(id), history: history.clone(), tombstone: false, body: body.to_owned() }
}

/// It also checks that each database's feed and totals agree with its documents.
pub fn contents(store: &Store) -> Contents {
    let mut contents = Contents::new();
    for name in store.names() {
        let database = store.database(&name).unwrap();
        let (counts, mut by_seq) = (database.counts(), Vec::new());
        contents.insert(name.clone(), format!("{counts:?}"));
        for (id, stored) in database.documents("").map(Result::unwrap) {
            let nodes = stored.tree.nodes().iter().map(|node| {
                let body = match database.body(&id, node) {
                    Err(StoreError::DamagedDocuments(ids)) if ids == [id.clone()] => Some(DAMAGED.into()),
                    body => body.unwrap().map(|bytes| String::from_utf8(bytes).unwrap()),
                };
                format!("{} {:?} {} {body:?}", node.rev, node.parent, node.tombstone)
            });
            contents.insert(format!("{name}/{id}"), format!("{} {:?}", stored.seq, Vec::from_iter(nodes)));
            by_seq.push((stored.seq, id));
        }
        for (local, value) in database.locals("").map(Result::unwrap) {
            contents.insert(format!("{name}/_local/{local}"), String::from_utf8(value).unwrap());
        }
        by_seq.sort();
        let feed = database.changes(0, counts.seq).map(Result::unwrap).map(|(id, stored)| (stored.seq, id));
        assert_eq!(Vec::from_iter(feed), by_seq);
        assert_eq!(counts.live + counts.deleted, by_seq.len() as u64);
    }
    contents
}

/// One call that changes a store. Each makes at most one change that can be seen.
#[derive(Clone, Debug)]
pub enum Step {
    Create(&'static str),
    Put(&'static str, Document<String>),
    Local(&'static str, String, Option<String>),
    Purge(&'static str, DocId),
    Delete(&'static str),
    Compact,
    Flush,
}

impl Step {
    pub fn run(&self, store: &Store) -> Result<(), StoreError> {
        match self {
            Self::Create(name) => store.database(name).map(drop),
            Self::Put(name, doc) => store.database(name)?.put(std::slice::from_ref(doc)),
            Self::Local(name, local, value) => {
                store.database(name)?.set_local(local, value.as_deref().map(str::as_bytes))
            }
            Self::Purge(name, id) => store.database(name)?.purge(std::slice::from_ref(id)),
            Self::Delete(name) => store.delete(name).map(drop),
            Self::Compact => store.compact(|_| 1),
            Self::Flush => store.flush(),
        }
    }

    /// Whether it and everything before it is durable once it has succeeded.
    pub fn is_durable(&self) -> bool {
        matches!(self, Self::Delete(_) | Self::Compact | Self::Flush)
    }
}

/// Random steps on two databases, with a compaction in the middle and a flush at the end.
pub fn steps(seed: u64, count: usize) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut steps, mut histories) = (vec![Step::Create("one"), Step::Create("two")], BTreeMap::new());
    for turn in 0..count {
        let (name, id) = (["one", "two"][random.usize(..2)], format!("note-{}", random.u8(..4)));
        let text = format!("text {turn} ").repeat(random.usize(1..6));
        match random.u8(..20) {
            _ if turn == count / 2 => steps.push(Step::Compact),
            0 => steps.extend([Step::Delete(name), Step::Create(name)]),
            1 => steps.push(Step::Compact),
            2 => steps.push(Step::Purge(name, DocId::new(id))),
            3..6 => steps.push(Step::Flush),
            6..10 => steps.push(Step::Local(name, id, (random.u8(..4) > 0).then_some(text))),
            _ => {
                let history = History::after(histories.get(&id), [turn as u8; 16]);
                steps.push(Step::Put(
                    name,
                    Document { tombstone: random.u8(..6) == 0, ..doc(&id, &history, &text) },
                ));
                histories.insert(id, history);
            }
        }
    }
    steps.push(Step::Flush);
    steps
}

/// What a sound store holds before the first step, and after each.
pub fn states(steps: &[Step]) -> Vec<Contents> {
    let store = Store::on(Arc::new(Memory::default())).unwrap();
    let after = steps.iter().map(|step| step.run(&store).map(|()| contents(&store)).unwrap());
    std::iter::once(Contents::new()).chain(after).collect()
}

pub fn files_of(medium: &Memory) -> Files {
    let read = |name: String| {
        let file = medium.open(&name).unwrap();
        let mut bytes = vec![0; file.size().unwrap() as usize];
        file.read(0, &mut bytes).unwrap();
        (name, bytes)
    };
    medium.list().unwrap().into_iter().map(read).collect()
}

pub fn medium_with(files: &Files) -> Arc<Memory> {
    let medium = Memory::default();
    for (name, bytes) in files {
        let file = medium.open(name).unwrap();
        file.write(0, &[bytes]).and_then(|()| file.sync()).unwrap();
    }
    medium.sync().unwrap();
    Arc::new(medium)
}
