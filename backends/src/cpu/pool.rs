//! One lasting pool of threads for the whole process.
//!
//! The caller works too, and never waits for a thread that has not started: a job that is done before the others
//! wake costs only the call that wakes them. While one caller has the pool, others run their tasks by themselves.

use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{LazyLock, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long an idle thread looks for the next job before it sleeps.
const WATCH: Duration = Duration::from_micros(200);

/// Takes the number of the thread, and the tasks to run.
type Work<'a> = &'a (dyn Fn(usize, Range<usize>) + Sync);

struct Job<'a> {
    work: Work<'a>,
    tasks: usize,
    threads: usize,
    /// For each thread, the next task of its share.
    nexts: &'a [Next],
}

/// It has a cache line to itself.
#[repr(align(128))]
struct Next(AtomicUsize);

#[derive(Default)]
struct Pool {
    /// The open job, or null. It lies on its caller's stack.
    job: AtomicPtr<Job<'static>>,
    /// How many jobs have been opened.
    opened: AtomicUsize,
    /// How many workers may be looking at the job.
    visitors: AtomicUsize,
    workers: Mutex<Vec<Thread>>,
}

/// Null until the first job. A pool is never freed.
static POOL: AtomicPtr<Pool> = AtomicPtr::new(std::ptr::null_mut());

/// A child of `fork` has none of the workers, and they may have been in the middle of a job.
extern "C" fn forget_pool() {
    POOL.store(std::ptr::null_mut(), SeqCst);
}

fn pool() -> &'static Pool {
    if POOL.load(SeqCst).is_null() {
        // SAFETY: the handler only stores a pointer, which a child may do.
        unsafe { libc::pthread_atfork(None, None, Some(forget_pool)) };
        _ = POOL.compare_exchange(std::ptr::null_mut(), Box::leak(Box::default()), SeqCst, SeqCst);
    }
    // SAFETY: only a new process, whose one thread is in `fork`, makes it null again.
    unsafe { &*POOL.load(SeqCst) }
}

/// The number of cores that this process may use.
pub fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, Into::into));
    *CORES
}

fn share_start(tasks: usize, threads: usize, thread: usize) -> usize {
    tasks / threads * thread + (tasks % threads).min(thread)
}

impl Job<'_> {
    /// A thread starts with its own share, whose data its cache may hold from the job before, and then helps the
    /// others. It takes runs that shrink towards the end, so that all finish together.
    fn work_as(&self, thread: usize) {
        for owner in (thread..self.threads).chain(0..thread) {
            let last = share_start(self.tasks, self.threads, owner + 1);
            let end = |start: usize| start + ((last - start) / 4).max(1);
            while let Ok(start) =
                self.nexts[owner].0.fetch_update(Relaxed, Relaxed, |start| (start < last).then(|| end(start)))
            {
                (self.work)(thread, start..end(start));
            }
        }
    }
}

fn serve(pool: &Pool, number: usize) {
    let mut seen = 0;
    loop {
        let idle = Instant::now();
        while pool.opened.load(SeqCst) == seen {
            if idle.elapsed() < WATCH { std::hint::spin_loop() } else { thread::park() }
        }
        seen = pool.opened.load(SeqCst);
        pool.visitors.fetch_add(1, SeqCst);
        // SAFETY: a caller that has closed its job waits for the visitors to leave before the job ends.
        if let Some(job) = unsafe { pool.job.load(SeqCst).as_ref() }.filter(|job| number < job.threads) {
            job.work_as(number);
        }
        pool.visitors.fetch_sub(1, SeqCst);
    }
}

/// Runs each of `tasks` once, on at most `threads` threads, which `work` sees numbered from 0.
pub fn run(tasks: usize, threads: usize, work: Work) {
    let threads = threads.min(tasks);
    let pool = pool();
    let Some(mut workers) = (threads > 1).then(|| pool.workers.try_lock().ok()).flatten() else {
        return work(0, 0..tasks);
    };
    for number in workers.len() + 1..threads {
        let Ok(worker) = thread::Builder::new().name(format!("upat-{number}")).spawn(move || serve(pool, number))
        else {
            break;
        };
        workers.push(worker.thread().clone());
    }
    let nexts: SmallVec<[Next; 8]> =
        (0..threads).map(|thread| Next(share_start(tasks, threads, thread).into())).collect();
    let job = Job { work, tasks, threads, nexts: &nexts };
    pool.job.store(std::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    pool.opened.fetch_add(1, SeqCst);
    workers.iter().take(threads - 1).for_each(Thread::unpark);
    job.work_as(0);
    pool.job.store(std::ptr::null_mut(), SeqCst);
    let waiting = Instant::now();
    while pool.visitors.load(SeqCst) > 0 {
        if waiting.elapsed() < WATCH { std::hint::spin_loop() } else { thread::yield_now() }
    }
}
