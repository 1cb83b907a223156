//! The calls of tasks that checkpoint or use object spaces.
//!
//! Such a task has one current attempt. Its takes and puts wait here, and enter the result log in one entry with
//! its next checkpoint or its result. Whenever the hub and an attempt could disagree on what has happened,
//! the attempt is fenced, and the task goes on from its last checkpoint.

use covey_core::{
    Moment, PeerKey,
    space::{self, MAX_BYTES, MAX_OBJECT_BYTES, MAX_REPLY_BYTES, ObjectId, Template},
    tally::AttemptId,
};
use covey_proto::v1::{self, reply::Body, task_call};

use super::ResultLog;

/// What one attempt may hold uncommitted.
const MAX_PENDING_BYTES: usize = 64 << 20;
/// The tasks of one step that come from `eval`, and have not succeeded.
const MAX_SPAWNED: usize = 1_000_000;

pub(super) struct Holder {
    peer: PeerKey,
    attempt: AttemptId,
    calls: u64,
    pending: v1::Entry,
    bytes: usize,
}

impl Holder {
    pub fn commit(&mut self) -> v1::Entry {
        self.bytes = 0;
        std::mem::take(&mut self.pending)
    }
}

impl ResultLog {
    /// Returns `None` if the call is a query that has to wait, which it may only with `patient`.
    pub fn handle_call(
        &mut self,
        now: Moment,
        step: usize,
        peer: PeerKey,
        call: &v1::TaskCall,
        patient: bool,
    ) -> Option<Body> {
        let (token, begins) =
            (call.token.unwrap_or_default(), matches!(call.body, Some(task_call::Body::Begin(_))));
        let (key, attempt) = ((step, token.task), AttemptId(token.attempt));
        if !self.steps[step].stateful || !self.is_current(step, peer, &token, begins) {
            return Some(Body::Fenced(true));
        }
        self.tallies[step].handle_start(now, peer, attempt, token.task);
        let fresh = Holder { peer, attempt, calls: token.calls, pending: Default::default(), bytes: 0 };
        let mut holder = self.holders.remove(&key).unwrap_or(fresh);
        let reply = match &call.body {
            Some(task_call::Body::Checkpoint(files)) => {
                let id = token.attempt.wrapping_add(token.calls).max(1);
                Some(self.checkpoint(
                    &mut holder,
                    v1::Saving { step: step as u32, task: token.task, id, files: files.files.clone() },
                ))
            }
            Some(task_call::Body::Operation(operation)) => match self.check(step, &holder, operation) {
                Ok(()) => self.operate(&mut holder, operation, patient),
                Err(why) => Some(Body::Refused(why)),
            },
            _ => Some(Body::Saving(self.checkpoints.get(&key).cloned().unwrap_or_default())),
        };
        holder.calls += u64::from(reply.is_some());
        self.holders.insert(key, holder);
        reply
    }

    /// Undoes the takes and puts of the attempts that have ended without a commit.
    pub fn roll_back(&mut self, step: usize) {
        let (tally, keys) = (&self.tallies[step], (step, 0)..(step + 1, 0));
        for (_, holder) in
            self.holders.extract_if(keys, |_, holder| !tally.is_running(holder.peer, holder.attempt))
        {
            holder.pending.takes.iter().for_each(|id| self.spaces.lock(ObjectId(*id), None));
            self.has_new_objects |= !holder.pending.takes.is_empty();
        }
    }

    /// An attempt that the hub has forgotten is taken back if it has nothing to lose.
    pub(super) fn is_current(
        &self,
        step: usize,
        peer: PeerKey,
        token: &v1::FencingToken,
        begins: bool,
    ) -> bool {
        let key = (step, token.task);
        self.tallies[step].wants(token.task)
            && match self.holders.get(&key) {
                Some(holder) => {
                    (holder.peer, holder.attempt.0, holder.calls) == (peer, token.attempt, token.calls)
                }
                None => {
                    begins || !token.dirty && token.base == self.checkpoints.get(&key).map_or(0, |it| it.id)
                }
            }
    }

    fn checkpoint(&mut self, holder: &mut Holder, saving: v1::Saving) -> Body {
        if !saving.blobs().all(|blob| self.blobs.contains_key(&blob)) {
            return Body::Fenced(true);
        }
        let receipt = v1::Saving { id: saving.id, ..Default::default() };
        self.write(v1::Entry { saving: Some(saving), ..holder.commit() });
        Body::Saving(receipt)
    }

    fn check(&self, step: usize, holder: &Holder, operation: &v1::Operation) -> Result<(), String> {
        let is_target = |name: &str| self.steps[step..].iter().any(|step| step.spawned && step.name == name);
        let added = costs(operation).sum::<usize>();
        Err(if !self.steps[step].uses_spaces {
            "the step may not use object spaces: set `space: true`, or pass --space".into()
        } else if let Some(v1::Spawn { step, .. }) =
            operation.spawns.iter().find(|spawn| !is_target(&spawn.step))
        {
            format!("neither this step nor a later one is named {step:?} and has `spawned: true`")
        } else if operation.spawns.iter().any(|spawn| !spawn.stdin.is_empty()) {
            "eval takes no standard input".into()
        } else if self.spawns.len() + holder.pending.spawns.len() + operation.spawns.len() > MAX_SPAWNED {
            format!("the limit is {MAX_SPAWNED} unfinished tasks from eval")
        } else if costs(operation).any(|cost| cost > MAX_OBJECT_BYTES) {
            format!("the limit of an object is {} MiB", MAX_OBJECT_BYTES >> 20)
        } else if !operation.now && holder.bytes + added > MAX_PENDING_BYTES {
            format!("the limit of uncommitted puts is {} MiB: checkpoint first", MAX_PENDING_BYTES >> 20)
        } else if added > 0 && self.spaces.bytes() + holder.bytes + added > MAX_BYTES {
            format!("the limit of a job's spaces is {} MiB", MAX_BYTES >> 20)
        } else if let Some(query) = operation.query.as_ref().filter(|query| query.min > query.max) {
            format!("min is {}, which is more than max, {}", query.min, query.max)
        } else {
            return Ok(());
        })
    }

    fn operate(&mut self, holder: &mut Holder, operation: &v1::Operation, patient: bool) -> Option<Body> {
        let (mut changes, mut found) = (v1::Entry::default(), v1::Found::default());
        if let Some(query) = &operation.query {
            let (fields, mut bytes) = (query.template.iter().map(|field| field.value.clone()).collect(), 0);
            let template = match Template::new(fields, &query.condition) {
                Ok(template) => template,
                Err(error) => return Some(Body::Refused(error.to_string())),
            };
            let matches = self.spaces.find(&query.space, &template, holder.attempt, query.takes);
            for object in matches.take(query.max.try_into().unwrap_or(usize::MAX)) {
                let (id, fields) = match object {
                    Ok(object) => object,
                    Err(error) => return Some(Body::Refused(error.to_string())),
                };
                bytes += if query.discards { 0 } else { space::cost("", fields) };
                if bytes > MAX_REPLY_BYTES {
                    break;
                }
                found.count += 1;
                found.objects.extend(
                    (!query.discards).then(|| v1::Object { space: String::new(), fields: fields.into() }),
                );
                changes.takes.extend(query.takes.then_some(id.0));
            }
            if found.count < query.min {
                return if bytes > MAX_REPLY_BYTES {
                    Some(Body::Refused(format!(
                        "one operation returns at most {} MiB: ask for fewer",
                        MAX_REPLY_BYTES >> 20
                    )))
                } else if holder.bytes > 0 && query.timeout_millis != Some(0) {
                    let why = "it would wait while it holds puts that nobody can see yet: checkpoint first, or put with --now";
                    Some(Body::Refused(why.into()))
                } else {
                    (!patient).then_some(Body::TimedOut(true))
                };
            }
        }
        (changes.puts, changes.spawns) = (operation.puts.clone(), operation.spawns.clone());
        if !operation.now {
            changes.takes.iter().for_each(|id| self.spaces.lock(ObjectId(*id), Some(holder.attempt)));
            holder.bytes += costs(operation).sum::<usize>();
            holder.pending.takes.extend(changes.takes);
            holder.pending.puts.extend(changes.puts);
            holder.pending.spawns.extend(changes.spawns);
        } else if changes != v1::Entry::default() {
            self.write(changes);
        }
        Some(Body::Found(found))
    }
}

fn costs(operation: &v1::Operation) -> impl Iterator<Item = usize> {
    let puts = operation.puts.iter().map(|object| space::cost(&object.space, &object.fields));
    puts.chain(
        operation.spawns.iter().map(|spawn| space::cost(&spawn.step, &spawn.args) + spawn.parent_space.len()),
    )
}
