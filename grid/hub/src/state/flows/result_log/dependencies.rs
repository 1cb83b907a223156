//! Dependencies between single tasks of different steps.
//!
//! A task that has them is *ready* once its *sources* have succeeded, and is *released* once that is durable. It is
//! in no pool: the hub assigns it to a peer together with its sources' results, which are kept here until then.
//! If those outgrow their limits, the flow's steps wait for whole steps from then on, and read the results from a blob.

use std::collections::BTreeMap;

use bytes::Bytes;
use covey_proto::v1;
use prost::Message;

use super::TaskKey;

const MAX_RESULT_BYTES: usize = 64 << 10;
const MAX_KEPT_BYTES: usize = 128 << 20;

/// A step's place and a task's number. Both are small in a step that has such dependencies.
type Key = (u32, u32);

#[derive(Default)]
pub(crate) struct Dependencies {
    /// Pairs of a task and one of its sources, sorted. The second list has each pair the other way round.
    sources: Vec<(Key, Key)>,
    readers: Vec<(Key, Key)>,
    /// For each step: how many sources each task still lacks, and how many tasks lack none.
    steps: BTreeMap<u32, (Vec<u32>, u64)>,
    /// The sources' results, each with the count of its readers that have not succeeded.
    kept: BTreeMap<Key, (Bytes, usize)>,
    kept_bytes: usize,
    pub has_overflowed: bool,
    /// The tasks that are ready and not released.
    pub ready: Vec<TaskKey>,
}

fn partners(pairs: &[(Key, Key)], (step, task): TaskKey) -> impl Iterator<Item = Key> {
    let key = (step as u32, task.try_into().unwrap_or(u32::MAX));
    let from = pairs.partition_point(|(first, _)| *first < key);
    pairs[from..].iter().take_while(move |(first, _)| *first == key).map(|(_, second)| *second)
}

impl Dependencies {
    pub fn new(steps: &[v1::Step]) -> Self {
        let mut all = Self::default();
        for (index, step) in (0..).zip(steps).filter(|(_, step)| !step.task_sources.is_empty()) {
            let mut lacking = vec![0; step.tasks as usize];
            for from in &step.task_sources {
                for (task, source) in from.tasks.iter().zip(&from.sources) {
                    lacking.get_mut(*task as usize).into_iter().for_each(|count| *count += 1);
                    all.sources.push(((index, *task), (from.step, *source)));
                }
            }
            let free =
                Vec::from_iter((0..).zip(&lacking).filter(|(_, count)| **count == 0).map(|(task, _)| task));
            all.ready.extend(free.iter().map(|task| (index as usize, *task)));
            all.steps.insert(index, (lacking, free.len() as u64));
        }
        all.readers = all.sources.iter().map(|(task, source)| (*source, *task)).collect();
        all.sources.sort_unstable();
        all.readers.sort_unstable();
        all
    }

    pub fn handle_success(&mut self, record: &v1::Record) {
        let task = (record.step as usize, record.task);
        for source in partners(&self.sources, task) {
            if let Some((result, readers)) = self.kept.get_mut(&source) {
                *readers -= 1;
                if *readers == 0 {
                    self.kept_bytes -= result.len();
                    self.kept.remove(&source);
                }
            }
        }
        let readers = partners(&self.readers, task).count();
        if readers == 0 || self.has_overflowed {
            return;
        }
        // Encoded, since a part of the record would keep the whole buffer that it came in.
        let result = Bytes::from(record.clone().into_source().encode_to_vec());
        self.has_overflowed =
            result.len() > MAX_RESULT_BYTES || self.kept_bytes + result.len() > MAX_KEPT_BYTES;
        if self.has_overflowed {
            return;
        }
        self.kept_bytes += result.len();
        self.kept.insert((record.step, record.task as u32), (result, readers));
        for (step, reader) in partners(&self.readers, task) {
            let Some((lacking, ready)) = self.steps.get_mut(&step) else { continue };
            let Some(count) = lacking.get_mut(reader as usize) else { continue };
            *count = count.saturating_sub(1);
            if *count == 0 {
                *ready += 1;
                self.ready.push((step as usize, reader.into()));
            }
        }
    }

    /// How many of the step's tasks are or were ready. `None` if the step waits for whole steps.
    pub fn count_ready(&self, step: usize) -> Option<u64> {
        self.steps.get(&(step as u32)).filter(|_| !self.has_overflowed).map(|(_, ready)| *ready)
    }

    pub fn results_for(&self, task: TaskKey) -> Vec<v1::Record> {
        let results = partners(&self.sources, task).filter_map(|source| self.kept.get(&source));
        results.filter_map(|(result, _)| v1::Record::decode(result.clone()).ok()).collect()
    }

    /// Frees all that is kept, once the steps wait for whole steps.
    pub fn clear(&mut self) {
        *self = Self { has_overflowed: self.has_overflowed, ..Self::default() };
    }
}
