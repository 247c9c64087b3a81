//! The order of the workflow, and where each failure stops it.

use std::time::Duration;

use async_trait::async_trait;
use datastructure::{ChunkId, DocId, Entry, History, Metadata, Milestone, Rev, RevTree, Seq};
use gc::ports::*;
use gc::{Compaction, DeviceError, Devices, Gc, GcError, Options, Report, Step, Unattended};
use mockall::{Sequence, mock, predicate::eq};
use serde_json::{Value, json};
use tokio::time::Instant;

mock! {
    Ports {}
    #[async_trait]
    impl Remote for Ports {
        async fn replicate(&self, direction: Direction) -> Result<(), BoxError>;
        async fn milestone(&self) -> Result<Option<Milestone>, BoxError>;
        async fn compact(&self) -> Result<(), BoxError>;
        async fn is_compacting(&self) -> Result<bool, BoxError>;
    }
    #[async_trait]
    impl Confirmation for Ports {
        async fn confirm(&self, devices: &Devices) -> Result<bool, BoxError>;
    }
    #[async_trait]
    impl Inventory for Ports {
        async fn chunks(&self, after: Option<ChunkId>) -> Result<Vec<StoredChunk>, BoxError>;
        async fn documents(&self, since: &Seq) -> Result<DocumentPage, BoxError>;
    }
    #[async_trait]
    impl Sweeper for Ports {
        async fn expire(&self, files: &[(DocId, Rev)]) -> Result<(), BoxError>;
        async fn keep(&self, ids: &[ChunkId]) -> Result<Vec<(ChunkId, RevTree<()>)>, BoxError>;
        async fn tombstone(&self, leaves: &[(ChunkId, History)]) -> Result<(), BoxError>;
        async fn revive(&self, ids: &[ChunkId]) -> Result<(), BoxError>;
        async fn clear_caches(&self) -> Result<(), BoxError>;
    }
}

/// Expects calls in the order in which they are scripted, and no others.
#[derive(Default)]
struct Script {
    ports: MockPorts,
    order: Sequence,
}

macro_rules! next {
    ($script:ident.$expect:ident) => {
        $script.ports.$expect().once().in_sequence(&mut $script.order)
    };
}

fn root() -> History {
    History::root([1; 16])
}

fn tree<B>(body: B) -> RevTree<B> {
    let mut tree = RevTree::default();
    tree.insert(&root(), false, Some(body));
    tree
}

fn using(chunk: &str) -> Option<Entry> {
    Some(Entry::File(Metadata { children: vec![ChunkId::new(chunk)], ..Metadata::default() }))
}

fn milestone(accepted: &[&str], progress: &[Value]) -> Option<Milestone> {
    let entry = |(node, progress): (usize, _)| (node.to_string(), json!({"progress": progress}));
    let entries: serde_json::Map<_, _> = progress.iter().enumerate().map(entry).collect();
    serde_json::from_value(json!({"accepted_nodes": accepted, "node_info": entries})).ok()
}

fn outcome(succeeds: bool) -> Result<(), BoxError> {
    if succeeds { Ok(()) } else { Err("refused".into()) }
}

impl Script {
    fn replicates(mut self, direction: Direction, succeeds: bool) -> Self {
        next!(self.expect_replicate).with(eq(direction)).return_once(move |_| outcome(succeeds));
        self
    }

    fn reads_devices(mut self, found: Option<Milestone>) -> Self {
        next!(self.expect_milestone).return_once(|| Ok(found));
        self
    }

    fn asks(answer: bool) -> Self {
        let mut script =
            Self::default().replicates(Direction::Both, true).reads_devices(milestone(&[], &[json!("1-a")]));
        next!(script.expect_confirm).return_once(move |_| Ok(answer));
        script
    }

    fn lists_chunks(mut self) -> Self {
        let stored = |id| StoredChunk { id: ChunkId::new(id), rev: root().rev().clone(), bytes: 7 };
        let page = ["h:dead", "h:used", "not-a-chunk.md"].map(stored);
        next!(self.expect_chunks).with(eq(None)).return_once(|_| Ok(page.into()));
        next!(self.expect_chunks)
            .with(eq(Some(ChunkId::new("not-a-chunk.md"))))
            .return_once(|_| Ok(Vec::new()));
        self
    }

    fn reads_feed(mut self, since: u8, entry: Option<Entry>) -> Self {
        let documents = entry.into_iter().map(|entry| (DocId::new("a.md"), tree(entry))).collect();
        let page = DocumentPage { documents, next: Seq::new((since + 1).to_string()), last: true };
        next!(self.expect_documents)
            .withf(move |seq| seq.as_since() == since.to_string())
            .return_once(|_| Ok(page));
        self
    }

    fn rereads(self, since: u8, entry: Option<Entry>) -> Self {
        self.replicates(Direction::Pull, true).reads_feed(since, entry)
    }

    fn keeps(kept: Result<Vec<(ChunkId, RevTree<()>)>, BoxError>) -> Self {
        let mut script = Self::asks(true).lists_chunks().reads_feed(0, using("h:used")).rereads(1, None);
        next!(script.expect_keep).withf(|ids| ids == [ChunkId::new("h:dead")]).return_once(|_| kept);
        script
    }

    fn sweeps() -> Self {
        let mut script = Self::keeps(Ok(vec![(ChunkId::new("h:dead"), tree(()))]));
        let dead = [(ChunkId::new("h:dead"), root())];
        next!(script.expect_tombstone).withf(move |leaves| leaves == dead).return_once(|_| Ok(()));
        script
    }

    fn pushes() -> Self {
        Self::sweeps().replicates(Direction::Push, true)
    }

    fn revives(mut self, succeeds: bool) -> Self {
        self = self.rereads(2, using("h:dead"));
        next!(self.expect_revive)
            .withf(|ids| ids == [ChunkId::new("h:dead")])
            .return_once(move |_| outcome(succeeds));
        self
    }

    fn compacts(mut self, accepted: bool, readings: &[bool]) -> Self {
        next!(self.expect_compact).return_once(move || outcome(accepted));
        for &running in readings {
            next!(self.expect_is_compacting).return_once(move || Ok(running));
        }
        self
    }

    fn closes(mut self) -> Self {
        self = self.rereads(3, None);
        next!(self.expect_clear_caches).return_once(|| Ok(()));
        self
    }

    fn gc(&self) -> Gc<'_> {
        Gc { remote: &self.ports, inventory: &self.ports, sweeper: &self.ports, options: Options::default() }
    }

    async fn run(self) -> Result<Report, GcError> {
        let run = async move { self.gc().apply(self.gc().plan(&self.ports).await?, |_| {}).await };
        tokio::spawn(run).await.expect("the script was followed")
    }

    async fn fails_at(self, expected: Step) {
        assert!(matches!(self.run().await, Err(GcError::Failed { step, .. }) if step == expected));
    }
}

#[tokio::test(start_paused = true)]
async fn steps_run_in_order() {
    let report =
        Script::pushes().rereads(2, None).compacts(true, &[false, false]).closes().run().await.unwrap();
    assert!(report.is_complete() && report.collected == 1);
}

#[tokio::test]
async fn failed_sync_stops_before_the_device_check() {
    Script::default().replicates(Direction::Both, false).fails_at(Step::Sync).await;
}

#[tokio::test]
async fn missing_or_unparseable_progress_stops_without_asking() {
    let unparseable =
        [json!("abc"), json!(""), json!("+1-a"), json!("1.5-a"), json!(null), json!("9007199254740992-a")];
    let unparseable = unparseable
        .map(|bad| (milestone(&[], &[json!("1-a"), bad]), DeviceError::UnparseableProgress("1".into())));
    let missing = [None, milestone(&["0"], &[])].map(|found| (found, DeviceError::NoEntries));
    for (found, expected) in unparseable.into_iter().chain(missing) {
        let result = Script::default().replicates(Direction::Both, true).reads_devices(found).run().await;
        assert!(matches!(result, Err(GcError::Devices(error)) if error == expected));
    }
}

#[tokio::test]
async fn silent_device_or_differing_progress_needs_more_than_the_unattended_default() {
    let cases = [
        (milestone(&["0"], &[json!("7-a"), json!("7-b")]), true),
        (milestone(&["0"], &[json!("7-a"), json!("8-a")]), false),
        (milestone(&["0", "phone"], &[json!("7-a")]), false),
    ];
    for (found, agree) in cases {
        let devices = Devices::inspect(found.as_ref()).unwrap();
        assert_eq!(Unattended::default().confirm(&devices).await.unwrap(), agree);
        assert!(Unattended::Always.confirm(&devices).await.unwrap());
    }
}

#[tokio::test]
async fn refused_confirmation_stops_before_collection() {
    assert!(matches!(Script::asks(false).run().await, Err(GcError::Declined(_))));
}

#[tokio::test]
async fn nothing_is_swept_after_an_incomplete_mark() {
    let result = Script::asks(true)
        .lists_chunks()
        .reads_feed(0, Some(Entry::Unreadable("wrong key".into())))
        .run()
        .await;
    assert!(
        matches!(result, Err(GcError::IncompleteMark { document, after_sweep: false, .. }) if document.as_str() == "a.md")
    );
}

#[tokio::test]
async fn dry_run_only_reads() {
    let script = Script::default()
        .reads_devices(milestone(&[], &[json!(1)]))
        .lists_chunks()
        .reads_feed(0, using("h:used"));
    let summary = script.gc().dry_run().await.unwrap();
    assert_eq!((summary.chunks, summary.unreachable, summary.unreachable_bytes), (2, 1, 7));
}

#[tokio::test(start_paused = true)]
async fn chunk_that_was_not_kept_is_not_tombstoned() {
    Script::keeps(Err("disk full".into())).rereads(2, None).fails_at(Step::Sweep).await;
    let left_out = Script::keeps(Ok(Vec::new())).replicates(Direction::Push, true).rereads(2, None);
    assert_eq!(left_out.compacts(true, &[false, false]).closes().run().await.unwrap().collected, 0);
}

#[tokio::test]
async fn failed_push_still_revives_but_does_not_compact() {
    Script::sweeps().replicates(Direction::Push, false).revives(true).fails_at(Step::Push).await;
}

#[tokio::test(start_paused = true)]
async fn revival_precedes_compaction_and_its_failure_prevents_it() {
    let report = Script::pushes().revives(true).compacts(true, &[false, false]).closes().run().await.unwrap();
    assert_eq!(report.revived, 1);
    Script::pushes().revives(false).fails_at(Step::Revive).await;
}

#[tokio::test(start_paused = true)]
async fn compaction_needs_two_idle_readings_in_a_row() {
    let script =
        Script::pushes().rereads(2, None).compacts(true, &[true, false, true, false, false]).closes();
    assert!(matches!(script.run().await.unwrap().compaction, Compaction::Completed));
}

#[tokio::test(start_paused = true)]
async fn compaction_failure_is_not_reported_as_success() {
    let report = Script::pushes().rereads(2, None).compacts(false, &[]).closes().run().await.unwrap();
    assert!(matches!(report.compaction, Compaction::Failed(_)) && !report.is_complete());
}

#[tokio::test(start_paused = true)]
async fn compaction_times_out_after_two_minutes_and_is_not_reported_as_success() {
    let mut script = Script::pushes().rereads(2, None).compacts(true, &[]).closes();
    script.ports.expect_is_compacting().returning(|| Ok(true));
    let start = Instant::now();
    let report = script.run().await.unwrap();
    assert!(matches!(report.compaction, Compaction::TimedOut) && !report.is_complete());
    assert_eq!(start.elapsed(), Duration::from_secs(120));
}
