//! Refusing a sweep in which two tasks would write the same file.

use std::collections::HashMap;

use covey_proto::v1;
use covey_tasks::{
    paths,
    sweep::{Sweep, counts},
};

/// Of a larger sweep, only some tasks are checked. A clash that this misses is caught when the results are saved.
const MAX_LOOKS: u64 = 100_000;

/// An output that ends in `/` is a folder, in which tasks may well write different files.
pub(crate) fn check(recipe: &v1::Recipe, sweep: &Sweep, tasks: u64) -> Result<(), String> {
    let outputs = recipe.outputs.iter().chain([&recipe.stdout]);
    for output in outputs.filter(|output| !output.ends_with('/') && sweep.point(0).varies(output)) {
        let mut writers = HashMap::new();
        // Beyond the limit, the first task at which each dimension changes is checked too: an output's name that leaves
        // that dimension out repeats there.
        let strides = counts(&recipe.dimensions).rev().scan(1, |stride, count| {
            *stride *= count.max(1);
            Some(*stride)
        });
        for task in (0..tasks.min(MAX_LOOKS)).chain(strides.filter(|task| (MAX_LOOKS..tasks).contains(task)))
        {
            let Ok(path) = paths::clean(&sweep.point(task).expand(output)) else { continue };
            if let Some(earlier) = writers.insert(path.clone(), task).filter(|earlier| *earlier != task) {
                return Err(format!(
                    "the tasks {} and {} would both write {}: put {{index}}, or each parameter, in the output's name, or end it with / if it is a folder that they share",
                    earlier + 1,
                    task + 1,
                    paths::show(&path)
                ));
            }
        }
    }
    Ok(())
}
