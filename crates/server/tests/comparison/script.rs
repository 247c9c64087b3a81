//! The random requests.

use std::collections::BTreeMap;

use datastructure::{RemoteDoc, RevTree};
use fastrand::Rng;
use serde_json::{Value, json};

use super::Pair;
use crate::support::encoded;

/// Written as a replicator does, so both servers hold the same hashes and must pick the same winners.
const REPLICATED: [&str; 8] =
    ["a.md", "f:9c", "/_x.md", "h:+1a", "h:2b", "i:.obsidian/app.json", "notes/50% é?.md", "😀"];
/// Written by ordinary edits, whose hashes differ between the servers, so these stay on one branch.
const EDITED: [&str; 3] = ["edited", "h:edited", "syncinfo"];

pub struct Script {
    pub pair: Pair,
    rng: Rng,
    /// Every revision made up so far, with its whole ancestry, sent or not.
    invented: BTreeMap<&'static str, Vec<Value>>,
    /// What was sent, in our own revision trees.
    trees: BTreeMap<&'static str, RevTree<()>>,
    /// The revisions that requests may name.
    revs: BTreeMap<&'static str, Vec<String>>,
}

impl Script {
    pub fn new(pair: Pair, seed: u64) -> Self {
        let (invented, trees, revs) = Default::default();
        Self { pair, rng: Rng::with_seed(seed), invented, trees, revs }
    }

    pub async fn step(&mut self) {
        match self.rng.u8(..20) {
            0..5 => self.replicate().await,
            5..8 => self.edit().await,
            8..11 => self.read().await,
            11..13 => self.read_many().await,
            13..15 => self.list().await,
            15..19 => self.follow().await,
            _ => self.local().await,
        }
    }

    /// Without any server of ours in between, a revision tree picks CouchDB's winner and conflicts.
    pub async fn check_winners(&mut self) {
        let feed = self.pair.same("GET", "/_changes?include_docs=true&conflicts=true", "").await;
        for (id, tree) in &self.trees {
            let doc =
                &feed["results"].as_array().unwrap().iter().find(|row| row["id"] == *id).unwrap()["doc"];
            let conflicts: Vec<_> = tree.live_leaves().iter().skip(1).map(|leaf| &leaf.rev).collect();
            assert_eq!(doc["_rev"], json!(tree.winner().unwrap().rev));
            assert_eq!(doc.get("_conflicts").unwrap_or(&json!([])), &json!(conflicts));
        }
    }

    /// Deletes each loser and edits each winner, as the plug-in does.
    pub async fn resolve_conflicts(&mut self) {
        for (id, tree) in &self.trees {
            let path = format!("/{}", encoded(id));
            let leaves = tree.live_leaves();
            let Some((winner, losers)) = leaves.split_first() else { continue };
            for loser in losers {
                self.pair.same("DELETE", &format!("{path}?rev={}", loser.rev), "").await;
            }
            self.pair.same("PUT", &path, json!({ "_rev": winner.rev, "merged": true })).await;
            let doc = self.pair.same("GET", &format!("{path}?meta=true&revs=true"), "").await;
            assert_eq!((&doc["merged"], doc.get("_conflicts")), (&json!(true), None));
        }
    }

    async fn replicate(&mut self) {
        let mut docs = Vec::new();
        for id in self.rng.clone().choose_multiple(REPLICATED, self.rng.usize(1..4)) {
            // Some revisions are never sent themselves, and some arrive late or twice.
            for _ in 0..self.rng.usize(..3).max(usize::from(!self.invented.contains_key(id))) {
                self.invent(id);
            }
            let known = &self.invented[id];
            let mut doc = known
                [if self.rng.u8(..5) == 0 { self.rng.usize(..known.len()) } else { known.len() - 1 }]
            .clone();
            if self.rng.u8(..6) == 0 {
                doc["_revisions"]["ids"].as_array_mut().unwrap().truncate(self.rng.usize(1..3));
            }
            let parsed: RemoteDoc = serde_json::from_value(doc.clone()).unwrap();
            self.trees.entry(id).or_default().insert(&parsed.history, parsed.tombstone, Some(()));
            docs.push(doc);
        }
        self.pair.same("POST", "/_bulk_docs", json!({ "docs": docs, "new_edits": false })).await;
    }

    fn invent(&mut self, id: &'static str) {
        let mut doc = self.body();
        let known = self.invented.entry(id).or_default();
        let parent =
            self.rng.choice(&known[known.len().saturating_sub(3)..]).filter(|_| self.rng.u8(..12) > 0);
        let mut hashes =
            parent.map_or(Vec::new(), |parent| parent["_revisions"]["ids"].as_array().unwrap().clone());
        let hash = format!("{:032x}", self.rng.u128(..));
        hashes.insert(0, json!(hash));
        let rev = format!("{}-{hash}", hashes.len());
        (doc["_id"], doc["_rev"]) = (json!(id), json!(rev));
        doc["_revisions"] = json!({ "start": hashes.len(), "ids": hashes });
        known.push(doc);
        self.revs.entry(id).or_default().push(rev);
    }

    fn body(&mut self) -> Value {
        let n = self.rng.u32(..);
        match self.rng.u8(..8) {
            0 => json!({ "_deleted": true }),
            1 => json!({ "_deleted": true, "type": "plain", "n": n }),
            2..5 => json!({ "type": "leaf", "data": "line\n\"é\" \\ 😀", "n": n }),
            _ => json!({ "type": "plain", "children": ["h:1"], "eden": {}, "n": n }),
        }
    }

    async fn edit(&mut self) {
        let id = self.rng.choice(EDITED).unwrap();
        let (path, mut doc) = (format!("/{}", encoded(id)), self.body());
        let rev = match self.rng.u8(..4) {
            0 => None,
            // For an unknown document, CouchDB accepts a named parent in some runs and not in others.
            1 if self.revs.get(id).is_some_and(|revs| !revs.is_empty()) => Some(self.rev(id)),
            _ => self.revs.get(id).and_then(|revs| revs.last().cloned()),
        };
        doc["_id"] = json!(id);
        if let Some(rev) = &rev {
            doc["_rev"] = json!(rev);
        }
        let answer = match (self.rng.u8(..5), rev) {
            (0, Some(rev)) => self.pair.same("DELETE", &format!("{path}?rev={rev}"), "").await,
            (1, _) => self.pair.same("POST", "/_bulk_docs", json!({ "docs": [doc] })).await[0].take(),
            (2, _) => self.pair.same("POST", "", doc).await,
            _ => self.pair.same("PUT", &path, doc).await,
        };
        self.revs.entry(id).or_default().extend(answer["rev"].as_str().map(str::to_owned));
    }

    async fn read(&mut self) {
        let id = self.id();
        let query = match self.rng.u8(..6) {
            0 => format!("rev={}", self.rev(id)),
            1 => "open_revs=all".to_owned(),
            2 => format!("open_revs=%5B%22{}%22%5D&latest={}", self.rev(id), self.rng.bool()),
            3 => "meta=true".to_owned(),
            _ => "conflicts=true".to_owned(),
        };
        self.pair.same("GET", &format!("/{}?{query}&revs={}", encoded(id), self.rng.bool()), "").await;
    }

    async fn read_many(&mut self) {
        let (one, other) = (self.id(), self.id());
        let docs = json!({ "docs": [{ "id": one }, { "id": other, "rev": self.rev(other) }] });
        let path = format!("/_bulk_get?revs={}&latest={}", self.rng.bool(), self.rng.bool());
        self.pair.same("POST", &path, docs).await;
        let offered = json!({ one: [self.rev(one)], other: [self.rev(other), format!("7-{:032x}", 7)] });
        self.pair.same("POST", "/_revs_diff", offered).await;
    }

    async fn list(&mut self) {
        let path = format!("/_all_docs?include_docs={}&conflicts={}", self.rng.bool(), self.rng.bool());
        let mut range = [self.id(), self.id()];
        self.pair.same("POST", &path, json!({ "keys": range })).await;
        range.sort();
        let [start, end] = range.map(|id| encoded(&json!(id).to_string()));
        let (inclusive, skip, limit) = (self.rng.bool(), self.rng.u8(..2), self.rng.u8(..8));
        let path = format!(
            "{path}&startkey={start}&endkey={end}&inclusive_end={inclusive}&skip={skip}&limit={limit}"
        );
        self.pair.same("GET", &path, "").await;
        self.pair.same("GET", "", "").await;
        let side = self.rng.choice([json!({ "$lt": "h:" }), json!({ "$gt": "h;" })]);
        let selector = json!({ "_id": side, "type": "leaf" });
        self.pair.same("POST", "/_find", json!({ "selector": selector })).await;
    }

    async fn follow(&mut self) {
        let selectors = [
            json!({ "type": { "$ne": "leaf" } }),
            json!({ "type": "leaf" }),
            json!({ "$not": { "type": "leaf" } }),
            json!({ "_id": { "$not": { "$regex": "^h:" } } }),
            json!({ "$or": [{ "_deleted": true }, { "n": { "$gte": 1_u32 << 31 } }] }),
            json!({ "$nor": [{ "type": { "$exists": false } }, { "eden": { "$exists": true } }] }),
        ];
        let filter =
            self.rng.choice(["", "&filter=_selector", "&filter=_selector", "&filter=_doc_ids"]).unwrap();
        let body = json!({ "selector": self.rng.choice(selectors), "doc_ids": [self.id()] });
        let feed = self.rng.choice(["normal", "normal", "longpoll&timeout=20"]).unwrap();
        let style = self.rng.choice(["main_only", "all_docs"]).unwrap();
        let options =
            format!("style={style}&include_docs={}&conflicts={}{filter}", self.rng.bool(), self.rng.bool());
        if self.rng.u8(..8) == 0 {
            self.pair.same_feed(&format!("feed=continuous&timeout=100&{options}"), body, 100, false).await;
        } else {
            self.pair
                .same_feed(&format!("feed={feed}&{options}"), body, self.rng.usize(2..12), self.rng.bool())
                .await;
        }
        self.pair.same("GET", "/_changes?limit=0", "").await;
    }

    async fn local(&mut self) {
        let path = self.rng.choice(["/_local/a", "/_local%2Fa", "/_local/b%2Bc%3D", "/_local/d+e"]).unwrap();
        let n = self.rng.u8(..4);
        match n {
            0 => self.pair.same("DELETE", path, "").await,
            1 => self.pair.same("PUT", path, json!({ "n": n })).await,
            _ => {
                self.pair.same("PUT", path, json!({ "_rev": format!("0-{}", self.rng.u8(..)), "n": n })).await
            }
        };
        self.pair.same("GET", path, "").await;
        self.pair.same("GET", "/_local_docs?include_docs=true", "").await;
    }

    fn id(&mut self) -> &'static str {
        self.rng.choice([&REPLICATED[..], &EDITED, &["absent"]].concat()).unwrap()
    }

    fn rev(&mut self, id: &str) -> String {
        let known = self.revs.get(id).and_then(|revs| self.rng.choice(revs)).filter(|_| self.rng.u8(..8) > 0);
        known.cloned().unwrap_or_else(|| format!("2-{:032x}", 2))
    }
}
