use super::*;

const MARK: &str = "_local/replication-checkpoint-mark-official-livesync-node";

impl Device {
    /// The ids after `since`, and where the feed ends.
    async fn feed(&self, since: &Value) -> Result<(Vec<String>, Value), String> {
        let page =
            self.ask("gamma", "db.changes", json!([{ "since": since, "limit": 33 }])).await.unwrap()?;
        let ids =
            page["results"].as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().to_owned());
        Ok((ids.collect(), page["last_seq"].clone()))
    }
}

#[tokio::test]
async fn a_file_is_served_only_once_its_chunks_are_held() {
    let (peer, official) = Official::default().peer();
    official.lock().add_metadata("early.md");
    official.lock().add_file("whole.md");
    let device = Device::founder(&peer).await;
    let problems = device.sync().await.unwrap().problems;
    assert!(matches!(&problems[..], [Problem { path, cause: Cause::MissingChunk(_) }] if path == "early.md"));
    let (ids, end) = device.feed(&json!("")).await.unwrap();
    assert_eq!(ids, ["h:whole.md", "whole.md"]);

    official.lock().add_chunk("early.md");
    device.sync().await.unwrap();
    device.assert_has_only(&["early.md", "whole.md"]);
    let (ids, end) = device.feed(&end).await.unwrap();
    assert_eq!(ids, ["h:early.md", "early.md"]);
    assert_eq!(device.feed(&end).await.unwrap(), (Vec::new(), end));
}

#[tokio::test]
async fn a_stranger_gets_no_answer_and_a_peer_only_documents_and_its_own_mark() {
    let (peer, official) = Official::default().peer();
    official.lock().add_file("a.md");
    let device = Device::founder(&peer).await;
    device.sync().await.unwrap();

    assert_eq!(device.ask("stranger", "legacy/!reqAuth", json!(["id"])).await, Some(Ok(json!(false))));
    for method in
        ["legacy/getTweakSettings", "legacy/reqSync", "db.info", "db.changes", "db.bulkGet", "db.get"]
    {
        assert_eq!(device.ask("stranger", method, json!([{}])).await, None, "{method}");
    }
    let forged = json!({ "_id": "b.md", "_rev": "1-a", "type": "plain", "path": "b.md", "children": [] });
    for (method, args) in [
        ("db.bulkDocs", json!([[forged], { "new_edits": false }])),
        ("db.put", json!([forged, {}])),
        ("db.put", json!([{ "_id": "_local/membership" }, {}])),
        ("db.put", json!([{ "_id": MARK, "mark": "x".repeat(3_000) }, {}])),
        ("db.get", json!(["_local/membership"])),
        ("legacy/getAllConfig", json!(["id"])),
        ("db.changes", json!([])),
    ] {
        assert!(matches!(device.ask("gamma", method, args).await, Some(Err(_))), "{method}");
    }
    assert_eq!(device.feed(&json!("")).await.unwrap().0, ["h:a.md", "a.md"]);

    device.ask("gamma", "db.put", json!([{ "_id": MARK, "mark": "1" }, {}])).await.unwrap().unwrap();
    assert_eq!(device.ask("gamma", "db.get", json!([MARK])).await.unwrap().unwrap()["mark"], "1");
    assert_eq!(device.ask("alpha", "db.get", json!([MARK])).await, Some(Err("missing".to_owned())));
}

#[tokio::test]
async fn a_peer_that_is_ahead_of_all_that_it_was_given_loses_its_mark() {
    let (peer, official) = Official::default().peer();
    official.lock().add_file("a.md");
    let device = Device::founder(&peer).await;
    device.sync().await.unwrap();
    device.ask("gamma", "db.put", json!([{ "_id": MARK, "mark": "1" }, {}])).await.unwrap().unwrap();
    let (_, given) = device.feed(&json!("")).await.unwrap();
    official.lock().add_file("b.md");
    device.sync().await.unwrap();

    // So it would ask if this store had been restored to what it was before `b.md`.
    let ahead = json!(given.as_u64().unwrap() + 1);
    assert!(device.feed(&ahead).await.unwrap_err().contains("restored from an older copy"));
    assert_eq!(device.ask("gamma", "db.get", json!([MARK])).await, Some(Err("missing".to_owned())));
}

#[tokio::test]
async fn a_fetch_lets_a_pull_finish_and_has_the_next_one_start_over() {
    let (peer, official) = Official::default().peer();
    official.lock().add_file("a.md");
    let device = Device::founder(&peer).await;
    device.sync().await.unwrap();
    let mark = |since: &Value| json!([{ "_id": MARK, "mark": "1", "since": since }, {}]);
    device.ask("gamma", "db.put", mark(&json!(0))).await.unwrap().unwrap();
    let (_, given) = device.feed(&json!("")).await.unwrap();

    device.peers.start_over().unwrap();
    device.ask("gamma", "db.put", mark(&given)).await.unwrap().unwrap();
    assert_eq!(device.feed(&given).await, Ok((Vec::new(), given.clone())));
    assert_eq!(device.ask("gamma", "db.get", json!([MARK])).await, Some(Err("missing".to_owned())));
}

#[tokio::test(start_paused = true)]
async fn a_daemon_lets_an_official_peer_finish_its_own_pull_before_asking_for_one() {
    let (peer, _) = Official::default().peer();
    let device = Device::founder(&peer).await;
    let from: Arc<dyn Link> = peer.clone();
    let pulling = async {
        for _ in 0..5 {
            tokio::time::sleep(Duration::from_secs(1)).await;
            device.host.get().unwrap().answer(from.clone(), "db.info", Vec::new()).await;
        }
        let meanwhile = peer.take_calls("legacy/reqSync").len();
        tokio::time::sleep(Duration::from_secs(3)).await;
        (meanwhile, peer.take_calls("legacy/reqSync").len())
    };
    tokio::select! {
        error = device.peers.stay(replicator::Access::Write, drop) => panic!("{error}"),
        requests = pulling => assert_eq!(requests, (0, 1)),
    }
}
