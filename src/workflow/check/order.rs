//! The order of the steps: cycles, what is upstream of what, and what may be skipped.
//!
//! Nothing here recurses, since a chain may be as long as the workflow.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use crate::workflow::findings::Place;
use crate::workflow::{Effect, Step};

pub(super) struct StepOrder<'w> {
    /// Those of `steps`, then those of `finally`.
    pub(super) steps: &'w [Step],
    first_final: usize,
    pub(super) index: HashMap<&'w str, usize>,
    pub(super) callers: Vec<Vec<usize>>,
    /// Each cycle found, from a step through what it needs and back to it.
    pub(super) cycles: Vec<Vec<usize>>,
    /// What each step waits for. A called step has its callers.
    upstream: Reach,
    /// The part of `upstream` whose being skipped skips the step.
    certain: Reach,
    /// Whether a step, or one that it certainly needs, has an `if`.
    is_skippable: Vec<bool>,
    /// Whether a step, or one upstream of it, needs a step that does not exist.
    pub(super) is_unsound: Vec<bool>,
    /// The needs that have been proposed as fixes: the step to add, and the step to add it to.
    pub(super) proposed: RefCell<Vec<(usize, usize)>>,
    /// For a step that was asked about: how far in the order its being skipped was followed, and to which steps.
    spreads: RefCell<HashMap<usize, (usize, HashSet<usize>)>>,
}

impl<'w> StepOrder<'w> {
    pub(super) fn new(steps: &'w [Step], first_final: usize) -> Self {
        let index: HashMap<&str, usize> = steps.iter().map(|step| step.name.as_str()).zip(0..).collect();
        let find = |name: &String| index.get(name.as_str()).copied();
        let mut callers = vec![Vec::new(); steps.len()];
        for (caller, step) in steps.iter().enumerate() {
            for route in step.routes() {
                if let Effect::Call(name) = &route.effect
                    && let Some(callee) = find(name).filter(|callee| *callee != caller)
                    && callers[callee].last() != Some(&caller)
                {
                    callers[callee].push(caller);
                }
            }
        }
        let edges = |needs: &dyn Fn(&Step) -> Vec<usize>| {
            let of = |(step, callers): (_, &Vec<usize>)| {
                if callers.is_empty() { needs(step) } else { callers.clone() }
            };
            steps.iter().zip(&callers).map(of).collect()
        };
        let mut cycles = Vec::new();
        let upstream = Reach::new(edges(&|step| step.all_needs().filter_map(find).collect()), &mut cycles);
        // A step that joins branches is assumed to run, since the branches may cover every case.
        let certain = edges(&|step| {
            let only_choice = step.needs_any.iter().filter(|_| step.needs_any.len() == 1);
            step.needs.iter().chain(only_choice).filter_map(find).collect()
        });
        let certain = Reach::new(certain, &mut Vec::new());
        let mut is_skippable = vec![false; steps.len()];
        for &at in &certain.sorted {
            is_skippable[at] =
                is_conditional(&steps[at]) || certain.edges[at].iter().any(|need| is_skippable[*need]);
        }
        let mut is_unsound = vec![false; steps.len()];
        for &at in &upstream.sorted {
            is_unsound[at] = steps[at].all_needs().any(|need| find(need).is_none())
                || upstream.edges[at].iter().any(|need| is_unsound[*need]);
        }
        Self {
            steps,
            first_final,
            index,
            callers,
            cycles,
            upstream,
            certain,
            is_skippable,
            is_unsound,
            proposed: Default::default(),
            spreads: Default::default(),
        }
    }

    /// Whether a step is one of `finally`.
    pub(super) fn is_final(&self, at: usize) -> bool {
        at >= self.first_final
    }

    /// Where a step is written in the file at `root`.
    pub(super) fn place(&self, at: usize, root: &Place) -> Place {
        root.at(if self.is_final(at) { "finally" } else { "steps" }).at(&self.steps[at].name)
    }

    /// Whether a run can reach its end without starting this step.
    pub(super) fn may_not_run(&self, at: usize) -> bool {
        self.is_skippable[at] || !self.callers[at].is_empty()
    }

    pub(super) fn is_upstream(&self, earlier: usize, of: usize) -> bool {
        earlier != of && self.upstream.leads(of, earlier)
    }

    /// A step whose `if` can skip `earlier` and yet let `reader` run.
    pub(super) fn skipped_by(&self, earlier: usize, reader: usize) -> Option<&'w Step> {
        let mut stack = vec![earlier];
        let mut seen = HashSet::new();
        while let Some(at) = stack.pop() {
            if !self.is_skippable[at] || !seen.insert(at) || self.certain.leads(reader, at) {
                continue;
            }
            let step = &self.steps[at];
            if is_conditional(step)
                && step.condition != self.steps[reader].condition
                && !self.skip_spreads(at, reader)
            {
                return Some(step);
            }
            stack.extend(&self.certain.edges[at]);
        }
        None
    }

    /// Whether skipping `from` skips `to`, also through joins all of whose branches it skips.
    fn skip_spreads(&self, from: usize, to: usize) -> bool {
        let [first, last] = [from, to].map(|at| self.upstream.spans[at].1);
        let mut spreads = self.spreads.borrow_mut();
        let (followed, skipped) = spreads.entry(from).or_insert_with(|| (first, HashSet::from([from])));
        let first = std::mem::replace(followed, last.max(*followed));
        for &at in self.upstream.sorted.get(first..=last).unwrap_or_default() {
            let choices = &self.steps[at].needs_any;
            let is_skipped =
                |name: &String| self.index.get(name.as_str()).is_some_and(|at| skipped.contains(at));
            if self.certain.edges[at].iter().any(|need| skipped.contains(need))
                || !choices.is_empty() && choices.iter().all(is_skipped)
            {
                skipped.insert(at);
            }
        }
        skipped.contains(&to)
    }
}

fn is_conditional(step: &Step) -> bool {
    step.condition.as_ref().is_some_and(|condition| condition.source() != "true")
}

/// Answers whether one node leads to another, mostly from the numbering of one depth-first search.
struct Reach {
    edges: Vec<Vec<usize>>,
    /// Every node, after all that it leads to.
    sorted: Vec<usize>,
    /// For each node, the positions in `sorted` of the first node found beneath it, and of itself.
    spans: Vec<(usize, usize)>,
}

impl Reach {
    fn new(mut edges: Vec<Vec<usize>>, cycles: &mut Vec<Vec<usize>>) -> Self {
        const UNSET: usize = usize::MAX;
        edges.iter_mut().for_each(|next| next.sort_unstable());
        let mut sorted = Vec::new();
        let mut spans = vec![(UNSET, UNSET); edges.len()];
        // Starting from the last steps makes the spans as wide as they can be.
        let needed: HashSet<usize> = edges.iter().flatten().copied().collect();
        for root in (0..edges.len()).rev().filter(|node| !needed.contains(node)).chain(0..edges.len()) {
            let mut trail = Vec::from_iter((spans[root].0 == UNSET).then(|| (root, edges[root].iter())));
            let mut has_cycle = false;
            while let Some((node, rest)) = trail.last_mut() {
                spans[*node].0 = spans[*node].0.min(sorted.len());
                match rest.next_back().map(|next| (*next, spans[*next])) {
                    Some((next, (UNSET, _))) => trail.push((next, edges[next].iter())),
                    Some((next, (_, UNSET))) if !std::mem::replace(&mut has_cycle, true) => {
                        let cycle = trail.iter().map(|(node, _)| *node).skip_while(|node| *node != next);
                        cycles.push(cycle.chain([next]).collect());
                    }
                    Some(_) => {}
                    None => {
                        spans[*node].1 = sorted.len();
                        sorted.push(*node);
                        trail.pop();
                    }
                }
            }
        }
        Self { edges, sorted, spans }
    }

    fn leads(&self, from: usize, to: usize) -> bool {
        let target = self.spans[to].1;
        let mut stack = vec![from];
        let mut seen = HashSet::new();
        while let Some(node) = stack.pop() {
            if (self.spans[node].0..=self.spans[node].1).contains(&target)
                || self.edges[node].binary_search(&to).is_ok()
            {
                return true;
            }
            stack.extend(
                self.edges[node].iter().filter(|next| self.spans[**next].1 > target && seen.insert(**next)),
            );
        }
        false
    }
}
