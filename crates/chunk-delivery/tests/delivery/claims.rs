use std::time::Duration;

use chunk_delivery::ports::*;
use chunk_delivery::*;
use datastructure::ChunkId;

use crate::script::*;

fn one_at_a_time(interval: u64) -> Script {
    Script {
        config: Config { batch_size: 1, concurrency: 1, interval: Duration::from_secs(interval) },
        ..script()
    }
}

#[tokio::test(start_paused = true)]
async fn waiter_and_claim_are_in_place_before_the_request_can_answer() {
    script().misses("a").fetches("a", 0).persists("a", 0).start().read("a").gives("a", 0).await;
}

#[tokio::test(start_paused = true)]
async fn claim_covers_queueing_throttling_fetch_persistence_and_delivery() {
    let mut script = one_at_a_time(30).fetches("a", 10).persists("a", 10).fetches("b", 10).persists("b", 10);
    script.ports.expect_read().times(5).returning(|ids| after(0, Ok(vec![None; ids.len()])));
    let run = script.start();
    let first = run.read("ab");
    // `b` is queued until 20, throttled until 30, fetched until 40 and persisted until 50.
    let mut joiners = Vec::new();
    for (pause, claims) in [(15, 2), (10, 1), (10, 1), (10, 1)] {
        pass(pause).await;
        assert_eq!((run.activity.bounded_count(), run.activity.finite_count()), (claims, 0));
        joiners.push(run.read_with("b", NO_REQUEST));
    }
    first.gives("a b", 50).await;
    for joiner in joiners {
        joiner.gives("b", 50).await;
    }
    assert_eq!(run.activity.bounded_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn concurrent_reads_share_one_request_and_separate_reads_are_not_merged() {
    let run = script()
        .misses("a")
        .fetches("a", 10)
        .misses("ab")
        .fetches("b", 1)
        .persists("b", 0)
        .persists("a", 0)
        .start();
    let first = run.read("a");
    pass(1).await;
    run.read("ab").gives("a b", 10).await;
    first.gives("a", 10).await;
}

#[tokio::test(start_paused = true)]
async fn rejection_settles_the_claim_and_is_never_absence() {
    let run = script().misses("a").answers("a", 1, Err("offline".into())).misses("a");
    let run = run.misses("a").fetches("a", 1).persists("a", 0).start();
    run.read("a").gives("Request(offline)", 1).await;
    assert_eq!(run.activity.bounded_count(), 0);
    run.read("a").gives("a", 2).await;
}

#[tokio::test(start_paused = true)]
async fn invalid_chunk_is_not_persisted_and_spoils_no_other() {
    let verdicts = vec![Verdict::Invalid("wrong key".into()), found(&ids("b")[0]), Verdict::Absent];
    let run = script().misses("abc").answers("abc", 0, Ok(verdicts)).persists("b", 0).misses("a").start();
    run.read("abc").gives("Invalid(wrong key) b Absent", 0).await;
}

#[tokio::test(start_paused = true)]
async fn response_of_the_wrong_length_answers_nothing() {
    let run = script().misses("a").answers("a", 0, Ok(Vec::new())).misses("a").start();
    run.read("a").gives("Request(asked for 1 chunks and got 0 answers)", 0).await;
}

#[tokio::test(start_paused = true)]
async fn readers_get_the_chunk_even_if_storing_fails() {
    let mut script = script().misses("a").fetches("a", 0);
    script.ports.expect_persist().once().return_once(|_| after(0, Err("disk full".into())));
    script.start().read("a").gives("a", 0).await;
}

#[tokio::test(start_paused = true)]
async fn task_that_dies_settles_its_claim() {
    let mut script = script().misses("a").misses("a");
    script.ports.expect_fetch().once().return_once(|_| Box::pin(async { panic!("a faulty adapter") }));
    let run = script.start();
    run.read("a").gives("Cancelled", 0).await;
    assert_eq!(run.activity.bounded_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn dropped_read_cancels_its_queued_ids_and_fails_no_other_reader() {
    let run = one_at_a_time(0).misses("ab").fetches("a", 10).misses("a").persists("a", 0).start();
    let dropped = run.read("ab");
    pass(1).await;
    let other = run.read("a");
    pass(1).await;
    dropped.0.abort();
    other.gives("a", 10).await;
    pass(1).await;
    assert_eq!(run.activity.bounded_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn teardown_releases_every_reader_and_claim() {
    let run = one_at_a_time(0).misses("ab").fetches("a", NEVER).misses("c").start();
    let read = run.read("ab");
    pass(1).await;
    run.delivery.shut_down();
    read.gives("Cancelled Cancelled", 1).await;
    run.read("c").gives("Cancelled", 1).await;
    pass(1).await;
    assert_eq!(run.activity.bounded_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn fuse_releases_a_request_that_never_settles() {
    let run = one_at_a_time(0).misses("a").fetches("a", NEVER).misses("a");
    let run = run.misses("a").fetches("a", 1).persists("a", 0).start();
    run.read("a").gives("Stalled", 300).await;
    assert_eq!(run.activity.bounded_count(), 0);
    run.read("a").gives("a", 301).await;
}

#[tokio::test(start_paused = true)]
async fn fuse_releases_a_claim_whose_request_never_starts() {
    let run = one_at_a_time(NEVER).misses("ab").fetches("a", 0).persists("a", 0).misses("b").start();
    run.read("ab").gives("a Stalled", 300).await;
    assert_eq!(run.activity.bounded_count(), 0);
}

#[tokio::test(start_paused = true)]
async fn fuse_is_refreshed_by_progress_even_in_the_queue() {
    let run = one_at_a_time(0).misses("ab").fetches("a", 290).persists("a", 290);
    run.fetches("b", 290).persists("b", 290).start().read("ab").gives("a b", 1_160).await;
}

#[tokio::test(start_paused = true)]
async fn fuse_is_refreshed_by_bytes_that_arrive() {
    /// Its answer takes 1,000 s, and bytes arrive for this many of them.
    struct Slow(tokio::time::Instant, u64);

    #[async_trait::async_trait]
    impl ports::RemoteSource for Slow {
        async fn fetch(
            &self,
            ids: &[datastructure::ChunkId],
        ) -> Result<Vec<ports::Verdict>, ports::BoxError> {
            after(1_000, Ok(ids.iter().map(found).collect())).await
        }

        fn last_progress(&self) -> Option<tokio::time::Instant> {
            Some(tokio::time::Instant::now().min(self.0 + std::time::Duration::from_secs(self.1)))
        }
    }

    for (busy, is_found, seconds) in [(1_000, true, 1_000), (400, false, 700)] {
        let (mut store, began) = (MockPorts::new(), tokio::time::Instant::now());
        store.expect_read().returning(|_| after(0, Ok(vec![None])));
        store.expect_persist().returning(|_| after(0, Ok(())));
        let (store, remote) = (std::sync::Arc::new(store), std::sync::Arc::new(Slow(began, busy)));
        let delivery = ChunkDelivery::new(store, Some(remote), Activity::default(), Config::default());
        let outcomes = delivery.read(&ids("a"), ReadOptions::default()).await;
        assert_eq!(
            (matches!(outcomes[..], [Outcome::Found(_)]), began.elapsed().as_secs()),
            (is_found, seconds)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn fuse_does_not_abort_the_request() {
    let run = script()
        .misses("a")
        .fetches("a", 400)
        .misses("a")
        .misses("a")
        .fetches("a", NEVER)
        .persists("a", 0)
        .start();
    run.read("a").gives("Stalled", 300).await;
    run.read("a").gives("a", 400).await;
}

#[tokio::test(start_paused = true)]
async fn bulk_read_goes_in_full_batches_and_keeps_its_order() {
    let mut script = Script { config: Config { batch_size: 1_000, ..Config::default() }, ..script() };
    script.ports.expect_read().once().returning(|ids| after(0, Ok(vec![None; ids.len()])));
    script.ports.expect_fetch().times(50).returning(|ids| after(1, Ok(ids.iter().map(found).collect())));
    script.ports.expect_persist().times(50).returning(|_| after(0, Ok(())));
    let ids: Vec<_> = (0..50_000).map(|number| ChunkId::new(format!("h:{number}"))).collect();
    let outcomes = script.start().delivery.read(&ids, ReadOptions::default()).await;
    assert_eq!(outcomes.len(), ids.len());
    assert!(
        ids.iter()
            .zip(outcomes)
            .all(|(id, got)| matches!(got, Outcome::Found(chunk) if chunk.data == id.as_str()))
    );
}
