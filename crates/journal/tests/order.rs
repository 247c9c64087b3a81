//! The order of requests, against a mock, and their outcome, in memory.
#![cfg(test)]

use std::sync::Arc;

use async_trait::async_trait;
use datastructure::{DocId, Fields};
use journal::ports::{BoxError, Bucket, Condition, Content, Object, Page, Put};
use journal::{Error, Journal, MemoryBucket, Position};
use mockall::{Sequence, mock};

mock! {
    Remote {}
    #[async_trait]
    impl Bucket for Remote {
        async fn list(&self, after: &str, token: Option<String>) -> Result<Page, BoxError>;
        async fn get(&self, name: &str, limit: usize) -> Result<Option<Content>, BoxError>;
        async fn put(&self, name: &str, bytes: &[u8], condition: Condition) -> Result<Put, BoxError>;
        async fn delete(&self, name: &str) -> Result<(), BoxError>;
    }
}

fn page(names: &[&str], next: Option<&str>) -> Result<Page, BoxError> {
    let objects = names.iter().map(|name| Object { name: name.to_string(), ..Object::default() }).collect();
    Ok(Page { objects, next: next.map(str::to_owned) })
}

fn salt(text: &str) -> Fields {
    Fields::from_iter([("pbkdf2salt".to_owned(), text.into())])
}

async fn holding(names: &[&str]) -> (Arc<MemoryBucket>, Journal) {
    let bucket = Arc::new(MemoryBucket::default());
    for name in names {
        bucket.put(name, name.as_bytes(), Condition::None).await.unwrap();
    }
    (bucket.clone(), Journal::new(bucket))
}

async fn names(bucket: &MemoryBucket) -> Vec<String> {
    bucket.list("", None).await.unwrap().objects.into_iter().map(|object| object.name).collect()
}

#[tokio::test]
async fn a_pack_that_is_overtaken_is_stored_again_above_the_other() {
    let (mut bucket, mut order) = (MockRemote::new(), Sequence::new());
    for (found, time) in
        [("1800000000000-docs.jsonl.gz", "1800000000001-"), ("1800000000500-docs.jsonl.gz", "1800000000501-")]
    {
        bucket.expect_list().once().in_sequence(&mut order).return_once(move |_, _| page(&[found], None));
        let put = bucket.expect_put().once().in_sequence(&mut order);
        put.withf(move |name, bytes, _| name.starts_with(time) && bytes == b"pack")
            .returning(|_, _, _| Ok(Put::Stored));
    }
    bucket.expect_list().once().in_sequence(&mut order).returning(|_, _| page(&[], None));
    Journal::new(Arc::new(bucket)).append(b"pack", "").await.unwrap();
}

#[tokio::test]
async fn a_failed_upload_is_reported_and_nothing_follows_it() {
    let mut bucket = MockRemote::new();
    bucket.expect_list().once().returning(|_, _| page(&[], None));
    bucket.expect_put().once().returning(|_, _, _| Err("down".into()));
    assert!(matches!(Journal::new(Arc::new(bucket)).append(b"pack", "").await, Err(Error::Bucket(_))));
}

#[tokio::test]
async fn a_listing_is_followed_to_its_end_unless_it_has_none() {
    let mut bucket = MockRemote::new();
    bucket.expect_list().times(2).returning(|_, token| match token {
        None => page(&["1800000000002-docs.jsonl.gz", "21800000000002-docs.jsonl.gz", ""], Some("more")),
        Some(_) => page(&["1800000000001-x-docs.jsonl.gz", "_own"], None),
    });
    let survey = Journal::new(Arc::new(bucket)).survey().await.unwrap();
    assert_eq!((survey.packs.len(), survey.newest()), (2, "1800000000002-docs.jsonl.gz"));
    assert_eq!(survey.strays, ["21800000000002-docs.jsonl.gz"]);

    let mut bucket = MockRemote::new();
    bucket.expect_list().times(2).returning(|_, _| page(&[], Some("again")));
    assert!(matches!(Journal::new(Arc::new(bucket)).survey().await, Err(Error::EndlessListing)));
}

#[tokio::test]
async fn a_salt_that_cannot_be_read_is_not_written() {
    let mut bucket = MockRemote::new();
    bucket.expect_get().once().returning(|_, _| Err("busy".into()));
    bucket.expect_put().never();
    assert!(Journal::new(Arc::new(bucket)).put_control(DocId::SYNC_PARAMETERS, &salt("new")).await.is_err());
}

#[tokio::test]
async fn a_salt_is_neither_replaced_nor_made_beside_packs() {
    let (_, journal) = holding(&[]).await;
    assert!(journal.put_salt(&salt("first"), b"1").await.unwrap());
    let mut read = journal.control(DocId::SYNC_PARAMETERS).await.unwrap().unwrap();
    read.extend(salt("second"));
    assert!(!journal.put_salt(&read, b"2").await.unwrap());
    assert_eq!(journal.control(DocId::SYNC_PARAMETERS).await.unwrap().unwrap()["pbkdf2salt"], "first");

    let (bucket, journal) = holding(&["1800000000000-docs.jsonl.gz"]).await;
    assert!(matches!(journal.put_salt(&salt("new"), b"1").await, Err(Error::SaltLost)));
    assert_eq!(names(&bucket).await.len(), 1);
}

#[tokio::test]
async fn a_milestone_that_changes_under_a_write_is_not_overwritten() {
    let (mut bucket, mut order) = (MockRemote::new(), Sequence::new());
    let content = |etag: &str| Ok(Some(Content { bytes: b"{}".into(), etag: etag.into() }));
    bucket.expect_get().once().in_sequence(&mut order).returning(move |_, _| content("old"));
    let put = bucket.expect_put().once().in_sequence(&mut order);
    put.withf(|_, _, condition| *condition == Condition::Unchanged("old".into()))
        .returning(|_, _, _| Ok(Put::Declined));
    bucket.expect_get().once().in_sequence(&mut order).returning(move |_, _| content("locked"));
    let doc = Fields::from_iter([("_rev".to_owned(), "old".into())]);
    assert!(!Journal::new(Arc::new(bucket)).put_control(DocId::MILESTONE, &doc).await.unwrap());
}

#[tokio::test]
async fn two_devices_that_heal_at_once_do_not_go_on_copying() {
    let (_, journal) = holding(&["1800000000009-docs.jsonl.gz", "1800000000001-docs.jsonl.gz"]).await;
    let survey = journal.survey().await.unwrap();
    assert_eq!(survey.hidden(&[], &Position::default()), [&survey.packs[0]]);
    for _ in 0..2 {
        journal.heal(&survey.packs[0]).await.unwrap();
    }
    let healed = journal.survey().await.unwrap();
    assert_eq!(
        journal.read(healed.packs.last().unwrap()).await.unwrap().unwrap(),
        b"1800000000001-docs.jsonl.gz"
    );
    assert_eq!(healed.hidden(&healed.packs[..1], &survey.position()), [] as [&Object; 0]);
}

#[tokio::test]
async fn a_copied_bucket_whose_times_are_all_out_of_order_is_not_doubled() {
    let backwards: Vec<_> = (10..60).rev().map(|time| format!("18000000000{time}-docs.jsonl.gz")).collect();
    let (_, journal) = holding(&Vec::from_iter(backwards.iter().map(String::as_str))).await;
    let survey = journal.survey().await.unwrap();
    assert_eq!(survey.hidden(&survey.packs[..1], &Position::default()), [&survey.packs[0]]);
}

#[tokio::test]
async fn a_poll_notices_a_pack_below_the_newest_and_one_that_is_gone() {
    let (bucket, journal) = holding(&["1800000000009-docs.jsonl.gz"]).await;
    let position = Position::parse(&journal.survey().await.unwrap().position().to_string());
    assert!(!journal.has_changed(&position).await.unwrap());
    bucket.put("1800000000001-docs.jsonl.gz", b"late", Condition::None).await.unwrap();
    assert!(journal.has_changed(&position).await.unwrap());
    journal.wipe().await.unwrap();
    assert!(journal.has_changed(&position).await.unwrap());
}

#[tokio::test]
async fn a_wipe_spares_what_is_not_the_vaults() {
    let others = ["21800000000000-docs.jsonl.gz", "2_00000000-milestone.json", "_unknown"];
    let (bucket, journal) =
        holding(&[&others[..], &["1800000000000-docs.jsonl.gz", "_00000000-milestone.json"]].concat()).await;
    journal.remember_salt(b"salt").await.unwrap();
    journal.wipe().await.unwrap();
    assert_eq!(names(&bucket).await, others);
}

#[tokio::test]
async fn the_last_name_leaves_no_room() {
    let (_, journal) = holding(&["9999999999999-docs.jsonl.gz"]).await;
    assert!(matches!(journal.append(b"pack", "").await, Err(Error::NoLaterName(_))));
}

#[tokio::test]
async fn a_copy_replaces_no_other_and_is_still_stored_where_conditions_are_declined() {
    const NEWEST: &str = "1800000000500-docs.jsonl.gz";
    let (mut bucket, mut order) = (MockRemote::new(), Sequence::new());
    bucket.expect_get().returning(|_, _| Ok(Some(Content { bytes: Vec::new(), etag: String::new() })));
    bucket.expect_list().returning(|_, _| page(&[NEWEST], None));
    for (expected, answer) in [(Condition::Absent, Put::Declined), (Condition::None, Put::Stored)] {
        let put = bucket.expect_put().once().in_sequence(&mut order);
        put.withf(move |_, _, condition| *condition == expected).return_once(move |_, _, _| Ok(answer));
    }
    let late = Object { name: "1800000000001-docs.jsonl.gz".to_owned(), ..Object::default() };
    Journal::new(Arc::new(bucket)).heal(&late).await.unwrap();
}
