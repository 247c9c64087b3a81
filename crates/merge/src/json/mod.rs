//! Merging by structure.
//!
//! A value that at most one side changed is copied letter for letter. Only the objects and arrays that both
//! changed are written anew, in the layout that one side gave them.

mod members;
mod node;

use std::collections::HashSet;
use std::mem::discriminant;

use members::{Layout, members};
use node::{Node, Value};

use crate::keyed::{interleave, is_same_order};
use crate::{Declined, changed_side};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Plain,
    Canvas,
}

pub(crate) fn merge(versions: [&str; 3], dialect: Dialect) -> Result<String, Declined> {
    let [base, ours, theirs] = versions.map(Node::parse);
    let (base, ours, theirs) = (base?, ours?, theirs?);
    if let Some(only_change) = changed_side(versions) {
        return Ok(only_change.to_owned());
    }
    let root = merge_value(Some(&base), Some(&ours), Some(&theirs), dialect)?.unwrap_or_default();
    let merged = Node::parse(&root)?;
    if merged == ours {
        return Ok(versions[1].to_owned());
    }
    if merged == theirs {
        return Ok(versions[2].to_owned());
    }
    if dialect == Dialect::Canvas && !dangling(&merged).is_subset(&(&dangling(&ours) | &dangling(&theirs))) {
        return Err(Declined::DanglingEdge);
    }
    let (before, after) = ours.surroundings(versions[1]);
    Ok([before, &root, after].concat())
}

/// `None` stands for a member that is absent, in the result too.
fn merge_value(
    base: Option<&Node>,
    ours: Option<&Node>,
    theirs: Option<&Node>,
    dialect: Dialect,
) -> Result<Option<String>, Declined> {
    match (changed_side([base, ours, theirs]), ours, theirs) {
        (Some(only_change), ..) => Ok(only_change.map(|node| node.text.to_owned())),
        (None, Some(ours), Some(theirs)) => merge_container(base, ours, theirs, dialect).map(Some),
        _ => Err(Declined::Overlap),
    }
}

fn merge_container(
    base: Option<&Node>,
    ours: &Node,
    theirs: &Node,
    dialect: Dialect,
) -> Result<String, Declined> {
    let is_like_ours = |node: &&Node| discriminant(&node.value) == discriminant(&ours.value);
    let (Some(our_members), Some(their_members)) =
        (members(ours), Some(theirs).filter(is_like_ours).and_then(members))
    else {
        return Err(Declined::Overlap);
    };
    let base_members =
        base.filter(is_like_ours).map_or(Some(Default::default()), members).ok_or(Declined::Overlap)?;

    let (we_reordered, they_reordered) =
        (!is_same_order(&our_members, &base_members), !is_same_order(&their_members, &base_members));
    // The order of a canvas's cards is only their stacking, which is not worth a conflict.
    let order_is_content = matches!(ours.value, Value::Array(_)) && dialect == Dialect::Plain;
    if order_is_content && we_reordered && they_reordered && !is_same_order(&our_members, &their_members) {
        return Err(Declined::Overlap);
    }
    let keys = if they_reordered && !we_reordered {
        interleave(&their_members, &our_members)
    } else {
        interleave(&our_members, &their_members)
    };

    let mut merged = Vec::with_capacity(keys.len());
    for key in keys {
        let [base, ours, theirs] =
            [&base_members, &our_members, &their_members].map(|side| side.get(key).copied());
        merged.extend(merge_value(base, ours, theirs, dialect)?.map(|text| (key, text)));
    }
    let layout = Layout::of(ours, &our_members).or_else(|| Layout::of(theirs, &their_members));
    Ok(layout.map_or_else(|| ours.text.to_owned(), |layout| layout.write(merged)))
}

/// Each edge that ends at a card which the canvas lacks, as the ids of the two.
fn dangling<'a>(canvas: &Node<'a>) -> HashSet<(Option<&'a str>, &'a str)> {
    let list = |key| canvas.get(key).map_or(&[][..], Node::items).iter();
    let id = |item: &Node<'a>| item.get("id").map(|id| id.text);
    let cards: HashSet<_> = list("nodes").filter_map(id).collect();
    list("edges")
        .flat_map(|edge| ["fromNode", "toNode"].map(|end| Some((id(edge), edge.get(end)?.text))))
        .flatten()
        .filter(|(_, card)| !cards.contains(card))
        .collect()
}
