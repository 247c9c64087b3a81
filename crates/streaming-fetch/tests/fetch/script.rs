use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datastructure::{DocId, Entry, LocalDoc, RemoteDoc, Rev, Seq};
use futures_util::stream;
use mockall::{Sequence, mock};
use serde_json::json;
use streaming_fetch::ports::*;
use streaming_fetch::*;

mock! {
    pub Ports {}
    #[async_trait]
    impl ChangesFeed for Ports {
        async fn changes(&self, request: &FeedRequest) -> Result<Response, Failure>;
        async fn revisions(&self, wanted: &[(DocId, Rev)]) -> Result<Vec<RemoteDoc>, Failure>;
    }
    impl Decoder for Ports {
        fn decode(&self, doc: RemoteDoc) -> Result<LocalDoc, BoxError>;
    }
    #[async_trait]
    impl BatchWriter for Ports {
        async fn write(&self, docs: Vec<LocalDoc>) -> Result<Vec<WriteResult>, BoxError>;
        async fn checkpoint(&self, seq: &Seq) -> Result<(), BoxError>;
    }
}

/// Expects calls in the order in which they are scripted, and no others.
#[derive(Default)]
pub struct Script {
    pub ports: MockPorts,
    pub order: Sequence,
    pub options: Options,
}

/// A first revision with its body. Its sequence is `at-<id>`.
pub fn row(id: &str) -> String {
    let doc = json!({"_id": id, "_rev": "1-a", "data": "private \\\" }] \"last_seq\" \\"});
    json!({"seq": format!("at-{id}"), "id": id, "changes": [{"rev": "1-a"}], "doc": doc}).to_string()
}

pub fn continuous(rows: &[String], last_seq: &str) -> String {
    format!("{}\n\n{}\n", rows.join("\n"), json!({"last_seq": last_seq, "pending": 0}))
}

pub fn normal(rows: &[String], last_seq: &str, pending: u64) -> String {
    format!(
        "{{\"results\":[\n{}\n],\n\"last_seq\":\"{last_seq}\",\"pending\":{pending}}}\n",
        rows.join(",\r\n")
    )
}

pub fn body(text: impl Into<Bytes>) -> ByteStream {
    Box::pin(stream::iter([Ok(text.into())]))
}

pub fn ok(body: ByteStream) -> Result<Response, Failure> {
    Ok(Response { status: 200, retry_after: None, body })
}

pub fn decode(doc: RemoteDoc) -> Result<LocalDoc, BoxError> {
    doc.try_map(|_, body| Ok(Entry::Other(body.0)))
}

impl Script {
    pub fn new(options: Options) -> Self {
        let query = "feed=normal&style=all_docs&since=now&limit=1&include_docs=false";
        Self { options, ..Self::default() }.answers(query.into(), body(normal(&[], "target", 0)))
    }

    /// Default options, up to the first page's request.
    pub fn with_page(limit: u64, page: ByteStream) -> Self {
        Self::new(Options::default()).probes("0", 1, limit - 1).streams("0", limit, page)
    }

    pub fn answers(mut self, query: String, answer: ByteStream) -> Self {
        let changes = self.ports.expect_changes().once().in_sequence(&mut self.order);
        changes.withf(move |request| request.query() == query).return_once(|_| ok(answer));
        self
    }

    fn filter(&self) -> &'static str {
        if self.options.chunks { "" } else { "&filter=_selector" }
    }

    pub fn probes(self, since: &str, rows: usize, pending: u64) -> Self {
        let query = format!("feed=normal&style=all_docs&since={since}&limit=1&include_docs=false");
        self.answers(query, body(normal(&vec![row("probed"); rows], "probe-end", pending)))
    }

    pub fn streams(self, since: &str, limit: u64, page: ByteStream) -> Self {
        let is_normal = self.options.page_style == PageStyle::Normal || !self.options.chunks;
        let feed = if is_normal { "normal" } else { "continuous&timeout=1000" };
        let query = format!(
            "feed={feed}&style=all_docs&since={since}&limit={limit}&include_docs=true{}",
            self.filter()
        );
        self.answers(query, page)
    }

    pub fn decodes(mut self) -> Self {
        self.ports.expect_decode().returning(decode);
        self
    }

    pub fn writes_with(mut self, ids: &[&str], results: Result<Vec<WriteResult>, BoxError>) -> Self {
        let ids: Vec<_> = ids.iter().map(|id| DocId::new(*id)).collect();
        let write = self.ports.expect_write().once().in_sequence(&mut self.order);
        write.withf(move |docs| docs.iter().map(|doc| &doc.id).eq(&ids)).return_once(|_| results);
        self
    }

    pub fn writes(self, ids: &[&str]) -> Self {
        self.writes_with(ids, Ok(Vec::new()))
    }

    pub fn checkpoints(mut self, seq: &'static str) -> Self {
        let checkpoint = self.ports.expect_checkpoint().once().in_sequence(&mut self.order);
        checkpoint.withf(move |saved| saved.as_since() == seq).return_once(|_| Ok(()));
        self
    }

    /// Writes one batch of [`row`]s and checkpoints the last.
    pub fn stores(self, ids: &[&str], seq: &'static str) -> Self {
        self.decodes().writes(ids).checkpoints(seq)
    }

    pub fn ends_at(self, seq: &'static str) -> Self {
        self.checkpoints(seq).probes(seq, 0, 0)
    }

    pub async fn run_with(self, report: impl FnMut(&Progress) + Send) -> Result<Fetched, Failure> {
        let ports = Arc::new(self.ports);
        let fetch =
            StreamingFetch { feed: &*ports, decoder: ports.clone(), writer: &*ports, options: self.options };
        fetch.run(Seq::start(), report).await
    }

    pub async fn run(self) -> Result<Fetched, Failure> {
        self.run_with(|_| {}).await
    }

    pub async fn succeeds(self, rows: u64, checkpoint: &str) {
        let fetched = tokio::spawn(self.run()).await.expect("the script was followed").expect("success");
        assert_eq!((fetched.rows, fetched.checkpoint.as_since()), (rows, checkpoint));
    }

    pub async fn fails(self, stage: Stage, retryable: bool) -> Failure {
        let failure = self.run().await.expect_err("a failure");
        assert_eq!((failure.stage, failure.retryable), (stage, retryable), "{failure}");
        failure
    }
}
