//! The part of CouchDB's Mango selectors that tests one top-level field at a time.

use std::cmp::Ordering;

use datastructure::{DocId, Node};
use local_store::{Body, Database};
use regex_lite::Regex;
use serde_json::Value;

use crate::http::{Refusal, Result};
use crate::members::Members;

pub struct Selector {
    rule: Rule,
    reads_body: bool,
}

enum Rule {
    All(Vec<Rule>),
    Any(Vec<Rule>),
    Not(Box<Rule>),
    Field(String, Test),
}

enum Test {
    Equals(Value),
    /// The field lies on this side of the value, or may equal it.
    Beyond {
        value: Value,
        side: Ordering,
        or_equal: bool,
    },
    Exists(bool),
    Matches(Regex),
}

impl Selector {
    pub fn parse(selector: &Value) -> Result<Self> {
        let rule = Rule::parse(selector, None)?;
        Ok(Self { reads_body: rule.reads_body(), rule })
    }

    pub fn matches(&self, database: &Database, id: &DocId, node: &Node<Body>) -> Result<bool> {
        let body = if self.reads_body { database.body(id, node)? } else { None };
        let members = body.as_deref().map(Members::parse).transpose()?;
        let field = |name: &str| match name {
            "_id" => Some(id.as_str().into()),
            "_rev" => Some(node.rev.to_string().into()),
            "_deleted" => node.tombstone.then_some(true.into()),
            _ => serde_json::from_str(members.as_ref()?.0.iter().rfind(|(key, _)| key == name)?.1).ok(),
        };
        Ok(self.rule.holds(&field) == Some(true))
    }

    /// A lower or upper bound on the ids that can match.
    pub fn id_bound(&self, beyond: Ordering) -> Option<&str> {
        self.rule.id_bound(beyond)
    }
}

impl Rule {
    fn parse(selector: &Value, field: Option<&str>) -> Result<Self> {
        match (selector, field) {
            (Value::Object(members), _) if field.is_none() || !members.is_empty() => {
                let rules = members.iter().map(|(key, value)| Self::parse_member(key, value, field));
                Ok(Self::All(rules.collect::<Result<_>>()?))
            }
            (value, Some(field)) => Ok(Self::Field(field.to_owned(), Test::Equals(value.clone()))),
            (_, None) => Err(Refusal::bad_request("A selector must be a JSON object.")),
        }
    }

    fn parse_member(key: &str, value: &Value, field: Option<&str>) -> Result<Self> {
        let invalid = || Refusal::bad_request(format!("`{key}` is misused in the selector."));
        let list = || value.as_array().ok_or_else(invalid);
        let rules = || list()?.iter().map(|rule| Self::parse(rule, field)).collect::<Result<_>>();
        let test = |test| Ok(Self::Field(field.ok_or_else(invalid)?.to_owned(), test));
        let not = |rule| Self::Not(Box::new(rule));
        let beyond = |side, or_equal| match value {
            Value::Array(_) | Value::Object(_) => {
                Err(Refusal::not_implemented("ordering arrays and objects"))
            }
            _ => test(Test::Beyond { value: value.clone(), side, or_equal }),
        };
        match key {
            "$and" => rules().map(Self::All),
            "$or" => rules().map(Self::Any),
            "$nor" => rules().map(Self::Any).map(not),
            "$not" => Self::parse(value, field).map(not),
            "$eq" => test(Test::Equals(value.clone())),
            "$ne" => test(Test::Equals(value.clone())).map(not),
            "$lt" | "$lte" => beyond(Ordering::Less, key == "$lte"),
            "$gt" | "$gte" => beyond(Ordering::Greater, key == "$gte"),
            "$exists" => test(Test::Exists(value.as_bool().ok_or_else(invalid)?)),
            "$regex" => test(Test::Matches(
                value.as_str().and_then(|text| Regex::new(text).ok()).ok_or_else(invalid)?,
            )),
            _ if key.starts_with('$') => Err(Refusal::not_implemented(format!("the operator `{key}`"))),
            _ if field.is_some() || key.contains('.') => {
                Err(Refusal::not_implemented("selecting by a nested field"))
            }
            _ => Self::parse(value, Some(key)),
        }
    }

    /// `None` if the result depends on an absent field: CouchDB then rejects both a test and its negation.
    fn holds(&self, field: &impl Fn(&str) -> Option<Value>) -> Option<bool> {
        let first = |rules: &[Rule], decisive: bool| {
            let mut otherwise = Some(!decisive);
            for rule in rules {
                match rule.holds(field) {
                    Some(outcome) if outcome == decisive => return Some(decisive),
                    Some(_) => {}
                    None => otherwise = None,
                }
            }
            otherwise
        };
        match self {
            Self::All(rules) => first(rules, false),
            Self::Any(rules) => first(rules, true),
            Self::Not(rule) => rule.holds(field).map(|outcome| !outcome),
            Self::Field(name, Test::Exists(wanted)) => Some(field(name).is_some() == *wanted),
            Self::Field(name, Test::Equals(value)) => {
                field(name).map(|found| order(&found, value) == Some(Ordering::Equal))
            }
            Self::Field(name, Test::Beyond { value, side, or_equal }) => {
                order(&field(name)?, value).map(|order| order == *side || *or_equal && order.is_eq())
            }
            Self::Field(name, Test::Matches(pattern)) => {
                field(name).map(|found| found.as_str().is_some_and(|text| pattern.is_match(text)))
            }
        }
    }

    fn reads_body(&self) -> bool {
        match self {
            Self::All(rules) | Self::Any(rules) => rules.iter().any(Self::reads_body),
            Self::Not(rule) => rule.reads_body(),
            Self::Field(name, _) => !name.starts_with('_'),
        }
    }

    fn id_bound(&self, beyond: Ordering) -> Option<&str> {
        match self {
            Self::All(rules) => rules.iter().find_map(|rule| rule.id_bound(beyond)),
            Self::Field(name, Test::Beyond { value, side, .. }) if name == "_id" && *side != beyond => {
                value.as_str()
            }
            _ => None,
        }
    }
}

/// CouchDB's order of types. Text compares by bytes, as ids do in `_all_docs`.
fn order(one: &Value, other: &Value) -> Option<Ordering> {
    let rank = |value: &Value| match value {
        Value::Null => 0,
        Value::Bool(false) => 1,
        Value::Bool(true) => 2,
        Value::Number(_) => 3,
        Value::String(_) => 4,
        Value::Array(_) => 5,
        Value::Object(_) => 6,
    };
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => one.as_f64().partial_cmp(&other.as_f64()),
        (Value::String(one), Value::String(other)) => Some(one.cmp(other)),
        _ => Some(rank(one).cmp(&rank(other))).filter(|order| order.is_ne() || one == other),
    }
}
