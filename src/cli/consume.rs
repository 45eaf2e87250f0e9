//! `pipit consume`: each record of a topic becomes a line of standard output.

use std::io::{self, BufWriter, StdoutLock, Write};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_signal::{Signal, Signals};
use smol::stream::StreamExt;

use super::client::{Cluster, Consumer, Member, Positions, Start};
use super::options::{self, Bootstrap};
use super::progress::Progress;
use super::{Exit, Failure, counted, json_lines, position, say};
use crate::wire::lean::Gather;
use crate::wire::records::Record;

/// Each commit costs the brokers' cards a flush.
const COMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// How long committing and leaving may take after a signal.
const STOP_GRACE: Duration = Duration::from_secs(5);

static STOP_REQUESTED: AtomicBool = AtomicBool::new(false);

const EXAMPLES: &str = "\
Examples:
  pipit consume temperature                          everything stored so far
  pipit consume temperature --from end --follow      new records as they arrive
  pipit consume readings --group export >> out.csv   what this group has not yet read
  pipit consume readings --from 2h --json            the last two hours, with every field
  pipit consume readings --from 2026-12-24T18:00Z
  pipit consume readings --partition 2 --from 100 --count 10 --key-separator ,";

/// Print each record of a topic as one line
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic, which must exist
    #[arg(value_parser = options::topic_name)]
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Where to begin in each partition, unless the group has a position there
    #[arg(long, value_name = position::NAME, default_value = "start", value_parser = position::parse)]
    from: Start,
    /// Keep waiting for new records instead of stopping at the current end
    #[arg(short, long)]
    follow: bool,
    /// Share the partitions with this consumer group, and save its position
    #[arg(long, value_name = "G", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Read only this partition
    #[arg(long, value_name = "N", conflicts_with = "group")]
    partition: Option<u16>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Print each record's key and S before its value ('\t' for a tab)
    #[arg(long, value_name = "S", value_parser = options::key_separator)]
    key_separator: Option<String>,
    /// Print each record as an object, with its place, timestamp, key and headers
    #[arg(long, conflicts_with = "key_separator")]
    json: bool,
    /// Print the records that nodes have set aside, and that the topic therefore lacks
    #[arg(long, conflicts_with_all = ["from", "follow", "group", "partition"])]
    set_aside: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    if args.from == Start::Latest && !args.follow && args.group.is_none() {
        return Err(Failure::usage(
            "--from end would print nothing; add --follow to wait for more",
        ));
    }
    let mut cluster = Cluster::connect(args.bootstrap)?;
    let topic = cluster.find_topic(&args.topic)?;
    let partition = args.partition.map(|index| topic.partition(index)).transpose()?;
    if args.follow {
        cluster.never_give_up();
    }
    let member = args.group.map(|group| Member::new(cluster.fork(), group, args.topic));
    let mut printer = Printer {
        out: BufWriter::with_capacity(64 << 10, io::stdout().lock()),
        key_separator: args.key_separator,
        is_json: args.json,
        wanted: args.count.unwrap_or(u64::MAX),
        printed: 0,
        progress: Progress::new(io::stdout().as_fd().try_clone_to_owned().is_ok_and(is_file)),
        error: None,
    };
    match member {
        None if args.set_aside => {
            let outcome = cluster
                .read_set_aside(&topic, &mut |partition, record| printer.take(partition, record));
            printer.flush();
            outcome?;
        }
        Some(mut member) => {
            let mut consumer = Consumer::new(cluster, topic, args.from, args.follow);
            stop_on_signals()?;
            let outcome = read_in_group(&mut consumer, &mut member, &mut printer);
            member.leave();
            outcome?;
        }
        None => read_alone(
            &mut Consumer::new(cluster, topic, args.from, args.follow),
            partition,
            &mut printer,
        )?,
    }
    match printer.error {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Whatever reads a pipe may print to the same terminal as the progress.
fn is_file(output: OwnedFd) -> bool {
    std::fs::File::from(output).metadata().is_ok_and(|it| it.is_file())
}

fn read_alone(
    consumer: &mut Consumer,
    only: Option<i32>,
    printer: &mut Printer,
) -> Result<(), Failure> {
    let mut known = consumer.partition_count();
    let partitions = only.map_or(0..known, |partition| partition..partition + 1);
    consumer.add(&partitions.collect::<Vec<_>>(), &Positions::new())?;
    consumer.check_start()?;
    while printer.wants_more() && !consumer.is_finished() {
        printer.print_next(consumer)?;
        if only.is_none() && consumer.partition_count() > known {
            // All that a new partition holds came after the start, wherever that was.
            let added: Vec<_> = (known..consumer.partition_count()).collect();
            consumer.add(&added, &added.iter().map(|&partition| (partition, 0)).gather())?;
            known += added.len() as i32;
        }
    }
    Ok(())
}

/// A position is committed only after the records before it have been written out.
fn read_in_group(
    consumer: &mut Consumer,
    member: &mut Member,
    printer: &mut Printer,
) -> Result<(), Failure> {
    let goes_on =
        |printer: &Printer| printer.wants_more() && !STOP_REQUESTED.load(Ordering::Relaxed);
    while goes_on(printer) {
        let partitions = member.join()?;
        consumer.reset()?;
        consumer.add(&partitions, &member.committed(consumer.topic(), &partitions)?)?;
        let (known, mut last_commit) = (consumer.partition_count(), Instant::now());
        let mut outcome = Ok(());
        while outcome.is_ok() && goes_on(printer) && !consumer.is_finished() {
            if member.must_rejoin() || consumer.partition_count() != known {
                break;
            }
            if last_commit.elapsed() >= COMMIT_INTERVAL {
                member.commit(consumer.topic(), consumer.positions())?;
                last_commit = Instant::now();
            }
            outcome = printer.print_next(consumer);
        }
        if printer.error.is_some() {
            return outcome;
        }
        if outcome.is_err() {
            member.hurry();
        }
        outcome.and(member.commit(consumer.topic(), consumer.positions()))?;
        if consumer.is_finished() {
            break;
        }
    }
    Ok(())
}

/// The first SIGINT or SIGTERM asks for an orderly end. A second, or a long wait, forces it.
fn stop_on_signals() -> Result<(), Failure> {
    let mut signals = Signals::new([Signal::Int, Signal::Term])
        .map_err(|error| Failure::failed(format!("cannot listen for signals: {error}")))?;
    std::thread::spawn(move || {
        smol::block_on(async {
            signals.next().await;
            STOP_REQUESTED.store(true, Ordering::Relaxed);
            let second_signal = async { drop(signals.next().await) };
            smol::future::or(second_signal, async { _ = smol::Timer::after(STOP_GRACE).await })
                .await;
        });
        say("stopped before leaving the group; its next reader may get the last records again");
        std::process::exit(Exit::Failed as i32);
    });
    Ok(())
}

struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    key_separator: Option<String>,
    is_json: bool,
    wanted: u64,
    printed: u64,
    progress: Progress,
    error: Option<io::Error>,
}

impl Printer {
    fn wants_more(&self) -> bool {
        self.printed < self.wanted && self.error.is_none()
    }

    /// Prints what one round of fetches brings.
    fn print_next(&mut self, consumer: &mut Consumer) -> Result<(), Failure> {
        let outcome = consumer.poll(&mut |partition, record| self.take(partition, record));
        self.flush();
        outcome
    }

    fn take(&mut self, partition: i32, record: &Record<'_>) -> ControlFlow<()> {
        self.error = self.print(partition, record).err();
        self.printed += 1;
        let goes_on = self.wants_more() && !STOP_REQUESTED.load(Ordering::Relaxed);
        if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    fn flush(&mut self) {
        self.error = self.error.take().or_else(|| self.out.flush().err());
        self.progress.show(&|| format!("read {}", counted(self.printed, "record")));
    }

    fn print(&mut self, partition: i32, record: &Record<'_>) -> io::Result<()> {
        if self.is_json {
            return writeln!(self.out, "{}", json_lines::write(partition, record));
        }
        if let Some(separator) = &self.key_separator {
            self.out.write_all(record.key.unwrap_or_default())?;
            self.out.write_all(separator.as_bytes())?;
        }
        self.out.write_all(record.value.unwrap_or_default())?;
        self.out.write_all(b"\n")
    }
}
