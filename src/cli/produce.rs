//! `pipit produce`: each line of standard input becomes a record.

use std::io::{self, IsTerminal, Read};
use std::sync::mpsc::{self, Receiver};

use super::client::{Acks, Cluster, Producer, Unsent};
use super::lines::{BadLine, Lines, MAX_LINE_BYTES};
use super::options::{self, Bootstrap};
use super::{Failure, counted, say};

/// A pipe holds this much.
const CHUNK_BYTES: usize = 64 << 10;
/// Enough to fill the next batch while one is on its way.
const CHUNKS_READ_AHEAD: usize = 16;

const EXAMPLES: &str = "\
Examples:
  echo 21.5 | pipit produce temperature
  pipit produce readings --key-separator , < readings.csv
  read-sensor | pipit produce readings -b gw1.local,gw2.local";

/// Send each line of standard input to a topic as one record
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic, which is created if it does not exist
    #[arg(value_parser = options::topic_name)]
    topic: String,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Take what comes before the first S in a line as its key ('\t' for a tab)
    #[arg(long, value_name = "S", value_parser = options::key_separator)]
    key_separator: Option<String>,
    /// Send every line to this partition [default: chosen by the key, or 0 without one]
    #[arg(long, value_name = "N")]
    partition: Option<u16>,
    /// Wait for all in-sync replicas, for the leader alone, or for nobody
    #[arg(long, value_enum, default_value = "all")]
    acks: Acks,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut cluster = Cluster::connect(args.bootstrap)?;
    let topic = cluster.create_or_find_topic(&args.topic)?;
    let partition = args.partition.map(|index| topic.partition(index)).transpose()?;
    let mut sender = Sender {
        producer: Producer::new(cluster, topic, partition, args.acks)?,
        key_separator: args.key_separator,
        lines_taken: 0,
        blank_lines: 0,
    };
    if io::stdin().is_terminal() {
        say("type one record a line; Ctrl-D ends");
    }
    let outcome = sender.send_all(&read_in_background());
    let sent = counted(sender.producer.records_sent(), "record");
    match outcome {
        Ok(()) => {
            let skipped = match sender.blank_lines {
                0 => String::new(),
                count => format!(", and skipped {}", counted(count, "blank line")),
            };
            say(format_args!("sent {sent} to topic {:?}{skipped}", args.topic));
            Ok(())
        }
        Err(Unsent { failure, line: 1 }) if sender.producer.records_sent() == 0 => {
            Err(failure.and("no line was confirmed as sent"))
        }
        Err(Unsent { failure, line }) => {
            let later = match sender.producer.has_sent_after(line) {
                true => " and some after it",
                false => "",
            };
            Err(failure.and(format_args!("sent {sent}: every line before line {line}{later}")))
        }
    }
}

/// A thread of its own lets the sender see whether more input is ready, without waiting for it.
fn read_in_background() -> Receiver<io::Result<Vec<u8>>> {
    let (chunks, receiver) = mpsc::sync_channel(CHUNKS_READ_AHEAD);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match io::stdin().read(&mut buffer) {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => read.map(|length| buffer[..length].to_vec()),
            };
            let has_failed = chunk.is_err();
            if chunks.send(chunk).is_err() || has_failed {
                return;
            }
        }
    });
    receiver
}

struct Sender {
    producer: Producer,
    key_separator: Option<String>,
    lines_taken: u64,
    blank_lines: u64,
}

impl Sender {
    /// Lines before a bad one are still sent, so that the user knows where to resume.
    fn send_all(&mut self, input: &Receiver<io::Result<Vec<u8>>>) -> Result<(), Unsent> {
        let outcome = self.take_input(input);
        self.producer.finish()?;
        outcome
    }

    fn take_input(&mut self, input: &Receiver<io::Result<Vec<u8>>>) -> Result<(), Unsent> {
        let mut lines = Lines::default();
        loop {
            let chunk = match input.try_recv() {
                Ok(chunk) => chunk,
                Err(_) => {
                    self.producer.flush()?;
                    input.recv().unwrap_or(Ok(Vec::new()))
                }
            };
            let chunk = chunk.map_err(|error| self.stop(format!("cannot be read: {error}")))?;
            lines.feed(&chunk);
            while let Some(line) = lines.next().map_err(|bad| self.stop(explain(bad)))? {
                self.take_line(line)?;
                self.lines_taken += 1;
            }
            if chunk.is_empty() {
                return Ok(());
            }
        }
    }

    fn take_line(&mut self, line: &[u8]) -> Result<(), Unsent> {
        let number = self.lines_taken + 1;
        let Some(separator) = &self.key_separator else {
            return self.producer.push(number, None, line);
        };
        match line.windows(separator.len()).position(|it| it == separator.as_bytes()) {
            Some(at) => {
                self.producer.push(number, Some(&line[..at]), &line[at + separator.len()..])
            }
            None if line.trim_ascii().is_empty() => {
                self.blank_lines += 1;
                Ok(())
            }
            None => Err(self.stop(format!(
                "has no {separator:?} to end its key; correct the line or --key-separator"
            ))),
        }
    }

    /// What is wrong with the line that comes next.
    fn stop(&self, predicate: String) -> Unsent {
        let line = self.lines_taken + 1;
        Unsent { failure: Failure::failed(format!("line {line} {predicate}")), line }
    }
}

fn explain(bad: BadLine) -> String {
    match bad {
        BadLine::TooLong => {
            format!("is longer than the limit of {MAX_LINE_BYTES} bytes; shorten or split it")
        }
        BadLine::BrokenUtf16 => {
            "is not valid UTF-16, which the input's first bytes announce; save it as UTF-8".into()
        }
    }
}
