//! `pipit inspect`: verifies a data folder with no broker running. It changes nothing.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use super::{Failure, counted};
use crate::cluster::stored_image;
use crate::runtime::Folder;
use crate::store::{Disk, Found, Log, Logs, Pool, Store, StoreSettings, Wanted};
use crate::wire::batch::{Batch, batches};
use crate::wire::ids::LogId;

const READ_BYTES: usize = 1 << 20;

/// Verify a data folder, with no broker running
#[derive(clap::Args)]
pub struct Args {
    /// The data folder
    folder: PathBuf,
    /// Report in JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Report {
    partitions: Vec<PartitionReport>,
    problems: Vec<String>,
}

#[derive(Serialize)]
struct PartitionReport {
    topic: String,
    partition: i32,
    start_offset: i64,
    end_offset: i64,
    high_watermark: i64,
    records: u64,
    /// Of every batch. Equal replicas have equal checksums.
    checksum: String,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let disk: Arc<dyn Disk> = Arc::new(Folder::open(&args.folder).map_err(Failure::failed)?);
    let shown = args.folder.display();
    let (_, recovered) =
        Store::open(disk.clone(), StoreSettings::default(), 0).map_err(|error| {
            Failure::failed(format!("cannot open the data folder {shown}: {error}"))
        })?;
    let image = stored_image(&recovered.notes)
        .ok_or_else(|| Failure::failed(format!("{shown} holds no pipit data; check the path")))?;
    let logs = Logs::new(recovered, Pool::default());
    let mut report = Report::default();
    for (topic, id) in
        image.topics().flat_map(|(id, topic)| topic.logs(id).map(move |log| (topic, log)))
    {
        let Some(log) = logs.get(id) else { continue };
        let (mut records, mut checksum) = (0, 0);
        walk(&*disk, logs.pool(), id, log, &mut report.problems, |batch| {
            records += u64::from(batch.record_count().unsigned_abs());
            checksum = crc32c::crc32c_append(checksum, batch.bytes());
        });
        report.partitions.push(PartitionReport {
            topic: topic.name.to_string(),
            partition: id.partition,
            start_offset: log.summary.start,
            end_offset: log.summary.end,
            high_watermark: log.summary.watermark,
            records,
            checksum: format!("{checksum:08x}"),
        });
    }
    match report.print(args.json, &mut io::stdout().lock()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot print the report: {error}")))
        }
        _ if report.problems.is_empty() => Ok(()),
        _ => Err(Failure::failed(format!(
            "{shown} has {}",
            counted(report.problems.len() as u64, "problem")
        ))),
    }
}

/// Visits every batch that can be read, and notes where one cannot.
fn walk(
    disk: &dyn Disk,
    pool: &Pool,
    id: LogId,
    log: &Log,
    problems: &mut Vec<String>,
    mut visit: impl FnMut(Batch<'_>),
) {
    let (mut offset, mut window) = (log.summary.start, Vec::new());
    while offset < log.summary.end {
        let pieces = match log.find(id, Wanted::range(offset, log.summary.end, READ_BYTES)) {
            Found::Memory(pieces) => pieces,
            Found::Disk(read) => match read.run(disk, pool, &mut window) {
                Ok(chunk) => vec![chunk.batches],
                Err(error) => {
                    problems.push(format!("{}: {error}", read.path()));
                    offset = read.segment_end();
                    continue;
                }
            },
        };
        let Some(last) =
            pieces.iter().flat_map(|piece| batches(piece)).inspect(|&batch| visit(batch)).last()
        else {
            return;
        };
        offset = last.end_offset();
    }
}

impl Report {
    fn print(&self, as_json: bool, out: &mut impl Write) -> io::Result<()> {
        if as_json {
            serde_json::to_writer(&mut *out, self)?;
            return writeln!(out);
        }
        let width = self
            .partitions
            .iter()
            .map(|partition| partition.topic.len())
            .fold("TOPIC".len(), usize::max);
        writeln!(
            out,
            "{:width$}  PARTITION  {:>12}  {:>12}  {:>12}  {:>12}  CHECKSUM",
            "TOPIC", "START", "END", "WATERMARK", "RECORDS"
        )?;
        for PartitionReport {
            topic,
            partition,
            start_offset,
            end_offset,
            high_watermark,
            records,
            checksum,
        } in &self.partitions
        {
            writeln!(
                out,
                "{topic:width$}  {partition:9}  {start_offset:12}  {end_offset:12}  {high_watermark:12}  {records:12}  {checksum}"
            )?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(out, "problem: {problem}"))
    }
}
