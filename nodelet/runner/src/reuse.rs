//! Taking over a result of an earlier job, for a task that would do exactly the same.

use std::{collections::HashMap, io};

use bytes::Bytes;
use covey_proto::v1;
use prost::Message;

use crate::{attempt::Attempt, host::Host};

/// The offered results, by their keys.
pub(crate) struct Reusable(HashMap<Bytes, v1::Record>);

impl Reusable {
    /// Keeps those that would be successes under this recipe's exit codes and limits.
    pub fn load(host: &Host, recipe: &v1::Recipe) -> io::Result<Self> {
        let bytes = recipe.reusable.as_ref().map(|data| host.load(data)).transpose()?;
        let records = v1::Records::decode(bytes.unwrap_or_default())?.records.into_iter();
        let is_success = |code| recipe.success_codes.contains(&code) && !recipe.stop_codes.contains(&code);
        let succeeded = records.filter(|record| {
            record.exit_code.is_some_and(is_success)
                && recipe.timeout_millis.is_none_or(|most| record.wall_micros / 1000 <= most)
                && recipe.memory_limit.is_none_or(|most| record.peak_memory <= most)
        });
        Ok(Self(succeeded.map(|record| (record.key.clone(), record)).collect()))
    }

    pub fn find(&self, key: &Bytes) -> Option<v1::Record> {
        self.0.get(key).map(|record| v1::Record { is_reused: true, ..record.clone() })
    }
}

/// The digest of all that a task is given and is asked to write. `None` if its result depends on more than that.
pub(crate) fn key(attempt: &Attempt) -> Option<Bytes> {
    let (point, recipe) = (&attempt.point, &attempt.step.recipe);
    if recipe.stateful
        || !attempt.assignment.stdin.is_empty()
        || !recipe.application.is_empty()
        || !recipe.inherited.is_empty()
        || !recipe.folder.is_empty()
    {
        return None;
    }
    let mut hasher = blake3::Hasher::new_derive_key("covey task key 1");
    let mut add = |part: &[u8]| _ = hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    // Every task can read its number.
    add(&point.task.to_le_bytes());
    add(&[recipe.sweeps.into()]);
    let env = Vec::from_iter(recipe.env.iter().flat_map(|(name, value)| [name, value]));
    let lists = [recipe.command.iter().collect(), env, recipe.outputs.iter().collect(), vec![&recipe.stdout]];
    for templates in lists {
        add(&(templates.len() as u64).to_le_bytes());
        for template in templates {
            add(template.as_bytes());
            add(&point.expand(template));
        }
    }
    recipe.image_variables.iter().for_each(|variable| add(variable.as_bytes()));
    for (platform, code) in &recipe.code {
        add(&[platform.as_bytes(), &code.fingerprint().0].concat());
    }
    let stdin = Some(recipe.stdin.as_str()).filter(|it| !it.is_empty());
    for (role, input) in attempt.inputs().map(|it| ("input", it)).chain(stdin.map(|it| ("stdin", it))) {
        let path = attempt.provided(input).ok()?;
        add(&[role.as_bytes(), &path].concat());
        for file in attempt.files.under(&path) {
            let data = file.data.as_ref().map(|data| v1::Data::in_blob(data.fingerprint(), 0));
            add(&v1::File { data, ..file.clone() }.encode_to_vec());
        }
    }
    Some(Bytes::copy_from_slice(hasher.finalize().as_bytes()))
}
