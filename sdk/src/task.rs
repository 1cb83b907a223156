//! What a `GridJob`'s command can ask of the grid: checkpoints and object spaces.
//!
//! `covey checkpoint` and `covey space` do the same for scripts.
//!
//! ```no_run
//! use covey_sdk::task::{self, Query, Space};
//!
//! let space = Space::default();
//! let jobs = Query::new([Some("job"), None]).timeout(std::time::Duration::ZERO);
//! while let Some(taken) = space.take(&jobs)? {
//!     space.out([[b"done".as_slice(), &taken[0][1]]])?;
//!     task::checkpoint()?; // Commits the take and the put together.
//! }
//! # Ok::<(), std::io::Error>(())
//! ```

use std::{env, io, ops::RangeInclusive, path::PathBuf, time::Duration};

use bytes::Bytes;
use covey_proto::{
    CALLS_VARIABLE, CHECKPOINT_VARIABLE, OWN_SPACE_VARIABLE, PARENT_SPACE_VARIABLE,
    v1::{self, reply, task_call},
};
use prost::Message;

/// An object's fields.
pub type Object = Vec<Vec<u8>>;

/// The folder that [`checkpoint`] saves. At the start it holds the task's last checkpoint, if there is one.
pub fn checkpoint_folder() -> io::Result<PathBuf> {
    variable(CHECKPOINT_VARIABLE)
}

/// Saves the checkpoint folder, and with it commits the task's takes and puts. Leave the folder alone meanwhile.
pub fn checkpoint() -> io::Result<()> {
    call(task_call::Body::Checkpoint(Default::default())).map(drop)
}

/// As [`checkpoint`], but returns as soon as the folder is copied. The copy replaces any that is still unsent.
pub fn start_checkpoint() -> io::Result<()> {
    call(task_call::Body::Snapshot(true)).map(drop)
}

/// The present value of an `Aggregation` of the job's peer group. `None` if there is none, or no peer has its sensor.
pub fn aggregation(name: &str) -> io::Result<Option<f64>> {
    let reply = call(task_call::Body::Aggregation(name.into()))?;
    Ok(if let reply::Body::Aggregate(aggregate) = reply { aggregate.value } else { None })
}

/// Which objects to look for, how many, and for how long. By default: exactly one, for ever.
#[derive(Clone, Debug)]
pub struct Query {
    search: v1::Query,
    waits_for_max: bool,
}

impl Query {
    /// It matches objects with as many fields. `None` matches any value.
    pub fn new<F: AsRef<[u8]>>(template: impl IntoIterator<Item = Option<F>>) -> Self {
        let template = template.into_iter().map(|value| v1::Field { value: value.map(bytes) }).collect();
        Self { search: v1::Query { template, min: 1, max: 1, ..Default::default() }, waits_for_max: false }
    }

    /// Matches only objects that meet a condition, such as `#2 < 10 or #3 startswith 'a b'`. See also [`quote`].
    pub fn filter(mut self, condition: impl Into<String>) -> Self {
        self.search.condition = condition.into();
        self
    }

    /// Waits for the greatest count, and settles for the least only at the timeout.
    pub fn wait_for_max(self) -> Self {
        Self { waits_for_max: true, ..self }
    }

    /// Waits for the least count, and then gets up to the greatest.
    pub fn count(mut self, count: RangeInclusive<u64>) -> Self {
        (self.search.min, self.search.max) = count.into_inner();
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.search.timeout_millis = timeout.as_millis().try_into().ok();
        self
    }
}

/// Writes any text as one value of a [condition](Query::filter).
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// One of the job's object spaces. Each operation is atomic, and gives `None` if its query timed out.
///
/// Takes, puts and new tasks commit with the task's next [`checkpoint`] or its success, and are undone if it
/// fails or is evicted first. It is an error to wait while holding puts that have not committed.
#[derive(Clone, Debug, Default)]
pub struct Space {
    name: String,
    now: bool,
}

impl Space {
    /// Every name has a space, which is empty at first.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), now: false }
    }

    /// The task's private space. Other tasks reach it as their [`parent`](Self::parent), or by its name.
    pub fn own() -> io::Result<Self> {
        let why = "only a task whose step has `space: true` (--space) has a space of its own";
        env::var(OWN_SPACE_VARIABLE).map(Self::named).map_err(|_| io::Error::other(why))
    }

    /// The private space of the task that started this one with [`eval`](Self::eval). Without one, it is the job's default space.
    pub fn parent() -> Self {
        Self::named(env::var(PARENT_SPACE_VARIABLE).unwrap_or_default())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Makes each operation commit at once, as for messages. A task that starts again then repeats them.
    pub fn now(self) -> Self {
        Self { now: true, ..self }
    }

    /// Puts objects in.
    pub fn out(
        &self,
        objects: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<[u8]>>>,
    ) -> io::Result<()> {
        self.operate(v1::Operation { puts: self.puts(objects), ..Default::default() }).map(drop)
    }

    /// Takes objects out: Linda's `in`.
    #[doc(alias = "in")]
    pub fn take(&self, query: &Query) -> io::Result<Option<Vec<Object>>> {
        Ok(self.find(query, true, None)?.map(objects))
    }

    /// Reads objects. It also sees those that other tasks have taken and not yet committed.
    pub fn rd(&self, query: &Query) -> io::Result<Option<Vec<Object>>> {
        Ok(self.find(query, false, None)?.map(objects))
    }

    /// Takes objects out, and returns only their count.
    pub fn rm(&self, query: &Query) -> io::Result<Option<u64>> {
        self.rm_out(query, Vec::<Object>::new())
    }

    /// Replaces objects, so that no reader sees the space in between.
    pub fn rm_out(
        &self,
        query: &Query,
        objects: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<[u8]>>>,
    ) -> io::Result<Option<u64>> {
        Ok(self.find(query, true, Some(self.puts(objects)))?.map(|found| found.count))
    }

    /// Starts a task of a step that has `spawned: true`. The arguments follow its command.
    pub fn eval(&self, step: &str, args: impl IntoIterator<Item = impl AsRef<[u8]>>) -> io::Result<()> {
        let parent_space = env::var(OWN_SPACE_VARIABLE).unwrap_or_default();
        let spawns = vec![v1::Spawn {
            step: step.into(),
            args: args.into_iter().map(bytes).collect(),
            parent_space,
            stdin: Vec::new(),
        }];
        self.operate(v1::Operation { spawns, ..Default::default() }).map(drop)
    }

    /// Reads an object whose last field is the name of a space, and returns that space.
    pub fn attach(&self, query: &Query) -> io::Result<Option<Self>> {
        let name = self.rd(query)?.and_then(|found| found.into_iter().next()?.pop());
        name.map(|name| String::from_utf8(name).map(Self::named).map_err(io::Error::other)).transpose()
    }

    fn puts(
        &self,
        objects: impl IntoIterator<Item = impl IntoIterator<Item = impl AsRef<[u8]>>>,
    ) -> Vec<v1::Object> {
        let fields = objects.into_iter().map(|object| object.into_iter().map(bytes).collect());
        fields.map(|fields| v1::Object { space: self.name.clone(), fields }).collect()
    }

    /// With `replacements`, only the count of the matches comes back.
    fn find(
        &self,
        query: &Query,
        takes: bool,
        replacements: Option<Vec<v1::Object>>,
    ) -> io::Result<Option<v1::Found>> {
        let (discards, puts) = (replacements.is_some(), replacements.unwrap_or_default());
        let search = v1::Query { space: self.name.clone(), takes, discards, ..query.search.clone() };
        let ask = |query| {
            self.operate(v1::Operation { query: Some(query), puts: puts.clone(), ..Default::default() })
        };
        if !query.waits_for_max {
            return ask(search);
        }
        // Nothing is taken during the wait, so others see and may take the objects meanwhile.
        match ask(v1::Query { min: search.max.max(search.min), ..search.clone() })? {
            None => ask(v1::Query { timeout_millis: Some(0), ..search }),
            all => Ok(all),
        }
    }

    fn operate(&self, operation: v1::Operation) -> io::Result<Option<v1::Found>> {
        let reply = call(task_call::Body::Operation(v1::Operation { now: self.now, ..operation }))?;
        Ok(if let reply::Body::Found(found) = reply { Some(found) } else { None })
    }
}

fn bytes(field: impl AsRef<[u8]>) -> Bytes {
    Bytes::copy_from_slice(field.as_ref())
}

fn objects(found: v1::Found) -> Vec<Object> {
    found.objects.into_iter().map(|object| object.fields.into_iter().map(Vec::from).collect()).collect()
}

fn variable(name: &str) -> io::Result<PathBuf> {
    let why = "this works only in a task whose step has `checkpoint: true` or `space: true` (--checkpoint, --space)";
    env::var_os(name).map(Into::into).ok_or_else(|| io::Error::other(why))
}

fn call(body: task_call::Body) -> io::Result<reply::Body> {
    let request = v1::TaskCall { body: Some(body), ..Default::default() }.encode_to_vec();
    let reply = covey_platform::calls::call(&variable(CALLS_VARIABLE)?, &request)?;
    match v1::Reply::decode(&reply[..])?.body {
        Some(reply::Body::Refused(why)) => Err(io::Error::other(why)),
        Some(reply::Body::Fenced(_)) | None => Err(io::Error::other("this attempt of the task is over")),
        Some(body) => Ok(body),
    }
}
