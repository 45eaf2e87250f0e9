//! `pipit produce`: each line of a file or of standard input becomes a record.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};

use super::client::{Acks, Cluster, Draft, Producer, Unsent};
use super::lines::{BadLine, Lines, MAX_LINE_BYTES};
use super::options::{self, Bootstrap};
use super::progress::Progress;
use super::{Failure, counted, json_lines, say};

/// A pipe holds this much.
const CHUNK_BYTES: usize = 64 << 10;
/// Enough to fill the next batch while one is on its way.
const CHUNKS_READ_AHEAD: usize = 16;

type Chunks = Receiver<io::Result<Vec<u8>>>;

const EXAMPLES: &str = "\
Examples:
  echo 21.5 | pipit produce temperature
  pipit produce readings readings.csv --key-separator ,
  pipit produce alarms --key press-7 --header unit=bar
  pipit consume readings --json | pipit produce copy --json
  read-sensor | pipit produce readings -b gw1.local,gw2.local";

/// Send each line of a file to a topic as one record
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The topic, which is created if it does not exist
    #[arg(value_parser = options::topic_name)]
    topic: String,
    /// [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    bootstrap: Bootstrap,
    /// Give every record this key
    #[arg(short, long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Give every record this header. May be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = options::assignment)]
    headers: Vec<(String, String)>,
    /// Each line is an object with a value, and perhaps a key, headers and a timestamp
    #[arg(long, conflicts_with = "key_separator")]
    json: bool,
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
    let (input, size) = open(args.file)?;
    let mut common = Draft { key: args.key.map(String::into_bytes), ..Draft::default() };
    args.headers.iter().for_each(|(name, value)| common.headers.push(name, Some(value.as_bytes())));
    let mut cluster = Cluster::connect(args.bootstrap)?;
    let topic = cluster.create_or_find_topic(&args.topic)?;
    let partition = args.partition.map(|index| topic.partition(index)).transpose()?;
    let mut sender = Sender {
        producer: Producer::new(cluster, topic, partition, args.acks)?,
        common,
        key_separator: args.key_separator,
        is_json: args.json,
        size,
        lines_taken: 0,
        blank_lines: 0,
    };
    let is_typed = input.is_terminal();
    if is_typed {
        say("type one record a line; Ctrl-D ends");
    }
    let outcome = sender.send_all(&read_in_background(input), Progress::new(!is_typed));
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

/// The input, and its size if that is known.
fn open(path: Option<PathBuf>) -> Result<(File, Option<u64>), Failure> {
    let path = path.filter(|path| path.as_os_str() != "-");
    let opened = match &path {
        Some(path) => File::open(path),
        None => std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned().map(File::from),
    };
    let checked = opened.and_then(|file| match file.metadata()? {
        found if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        found => Ok((file, Some(found.len()).filter(|&size| size > 0 && found.is_file()))),
    });
    checked.map_err(|error| {
        let name = path.map_or("standard input".to_owned(), |path| path.display().to_string());
        Failure::usage(format!("cannot read {name}: {error}; name a file of lines"))
    })
}

/// A thread of its own lets the sender see whether more input is ready, without waiting for it.
fn read_in_background(mut input: File) -> Chunks {
    let (chunks, receiver) = mpsc::sync_channel(CHUNKS_READ_AHEAD);
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            let chunk = match input.read(&mut buffer) {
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
    /// What the flags give every record.
    common: Draft,
    key_separator: Option<String>,
    is_json: bool,
    size: Option<u64>,
    lines_taken: u64,
    blank_lines: u64,
}

impl Sender {
    /// Lines before a bad one are still sent, so that the user knows where to resume.
    fn send_all(&mut self, input: &Chunks, progress: Progress) -> Result<(), Unsent> {
        let outcome = self.take_input(input, progress);
        self.producer.finish()?;
        outcome
    }

    fn take_input(&mut self, input: &Chunks, mut progress: Progress) -> Result<(), Unsent> {
        let (mut lines, mut bytes_read) = (Lines::default(), 0);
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
            bytes_read += chunk.len() as u64;
            progress.show(&|| {
                let share =
                    self.size.map(|size| format!(", {}% of the file", 100 * bytes_read / size));
                format!(
                    "sent {}{}",
                    counted(self.producer.records_sent(), "record"),
                    share.unwrap_or_default()
                )
            });
        }
    }

    fn take_line(&mut self, line: &[u8]) -> Result<(), Unsent> {
        if (self.is_json || self.key_separator.is_some())
            && line.trim_ascii().is_empty()
            && self.key_end(line).is_none()
        {
            self.blank_lines += 1;
            return Ok(());
        }
        let mut draft = self.common.clone();
        if self.is_json {
            json_lines::read(line, &mut draft).map_err(|cause| self.stop(cause))?;
        } else if let Some(separator) = &self.key_separator {
            let at = self.key_end(line).ok_or_else(|| {
                self.stop(format!(
                    "has no {separator:?} to end its key; correct the line or --key-separator"
                ))
            })?;
            draft.key = Some(line[..at].to_vec());
            draft.value = Some(line[at + separator.len()..].to_vec());
        } else {
            draft.value = Some(line.to_vec());
        }
        self.producer.push(self.lines_taken + 1, draft)
    }

    fn key_end(&self, line: &[u8]) -> Option<usize> {
        let separator = self.key_separator.as_ref()?.as_bytes();
        line.windows(separator.len()).position(|it| it == separator)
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
