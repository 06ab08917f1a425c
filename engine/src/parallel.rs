//! Independent work on all cores.

use std::sync::Mutex;

/// What `work` makes of each item, in order. Each thread has a state of its own, from `start`.
pub fn map<T: Send, S, U: Send>(
    items: Vec<T>,
    start: impl Fn() -> S + Sync,
    work: impl Fn(&mut S, T) -> U + Sync,
) -> Vec<U> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let queue = Mutex::new(items.into_iter().enumerate());
    let worker = || {
        let mut state = start();
        std::iter::from_fn(|| queue.lock().ok()?.next())
            .map(|(place, item)| (place, work(&mut state, item)))
            .collect::<Vec<_>>()
    };
    if threads == 1 {
        return worker().into_iter().map(|result| result.1).collect();
    }
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    });
    results.sort_by_key(|result| result.0);
    results.into_iter().map(|result| result.1).collect()
}
