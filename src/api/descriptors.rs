//! The process's budget of file descriptors.
//!
//! A quarter of the limit is kept for what needs a few and cannot do without them: channels, logs and
//! sinks' connections. Components whose need depends on their input share the rest. Half of that is
//! divided evenly among them, so that none can starve another, and half goes to whoever asks first.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

static PROCESS: LazyLock<Arc<Mutex<Budget>>> = LazyLock::new(Arc::default);

#[derive(Debug, Default)]
struct Budget {
    /// Stands in for the process's limit.
    fixed_limit: Option<usize>,
    /// The descriptors that each share holds.
    held: BTreeMap<u64, usize>,
}

impl Budget {
    fn limit(&self) -> usize {
        let of_process = || getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        self.fixed_limit.or_else(of_process).unwrap_or(usize::MAX)
    }

    /// What each share is sure to get, and what all may hold beyond that.
    fn own_and_common(&self) -> (usize, usize) {
        let half = self.limit() / 8 * 3;
        ((half / self.held.len().max(1)).max(1), half)
    }

    fn has_room_for(&self, id: u64) -> bool {
        let (own, common) = self.own_and_common();
        self.held[&id] < own
            || self.held.values().map(|held| held.saturating_sub(own)).sum::<usize>() < common
    }
}

/// One component's claim on the budget. Make it when the component starts. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct DescriptorShare(Arc<Claim>);

#[derive(Debug)]
struct Claim {
    budget: Arc<Mutex<Budget>>,
    id: u64,
}

/// Leave to hold one descriptor open, until this is dropped.
#[derive(Debug)]
pub(crate) struct DescriptorPermit(Arc<Claim>);

impl DescriptorShare {
    /// Joins the process's budget.
    pub fn join() -> Self {
        Self::of(Arc::clone(&PROCESS))
    }

    fn of(budget: Arc<Mutex<Budget>>) -> Self {
        let mut locked = budget.lock();
        let id = locked.held.last_key_value().map_or(0, |(highest, _)| highest + 1);
        locked.held.insert(id, 0);
        drop(locked);
        Self(Arc::new(Claim { budget, id }))
    }

    /// A permit, unless the component must first close something. A share that holds none always gets one.
    pub fn try_acquire(&self) -> Option<DescriptorPermit> {
        let mut budget = self.0.budget.lock();
        budget.has_room_for(self.0.id).then(|| {
            budget.held.entry(self.0.id).and_modify(|held| *held += 1);
            DescriptorPermit(Arc::clone(&self.0))
        })
    }

    /// How many permits the share can hold at once, whatever the others do.
    pub fn guaranteed(&self) -> usize {
        self.0.budget.lock().own_and_common().0
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        self.0.budget.lock().held.entry(self.0.id).and_modify(|held| *held -= 1);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.budget.lock().held.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares<const N: usize>(limit: usize) -> [DescriptorShare; N] {
        let budget = Arc::new(Mutex::new(Budget { fixed_limit: Some(limit), ..Budget::default() }));
        std::array::from_fn(|_| DescriptorShare::of(Arc::clone(&budget)))
    }

    fn take_all(share: &DescriptorShare) -> Vec<DescriptorPermit> {
        std::iter::from_fn(|| share.try_acquire()).collect()
    }

    #[test]
    fn greedy_shares_leave_each_other_a_part_and_the_channels_a_quarter() {
        let held = shares::<3>(1024).each_ref().map(take_all);
        assert_eq!(held.each_ref().map(Vec::len), [512, 128, 128]);
    }

    #[test]
    fn what_one_share_gives_back_another_can_take() {
        let [first, second] = shares(1024);
        drop(take_all(&first));
        assert_eq!(take_all(&second).len(), 576);
    }
}
