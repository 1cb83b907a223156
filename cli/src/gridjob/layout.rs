//! Where each file that a job's tasks wrote goes in the user's folder.

use std::collections::{BTreeMap, BTreeSet};

use covey_jobs::{PRIVATE, replaced_paths};
use covey_platform::names;
use covey_proto::v1;
use covey_tasks::{
    paths,
    sweep::{INDEX, Sweep, placeholders},
};

/// The folder for what failed tasks wrote, which must not be taken for results.
pub const FAILED: &str = "covey-failed";

pub struct Written {
    pub has_succeeded: bool,
    pub files: Vec<v1::File>,
}

pub struct Placed {
    pub file: v1::File,
    /// The declared output that it belongs to, with its placeholders.
    pub output: String,
    step: u32,
    task: u64,
}

#[derive(Default)]
pub struct Layout {
    pub files: BTreeMap<Vec<u8>, Placed>,
    /// The job's declared outputs, and whether a parameter's value is in the name of each.
    pub outputs: BTreeMap<String, bool>,
    /// The paths that the outputs stand for in the tasks that have ended.
    pub roots: BTreeSet<Vec<u8>>,
    /// The paths of the files that the job brought with it.
    pub inputs: BTreeSet<Vec<u8>>,
    /// For each file that could not have its own path: that path, and the one that it has instead.
    pub clashes: Vec<[Vec<u8>; 2]>,
    pub has_failed_files: bool,
}

impl Layout {
    /// Steps are added in their order. `name` tells the step from the job's others, if it has any.
    pub fn add_step(
        &mut self,
        (step, name): (u32, Option<&str>),
        recipe: &v1::Recipe,
        sweep: &Sweep,
        tasks: impl IntoIterator<Item = (u64, Written)>,
    ) -> Result<(), String> {
        let names = Vec::from_iter(recipe.dimensions.iter().map(|it| it.name.as_str()));
        let outputs =
            recipe.outputs.iter().chain([&recipe.stdout]).flat_map(|it| paths::clean(it.as_bytes()));
        let outputs = Vec::from_iter(outputs.flat_map(String::from_utf8));
        // An array has no values, and `{}` stands for it only if the step has no other sweep.
        let has_values = |name: &str| {
            let meant = recipe.dimensions.iter().filter(|it| it.name == name || !names.contains(&name));
            name != INDEX && meant.into_iter().any(|it| it.values.is_some())
        };
        for output in &outputs {
            self.outputs
                .insert(output.clone(), placeholders(output, &names).any(|(_, name)| has_values(name)));
        }
        let mut replaced = Some(replaced_paths(recipe));
        for (task, Written { has_succeeded, files }) in tasks {
            if let Some(replaced) = replaced.take_if(|_| has_succeeded) {
                self.files.retain(|path, _| !replaced.iter().any(|it| paths::is_within(path, it.as_bytes())));
            }
            let point = sweep.point(task);
            let roots =
                outputs.iter().flat_map(|output| Some((paths::clean(&point.expand(output)).ok()?, output)));
            let roots = Vec::from_iter(roots);
            for file in files.into_iter().filter(|it| !paths::is_within(&it.path, PRIVATE.as_bytes())) {
                // A faulty peer could have named any path.
                if !paths::is_sound(&file) {
                    return Err(format!(
                        "a peer returned {}, which leads out of the folder",
                        paths::show(&file.path)
                    ));
                }
                let output = roots.iter().find(|(root, _)| paths::is_within(&file.path, root));
                let (output, mut path) =
                    (output.map(|it| it.1.clone()).unwrap_or_default(), file.path.to_vec());
                if !has_succeeded {
                    let step = name.map(|name| format!("{name}/")).unwrap_or_default();
                    path.splice(..0, format!("{FAILED}/{step}{}/", task + 1).into_bytes());
                    self.has_failed_files = true;
                }
                self.place(path, Placed { file, output, step, task });
            }
            self.roots.extend(roots.into_iter().map(|(root, _)| root));
        }
        Ok(())
    }

    fn place(&mut self, path: Vec<u8>, placed: Placed) {
        let other =
            self.files.get(&path).filter(|other| other.step == placed.step && other.task != placed.task);
        match other {
            Some(other) if !other.file.has_content_of(&placed.file) => self.set_aside(path, placed),
            _ => _ = self.files.insert(path, placed),
        }
    }

    fn set_aside(&mut self, path: Vec<u8>, placed: Placed) {
        let mut aside = path.clone();
        while aside == path || self.files.contains_key(&aside) || self.holds_files(&aside) {
            aside.extend(format!(".task-{}", placed.task + 1).bytes());
        }
        self.clashes.push([path, aside.clone()]);
        self.files.insert(aside, placed);
    }

    pub fn holds_files(&self, folder: &[u8]) -> bool {
        let start = [folder, b"/"].concat();
        self.files.range(start.clone()..).next().is_some_and(|(path, _)| path.starts_with(&start))
    }

    /// Sets aside each file and link that stands where another task wrote a folder, or whose path `is_taken`.
    pub fn finish(mut self, is_taken: impl Fn(&[u8]) -> bool) -> Self {
        let is_folder = |file: &v1::File| file.data.is_none() && file.link.is_empty();
        let in_the_way = self
            .files
            .iter()
            .filter(|(path, it)| !is_folder(&it.file) && (self.holds_files(path) || is_taken(path)));
        for path in Vec::from_iter(in_the_way.map(|(path, _)| path.clone())) {
            if let Some(placed) = self.files.remove(&path) {
                self.set_aside(path, placed);
            }
        }
        // On Windows and macOS, two paths that differ only by case would be one file.
        loop {
            let (mut keys, files) =
                (BTreeSet::new(), self.files.iter().filter(|(_, it)| !is_folder(&it.file)));
            let twins = files.map(|(path, _)| path.clone()).filter(|path| !keys.insert(names::key(path)));
            let twins = Vec::from_iter(twins);
            if twins.is_empty() {
                break;
            }
            for path in twins {
                self.files.remove(&path).into_iter().for_each(|placed| self.set_aside(path.clone(), placed));
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lay_out(tasks: &[(bool, &str, &str)]) -> Result<Vec<String>, String> {
        let (recipe, mut layout) =
            (v1::Recipe { outputs: vec!["out".into()], ..Default::default() }, Layout::default());
        let tasks = (0..).zip(tasks).map(|(task, (has_succeeded, path, text))| {
            let data = Some(v1::Data::in_place(text.to_string()));
            let files = vec![v1::File { path: path.to_string().into(), data, ..Default::default() }];
            (task, Written { has_succeeded: *has_succeeded, files })
        });
        layout.add_step((0, None), &recipe, &Sweep::new(&[], Vec::new()), tasks)?;
        Ok(layout.finish(|_| false).files.into_keys().flat_map(String::from_utf8).collect())
    }

    #[test]
    fn no_file_takes_the_place_of_another_of_its_step() {
        let tasks = [
            (true, "out/a", "1"),
            (true, "out/a", "1"),
            (true, "out/a", "3"),
            (true, "out/a/b", "4"),
            (false, "out/a", "5"),
        ];
        assert_eq!(
            lay_out(&tasks).unwrap(),
            ["covey-failed/5/out/a", "out/a.task-2", "out/a.task-3", "out/a/b"]
        );
        assert!(lay_out(&[(true, "../a", "")]).unwrap_err().contains("leads out of the folder"));
    }
}
