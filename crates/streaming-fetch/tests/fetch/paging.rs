use std::num::NonZeroU64;
use std::time::Duration;

use datastructure::Seq;
use futures_util::{StreamExt, stream};
use serde_json::json;
use streaming_fetch::*;

use crate::script::*;

#[tokio::test]
async fn empty_probe_completes_without_a_page() {
    Script::new(Options::default()).probes("0", 0, 0).succeeds(0, "0").await;
}

#[tokio::test]
async fn probe_row_counts_in_addition_to_pending() {
    for (pending, limit) in [(0, 1), (4, 5)] {
        let script = Script::new(Options::default()).probes("0", 1, pending);
        let script = script.streams("0", limit, body(continuous(&[row("a")], "end")));
        script.stores(&["a"], "at-a").ends_at("end").succeeds(1, "end").await;
    }
}

#[tokio::test]
async fn every_probe_asks_for_one_bodiless_row_from_the_last_terminator() {
    let script = Script::with_page(1, body(continuous(&[row("a")], "9-g1+A/=&"))).stores(&["a"], "at-a");
    let probe = "feed=normal&style=all_docs&since=9-g1%2BA%2F%3D%26&limit=1&include_docs=false";
    script
        .checkpoints("9-g1+A/=&")
        .answers(probe.into(), body(normal(&[], "other", 0)))
        .succeeds(1, "9-g1+A/=&")
        .await;
}

#[tokio::test(start_paused = true)]
async fn page_has_a_timeout_and_no_heartbeat_and_outlasts_an_idle_tail() {
    let tail =
        stream::once(tokio::time::sleep(Duration::from_secs(1))).flat_map(|()| body(continuous(&[], "end")));
    let page = Box::pin(body(row("a") + "\n\n").chain(tail));
    let query = "feed=continuous&timeout=1000&style=all_docs&since=0&limit=1&include_docs=true";
    let script = Script::new(Options::default()).probes("0", 1, 0).answers(query.into(), page);
    script.stores(&["a"], "at-a").ends_at("end").succeeds(1, "end").await;
}

#[tokio::test]
async fn deletion_and_documentless_rows_consume_a_slot() {
    let design = json!({"seq": "d", "id": "_design/x", "changes": [{"rev": "1-a"}]});
    let deletion = json!({"seq": "t", "id": "a", "changes": [{"rev": "2-b"}], "deleted": true});
    let mut script =
        Script::with_page(2, body(continuous(&[design.to_string(), deletion.to_string()], "end")));
    let tombstone = serde_json::from_value(json!({"_id": "a", "_rev": "2-b", "_deleted": true})).unwrap();
    script.ports.expect_revisions().once().return_once(|_| Ok(vec![tombstone]));
    script.stores(&["a"], "t").ends_at("end").succeeds(2, "end").await;
}

#[tokio::test]
async fn row_count_cannot_complete_a_page_without_its_terminator() {
    Script::with_page(1, body(row("a") + "\n")).stores(&["a"], "at-a").fails(Stage::Transport, true).await;
}

#[tokio::test]
async fn final_row_and_terminator_may_have_different_tokens() {
    let page = format!("{}\n{}", row("a"), json!({"last_seq": 7}));
    Script::with_page(1, body(page)).stores(&["a"], "at-a").ends_at("7").succeeds(1, "7").await;
}

#[tokio::test]
async fn shorter_page_is_persisted_and_followed_by_another_probe() {
    let script =
        Script::with_page(5, body(continuous(&[row("a")], "one"))).stores(&["a"], "at-a").checkpoints("one");
    let script = script.probes("one", 1, 0).streams("one", 1, body(continuous(&[row("b")], "two")));
    script.stores(&["b"], "at-b").ends_at("two").succeeds(2, "two").await;
}

#[tokio::test]
async fn empty_page_after_a_positive_probe_fails_without_looping() {
    Script::with_page(3, body(continuous(&[], "end"))).fails(Stage::Transport, true).await;
}

#[tokio::test]
async fn workload_over_ten_thousand_rows_resumes_from_each_page() {
    let ids: Vec<_> = (0..PAGE_ROWS).map(|number| number.to_string()).collect();
    let rows: Vec<_> = ids.iter().map(|id| row(id)).collect();
    let script =
        Script::new(Options { batch_docs: usize::MAX, batch_bytes: usize::MAX, ..Options::default() });
    let script = script.probes("0", 1, 10_000).streams("0", 10_000, body(continuous(&rows, "one")));
    let script = script.stores(&Vec::from_iter(ids.iter().map(String::as_str)), "at-9999").checkpoints("one");
    let script = script.probes("one", 1, 0).streams("one", 1, body(continuous(&[row("z")], "two")));
    script.stores(&["z"], "at-z").ends_at("two").succeeds(10_001, "two").await;
}

#[tokio::test]
async fn progress_has_the_target_and_a_total_that_can_grow() {
    let script =
        Script::with_page(1, body(continuous(&[row("a")], "one"))).stores(&["a"], "at-a").checkpoints("one");
    let script = script.probes("one", 1, 0).streams("one", 1, body(continuous(&[row("b")], "two")));
    let mut seen = Vec::new();
    let report = |progress: &Progress| {
        assert_eq!(
            (progress.target.as_since(), progress.bytes),
            ("target", progress.rows * row("a").len() as u64)
        );
        seen.push((progress.rows, progress.total));
    };
    script.stores(&["b"], "at-b").ends_at("two").run_with(report).await.unwrap();
    assert_eq!(seen, [(0, 1), (1, 1), (1, 2), (2, 2), (2, 2)]);
}

#[tokio::test]
async fn normal_pages_follow_each_other_without_probes() {
    let script =
        Script::new(Options { page_style: PageStyle::Normal, ..Options::default() }).probes("0", 1, 1);
    let script = script.streams("0", 10_000, body(normal(&[row("a")], "one", 1))).stores(&["a"], "at-a");
    let script = script.checkpoints("one").streams("one", 10_000, body(normal(&[row("b")], "two", 0)));
    script.stores(&["b"], "at-b").checkpoints("two").succeeds(2, "two").await;
}

#[tokio::test]
async fn without_chunks_one_page_has_no_reachable_limit_and_may_be_empty() {
    for page_style in [PageStyle::Continuous, PageStyle::Normal] {
        let script =
            || Script::new(Options { page_style, chunks: false, ..Options::default() }).probes("0", 1, 8);
        let page = |rows| script().streams("0", 10_u64.pow(15), body(normal(rows, "end", 0)));
        page(&[]).checkpoints("end").succeeds(0, "end").await;
        page(&[row("a")]).stores(&["a"], "at-a").checkpoints("end").succeeds(1, "end").await;
    }
}

#[test]
fn chunks_are_left_out_by_id_so_that_tombstones_pass() {
    let (style, seq_interval) = (PageStyle::Normal, NonZeroU64::new(50));
    let request =
        FeedRequest { style, since: Seq::start(), limit: 9, include_docs: true, chunks: false, seq_interval };
    assert_eq!(request.body(), Some(r#"{"selector":{"_id":{"$not":{"$regex":"^h:"}}}}"#));
    assert!(request.query().ends_with("&filter=_selector&seq_interval=50"));
    assert_eq!(FeedRequest { chunks: true, ..request }.body(), None);
}
