//! The process's budget of file descriptors.
//!
//! A quarter of the limit is kept for what needs a few and cannot do without them: channels, logs and
//! sinks' connections. Components whose need depends on their input share the rest. Half of that is
//! divided evenly among them, so that none can starve another, and half goes to whoever asks first.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

static PROCESS: LazyLock<Arc<Mutex<Budget>>> = LazyLock::new(Arc::default);

#[derive(Debug, Default)]
struct Budget {
    /// Stands in for the process's limit.
    fixed_limit: Option<usize>,
    /// The descriptors that each share holds. An entry counts while the share or one of its permits lives.
    shares: Vec<Weak<AtomicUsize>>,
}

impl Budget {
    fn limit(&self) -> usize {
        let of_process = || getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        self.fixed_limit.or_else(of_process).unwrap_or(usize::MAX)
    }

    fn held(&self) -> impl Iterator<Item = usize> {
        self.shares.iter().filter_map(|held| Some(held.upgrade()?.load(Relaxed)))
    }

    /// What each share is sure to get, and what all may hold beyond that.
    fn own_and_common(&self) -> (usize, usize) {
        let half = self.limit() / 8 * 3;
        ((half / self.held().count().max(1)).max(1), half)
    }
}

/// One component's claim on the budget. Make it when the component starts. Clones share it.
#[derive(Clone, Debug)]
pub(crate) struct DescriptorShare {
    budget: Arc<Mutex<Budget>>,
    held: Arc<AtomicUsize>,
}

/// Leave to hold one descriptor open, until this is dropped.
#[derive(Debug)]
pub(crate) struct DescriptorPermit(Arc<AtomicUsize>);

impl DescriptorShare {
    /// Joins the process's budget.
    pub fn join() -> Self {
        Self::of(Arc::clone(&PROCESS))
    }

    fn of(budget: Arc<Mutex<Budget>>) -> Self {
        let held = Arc::default();
        budget.lock().shares.retain(|held| held.strong_count() > 0);
        budget.lock().shares.push(Arc::downgrade(&held));
        Self { budget, held }
    }

    /// A permit, unless the component must first close something. A share that holds none always gets one.
    pub fn try_acquire(&self) -> Option<DescriptorPermit> {
        let budget = self.budget.lock();
        let (own, common) = budget.own_and_common();
        let common_in_use = || budget.held().map(|held| held.saturating_sub(own)).sum::<usize>();
        (self.held.load(Relaxed) < own || common_in_use() < common).then(|| {
            self.held.fetch_add(1, Relaxed);
            DescriptorPermit(Arc::clone(&self.held))
        })
    }

    /// How many permits the share can hold at once, whatever the others do.
    pub fn guaranteed(&self) -> usize {
        self.budget.lock().own_and_common().0
    }
}

impl Drop for DescriptorPermit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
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
