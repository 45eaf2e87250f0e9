//! Reads the records that nodes have set aside, from each node that holds some.

use super::Cluster;
use super::consumer::Sink;
use crate::cli::{Failure, say};
use crate::client::Topic;
use crate::wire::batch::batches;
use crate::wire::manage::{Bookmark, Leaf, Question, Status};
use crate::wire::records::records;

impl Cluster {
    /// Fails at the end if any could not be read.
    pub fn read_set_aside(&mut self, topic: &Topic, sink: &mut Sink<'_>) -> Result<(), Failure> {
        let (mut gaps, mut scratch) = (Vec::new(), Vec::new());
        for node in self.ask::<Status>(&Question::Status)?.nodes.iter().filter(|it| !it.witness) {
            let Some(address) = self.address_of(node.id.0).filter(|_| node.live).cloned() else {
                gaps.push(format!("node {} is down", node.id));
                continue;
            };
            let (mut from, mut next_offset) = (Bookmark::default(), 0);
            loop {
                let question = Question::SetAside { topic: topic.name.clone(), from: from.clone() };
                let answer = self.patience().retry(|| self.answer_from(&address, &question))?;
                let Ok((Some(leaf), bytes)) = postcard::take_from_bytes::<Option<Leaf>>(&answer)
                else {
                    break;
                };
                if leaf.next.folder != from.folder {
                    next_offset = leaf.first_offset;
                }
                if leaf.is_damaged {
                    let Bookmark { folder, file, .. } = &leaf.next;
                    gaps.push(format!("set-aside/{folder}/{file} on node {} is damaged, and `pipit inspect` there reads past that", node.id));
                }
                for batch in batches(bytes).filter(|batch| !batch.is_control()) {
                    for record in records(batch, &mut scratch).into_iter().flatten().flatten() {
                        // A folder's first file starts earlier, and its last may repeat the one before.
                        if record.offset >= next_offset {
                            next_offset = record.offset.saturating_add(1);
                            if sink(leaf.partition, &record).is_break() {
                                return Ok(());
                            }
                        }
                    }
                }
                from = leaf.next;
            }
        }
        gaps.iter().for_each(|gap| say(crate::client::harmless(gap)));
        match gaps.is_empty() {
            true => Ok(()),
            false => Err(Failure::failed("some records that were set aside may be missing here")),
        }
    }
}
