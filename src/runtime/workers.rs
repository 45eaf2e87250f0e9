//! The threads beside the network thread: one that writes, and a few that read, decompress and hash.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle, Thread};
use std::time::Instant;

use smol::channel::{Receiver, Sender};

use crate::broker::{Finished, JOB_THREADS, Job};
use crate::store::{Command, Disk, Event, Pool, Store};

const STACK_BYTES: usize = 1 << 20;

pub enum Done {
    Store(Vec<Event>),
    Job(Finished),
    /// The forwarder has left something in its ledger.
    Uplink,
}

/// Counts the beginnings and ends of a thread's pieces of work, so it is odd during one.
#[derive(Default)]
pub struct Pulse(AtomicU32);

impl Pulse {
    fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, Ordering::Relaxed);
        let result = work();
        self.0.fetch_add(1, Ordering::Relaxed);
        result
    }

    /// Whether the thread is still at the piece of work that it was at when `seen` was last set.
    pub fn is_stuck(&self, seen: &mut u32) -> bool {
        let count = self.0.load(Ordering::Relaxed);
        std::mem::replace(seen, count) == count && count % 2 == 1
    }
}

/// The queues have no bound of their own: the core limits unflushed bytes, and has at most one job
/// for each connection, peer and coordinator.
pub struct Workers {
    pub commands: mpsc::Sender<Vec<Command>>,
    pub jobs: Sender<Job>,
    pub done: Receiver<Done>,
    pub report: Sender<Done>,
    pub uplink: Option<Thread>,
    pub pulses: [Arc<Pulse>; 1 + JOB_THREADS],
    writer: JoinHandle<io::Result<()>>,
}

pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(work)
}

impl Workers {
    pub fn start(
        store: Store,
        disk: &Arc<dyn Disk>,
        pool: &Pool,
        started: Instant,
    ) -> io::Result<Self> {
        let (report, done) = smol::channel::unbounded();
        let (jobs, job_queue) = smol::channel::unbounded::<Job>();
        let pulses: [Arc<Pulse>; 1 + JOB_THREADS] = Default::default();
        for pulse in &pulses[1..] {
            let (queue, report, disk, pool, pulse) =
                (job_queue.clone(), report.clone(), disk.clone(), pool.clone(), pulse.clone());
            spawn("jobs", move || {
                let mut scratch = Vec::new();
                while let Ok(job) = queue.recv_blocking() {
                    let finished = pulse.during(|| job.run(&*disk, &pool, &mut scratch));
                    let _ = report.try_send(Done::Job(finished));
                }
            })?;
        }
        let ((commands, command_queue), pulse) = (mpsc::channel(), pulses[0].clone());
        let events = report.clone();
        let writer =
            spawn("writer", move || write(store, &command_queue, &events, &pulse, started))?;
        Ok(Self { commands, jobs, done, report, uplink: None, pulses, writer })
    }

    /// Waits until every command so far is flushed.
    pub fn stop(self) -> io::Result<()> {
        drop(self.commands);
        self.writer.join().unwrap_or_else(|_| Err(io::Error::other("the writer thread failed")))
    }
}

fn write(
    mut store: Store,
    queue: &mpsc::Receiver<Vec<Command>>,
    report: &Sender<Done>,
    pulse: &Pulse,
    started: Instant,
) -> io::Result<()> {
    loop {
        let deadline = pulse.during(|| store.step(started.elapsed()));
        let events = store.take_events();
        if !events.is_empty() {
            let _ = report.try_send(Done::Store(events));
        }
        let first = match deadline {
            Some(deadline) => queue.recv_timeout(deadline.saturating_sub(started.elapsed())),
            None => queue.recv().map_err(RecvTimeoutError::from),
        };
        match first {
            Ok(first) => [first]
                .into_iter()
                .chain(queue.try_iter())
                .flatten()
                .for_each(|command| store.submit(command)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return store.stop(started.elapsed()),
        }
    }
}
