//! A revision tree with both parents of each merge.

use std::collections::{BTreeSet, HashMap};

use datastructure::{Rev, RevTree};

use super::link::{Link, Tag, is_move};

/// How many revisions back a merge base is saved and looked for.
pub(crate) const BASE_DEPTH: usize = 10;
/// A base that would take more steps than this to put together is not worth its cost.
const MOST_STEPS: usize = 400;

/// The revisions of a file, each with every revision that it directly follows.
pub(crate) struct Ancestry<'a> {
    parents: HashMap<&'a Rev, Vec<&'a Rev>>,
}

pub(crate) type Revs<'a> = BTreeSet<&'a Rev>;

/// One step towards the base of a merge. The last step gives the base.
#[derive(Debug, PartialEq)]
pub(crate) enum BaseStep<'a> {
    /// Take this revision's content.
    Read(&'a Rev),
    /// Merge the results of earlier steps. Two files that were created independently have no `base`.
    Merge { base: Option<usize>, sides: [usize; 2] },
}

/// The revisions whose content a coming merge is likely to need: the last few of each branch, and where they fork.
pub fn likely_bases<B>(tree: &RevTree<B>) -> BTreeSet<&Rev> {
    let ancestry = Ancestry::of(tree);
    let leaves: Revs = tree.live_leaves().into_iter().map(|leaf| &leaf.rev).collect();
    let (mut likely, mut generation) = (Revs::new(), leaves.clone());
    for _ in 0..BASE_DEPTH {
        let parents = generation.iter().flat_map(|rev| ancestry.parents(rev)).copied().collect();
        likely.extend(std::mem::replace(&mut generation, parents));
    }
    for (one, other) in leaves.iter().zip(leaves.iter().skip(1)) {
        likely.extend(ancestry.nearest_shared(&[*one].into(), other));
    }
    likely
}

impl<'a> Ancestry<'a> {
    pub fn of<B>(tree: &'a RevTree<B>) -> Self {
        Self::linked(&[tree]).0
    }

    /// The history of a file's content, through the documents that it has been moved between. Tombstones, and the
    /// deletions that those moves left behind, are no part of it, so a new file at an old path starts afresh.
    pub fn of_content<B>(trees: &[&'a RevTree<B>]) -> Self {
        let (mut this, by_tag) = Self::linked(trees);
        for node in trees.iter().flat_map(|tree| tree.nodes()) {
            if let (Some(Link::Moved { rev, .. }), Some(moved)) = (Link::of(&node.rev), &node.parent) {
                by_tag.get(&rev).into_iter().for_each(|continued| this.add_parent(continued, moved));
            }
        }
        let nodes = trees.iter().flat_map(|tree| tree.nodes());
        let ends: Revs =
            nodes.filter(|node| node.tombstone || is_move(&node.rev)).map(|node| &node.rev).collect();
        for (rev, parents) in &mut this.parents {
            parents.retain(|parent| !ends.contains(parent) && Link::of(rev) != Some(Link::Unrelated));
        }
        this
    }

    fn linked<B>(trees: &[&'a RevTree<B>]) -> (Self, HashMap<Tag, &'a Rev>) {
        let nodes = || trees.iter().flat_map(|tree| tree.nodes().iter().map(move |node| (*tree, node)));
        let by_tag: HashMap<_, _> = nodes().map(|(_, node)| (Tag::of_rev(&node.rev), &node.rev)).collect();
        let parents = nodes().map(|(tree, node)| {
            let first = node.parent.as_ref().and_then(|parent| tree.get(parent)).map(|parent| &parent.rev);
            let second = match Link::of(&node.rev) {
                Some(
                    Link::Merged(rev)
                    | Link::Discarded(rev)
                    | Link::Forwarded { rev, .. }
                    | Link::Followed { rev, .. },
                ) => by_tag.get(&rev).copied(),
                _ => None,
            };
            (&node.rev, first.into_iter().chain(second).collect())
        });
        (Self { parents: parents.collect() }, by_tag)
    }

    pub fn parents(&self, rev: &Rev) -> &[&'a Rev] {
        self.parents.get(rev).map_or(&[], Vec::as_slice)
    }

    /// Records a merge that its revision does not declare.
    pub fn add_parent(&mut self, rev: &'a Rev, parent: &'a Rev) {
        self.parents.entry(rev).or_default().push(parent);
    }

    /// These revisions and their ancestors.
    pub fn ancestors(&self, revs: impl IntoIterator<Item = &'a Rev>) -> Revs<'a> {
        let (mut found, mut next) = (Revs::new(), Vec::from_iter(revs));
        while let Some(rev) = next.pop() {
            if found.insert(rev) {
                next.extend(self.parents(rev));
            }
        }
        found
    }

    /// The strict ancestors of these revisions. One of `revs` is included only if it is an ancestor of another.
    pub fn before(&self, revs: impl IntoIterator<Item = &'a Rev>) -> Revs<'a> {
        self.ancestors(revs.into_iter().flat_map(|rev| self.parents(rev)).copied())
    }

    /// The latest common ancestors of the two sides.
    pub fn nearest_shared(&self, one: &Revs<'a>, other: &'a Rev) -> Revs<'a> {
        let shared = &self.ancestors(one.iter().copied()) & &self.ancestors([other]);
        &shared - &self.before(shared.iter().copied())
    }

    /// How to get the base of a merge: no steps if the sides share nothing, and `None` if it would take too many.
    ///
    /// When devices have merged at the same moment, several shared ancestors are equally near, and each lacks
    /// something that both sides have. The base is then the merge of those ancestors.
    pub fn base(&self, one: &'a Rev, other: &'a Rev) -> Option<Vec<BaseStep<'a>>> {
        let mut recipe = Recipe { ancestry: self, steps: Vec::new(), known: HashMap::new(), calls: 0 };
        let nearest = self.nearest_shared(&[one].into(), other);
        if !nearest.is_empty() {
            recipe.content_of(nearest)?;
        }
        Some(recipe.steps)
    }
}

struct Recipe<'s, 'a> {
    ancestry: &'s Ancestry<'a>,
    steps: Vec<BaseStep<'a>>,
    known: HashMap<Revs<'a>, usize>,
    calls: usize,
}

impl<'a> Recipe<'_, 'a> {
    /// The step that gives the merge of `revs`.
    fn content_of(&mut self, revs: Revs<'a>) -> Option<usize> {
        if let Some(step) = self.known.get(&revs) {
            return Some(*step);
        }
        self.calls += 1;
        let mut others = revs.clone();
        let last = others.pop_last().filter(|_| self.calls <= MOST_STEPS)?;
        let step = if others.is_empty() {
            BaseStep::Read(last)
        } else {
            let nearest = self.ancestry.nearest_shared(&others, last);
            let base = if nearest.is_empty() { None } else { Some(self.content_of(nearest)?) };
            BaseStep::Merge { base, sides: [self.content_of(others)?, self.content_of([last].into())?] }
        };
        self.steps.push(step);
        self.known.insert(revs, self.steps.len() - 1);
        Some(self.steps.len() - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::test_tree::TestTree;

    fn describe(tree: &TestTree, steps: &[BaseStep], index: usize) -> String {
        match steps[index] {
            BaseStep::Read(rev) => tree.name_of(rev).to_owned(),
            BaseStep::Merge { base, sides } => {
                let mut sides = sides.map(|side| describe(tree, steps, side));
                sides.sort();
                let base = base.map_or("nothing".to_owned(), |base| describe(tree, steps, base));
                format!("({} on {base})", sides.join(" and "))
            }
        }
    }

    #[test]
    fn the_base_counts_both_parents_of_each_merge() {
        for (tree, base) in [
            ("o; x<o; y<o", "o"),
            ("x; y", ""),
            ("o; a<o; b<o; x<a+b; y<a", "a"),
            ("o; a<o; b<o; x<a+b; y<b", "b"),
            ("o; a<o; b<o; x<a-b; y<b", "b"),
            ("o; a<o; b<o; m<a+b; n<m; x<n; c<b; y<c", "b"),
            ("o; a<o; b<o; x<a+b; y<o", "o"),
            ("o; a<o; b<o; c<a; d<b; x<c+b; y<d+a", "(a and b on o)"),
            ("a; b; c<a; d<b; x<c+b; y<d+a", "(a and b on nothing)"),
            ("o; a<o; b<o; c<a+b; d<b+a; x<c+d; y<d+c", "(c and d on (a and b on o))"),
        ] {
            let tree = TestTree::parse(tree);
            let steps = Ancestry::of(&tree.tree).base(tree.rev("x"), tree.rev("y")).unwrap();
            let found = steps.len().checked_sub(1).map(|last| describe(&tree, &steps, last));
            assert_eq!(found.unwrap_or_default(), base);
        }
    }

    #[test]
    fn a_base_of_too_many_steps_is_given_up() {
        let crossings = (1..200).map(|n| format!("; a{n}<a{0}+b{0}; b{n}<b{0}+a{0}", n - 1));
        let tree = TestTree::parse(&format!("o; a0<o; b0<o{}", crossings.collect::<String>()));
        let ancestry = Ancestry::of(&tree.tree);
        assert_eq!(ancestry.base(tree.rev("a100"), tree.rev("b100")).map(|steps| steps.len()), Some(301));
        assert_eq!(ancestry.base(tree.rev("a199"), tree.rev("b199")), None);
    }

    #[test]
    fn the_merged_side_is_a_likely_base() {
        let tree = TestTree::parse("o; a<o; b<o; m<a+b; t<b!; z<o; u<z!");
        let mut names: Vec<_> = likely_bases(&tree.tree).into_iter().map(|rev| tree.name_of(rev)).collect();
        names.sort();
        assert_eq!(names, ["a", "b", "m", "o"]);
    }
}
