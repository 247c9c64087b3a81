use chunk_delivery::ports::*;
use chunk_delivery::*;

use crate::script::*;

#[tokio::test(start_paused = true)]
async fn only_missing_ids_are_fetched_and_each_once() {
    let run = script().reads("abcb", "a", 0).fetches("bc", 0).persists("bc", 0).start();
    run.read("abcb").gives("a b c b", 0).await;
}

#[tokio::test(start_paused = true)]
async fn finite_replication_is_awaited_however_long_then_the_store_is_rechecked() {
    let run = script().misses("ab").reads("ab", "a", 0).start();
    run.replicate_for(3_600);
    run.read_with("ab", NO_REQUEST).gives("a NoProducer", 3_600).await;
}

#[tokio::test(start_paused = true)]
async fn no_observable_producer_means_unavailable_at_once() {
    script().misses("a").start().read_with("a", NO_REQUEST).gives("NoProducer", 0).await;
}

#[tokio::test(start_paused = true)]
async fn bounded_activity_is_not_a_producer() {
    let run = script().misses("a").start();
    let (_push, replication) = (run.activity.bounded(), run.activity.finite_replication());
    assert_eq!((run.activity.finite_count(), run.activity.bounded_count()), (1, 2));
    drop(replication);
    assert_eq!((run.activity.finite_count(), run.activity.bounded_count()), (0, 1));
    run.read_with("a", NO_REQUEST).gives("NoProducer", 0).await;
}

#[tokio::test(start_paused = true)]
async fn arrival_resolves_the_waiter_at_once() {
    let run = script().misses("a").fetches("a", NEVER).start();
    run.replicate_for(60);
    let read = run.read("a");
    pass(5).await;
    let id = ids("a").remove(0);
    run.delivery.announce([(id.clone(), &chunk(&id))]);
    read.gives("a", 5).await;
}

#[tokio::test(start_paused = true)]
async fn explicit_absence_resolves_the_waiter_at_once() {
    let run = script().misses("a").answers("a", 1, Ok(vec![Verdict::Absent])).start();
    run.replicate_for(60);
    run.read("a").gives("Absent", 1).await;
    assert_eq!(run.activity.bounded_count(), 1);
}

#[tokio::test(start_paused = true)]
async fn replication_that_starts_during_the_recheck_makes_it_stale() {
    for (length, end) in [(1, 15), (20, 32)] {
        let run = script().misses("a").reads("a", "", 5).reads("a", "a", 0).start();
        run.replicate_for(10);
        let read = run.read_with("a", NO_REQUEST);
        pass(12).await;
        run.replicate_for(length);
        read.gives("a", end).await;
    }
}

#[tokio::test(start_paused = true)]
async fn claim_that_starts_during_the_recheck_makes_it_stale() {
    let run = script().misses("a").reads("a", "", 5).misses("a").fetches("a", 20).persists("a", 0).start();
    run.replicate_for(10);
    let first = run.read_with("a", NO_REQUEST);
    pass(12).await;
    run.read("a").gives("a", 32).await;
    first.gives("a", 32).await;
}

#[tokio::test(start_paused = true)]
async fn producer_that_ends_during_the_first_read_still_causes_a_recheck() {
    let run = script().reads("a", "", 5).reads("a", "a", 0).start();
    run.replicate_for(2);
    run.read_with("a", NO_REQUEST).gives("a", 5).await;
}

#[tokio::test(start_paused = true)]
async fn overlapping_claims_and_replications_are_all_awaited() {
    for (request, end) in [(5, 30), (40, 40)] {
        let run =
            script().misses("a").answers("a", request, Err("offline".into())).reads("a", "a", 0).start();
        run.replicate_for(10);
        run.replicate_for(30);
        run.read("a").gives("a", end).await;
    }
}

#[tokio::test(start_paused = true)]
async fn catch_up_with_its_fallback_is_one_activity_and_the_live_feed_is_none() {
    let run = script().misses("a").reads("a", "a", 0).misses("b").start();
    let catch_up = run.activity.finite_replication();
    let read = run.read_with("a", NO_REQUEST);
    for _smaller_batches in 0..3 {
        let _attempt = run.activity.finite_replication();
        pass(10).await;
        drop(_attempt);
        pass(1).await;
    }
    drop(catch_up);
    read.gives("a", 33).await;
    run.read_with("b", NO_REQUEST).gives("NoProducer", 33).await;
}

#[tokio::test(start_paused = true)]
async fn setting_and_remote_decide_fetching_and_waiting() {
    let cases = [
        // Direct fetch, wait, prevent the request, then whether it fetches and whether it waits.
        (true, Wait::IfFetchable, false, true, true),
        (true, Wait::Always, false, true, true),
        (true, Wait::IfFetchable, true, false, true),
        (true, Wait::Never, false, false, false),
        (false, Wait::IfFetchable, false, false, false),
        (false, Wait::Always, false, false, true),
        (false, Wait::Never, false, false, false),
    ];
    for (direct_fetch, wait, prevent_remote_request, fetches, waits) in cases {
        let mut script = Script { direct_fetch, ..script() }.misses("a");
        if fetches {
            script = script.answers("a", 1, Err("offline".into()));
        }
        if waits {
            script = script.reads("a", "a", 0);
        }
        let run = script.start();
        run.replicate_for(9);
        let (outcome, end) = if waits { ("a", 9) } else { ("NoProducer", 0) };
        run.read_with("a", ReadOptions { wait, prevent_remote_request }).gives(outcome, end).await;
    }
}

#[tokio::test(start_paused = true)]
async fn failing_store_is_not_reported_as_absence() {
    let mut script = script();
    script.ports.expect_read().once().return_once(|_| after(0, Err("bad disk".into())));
    script.start().read("a").gives("Store(bad disk)", 0).await;
}
