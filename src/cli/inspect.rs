//! `pipit inspect`: verifies a data folder, or prints its records, with no broker running. It
//! changes nothing.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;

use super::{Failure, counted, say};
use crate::cluster::{Image, stored_image};
use crate::runtime::Folder;
use crate::store::{Disk, Logs, Pool, Store, StoreSettings, place_of, salvage_file};
use crate::wire::batch::Batch;
use crate::wire::ids::LogId;
use crate::wire::records::records;

/// Verify a data folder or print its records, with no broker running
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pipit inspect /var/lib/pipit                     verify every record
  pipit inspect /var/lib/pipit --records readings  print a topic
  pipit inspect /var/lib/pipit/set-aside/*/*.log   print what is sound in segment files

Records are printed one to a line: partition, offset, timestamp, key and value, with tabs between.")]
pub struct Args {
    /// A data folder, or segment files
    #[arg(required = true)]
    path: Vec<PathBuf>,
    /// Print this topic's records instead of a report
    #[arg(long, value_name = "TOPIC")]
    records: Option<String>,
    /// Only those of this partition
    #[arg(long, value_name = "N", requires = "records")]
    partition: Option<i32>,
    /// Report in JSON, or print records as JSON lines
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    partitions: Vec<PartitionReport>,
    problems: Vec<String>,
    written_bytes: u64,
    flushes: u64,
}

#[derive(Serialize)]
struct PartitionReport {
    topic: String,
    partition: i32,
    start_offset: i64,
    end_offset: i64,
    high_watermark: i64,
    records: u64,
    /// Of every batch that has records. Equal replicas have equal checksums.
    checksum: String,
    /// Offsets that no replica could supply, each range without its end.
    lost: Vec<[i64; 2]>,
}

/// Prints records until the first error, which it keeps.
struct Printer<W> {
    out: W,
    as_json: bool,
    scratch: Vec<u8>,
    result: io::Result<()>,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let out = BufWriter::new(io::stdout().lock());
    let mut printer = Printer { out, as_json: args.json, scratch: Vec::new(), result: Ok(()) };
    let problems = match &args.path[..] {
        [folder] if !folder.is_file() => inspect_folder(folder, args, &mut printer)?,
        _ if args.records.is_some() => {
            return Err(Failure::usage(
                "--records takes a data folder; segment files are printed without it",
            ));
        }
        files => {
            let problems = files.iter().map(|file| print_file(file, &mut printer));
            problems.sum::<Result<usize, _>>()?
        }
    };
    match printer.result.and_then(|()| printer.out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot print: {error}")))
        }
        _ if problems == 0 => Ok(()),
        _ => Err(Failure::failed(format!("found {}", counted(problems as u64, "problem")))),
    }
}

/// Says how many problems it found.
fn inspect_folder(
    folder: &Path,
    args: &Args,
    printer: &mut Printer<impl Write>,
) -> Result<usize, Failure> {
    let disk: Arc<dyn Disk> = Arc::new(Folder::open(folder).map_err(Failure::failed)?);
    let shown = folder.display();
    let (_, mut recovered) =
        Store::open(disk.clone(), StoreSettings::default(), 0).map_err(|error| {
            Failure::failed(format!("cannot open the data folder {shown}: {error}"))
        })?;
    let image = stored_image(&recovered.notes).ok_or_else(|| match recovered.problems.first() {
        Some(problem) => Failure::failed(format!("{shown}: {problem}")),
        None => Failure::failed(format!("{shown} holds no pipit data; check the path")),
    })?;
    let (wear, problems) = (recovered.wear(), std::mem::take(&mut recovered.problems));
    let mut report = Report {
        problems,
        written_bytes: wear.written_bytes,
        flushes: wear.flushes,
        partitions: Vec::new(),
    };
    let logs = Logs::new(recovered, Pool::default());
    for (topic, id) in chosen_logs(&image, args)? {
        let Some(log) = logs.get(id) else { continue };
        let (summary, mut count, mut checksum) = (&log.summary, 0, 0);
        let visit = |batch: Batch<'_>| {
            if batch.is_control() {
                // A transaction's marker is no record.
            } else if args.records.is_some() {
                printer.print(Some(id.partition), batch, summary.start);
            } else if batch.base_offset() < summary.start {
                let mut scratch = Vec::new();
                let all = records(batch, &mut scratch).into_iter().flatten().flatten();
                count += all.filter(|record| record.offset >= summary.start).count() as u64;
            } else if batch.record_count() > 0 {
                count += u64::from(batch.record_count().unsigned_abs());
                checksum = crc32c::crc32c_append(checksum, batch.bytes());
            }
        };
        let damage = log.verify(&*disk, id, visit);
        report.problems.extend(
            damage.into_iter().map(|problem| format!("{topic}-{}: {problem}", id.partition)),
        );
        report.partitions.push(PartitionReport {
            topic: topic.to_owned(),
            partition: id.partition,
            start_offset: summary.start,
            end_offset: summary.end,
            high_watermark: summary.watermark,
            records: count,
            checksum: format!("{checksum:08x}"),
            lost: summary.lost.iter().map(|lost| [lost.start, lost.end]).collect(),
        });
    }
    if args.records.is_some() {
        report.problems.iter().for_each(|problem| say(format_args!("problem: {problem}")));
    } else {
        printer.result = report.print(args.json, &mut printer.out);
    }
    Ok(report.problems.len())
}

fn chosen_logs<'a>(image: &'a Image, args: &Args) -> Result<Vec<(&'a str, LogId)>, Failure> {
    let topics = image
        .topics()
        .filter(|(_, topic)| args.records.as_ref().is_none_or(|name| **name == *topic.name));
    let logs = topics.flat_map(|(id, topic)| topic.logs(id).map(|log| (&*topic.name, log)));
    let logs: Vec<_> =
        logs.filter(|(_, log)| args.partition.is_none_or(|index| index == log.partition)).collect();
    match (&args.records, args.partition) {
        (Some(name), partition) if logs.is_empty() => {
            let part =
                partition.map_or_else(String::new, |index| format!("partition {index} of a "));
            Err(Failure::failed(format!(
                "there is no {part}topic {name:?}; without --records they are all listed"
            )))
        }
        _ => Ok(logs),
    }
}

fn print_file(path: &Path, printer: &mut Printer<impl Write>) -> Result<usize, Failure> {
    let (shown, name) = (path.display(), path.file_name().unwrap_or_default().to_string_lossy());
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let disk = Folder::open(folder.unwrap_or(Path::new("."))).map_err(Failure::failed)?;
    let whole_path = std::path::absolute(path).unwrap_or_default();
    let place =
        whole_path.parent().and_then(Path::file_name).and_then(|name| place_of(name.to_str()?));
    let (partition, start) = place.map_or((None, 0), |(log, start)| (Some(log.partition), start));
    let damage = salvage_file(&disk, &name, |batch| printer.print(partition, batch, start))
        .map_err(|error| Failure::failed(format!("cannot read {shown}: {error}")))?
        .ok_or_else(|| Failure::failed(format!("{shown} is not named like a segment file; give one data folder, or .log files from one")))?;
    for bytes in &damage {
        say(format_args!(
            "problem: {shown} is damaged at bytes {} to {}",
            bytes.start,
            bytes.end - 1
        ));
    }
    Ok(damage.len())
}

impl<W: Write> Printer<W> {
    fn print(&mut self, partition: Option<i32>, batch: Batch<'_>, start: i64) {
        let all = records(batch, &mut self.scratch).into_iter().flatten().flatten();
        for record in all.filter(|record| record.offset >= start) {
            let (offset, timestamp) = (record.offset, record.timestamp);
            if self.result.is_err() {
                return;
            } else if self.as_json {
                let [key, value] =
                    [record.key, record.value].map(|bytes| bytes.map(String::from_utf8_lossy));
                let line = serde_json::json!({ "partition": partition, "offset": offset, "timestamp": timestamp, "key": key, "value": value });
                self.result = writeln!(self.out, "{line}");
            } else {
                let partition = partition.map_or("-".to_owned(), |index| index.to_string());
                let place = format!("{partition}\t{offset}\t{timestamp}\t");
                let (key, value) =
                    (record.key.unwrap_or_default(), record.value.unwrap_or_default());
                let line = [place.as_bytes(), key, b"\t", value, b"\n"];
                self.result = line.iter().try_for_each(|part| self.out.write_all(part));
            }
        }
    }
}

impl Report {
    fn print(&self, as_json: bool, out: &mut impl Write) -> io::Result<()> {
        if as_json {
            serde_json::to_writer(&mut *out, self)?;
            return writeln!(out);
        }
        let width =
            self.partitions.iter().map(|each| each.topic.len()).fold("TOPIC".len(), usize::max);
        writeln!(
            out,
            "{:width$}  PARTITION  {:>12}  {:>12}  {:>12}  {:>12}  CHECKSUM",
            "TOPIC", "START", "END", "WATERMARK", "RECORDS"
        )?;
        for each in &self.partitions {
            let PartitionReport { topic, partition, start_offset: start, end_offset: end, .. } =
                each;
            let PartitionReport { high_watermark: watermark, records, checksum, .. } = each;
            writeln!(
                out,
                "{topic:width$}  {partition:9}  {start:12}  {end:12}  {watermark:12}  {records:12}  {checksum}"
            )?;
        }
        writeln!(
            out,
            "\nwritten since the folder was made: {} bytes in {} flushes",
            self.written_bytes, self.flushes
        )?;
        for PartitionReport { topic, partition, lost, .. } in &self.partitions {
            for [first, end] in lost {
                writeln!(
                    out,
                    "may be lost: offsets {first} to {} of {topic}-{partition}",
                    end - 1
                )?;
            }
        }
        self.problems.iter().try_for_each(|problem| writeln!(out, "problem: {problem}"))
    }
}
