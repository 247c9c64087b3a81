use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use streaming_fetch::*;

use crate::script::*;

/// The data of each stored document and each checkpoint, then how the fetch ended.
fn fetch(page_style: PageStyle, page: &[u8], cut: usize) -> (Vec<String>, Result<u64, Stage>) {
    let pieces: Vec<_> = page.chunks(cut).map(|piece| Ok(Bytes::copy_from_slice(piece))).collect();
    let limit = if page_style == PageStyle::Normal { PAGE_ROWS } else { 1 };
    let script = Script::new(Options { page_style, batch_docs: 2, ..Options::default() }).probes("0", 1, 0);
    let mut script = script.streams("0", limit, Box::pin(stream::iter(pieces))).decodes();
    let log = Arc::new(Mutex::new(Vec::new()));
    let (written, saved) = (log.clone(), log.clone());
    script.ports.expect_changes().returning(|_| ok(body(normal(&[], "end", 0))));
    script.ports.expect_revisions().returning(|_| Ok(Vec::new()));
    script.ports.expect_write().returning(move |docs| {
        written
            .lock()
            .expect("a log")
            .extend(docs.iter().map(|doc| json!(doc.body)["other"]["data"].to_string()));
        Ok(Vec::new())
    });
    script.ports.expect_checkpoint().returning(move |seq| {
        saved.lock().expect("a log").push(seq.as_since().to_owned());
        Ok(())
    });
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("a runtime");
    let result = runtime.block_on(script.run()).map(|fetched| fetched.rows).map_err(|failure| failure.stage);
    (log.lock().expect("a log").clone(), result)
}

fn layouts(texts: &[String]) -> [(PageStyle, String); 4] {
    let row = |data| json!({"id": "a", "changes": [{"rev": "1-a"}], "doc": {"_id": "a", "_rev": "1-a", "data": data, "last_seq": 1}});
    let rows: Vec<Value> = texts.iter().map(row).collect();
    let lines: Vec<_> = rows.iter().map(Value::to_string).collect();
    let reordered = json!({"extra": [{"results": [{}]}], "last_seq": "end", "pending": 0, "results": rows});
    [
        (PageStyle::Continuous, continuous(&lines, "end")),
        (PageStyle::Normal, normal(&lines, "end", 0)),
        (PageStyle::Normal, reordered.to_string()),
        (PageStyle::Normal, format!("{reordered:#}")),
    ]
}

fn texts() -> impl Strategy<Value = Vec<String>> {
    prop::collection::vec(r#"[\\"{}\[\],:\na😀]{0,12}"#, 1..6)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_layout_and_chunking_gives_the_same_result(texts in texts(), cut in 1..40_usize) {
        let expected: Vec<_> = texts.iter().map(|text| json!(text).to_string()).chain(["end".into()]).collect();
        for (style, page) in layouts(&texts) {
            prop_assert_eq!(fetch(style, page.as_bytes(), cut), (expected.clone(), Ok(texts.len() as u64)));
        }
    }

    #[test]
    fn page_cut_short_is_always_retryable(texts in texts(), end: prop::sample::Index) {
        for (style, page) in layouts(&texts) {
            let (log, result) = fetch(style, &page.as_bytes()[..end.index(page.trim_end().len())], 7);
            prop_assert_eq!(result, Err(Stage::Transport));
            prop_assert!(!log.contains(&"end".to_owned()));
        }
    }

    #[test]
    fn arbitrary_bytes_never_panic_and_end_alike_however_cut(
        texts in texts(),
        at: prop::sample::Index,
        noise in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"{}[]\",:\\\n"[..])], 0..12),
    ) {
        for (style, page) in layouts(&texts) {
            let (before, after) = page.as_bytes().split_at(at.index(page.len()));
            for bytes in [[before, &noise, after].concat(), noise.clone()] {
                prop_assert_eq!(fetch(style, &bytes, 1), fetch(style, &bytes, usize::MAX));
            }
        }
    }
}
